/** Keeps the code that a worker has been sent, in its scratch folder. */
import type { FunctionCode } from '../../model/run.ts';
import { removeTreeSync } from '../../system/files.ts';
import type { Host } from '../host.ts';

export const codeFileName = (id: string): string => `${id}.mjs`;

export class CodeCache {
  readonly #host: Host;
  /** Code that has been written is kept here by its id alone. */
  readonly #codes = new Map<string, FunctionCode | undefined>();

  constructor(host: Host) {
    this.#host = host;
  }

  add(code: FunctionCode): void {
    this.#codes.set(code.id, code);
  }

  /** Code is written when a run needs it, so that a later run can try again if there was no room. */
  write(id: string): void {
    const code = this.#codes.get(id);
    if (!code) return;
    for (const [path, base64] of Object.entries(code.beside ?? {}))
      this.#host.file(`${codeFileName(id)}.beside/${path}`, Buffer.from(base64, 'base64'));
    this.#host.file(codeFileName(id), code.text);
    this.#codes.set(id, undefined);
  }

  /** Removes all other code, including any that an earlier coordinator sent. */
  keepOnly(wanted: Set<string>): void {
    for (const id of this.#codes.keys()) {
      if (wanted.has(id)) continue;
      this.#codes.delete(id);
      for (const name of [codeFileName(id), `${codeFileName(id)}.beside`]) removeTreeSync(this.#host.file(name));
    }
  }
}
