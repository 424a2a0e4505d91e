/**
 * Functions' inputs, results and checkpoints travel and rest as JSON text, which every language reads. A JavaScript
 * value that JSON would change is instead V8's serialization of it, in base64, as the only member of an object. The
 * text from or for Python may also hold what `json.ts` describes.
 */
import { DefaultDeserializer, serialize } from 'node:v8';
import { type DroppedFields, findDroppedFields } from './instances.ts';
import { markNumber, parseJson, strictJson, unmarkNumbers } from './json.ts';
import { MIB } from './units.ts';

export const MAX_VALUE_BYTES = 64 * MIB;

const TAG = '$drover.v8';
const TAGGED = `{"${TAG}":"`;
/** In front of the base64, it says that the value comes paired with the fields that V8 would have dropped. */
const WITH_FIELDS = '!';
/** Anything deeper may be a cycle, and is left to V8. */
const MAX_JSON_DEPTH = 32;

/** JSON writes a double between 2^53 and 1e21 as an integer, which would be read as a BigInt. */
function isJsonNumber(number: number): boolean {
  const size = Math.abs(number);
  return size <= Number.MAX_SAFE_INTEGER ? !Object.is(number, -0) : size >= 1e21 && size < Infinity;
}

function serializeWhole(value: unknown): string {
  const fields = findDroppedFields(value);
  return fields.length > 0
    ? WITH_FIELDS + serialize([value, fields]).toString('base64')
    : serialize(value).toString('base64');
}

function isJson(value: unknown, depth: number): boolean {
  if (typeof value === 'number') return isJsonNumber(value);
  if (typeof value !== 'object' || value === null)
    return value === null || typeof value === 'string' || typeof value === 'boolean';
  if (depth > MAX_JSON_DEPTH) return false;
  if (!Array.isArray(value) && (Object.getPrototypeOf(value) !== Object.prototype || TAG in value)) return false;
  if (depth === 0 && findAbout(value) !== undefined) return false;
  const members = Object.values(value);
  // An array may have holes, or named members as a regular expression's match does.
  if (Array.isArray(value) && (members.length !== value.length || value.includes(undefined))) return false;
  for (const member of members) if (!isJson(member, depth + 1)) return false;
  return true;
}

/** Throws for what `structuredClone` could not copy or would copy only in part, and for what is over the limit. */
export function encodeValue(value: unknown): string {
  if (value === undefined) return `${TAGGED}"}`;
  const text = isJson(value, 0) ? JSON.stringify(value) : `${TAGGED}${serializeWhole(value)}"}`;
  if (text.length > MAX_VALUE_BYTES / 3 && Buffer.byteLength(text) > MAX_VALUE_BYTES) {
    throw new RangeError(
      `at ${Math.ceil(Buffer.byteLength(text) / MIB)} MiB, it is over the limit of ${MAX_VALUE_BYTES / MIB} MiB`,
    );
  }
  return text;
}

const UNSENDABLE = '{"$drover.unsendable":';

/** Stands in for an input that could not be encoded, so that its task fails like any other. */
export function encodeUnsendable(why: string): string {
  return `${UNSENDABLE}${JSON.stringify(why.slice(0, 500))}}`;
}

export function describeUnsendable(input: string): string | undefined {
  return input.startsWith(UNSENDABLE)
    ? `its input cannot be sent: ${JSON.parse(input.slice(UNSENDABLE.length, -1))}`
    : undefined;
}

/** A tagged text is not the value's own JSON. */
export function isTagged(text: string): boolean {
  return text.startsWith('{"$drover.') && /^\{"\$drover\.(?:v8|pickle|file)":"/.test(text);
}

export function isV8(text: string): boolean {
  return text.startsWith(TAGGED);
}

/** A continued run recognizes a tagged input by its last member, if that is a `key`. */
export function findKey(text: string): string | undefined {
  const at = isTagged(text) ? text.lastIndexOf(',"key":"') : -1;
  return at < 0 ? undefined : /^,"key":"([\da-f]+)"\}$/.exec(text.slice(at))?.[1];
}

/** Nothing but Python reads a pickle, and a value file is not at hand, so their descriptions stand for them. */
function findAbout(parsed: object): string | undefined {
  const tag = '$drover.pickle' in parsed ? 'pickle' : '$drover.file' in parsed ? 'file' : undefined;
  if (tag === undefined || Object.keys(parsed)[0] !== `$drover.${tag}`) return undefined;
  return 'about' in parsed && typeof parsed.about === 'string' && parsed.about ? parsed.about : `a ${tag}`;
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
  if (typeof parsed !== 'object' || parsed === null) return parsed;
  if (!(TAG in parsed) || typeof parsed[TAG] !== 'string') return findAbout(parsed) ?? parsed;
  const base64 = parsed[TAG];
  if (!base64.startsWith(WITH_FIELDS)) return base64 ? deserialize(Buffer.from(base64, 'base64')) : undefined;
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- `serializeWhole` wrote it.
  const [value, fields] = deserialize(Buffer.from(base64.slice(1), 'base64')) as [unknown, DroppedFields];
  for (const [holder, own] of fields) Object.assign(holder, own);
  return value;
}

export function decodeValue(text: string): unknown {
  return reviveValue(parseJson(text));
}

function toJsonContainer(value: object): unknown {
  if (value instanceof Map) {
    const object = Object.fromEntries(value);
    return Object.keys(object).length === value.size && !('[object Object]' in object) ? object : [...value];
  }
  if (value instanceof ArrayBuffer) return [...new Uint8Array(value)];
  if (value instanceof DataView) return [...new Uint8Array(value.buffer, value.byteOffset, value.byteLength)];
  return value instanceof Set || ArrayBuffer.isView(value) ? Reflect.apply(Array.from, Array, [value]) : value;
}

/** `replaceNumber` gets the numbers that JSON has no exact form for, and `replaceCycle` what holds itself. */
function nearestJson(
  text: string,
  replaceNumber: (number: number | bigint) => unknown,
  replaceCycle: () => string,
): string {
  const parents: unknown[] = [];
  const originals: unknown[] = [];
  function replace(this: unknown, _key: string, value: unknown): unknown {
    if (typeof value === 'bigint' || (typeof value === 'number' && (!Number.isFinite(value) || Object.is(value, -0))))
      return replaceNumber(value);
    if (value instanceof RegExp || value instanceof Error) return String(value);
    if (typeof value !== 'object' || value === null) return value;
    originals.length = parents.length = parents.indexOf(this) + 1;
    if (originals.includes(value)) return replaceCycle();
    const plain = toJsonContainer(value);
    parents.push(plain);
    originals.push(value);
    return plain;
  }
  return JSON.stringify(decodeValue(text), replace) ?? 'null';
}

const numberAsText = (number: number | bigint): unknown => (number === 0 ? 0 : String(number));

/**
 * Plain JSON for any value, for printing: a Map is an object, a Set or typed array is an array, and a BigInt, NaN or
 * infinity is a string. A pickle or a value file is its description.
 */
export function toPlainJson(text: string): string {
  return isTagged(text) ? nearestJson(text, numberAsText, () => '[circular]') : strictJson(text);
}

/** The JSON that a program in another language is given. Python reads every number as it is. */
export function jsonForProgram(text: string, isPython: boolean): string {
  if (!isTagged(text)) return text;
  const refuse = (): never => {
    throw new TypeError('it holds itself, which JSON cannot express');
  };
  return isPython ? unmarkNumbers(nearestJson(text, markNumber, refuse)) : nearestJson(text, numberAsText, refuse);
}
