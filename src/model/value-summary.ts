/** What is known of a large value without its file: a description for people, and a key for continued runs. */
import { createHash } from 'node:crypto';
import { types } from 'node:util';
import { truncate } from './labels.ts';
import { KIB } from './units.ts';
import type { Encoding } from './value.ts';
import { ValueHandle } from './value-handle.ts';

const MAX_ABOUT_CHARS = 200;
const MAX_SHOWN_MEMBERS = 8;
const MAX_SHOWN_DEPTH = 2;
const MAX_SHOWN_CHARS = 80;
const HASH_CHARS = 64 * KIB;
const HASH_BYTES = 2 ** 30;

const nameType = (value: object): string =>
  Buffer.isBuffer(value) ? 'Buffer' : Object.prototype.toString.call(value).slice('[object '.length, -1);

/** A description reads like JSON, with a type and a length for each large member: `{"id":7,"rows":Array(9000)}`. */
export function describeValue(root: unknown): string {
  const describe = (value: unknown, depth: number): string => {
    if (typeof value === 'string')
      return value.length > MAX_SHOWN_CHARS ? `String(${value.length})` : JSON.stringify(value);
    if (typeof value === 'bigint') return 'BigInt';
    if (typeof value !== 'object' || value === null) return String(value);
    if (value instanceof ValueHandle) return value.about;
    const isShown = depth < MAX_SHOWN_DEPTH;
    if (isShown && Array.isArray(value) && value.length <= MAX_SHOWN_MEMBERS)
      return `[${value.map((member) => describe(member, depth + 1)).join()}]`;
    const type = nameType(value);
    if (type !== 'Object') {
      const { length, size, byteLength }: Record<string, number | undefined> = Object(value);
      const count = length ?? size ?? byteLength;
      return count === undefined ? type : `${type}(${count})`;
    }
    const names = isShown ? Object.keys(value) : [];
    const members = names
      .slice(0, MAX_SHOWN_MEMBERS)
      .map((name) => `${describe(name, depth)}:${describe(Reflect.get(value, name), depth + 1)}`);
    return `{${(isShown && members.length === names.length ? members : [...members, '…']).join()}}`;
  };
  return truncate(describe(root, 0), MAX_ABOUT_CHARS);
}

/** JSON is hashed as its text. */
export function hashEncoded(value: unknown, encoding: Encoding): string {
  return encoding.codec === 'json' ? hashText(encoding.text) : hashContent(value);
}

export function hashText(text: string): string {
  return createHash('sha256').update(text).digest('hex');
}

/**
 * V8 may serialize equal values differently, so this hashes what a value holds. A value and its decoded copy have one
 * hash. Each object is numbered where it is first met, and is described once.
 */
export function hashContent(root: unknown): string {
  const hash = createHash('sha256');
  const numbers = new Map<object, number>();
  let pending = '';
  const flush = (): void => {
    hash.update(pending, 'utf16le');
    pending = '';
  };
  const add = (value: unknown): void => {
    if (typeof value === 'string') pending += `"${value.length}:${value}`;
    else if (value instanceof ValueHandle) pending += `handle ${value.key};`;
    else if (typeof value === 'object' && value !== null) {
      if (!numbers.has(value)) numbers.set(value, numbers.size);
      pending += `@${numbers.get(value)};`;
    } else pending += `${typeof value} ${Object.is(value, -0) ? '-0' : String(value)};`;
    if (pending.length > HASH_CHARS) flush();
  };
  const addBytes = (buffer: ArrayBufferLike, start: number, length: number): void => {
    add(length);
    flush();
    for (let from = 0; from < length; from += HASH_BYTES)
      hash.update(new Uint8Array(buffer, start + from, Math.min(HASH_BYTES, length - from)));
  };
  add(root);
  for (const value of numbers.keys()) {
    pending += `{${nameType(value)} `;
    if (ArrayBuffer.isView(value)) addBytes(value.buffer, value.byteOffset, value.byteLength);
    else if (types.isAnyArrayBuffer(value)) addBytes(value, 0, value.byteLength);
    else for (const member of listContents(value)) add(member);
  }
  flush();
  return hash.digest('hex');
}

function* listContents(value: object): Generator {
  if (types.isMap(value) || types.isSet(value)) {
    yield value.size;
    for (const entry of value.entries()) yield* entry;
  } else if (types.isDate(value) || types.isBoxedPrimitive(value)) yield value.valueOf();
  else if (types.isRegExp(value)) yield String(value);
  else if (types.isNativeError(value)) yield* [value.name, value.message, value.stack, value.cause];
  else if (Array.isArray(value)) yield value.length;
  for (const name of Object.keys(value)) {
    yield name;
    yield Reflect.get(value, name);
  }
}
