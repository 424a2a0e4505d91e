/** V8 copies an instance of a class as its public fields, and says nothing of the rest. This finds what it would lose. */
import { types } from 'node:util';
import { ValueHandle } from './value-handle.ts';

const reasons = new WeakMap<object, string | undefined>();

function reasonToRefuse(prototype: object): string | undefined {
  for (let link: object | null = prototype; link && Object.getPrototypeOf(link); link = Object.getPrototypeOf(link)) {
    const members = Object.entries(Object.getOwnPropertyDescriptors(link));
    const [getter] = members.find(([, descriptor]) => 'get' in descriptor) ?? [];
    if (/\.#[\p{L}_$]/u.test(String(link.constructor))) return 'private fields';
    if (getter !== undefined) return `property ${getter}`;
  }
  return undefined;
}

function checkInstance(instance: object, prototype: object): void {
  if (!reasons.has(prototype)) reasons.set(prototype, reasonToRefuse(prototype));
  const fields = Object.keys(instance).length;
  const isHidden = fields === 0 || fields < Reflect.ownKeys(instance).length;
  const lost = reasons.get(prototype) ?? (isHidden ? 'hidden contents' : undefined);
  if (lost === undefined) return;
  throw new TypeError(
    `an instance of ${prototype.constructor.name || 'a class'} would lose its ${lost}; send text or a plain object`,
  );
}

const isBuiltIn = (value: object): boolean =>
  [types.isMap, types.isSet, types.isDate, types.isRegExp, types.isNativeError].some((is) => is(value));
const isOnlyData = (value: object): boolean =>
  ArrayBuffer.isView(value) || types.isAnyArrayBuffer(value) || types.isBoxedPrimitive(value);

export type DroppedFields = [holder: object, fields: object][];

/**
 * Gives the fields that V8 drops from its own kinds of object, such as an Error's `code`, and throws if more would be lost.
 * The handles that it meets are added to `handles`.
 */
export function findDroppedFields(root: unknown, handles: ValueHandle[]): DroppedFields {
  const dropped: DroppedFields = [];
  const seen = new Set<object>();
  const note = (value: unknown): void => {
    if (typeof value === 'object' && value !== null && !isOnlyData(value)) seen.add(value);
  };
  note(root);
  for (const value of seen) {
    const members = Object.values(value);
    const prototype: object | null = Object.getPrototypeOf(value);
    members.forEach(note);
    if (types.isMap(value) || types.isSet(value)) for (const entry of value.entries()) entry.forEach(note);
    if (types.isNativeError(value)) note(value.cause);
    if (Array.isArray(value)) continue;
    if (value instanceof ValueHandle) {
      handles.push(value);
    } else if (isBuiltIn(value)) {
      if (members.length > 0) dropped.push([value, { ...value }]);
    } else if (prototype && Object.getPrototypeOf(prototype)) {
      // That test spares a plain object of another realm, which has another `Object.prototype`.
      checkInstance(value, prototype);
    }
  }
  return dropped;
}
