/**
 * Functions' inputs, results and checkpoints travel and rest as JSON text, which every language reads. Where that text is
 * not the value's own JSON, it is an object whose first member is a tag:
 *
 * - `$drover.v8` has V8's serialization, in base64, of a JavaScript value that JSON would change.
 * - `$drover.pickle` has a pickle in base64, and `about` describes it. A result's `preview` is JSON text to show in its place.
 * - `$drover.dual` has a pickle in base64 for a Python combiner, and `json` has the value's JSON for every other reader.
 * - `$drover.file` refers to a value file, as `value-file.ts` describes.
 * - `$drover.block` is a command's block of a stream, as `block.ts` describes.
 * - `$drover.json` has JSON with handles in it, as `value-handle.ts` describes.
 *
 * The text from or for Python may also hold what `json.ts` describes.
 */
import { constants } from 'node:buffer';
import { parseJson, strictJson } from './json.ts';
import { nearestJson } from './nearest-json.ts';
import { MIB } from './units.ts';
import { deserialize, type Serialized, serialize } from './v8-codec.ts';
import type { ValueFile } from './value-file.ts';
import { replaceHandles, ValueHandle } from './value-handle.ts';

/** A value that is not in a file may have this many bytes of text. */
export const MAX_VALUE_BYTES = 64 * MIB;
/** Node makes no string of more bytes than this. */
export const MAX_JSON_BYTES = constants.MAX_STRING_LENGTH;

const V8 = '$drover.v8';
const TAGS = [V8, '$drover.pickle', '$drover.dual', '$drover.file', '$drover.json', '$drover.block'] as const;
const TAGGED = /^\{"\$drover\.(?:v8|pickle|dual|file|json|block)":/;
const DUAL_JSON = '","json":';
/** In front of the base64, it says that the value comes paired with the fields that V8 would have dropped. */
const WITH_FIELDS = '!';
/** Anything deeper may be a cycle, and is left to V8. */
const MAX_JSON_DEPTH = 32;

export type Encoding = { handles: ValueHandle[] } & ({ codec: 'json'; text: string } | ({ codec: 'v8' } & Serialized));

/** JSON writes a double between 2^53 and 1e21 as an integer, which would be read as a BigInt. */
function isJsonNumber(number: number): boolean {
  const size = Math.abs(number);
  return size <= Number.MAX_SAFE_INTEGER ? !Object.is(number, -0) : size >= 1e21 && size < Infinity;
}

function isJson(value: unknown, depth: number, handles: ValueHandle[]): boolean {
  if (typeof value === 'number') return isJsonNumber(value);
  if (typeof value !== 'object' || value === null)
    return value === null || typeof value === 'string' || typeof value === 'boolean';
  if (depth > MAX_JSON_DEPTH) return false;
  if (!Array.isArray(value) && (Object.getPrototypeOf(value) !== Object.prototype || V8 in value)) {
    if (value instanceof ValueHandle) handles.push(value);
    return value instanceof ValueHandle;
  }
  const members = Object.values(value);
  // An array may have holes, or named members as a regular expression's match does.
  if (Array.isArray(value) && (members.length !== value.length || value.includes(undefined))) return false;
  for (const member of members) if (!isJson(member, depth + 1, handles)) return false;
  return true;
}

export function hasMoreBytes(text: string, bytes: number): boolean {
  return text.length > bytes / 3 && Buffer.byteLength(text) > bytes;
}

/** Gives undefined if the text would be too long for a string, here or where it is read. */
function stringify(value: unknown): string | undefined {
  try {
    const text = JSON.stringify(value);
    return hasMoreBytes(text, MAX_JSON_BYTES) ? undefined : text;
  } catch (error) {
    if (error instanceof RangeError) return undefined;
    throw error;
  }
}

/**
 * Throws for what `structuredClone` could not copy, or would copy only in part. Past `maxInlineBytes`, the encoding
 * shares the memory of the value's typed arrays, and can only be written to a file.
 */
export function encode(value: unknown, maxInlineBytes: number): Encoding {
  const handles: ValueHandle[] = [];
  const text = isJson(value, 0, handles) ? stringify(value) : undefined;
  if (text !== undefined && (handles.length > 0 || !isTagged(text))) return { codec: 'json', text, handles };
  return { codec: 'v8', ...serialize(value, maxInlineBytes, handles), handles };
}

/** Gives undefined if the encoding has more than `maxBytes`. */
export function toInlineText(encoding: Encoding, maxBytes: number): string | undefined {
  if (encoding.codec === 'json') return hasMoreBytes(encoding.text, maxBytes) ? undefined : encoding.text;
  const { structure, hasFields, views } = encoding;
  if (views.length > 0 || structure.length > Math.min(maxBytes, 0.75 * MAX_VALUE_BYTES)) return undefined;
  return `{"${V8}":"${hasFields ? WITH_FIELDS : ''}${structure.toString('base64')}"}`;
}

function countBytes(encoding: Encoding): number {
  if (encoding.codec === 'json') return Buffer.byteLength(encoding.text);
  return encoding.views.reduce((sum, { byteLength }) => sum + byteLength, encoding.structure.length);
}

/** Gives the text for a reader that takes no value file, or throws if that is over the limit. */
export function requireInlineText(encoding: Encoding): string {
  const text = toInlineText(encoding, MAX_VALUE_BYTES);
  if (text !== undefined) return text;
  const size = Math.ceil((countBytes(encoding) * (encoding.codec === 'v8' ? 4 / 3 : 1)) / MIB);
  throw new RangeError(`at ${size} MiB, it is over the limit of ${MAX_VALUE_BYTES / MIB} MiB`);
}

export function encodeValue(value: unknown): string {
  return requireInlineText(encode(value, MAX_VALUE_BYTES));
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
  return text.startsWith('{"$drover.') && TAGGED.test(text);
}

export function isV8(text: string): boolean {
  return text.startsWith(`{"${V8}":"`);
}

/** Gives the JSON of a dual value that is not in a file, and undefined for any other value. */
export function findDualJson(text: string): string | undefined {
  const at = text.startsWith('{"$drover.dual":"') ? text.indexOf(DUAL_JSON) : -1;
  return at < 0 ? undefined : text.slice(at + DUAL_JSON.length, -1);
}

export function findTag(parsed: unknown): (typeof TAGS)[number] | undefined {
  if (typeof parsed !== 'object' || parsed === null) return undefined;
  return TAGS.find((tag) => tag in parsed && Object.keys(parsed)[0] === tag);
}

/** A continued run recognizes a tagged input by its last member, if that is a `key`. */
export function findKey(text: string): string | undefined {
  const at = isTagged(text) ? text.lastIndexOf(',"key":"') : -1;
  return at < 0 ? undefined : /^,"key":"([\da-f]+)"\}$/.exec(text.slice(at))?.[1];
}

