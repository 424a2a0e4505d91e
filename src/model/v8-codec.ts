/** V8's serialization of a value. Large typed arrays are set apart from it, so that their bytes need no copy. */
import { constants } from 'node:buffer';
import { DefaultDeserializer, DefaultSerializer } from 'node:v8';
import { type DroppedFields, findDroppedFields } from './instances.ts';
import { formatBytes, KIB } from './units.ts';
import type { ValueHandle } from './value-handle.ts';

/** A smaller view costs less to copy than to write by itself. */
const MIN_APART_BYTES = 4 * KIB;

/** A typed array, Buffer or DataView whose place in the structure is taken by an empty one of its type. */
export interface ApartView {
  /** The structure has this many views before this one. */
  ordinal: number;
  byteLength: number;
  read(from: number, length: number): Uint8Array;
}

export interface Serialized {
  /** The structure is empty for `undefined`. */
  structure: Buffer;
  /** The structure is of a pair: the value, and the fields that V8 would have dropped. */
  hasFields: boolean;
  views: ApartView[];
}

/** Gives a view of the same type as `like`, over the whole of `buffer`. */
function viewAs(like: ArrayBufferView, buffer: ArrayBufferLike): ArrayBufferView {
  if (like.constructor === Buffer) return Buffer.from(buffer);
  return Reflect.construct(Reflect.get(globalThis, Reflect.get(like, Symbol.toStringTag)), [buffer]);
}

/** A typed array's `buffer` must hold its own bytes and no others, so this copies them unless it does. */
export function copyAs(like: ArrayBufferView, { buffer, byteOffset, byteLength }: ArrayBufferView): ArrayBufferView {
  return viewAs(like, byteLength === buffer.byteLength ? buffer : buffer.slice(byteOffset, byteOffset + byteLength));
}

/** Views are set apart once they come to more than `maxInlineBytes`. The value's handles are added to `handles`. */
export function serialize(value: unknown, maxInlineBytes: number, handles: ValueHandle[]): Serialized {
  if (value === undefined) return { structure: Buffer.alloc(0), hasFields: false, views: [] };
  const fields = findDroppedFields(value, handles);
  const views: ApartView[] = [];
  const writer = new DefaultSerializer();
  const writeView: (view: unknown) => void = Reflect.get(writer, '_writeHostObject').bind(writer);
  let [count, viewBytes] = [0, 0];
  Reflect.set(writer, '_writeHostObject', (view: unknown) => {
    if (!ArrayBuffer.isView(view)) return writeView(view);
    const { buffer, byteOffset, byteLength } = view;
    const ordinal = count++;
    viewBytes += byteLength;
    if (viewBytes <= maxInlineBytes || byteLength < MIN_APART_BYTES) return writeView(view);
    if (byteLength > constants.MAX_LENGTH)
      throw new RangeError(`one array may have ${formatBytes(constants.MAX_LENGTH)} in this version of Node`);
    views.push({ ordinal, byteLength, read: (from, length) => new Uint8Array(buffer, byteOffset + from, length) });
    return writeView(viewAs(view, new ArrayBuffer(0)));
  });
  writer.writeHeader();
  writer.writeValue(fields.length > 0 ? [value, fields] : value);
  return { structure: writer.releaseBuffer(), hasFields: fields.length > 0, views };
}

/** `fill` gives what takes the place of a view that was set apart. */
export function deserialize(
  { structure, hasFields, views }: Serialized,
  fill = (empty: ArrayBufferView, view: ApartView): object => copyAs(empty, view.read(0, view.byteLength)),
): unknown {
  if (structure.length === 0) return undefined;
  const reader = new DefaultDeserializer(structure);
  const readView: () => ArrayBufferView = Reflect.get(reader, '_readHostObject').bind(reader);
  let [count, next] = [0, 0];
  Reflect.set(reader, '_readHostObject', () => {
    const [inline, apart, ordinal] = [readView(), views[next], count++];
    if (apart?.ordinal !== ordinal) return copyAs(inline, inline);
    next++;
    return fill(inline, apart);
  });
  reader.readHeader();
  if (!hasFields) return reader.readValue();
  const [value, fields]: [unknown, DroppedFields] = reader.readValue();
  for (const [holder, own] of fields) Object.assign(holder, own);
  return value;
}
