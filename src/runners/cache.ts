import { MIB } from '../model/units.ts';

const OVERHEAD_BYTES = 64;

function estimateBytes(value: unknown): number {
  const seen = new Set<object>();
  const pending = [value];
  let bytes = 0;
  while (pending.length > 0) {
    const next = pending.pop();
    bytes += typeof next === 'string' ? 16 + next.length : 8;
    if (typeof next !== 'object' || next === null || seen.has(next)) continue;
    seen.add(next);
    bytes += OVERHEAD_BYTES;
    if (ArrayBuffer.isView(next) || next instanceof ArrayBuffer) bytes += next.byteLength;
    else if (next instanceof Map) for (const [key, member] of next) pending.push(key, member);
    else
      for (const member of next instanceof Set || Array.isArray(next) ? next : Object.values(next))
        pending.push(member);
  }
  return bytes;
}

/**
 * Drops the least recently used entries when it is over its size. A value larger than the whole cache is not kept.
 * lru-cache will not do, since a later `setup` changes the limit, and a task may use any key, even undefined.
 */
export class Cache {
  maxBytes = 512 * MIB;
  readonly #entries = new Map<unknown, { value: unknown; bytes: number }>();
  #bytes = 0;

  get size(): number {
    return this.#entries.size;
  }

  has(key: unknown): boolean {
    return this.#entries.has(key);
  }

  get(key: unknown): unknown {
    const entry = this.#entries.get(key);
    if (!entry) return undefined;
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    return entry.value;
  }

  set(key: unknown, value: unknown, bytes = estimateBytes(value)): this {
    const entry = { value, bytes: bytes + estimateBytes(key) + OVERHEAD_BYTES };
    this.delete(key);
    if (entry.bytes > this.maxBytes) return this;
    this.#entries.set(key, entry);
    this.#bytes += entry.bytes;
    if (this.#bytes <= this.maxBytes) return this;
    for (const oldest of this.#entries.keys()) {
      this.delete(oldest);
      if (this.#bytes <= this.maxBytes) break;
    }
    return this;
  }

  async remember(key: unknown, compute: () => unknown): Promise<unknown> {
    if (this.has(key)) return this.get(key);
    const value: unknown = await compute();
    this.set(key, value);
    return value;
  }

  delete(key: unknown): boolean {
    this.#bytes -= this.#entries.get(key)?.bytes ?? 0;
    return this.#entries.delete(key);
  }

  clear(): void {
    this.#entries.clear();
    this.#bytes = 0;
  }

  keys(): unknown[] {
    return [...this.#entries.keys()];
  }
}
