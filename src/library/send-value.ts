/** Encodes an input or a setup argument for the runner that will read it, in a value file if it is large. */
import { createHash } from 'node:crypto';
import { parseJson } from '../model/json.ts';
import { nearestJson, nearestJsonPieces } from '../model/nearest-json.ts';
import type { FunctionSpec } from '../model/run.ts';
import { deserialize } from '../model/v8-codec.ts';
import { type Encoding, encode, hasMoreBytes, isTagged, requireInlineText, toInlineText } from '../model/value.ts';
import { listPieces } from '../model/value-bytes.ts';
import { buildReference, type ValueFile, withListedFiles } from '../model/value-file.ts';
import { replaceHandles, ValueHandle } from '../model/value-handle.ts';
import { describeValue, hashContent, hashEncoded } from '../model/value-summary.ts';
import { findId, type HeldFile, type PoolValues } from './values.ts';

/** A target says who will read a value. A command counts as an `other` runner, which takes plain JSON and no files. */
export interface Target {
  runner: FunctionSpec['runner'];
  maxInlineBytes: number;
  /** A later run may have to recognize the value. */
  needsKey: boolean;
}

/** Whoever has a sent value releases its files once no task will read them. */
export interface SentValue {
  text: string;
  /** The value has a file of its own with this many bytes, or else none. */
  ownBytes: number;
  /** The value's own file comes first. */
  files: readonly HeldFile[];
}

interface Written {
  text: string;
  own?: HeldFile;
  /** Only a file needs a key, since the coordinator works out that of a value which is inline. */
  computeKey?: () => string;
}

const NO_FILES: HeldFile[] = [];

export const sendInline = (text: string): SentValue => ({ text, ownBytes: 0, files: NO_FILES });

/** Releasing a value again does nothing. */
export function releaseFiles(sent: SentValue): void {
  for (const file of sent.files) file.release();
  sent.files = NO_FILES;
}

/** Encodes a value as it is now, whatever the script does to it next. Throws if it cannot be sent. */
export function sendValue(values: PoolValues, value: unknown, target: Target): SentValue {
  const { runner, maxInlineBytes, needsKey } = target;
  let encoding = encode(value, maxInlineBytes);
  const hasHandles = encoding.handles.length > 0;
  if (encoding.codec === 'json' && !hasHandles && !hasMoreBytes(encoding.text, maxInlineBytes))
    return sendInline(encoding.text);

  const shared = new Map(encoding.handles.map((each) => [findId(each), values.findFile(each, runner === 'python')]));
  if (hasHandles && runner !== 'node') {
    const replace = (file: ValueFile): unknown =>
      runner === 'other' ? values.read(file) : new ValueHandle(shared.get(file.id)?.file ?? file, '');
    const copy = encoding.codec === 'json' ? parseJson(encoding.text) : deserialize(encoding);
    encoding = encode(replaceHandles(copy, [...shared.keys()], replace), maxInlineBytes);
  }
  if (runner === 'other') {
    const text = requireInlineText(encoding);
    return sendInline(encoding.codec === 'json' ? text : refuseTagged(nearestJson(deserialize(encoding), 'other')));
  }

  const { text, own, computeKey } = (runner === 'python' ? writeJson : writeEncoding)(values, value, encoding, target);
  if (!own && !hasHandles) return sendInline(text);
  const held = [...shared.values()].map((file) => file.hold());
  const isPlain = !own && (runner === 'python' || encoding.codec === 'json');
  const ids = held.map(({ file }) => file.id);
  const tagged = withListedFiles(isPlain ? `{"$drover.json":${text}}` : text, ids);
  const key = needsKey && (hasHandles ? hashContent(value) : computeKey?.());
  return {
    text: key ? `${tagged.slice(0, -1)},"key":"${key}"}` : tagged,
    ownBytes: own?.file.bytes ?? 0,
    files: own ? [own, ...held] : held,
  };
}

function writeEncoding(values: PoolValues, value: unknown, encoding: Encoding, { maxInlineBytes }: Target): Written {
  const text = toInlineText(encoding, maxInlineBytes);
  if (text !== undefined) return { text };
  const own = values.write(encoding.codec, describeValue(value), listPieces(encoding));
  return { text: buildReference(own.file), own, computeKey: () => hashEncoded(value, encoding) };
}

/** The length of a value's nearest JSON is known only once it has been made. */
function writeJson(values: PoolValues, value: unknown, encoding: Encoding, target: Target): Written {
  if (encoding.codec === 'json') return writeEncoding(values, value, encoding, target);
  const pieces = nearestJsonPieces(encoding, 'python')[Symbol.iterator]();
  let start = '';
  while (start.length <= target.maxInlineBytes) {
    const next = pieces.next();
    if (next.done) break;
    start += next.value;
  }
  if (!hasMoreBytes(start, target.maxInlineBytes)) return { text: refuseTagged(start) };
  const hash = createHash('sha256');
  function* listAll(): Generator<string> {
    for (let piece: string | undefined = start; piece !== undefined; piece = pieces.next().value) {
      if (target.needsKey) hash.update(piece);
      yield piece;
    }
  }
  const own = values.write('json', describeValue(value), listAll());
  return { text: buildReference(own.file), own, computeKey: () => hash.digest('hex') };
}

function refuseTagged(json: string): string {
  if (isTagged(json)) throw new TypeError(`the key ${json.slice(2, json.indexOf('"', 2))} is reserved`);
  return json;
}
