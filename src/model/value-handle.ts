/**
 * A handle stands for a value that a script has `put`, wherever it is inside an input. It is encoded as the reference to
 * that value's file, and the input's member `files` tells its reader which references to replace.
 */
import { types } from 'node:util';
import { buildReference, reviveReference, type ValueFile } from './value-file.ts';

// oxlint-disable-next-line typescript/no-extraneous-class -- An encoder tells a handle from a user's object by its class.
export class ValueHandle {
  declare readonly about: string;
  /** The key is a hash of the value, by which a continued run recognizes it. */
  declare readonly key: string;

  constructor(file: ValueFile, key: string) {
    Object.assign(this, JSON.parse(buildReference(file)), { key });
  }
}

/** Changes a value that has just been decoded, so that each reference to one of `ids` is what `replace` gives for it. */
export function replaceHandles(root: unknown, ids: unknown[], replace: (file: ValueFile) => unknown): unknown {
  const wanted = new Set(ids);
  const holders = new Set<object>();
  const swap = (value: unknown): unknown => {
    if (typeof value !== 'object' || value === null || ArrayBuffer.isView(value)) return value;
    const file = reviveReference(value);
    if (file && wanted.has(file.id)) return replace(file);
    holders.add(value);
    return value;
  };
  const replaced = swap(root);
  for (const holder of holders) {
    if (types.isMap(holder) || types.isSet(holder)) {
      const entries = [...holder.entries()];
      holder.clear();
      for (const [key, member] of entries) {
        if (types.isMap(holder)) holder.set(swap(key), swap(member));
        else holder.add(swap(member));
      }
    }
    for (const name of types.isNativeError(holder) ? Object.getOwnPropertyNames(holder) : Object.keys(holder)) {
      const member: unknown = Reflect.get(holder, name);
      if (typeof member === 'object') Reflect.set(holder, name, swap(member));
    }
  }
  return replaced;
}
