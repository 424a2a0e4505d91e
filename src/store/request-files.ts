/**
 * A request reaches a store's owner as a file, so that it can come from any host that sees the store.
 *
 * The client writes `EPOCH.ID.request`. The owner of that epoch takes it by renaming it, and writes `EPOCH.ID.reply`.
 * A client that succeeds in removing its request therefore knows that nothing has come of it.
 */

import { readFileSync, renameSync, rmSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { listFolder, makeFolder, replaceFile, unlessMissing } from '../system/files.ts';
import { requestsFolder } from './layout.ts';

export class RequestFile {
  readonly id: string;
  readonly #stem: string;

  /** Lists the requests that wait for this owner, and removes what is left of those for earlier ones. */
  static list(folder: string, epoch: number): RequestFile[] {
    return listFolder(requestsFolder(folder)).flatMap((name) => {
      const [addressee, id = '', suffix, more] = name.split('.');
      if (Number(addressee) < epoch) rmSync(join(requestsFolder(folder), name), { force: true });
      return Number(addressee) === epoch && suffix === 'request' && !more ? new RequestFile(folder, epoch, id) : [];
    });
  }

  constructor(folder: string, epoch: number, id: string) {
    this.id = id;
    this.#stem = join(requestsFolder(folder), `${epoch}.${id}`);
  }

  post(text: string): void {
    makeFolder(dirname(this.#stem));
    replaceFile(`${this.#stem}.request`, text);
  }

  /** Removes the request and gives its text, unless the other side has done so first. */
  take(): string | undefined {
    return unlessMissing(() => {
      renameSync(`${this.#stem}.request`, `${this.#stem}.taken`);
      return this.#consume('taken');
    });
  }

  reply(text: string): void {
    replaceFile(`${this.#stem}.reply`, text);
  }

  /** The folder is listed, since an NFS client would otherwise remember for long that the name was missing. */
  takeReply(): string | undefined {
    const isThere = listFolder(dirname(this.#stem)).includes(`${basename(this.#stem)}.reply`);
    return isThere ? unlessMissing(() => this.#consume('reply')) : undefined;
  }

  #consume(suffix: string): string {
    const text = readFileSync(`${this.#stem}.${suffix}`, 'utf8');
    rmSync(`${this.#stem}.${suffix}`, { force: true });
    return text;
  }
}
