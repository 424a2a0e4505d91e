/** The Node runner's side of value files: it pulls those that a call needs, and writes those that a call gives. */

import { mkdirSync } from 'node:fs';
import { MIB } from '../model/units.ts';
import { encode, findTag, reviveValue, toInlineText } from '../model/value.ts';
import { listPieces, readValueFile, writeValueFile } from '../model/value-bytes.ts';
import { buildReference, MAX_INLINE_VALUE_BYTES, reviveReference, type ValueFile } from '../model/value-file.ts';
import { replaceHandles } from '../model/value-handle.ts';
import { describeValue } from '../model/value-summary.ts';

/** The values of handles stay decoded up to these limits. Those that the latest input names always stay. */
const MAX_KEPT = { count: 64, bytes: 1024 * MIB };

/** These are the decoded values of handles by their files' ids, the least recently used first. */
const kept = new Map<string, { value: unknown; bytes: number }>();

/** Gives the text of a result or a checkpoint. A large one is written to a file in `folder`. */
export function encodeOrWrite(value: unknown, folder: string): string {
  const encoding = encode(value, MAX_INLINE_VALUE_BYTES);
  const text = toInlineText(encoding, MAX_INLINE_VALUE_BYTES);
  if (text !== undefined) return text;
  const about = describeValue(value);
  // A worker that was given up, and has joined again, has had its folders removed.
  mkdirSync(folder, { recursive: true, mode: 0o700 });
  // The worker removes what a failure leaves, once it has seen whether the disk is full.
  return buildReference(
    writeValueFile(folder, { codec: encoding.codec, about }, listPieces(encoding), { keepsPart: true }),
  );
}

export function needsFiles(parsed: unknown): boolean {
  const tag = findTag(parsed);
  return tag !== undefined && (tag === '$drover.file' || 'files' in Object(parsed));
}

/** Gives the value that a parsed text stands for. `open` asks the worker for the path of a file. */
export async function reviveFromFiles(parsed: unknown, open: (id: string) => Promise<string>): Promise<unknown> {
  if (!needsFiles(parsed)) return reviveValue(parsed);
  const { files: ids = [] }: { files?: string[] } = Object(parsed);
  const paths = new Map<string, string>();
  for (const id of ids) if (!kept.has(id)) paths.set(id, await open(id));
  const readHandle = (file: ValueFile): unknown => {
    const { id, bytes } = file;
    const entry = kept.get(id) ?? { value: readValueFile(paths.get(id) ?? '', file), bytes };
    kept.delete(id);
    kept.set(id, entry);
    return entry.value;
  };
  const own = reviveReference(parsed);
  const content = own && readValueFile(await open(own.id), own);
  if (own && ids.length === 0) return content;
  const value = own ? replaceHandles(content, ids, readHandle) : reviveValue(parsed, readHandle);
  dropOldest(ids);
  return value;
}

function dropOldest(needed: string[]): void {
  let total = [...kept.values()].reduce((sum, { bytes }) => sum + bytes, 0);
  for (const [id, { bytes }] of kept) {
    if ((kept.size <= MAX_KEPT.count && total <= MAX_KEPT.bytes) || needed.includes(id)) return;
    kept.delete(id);
    total -= bytes;
  }
}
