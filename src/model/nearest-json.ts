/** The JSON that comes nearest to a JavaScript value: a Map is an object, and a Set or a typed array is an array. */
import { markNumber, unmarkNumbers } from './json.ts';
import { KIB, MIB } from './units.ts';
import { type ApartView, copyAs, deserialize, type Serialized } from './v8-codec.ts';

/**
 * Python reads every number as it is. For the others a BigInt, NaN or infinity is a string. A value that holds itself
 * can be printed, but a program is not given it.
 */
export type JsonReader = 'person' | 'python' | 'other';

const SLICE_BYTES = 64 * KIB;
/** An array of more numbers than this could exhaust the heap. */
const MAX_LISTED_BYTES = 64 * MIB;
/** The start of a string that stands for a view. Its random part keeps a user's string from being taken for one. */
const VIEW_MARK = `drover.view.${Math.random()}:`;

function toJsonContainer(value: object): unknown {
  if (value instanceof Map) {
    const object = Object.fromEntries(value);
    return Object.keys(object).length === value.size && !('[object Object]' in object) ? object : [...value];
  }
  if (value instanceof ArrayBuffer && value.byteLength > MAX_LISTED_BYTES)
    throw new RangeError(`an ArrayBuffer of over ${MAX_LISTED_BYTES / MIB} MiB has no JSON form; use a typed array`);
  if (value instanceof ArrayBuffer) return [...new Uint8Array(value)];
  if (value instanceof DataView) return [...new Uint8Array(value.buffer, value.byteOffset, value.byteLength)];
  return value instanceof Set || ArrayBuffer.isView(value) ? Reflect.apply(Array.from, Array, [value]) : value;
}

export function nearestJson(root: unknown, reader: JsonReader): string {
  const parents: unknown[] = [];
  const originals: unknown[] = [];
  function replace(this: unknown, _key: string, value: unknown): unknown {
    if (typeof value === 'bigint' || (typeof value === 'number' && (!Number.isFinite(value) || Object.is(value, -0))))
      return reader === 'python' ? markNumber(value) : value === 0 ? 0 : String(value);
    if (value instanceof RegExp || value instanceof Error) return String(value);
    if (typeof value !== 'object' || value === null) return value;
    originals.length = parents.length = parents.indexOf(this) + 1;
    if (originals.includes(value)) {
      if (reader === 'person') return '[circular]';
      throw new TypeError('it holds itself, which JSON cannot express');
    }
    const plain = toJsonContainer(value);
    parents.push(plain);
    originals.push(value);
    return plain;
  }
  const text = JSON.stringify(root, replace) ?? 'null';
  return reader === 'python' ? unmarkNumbers(text) : text;
}

/**
 * Gives the same text in pieces, which together may be longer than a string can be. A view that was set apart is read
 * a slice at a time. Any error but one of reading is thrown before the first piece is asked for.
 */
export function nearestJsonPieces(serialized: Serialized, reader: JsonReader): Iterable<string> {
  const apart: [empty: ArrayBufferView, view: ApartView][] = [];
  const value = deserialize(serialized, (empty, view) => {
    const mark = `${VIEW_MARK}${apart.push([empty, view]) - 1}`;
    return { toJSON: () => (Buffer.isBuffer(empty) ? { type: 'Buffer', data: mark } : mark) };
  });
  const parts = nearestJson(value, reader).split(new RegExp(`"${VIEW_MARK}(\\d+)"`));
  return (function* joinParts() {
    for (const [at, part] of parts.entries()) {
      const marked = at % 2 === 1 ? apart[Number(part)] : undefined;
      yield* marked ? listNumbers(...marked, reader) : [part];
    }
  })();
}

function* listNumbers(empty: ArrayBufferView, view: ApartView, reader: JsonReader): Generator<string> {
  for (let from = 0; from < view.byteLength; from += SLICE_BYTES) {
    const slice = copyAs(empty, view.read(from, Math.min(SLICE_BYTES, view.byteLength - from)));
    yield (from === 0 ? '[' : ',') + nearestJson(toJsonContainer(slice), reader).slice(1, -1);
  }
  yield ']';
}
