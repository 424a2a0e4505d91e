/** V8 copies an instance of a class as its public fields, and says nothing of the rest. This finds what it would lose. */
import { types } from 'node:util';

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

const isCopiedWhole = (value: object): boolean =>
  ArrayBuffer.isView(value) ||
  [types.isAnyArrayBuffer, types.isDate, types.isRegExp, types.isNativeError, types.isBoxedPrimitive].some((is) =>
    is(value),
  );

export function checkInstances(root: unknown): void {
  const seen = new Set<object>();
  const note = (value: unknown): void => {
    if (typeof value === 'object' && value !== null) seen.add(value);
  };
  note(root);
  for (const value of seen) {
    if (isCopiedWhole(value)) continue;
    const prototype: object | null = Object.getPrototypeOf(value);
    if (types.isMap(value)) for (const entry of value) entry.forEach(note);
    else if (types.isSet(value) || Array.isArray(value)) value.forEach(note);
    else {
      // A plain object of another realm has another `Object.prototype`.
      if (prototype && Object.getPrototypeOf(prototype)) checkInstance(value, prototype);
      Object.values(value).forEach(note);
    }
  }
}
