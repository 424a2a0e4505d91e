/** A script's value files: those of its large inputs, and those of the values that it has `put`. */
import { join } from 'node:path';
import { inspect } from 'node:util';
import { DroverError, errorMessage, usageError } from '../model/errors.ts';
import { nearestJsonPieces } from '../model/nearest-json.ts';
import { serialize } from '../model/v8-codec.ts';
import { encode } from '../model/value.ts';
import { listPieces, readValueFile, writeValueFile } from '../model/value-bytes.ts';
import { type Codec, MAX_INLINE_VALUE_BYTES, reviveReference, type ValueFile } from '../model/value-file.ts';
import { ValueHandle } from '../model/value-handle.ts';
import { describeValue, hashEncoded } from '../model/value-summary.ts';
import type { ClientValues } from '../server/handles.ts';

/** A file is removed when the last of its holders has released it. */
export class HeldFile {
  readonly file: ValueFile;
  /** This resolves when tasks can read the file. */
  readonly added: Promise<void>;
  readonly #values: ClientValues;
  #holders = 1;

  constructor(values: ClientValues, file: ValueFile) {
    this.file = file;
    this.#values = values;
    this.added = values.add([file.id]);
    // A failure is reported by the map that needs the file, if any does.
    this.added.catch(() => {});
  }

  hold(): this {
    this.#holders++;
    return this;
  }

  release(): void {
    this.#holders--;
    if (this.#holders > 0) return;
    // A file that cannot be removed now goes when the pool is closed.
    this.added.finally(() => this.#values.release([this.file.id])).catch(() => {});
  }
}

const owners = new WeakMap<ValueHandle, PoolValues>();

export const findId = (handle: ValueHandle): string => reviveReference(handle)?.id ?? '';

class PutHandle extends ValueHandle {
  [Symbol.dispose](): void {
    owners.get(this)?.drop(findId(this));
  }

  [inspect.custom](): string {
    return `Handle(${this.about})`;
  }
}

export class PoolValues {
  readonly #values: ClientValues;
  /** Python gets the `json` copy of a value that is not JSON, which is made when it is first needed. */
  readonly #put = new Map<string, { own: HeldFile; json?: HeldFile }>();
  readonly #collected = new FinalizationRegistry<string>((id) => this.drop(id));
  #isClosed = false;

  constructor(values: ClientValues) {
    this.#values = values;
  }

  put(value: unknown): ValueHandle {
    this.#checkOpen();
    try {
      const encoding = encode(value, MAX_INLINE_VALUE_BYTES);
      if (encoding.handles.length > 0) throw new TypeError('it has a handle in it; give both handles in the input');
      const key = hashEncoded(value, encoding);
      const own = this.write(encoding.codec, describeValue(value), listPieces(encoding));
      const handle = Object.freeze(new PutHandle(own.file, key));
      owners.set(handle, this);
      this.#put.set(own.file.id, { own });
      this.#collected.register(handle, own.file.id);
      return handle;
    } catch (cause) {
      throw new DroverError('INPUT', `the value cannot be put: ${errorMessage(cause)}`, { cause });
    }
  }

  /** Gives the file of a handle's value. It throws if the handle is not one of this pool's live ones. */
  findFile(handle: ValueHandle, mustBeJson: boolean): HeldFile {
    const put = this.#put.get(findId(handle));
    if (!put) throw usageError(`the handle of ${handle.about} ${this.#explainMissing(handle)}`);
    const { file } = put.own;
    if (!mustBeJson || file.codec === 'json') return put.own;
    put.json ??= this.write('json', file.about, nearestJsonPieces(serialize(this.read(file), 0, []), 'python'));
    return put.json;
  }

  /** Ends a handle's hold on its value. Tasks that have been given the handle keep theirs. */
  drop(id: string): void {
    const { own, json } = this.#put.get(id) ?? {};
    this.#put.delete(id);
    for (const file of [own, json]) file?.release();
  }

  write(codec: Codec, about: string, pieces: Iterable<string | Uint8Array>): HeldFile {
    this.#checkOpen();
    return new HeldFile(this.#values, writeValueFile(this.#values.folder, { codec, about }, pieces));
  }

  read(file: ValueFile): unknown {
    return readValueFile(join(this.#values.folder, file.id), file);
  }

  /** Reads the result of a broadcast, whose file is then removed. */
  take(file: ValueFile): unknown {
    try {
      return this.read(file);
    } finally {
      this.#values.release([file.id]);
    }
  }

  /** Closing the pool removes the files. */
  close(): void {
    this.#isClosed = true;
    this.#put.clear();
  }

  #explainMissing(handle: ValueHandle): string {
    const owner = owners.get(handle);
    if (owner && owner.#isClosed) return 'belongs to a pool that has been closed; put the value in an open one';
    return owner === this ? 'has been disposed of' : 'belongs to another pool; put the value in this one';
  }

  #checkOpen(): void {
    if (this.#isClosed) throw new DroverError('CLOSED', 'the pool is closed');
  }
}