function decodeV8(base64: string): unknown {
  const hasFields = base64.startsWith(WITH_FIELDS);
  const structure = Buffer.from(base64.slice(Number(hasFields)), 'base64');
  return deserialize({ structure, hasFields, views: [] });
}

/**
 * Gives the value that an already parsed text stands for. `readHandle` gives the value of each handle inside it.
 * Nothing but Python reads a pickle, and a value file is not at hand, so their descriptions stand for them.
 */
export function reviveValue(parsed: unknown, readHandle = (file: ValueFile): unknown => file.about): unknown {
  const tag = findTag(parsed);
  if (tag === undefined) return parsed;
  const { [tag]: content, about, files, json, preview }: Record<string, unknown> = Object(parsed);
  if (tag === '$drover.json' ? !Array.isArray(files) : typeof content !== 'string') return parsed;
  if (tag === '$drover.dual') return json;
  if (typeof preview === 'string') return parseJson(preview);
  if (tag === '$drover.pickle' || tag === '$drover.file' || tag === '$drover.block')
    return typeof about === 'string' && about !== '' ? about : tag.replace('$drover.', 'a ');
  const value = tag === V8 ? decodeV8(String(content)) : content;
  return Array.isArray(files) ? replaceHandles(value, files, readHandle) : value;
}

export function decodeValue(text: string): unknown {
  return reviveValue(parseJson(text));
}

/** Gives plain JSON for any value, for printing. A pickle, a value file or a handle is its description, as a string. */
export function toPlainJson(text: string): string {
  if (!isTagged(text)) return strictJson(text);
  const json = findDualJson(text);
  return json === undefined ? nearestJson(decodeValue(text), 'person') : strictJson(json);
}
