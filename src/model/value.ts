/**
 * Functions' inputs, results and checkpoints travel and rest as JSON text, which every language reads. A JavaScript
 * value that JSON would change is instead V8's serialization of it, in base64, as the only member of an object.
 */
import { DefaultDeserializer, serialize } from 'node:v8';
import { MIB } from './units.ts';

export const MAX_VALUE_BYTES = 64 * MIB;

const TAG = '$drover.v8';
const TAGGED = `{"${TAG}":"`;
/** Anything deeper may be a cycle, and is left to V8. */
const MAX_JSON_DEPTH = 32;

function isJson(value: unknown, depth: number): boolean {
  if (typeof value === 'number') return Number.isFinite(value) && !Object.is(value, -0);
  if (typeof value !== 'object' || value === null)
    return value === null || typeof value === 'string' || typeof value === 'boolean';
  if (depth > MAX_JSON_DEPTH) return false;
  if (!Array.isArray(value) && (Object.getPrototypeOf(value) !== Object.prototype || TAG in value)) return false;
  for (const member of Array.isArray(value) ? value : Object.values(value))
    if (!isJson(member, depth + 1)) return false;
  return true;
}

/** Throws for what `structuredClone` could not copy, and for what is over the limit. */
export function encodeValue(value: unknown): string {
  if (value === undefined) return `${TAGGED}"}`;
  const text = isJson(value, 0) ? JSON.stringify(value) : `${TAGGED}${serialize(value).toString('base64')}"}`;
  if (text.length > MAX_VALUE_BYTES / 3 && Buffer.byteLength(text) > MAX_VALUE_BYTES) {
    throw new RangeError(
      `at ${Math.ceil(Buffer.byteLength(text) / MIB)} MiB, it is over the limit of ${MAX_VALUE_BYTES / MIB} MiB`,
    );
  }
  return text;
}

const UNSENDABLE = '{"$drover.unsendable":';

/** Stands in for an input that could not be encoded, so that its task fails like any other. */
export function unsendable(why: string): string {
  return `${UNSENDABLE}${JSON.stringify(why.slice(0, 500))}}`;
}

export function whyUnsendable(input: string): string | undefined {
  return input.startsWith(UNSENDABLE)
    ? `its input cannot be sent: ${JSON.parse(input.slice(UNSENDABLE.length, -1))}`
    : undefined;
}

export function isTagged(text: string): boolean {
  return text.startsWith(TAGGED);
}

/** Node makes each typed array a view of the bytes that it is read from. Its `buffer` must be its own. */
function deserialize(bytes: Buffer): unknown {
  const reader = new DefaultDeserializer(bytes);
  const readView: () => ArrayBufferView = Reflect.get(reader, '_readHostObject').bind(reader);
  Reflect.set(reader, '_readHostObject', () => {
    const view = readView();
    const own = view.buffer.slice(view.byteOffset, view.byteOffset + view.byteLength);
    return Buffer.isBuffer(view) ? Buffer.from(own) : Reflect.construct(view.constructor, [own]);
  });
  reader.readHeader();
  return reader.readValue();
}

/** The value that an already parsed text stands for. */
export function reviveValue(parsed: unknown): unknown {
  if (typeof parsed !== 'object' || parsed === null || !(TAG in parsed) || typeof parsed[TAG] !== 'string')
    return parsed;
  return parsed[TAG] ? deserialize(Buffer.from(parsed[TAG], 'base64')) : undefined;
}

export function decodeValue(text: string): unknown {
  return reviveValue(JSON.parse(text));
}

function plainOf(value: object): unknown {
  if (value instanceof Map) {
    const object = Object.fromEntries(value);
    return Object.keys(object).length === value.size && !('[object Object]' in object) ? object : [...value];
  }
  if (value instanceof ArrayBuffer) return [...new Uint8Array(value)];
  if (value instanceof DataView) return [...new Uint8Array(value.buffer, value.byteOffset, value.byteLength)];
  return value instanceof Set || ArrayBuffer.isView(value) ? Reflect.apply(Array.from, Array, [value]) : value;
}

/** Plain JSON for any value, for printing: a Map is an object, a Set or typed array an array, and a BigInt a string. */
export function jsonOfValue(text: string): string {
  if (!isTagged(text)) return text;
  const parents: unknown[] = [];
  const originals: unknown[] = [];
  function replace(this: unknown, _key: string, value: unknown): unknown {
    if (typeof value === 'bigint' || value instanceof RegExp || value instanceof Error) return String(value);
    if (typeof value !== 'object' || value === null) return value;
    originals.length = parents.length = parents.indexOf(this) + 1;
    if (originals.includes(value)) return '[circular]';
    const plain = plainOf(value);
    parents.push(plain);
    originals.push(value);
    return plain;
  }
  return JSON.stringify(decodeValue(text), replace) ?? 'null';
}
