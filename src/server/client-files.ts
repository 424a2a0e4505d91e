/** A client in the pool's own process writes its value files straight into the pool's folder. */
import { rmSync } from 'node:fs';
import { access } from 'node:fs/promises';
import { join } from 'node:path';
import { isValueId } from '../model/value-file.ts';
import { makeFolder } from '../system/files.ts';
import type { ClientValues } from './handles.ts';

export class ClientFiles implements ClientValues {
  readonly #folder: string;

  constructor(folder: string) {
    this.#folder = folder;
  }

  get folder(): string {
    makeFolder(this.#folder);
    return this.#folder;
  }

  async add(ids: string[]): Promise<void> {
    for (const id of ids) await access(join(this.#folder, id));
  }

  release(ids: string[]): void {
    for (const id of ids.filter(isValueId)) rmSync(join(this.#folder, id), { force: true });
  }
}
