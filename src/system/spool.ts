/** A spool keeps bytes in a file with no name, so that the file goes with this process. */
import { closeSync, openSync, readSync, unlinkSync, writeSync } from 'node:fs';
import { OWNER_ONLY_FILE } from './files.ts';

export class Spool {
  length = 0;
  readonly #fd: number;

  /** `path` must be free, and is free again at once. */
  constructor(path: string) {
    this.#fd = openSync(path, 'wx+', OWNER_ONLY_FILE);
    unlinkSync(path);
  }

  /** Gives the position at which the bytes begin. After an error, the spool is as it was. */
  add(bytes: Uint8Array): number {
    const position = this.length;
    for (let at = 0; at < bytes.length; ) at += writeSync(this.#fd, bytes, at, bytes.length - at, position + at);
    this.length += bytes.length;
    return position;
  }

  read(position: number, length: number): Buffer {
    const bytes = Buffer.allocUnsafe(length);
    return bytes.subarray(0, readSync(this.#fd, bytes, 0, length, position));
  }

  close(): void {
    closeSync(this.#fd);
  }
}
