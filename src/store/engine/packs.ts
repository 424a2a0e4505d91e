/** Large output rests in a few append-only files. Each owner writes only packs that bear its own epoch. */
import { createHash } from 'node:crypto';
import { closeSync, fdatasync, mkdirSync, openSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { MIB } from '../../model/units.ts';
import {
  listFolder,
  OWNER_ONLY_FILE,
  OWNER_ONLY_FOLDER,
  readRange,
  syncFolder,
  unlessMissing,
} from '../../system/files.ts';
import { packsFolder } from '../layout.ts';

/** A pack starts small, so that dropped output frees its space soon. Packs grow with what is kept, to stay few. */
const MIN_PACK_BYTES = 64 * MIB;

export interface PackLocation {
  pack: string;
  packOffset: number;
  length: number;
  checksum: number;
}

export function computeChecksum(bytes: Uint8Array): number {
  return createHash('sha1').update(bytes).digest().readUIntBE(0, 6);
}

/** Gives undefined if the bytes are missing or are not what was written. */
export function readPacked(folder: string, { pack, packOffset, length, checksum }: PackLocation): Buffer | undefined {
  const bytes = unlessMissing(() => readRange(join(packsFolder(folder), pack), packOffset, length));
  return bytes && computeChecksum(bytes) === checksum ? bytes : undefined;
}

export class PackWriter {
  readonly #storeFolder: string;
  readonly #folder: string;
  readonly #epoch: number;
  readonly #sizes = new Map<string, number>();
  readonly #unsynced = new Set<number>();
  #open: { name: string; fd: number; limit: number } | undefined;
  #packCount = 0;

  constructor(storeFolder: string, epoch: number) {
    this.#storeFolder = storeFolder;
    this.#folder = packsFolder(storeFolder);
    this.#epoch = epoch;
  }

  append(bytes: Uint8Array): PackLocation {
    this.#open ??= this.#create();
    const { name, fd, limit } = this.#open;
    const packOffset = this.#sizes.get(name) ?? 0;
    writeFileSync(fd, bytes);
    this.#sizes.set(name, packOffset + bytes.length);
    this.#unsynced.add(fd);
    if (packOffset + bytes.length >= limit) this.#open = undefined;
    return { pack: name, packOffset, length: bytes.length, checksum: computeChecksum(bytes) };
  }

  /** Makes all that has been appended outlast a power cut. Nothing may be appended meanwhile. */
  async sync(): Promise<void> {
    for (const fd of this.#unsynced) {
      await promisify(fdatasync)(fd);
      this.#unsynced.delete(fd);
      if (fd !== this.#open?.fd) closeSync(fd);
    }
  }

  removeUnless(isUsed: (pack: string) => boolean): void {
    for (const name of listFolder(this.#folder)) {
      if (name === this.#open?.name || isUsed(name)) continue;
      rmSync(join(this.#folder, name), { force: true });
      this.#sizes.delete(name);
    }
  }

  close(): void {
    if (this.#open) this.#unsynced.add(this.#open.fd);
    for (const fd of this.#unsynced) closeSync(fd);
    this.#unsynced.clear();
    this.#open = undefined;
  }

  #create(): { name: string; fd: number; limit: number } {
    const createdFolder = mkdirSync(this.#folder, { recursive: true, mode: OWNER_ONLY_FOLDER });
    if (createdFolder) syncFolder(this.#storeFolder);
    this.#packCount++;
    const name = `${this.#epoch}-${this.#packCount}.pack`;
    const fd = openSync(join(this.#folder, name), 'ax', OWNER_ONLY_FILE);
    syncFolder(this.#folder);
    const keptBytes = [...this.#sizes.values()].reduce((sum, size) => sum + size, 0);
    return { name, fd, limit: Math.max(MIN_PACK_BYTES, keptBytes / 4) };
  }
}
