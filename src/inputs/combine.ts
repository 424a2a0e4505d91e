/** Joins several sources into tuples. Only the first source is streamed; the others are needed again and again. */
import { inputError } from '../model/errors.ts';
import type { Input } from '../model/input.ts';
import { formatCount, MIB } from '../model/units.ts';
import type { Warn } from './placeholders.ts';
import { BATCH_ITEMS, type Source } from './source.ts';

const MAX_HELD_VALUES = 5e6;
const MAX_HELD_CHARS = 512 * MIB;
const BATCH_CHARS = 4 * MIB;

export interface Tuple {
  values: Input[];
  /** Of its first value. */
  line: number;
}

async function valuesOf({ batches, label }: Source): Promise<Input[]> {
  const values: Input[] = [];
  let chars = 0;
  for await (const batch of batches) {
    for (const { value } of batch) {
      values.push(value);
      chars += value.length;
    }
    if (values.length <= MAX_HELD_VALUES && chars <= MAX_HELD_CHARS) continue;
    throw inputError(
      `${label} is over the limit of ${formatCount(MAX_HELD_VALUES)} values or ${MAX_HELD_CHARS / MIB} MiB for a source after the first`,
      'Give the largest source first.',
    );
  }
  return values;
}

/** Pairs sources value by value. With `wrap` the shorter ones start over; otherwise the shortest sets the length. */
async function* linked([lead, ...others]: Source[], wrap: boolean, warn: Warn): AsyncGenerator<Tuple[]> {
  const lists: Input[][] = [];
  for (const source of others) lists.push(await valuesOf(source));
  const lengths = lists.map(({ length }) => length);
  const [shortest, longest] = [Math.min(...lengths), Math.max(0, ...lengths)];
  const leading: Input[] = [];
  const tuple = (value: Input, line: number, index: number): Tuple => ({
    values: [value, ...lists.map((list) => list[index % list.length] ?? '""')],
    line,
  });
  let count = 0;
  for await (const batch of lead?.batches ?? []) {
    const usable = wrap && shortest > 0 ? batch : batch.slice(0, Math.max(0, shortest - count));
    if (wrap && count < longest) for (const { value } of batch) leading.push(value);
    yield usable.map(({ value, line }, index) => tuple(value, line, count + index));
    count += batch.length;
    if (usable.length < batch.length) break;
  }
  if (lengths.some((length) => length !== count)) {
    warn(
      `linked sources differ in length, so ${wrap ? 'the shorter ones start over' : 'the extra values are left out'}`,
    );
  }
  if (!wrap || count === 0 || shortest === 0) return;
  for (let index = count; index < longest; index++) {
    yield [tuple(leading[index % count] ?? '""', 0, index)];
  }
}

/** Every combination of the groups, the last varying fastest. The sources within a group are linked. If they are known to make more than `most`, they are refused at once. */
export async function* combine(
  [first = [], ...rest]: Source[][],
  wrap: boolean,
  warn: Warn,
  most: { tasks: number; when: string },
): AsyncGenerator<Tuple[]> {
  const tails: Input[][][] = [];
  for (const sources of rest) {
    const rows: Input[][] = [];
    const held = await Promise.all(
      sources.map(async (source) => ({
        ...source,
        batches: [(await valuesOf(source)).map((value) => ({ value, line: 0 }))],
      })),
    );
    for await (const tuples of linked(held, wrap, warn)) for (const { values } of tuples) rows.push(values);
    tails.push(rows);
  }
  const perHead = tails.reduce((product, { length }) => product * length, 1);
  const known = Math.min(...first.slice(0, wrap ? 1 : undefined).map(({ count = 1 }) => count));
  if (perHead * known > most.tasks)
    throw inputError(`the input makes more than the limit of ${formatCount(most.tasks)} tasks${most.when}`);
  if (tails.length === 0) return yield* linked(first, wrap, warn);

  function* extend(values: Input[], depth: number): Generator<Input[]> {
    const rows = tails[depth];
    if (!rows) return yield values;
    for (const row of rows) yield* extend([...values, ...row], depth + 1);
  }
  for await (const heads of linked(first, wrap, warn)) {
    const batch: Tuple[] = [];
    let chars = 0;
    for (const { values: head, line } of heads) {
      for (const values of extend(head, 0)) {
        chars += values.reduce((sum, value) => sum + value.length, 0);
        if (batch.push({ values, line }) < BATCH_ITEMS && chars < BATCH_CHARS) continue;
        yield batch.splice(0);
        chars = 0;
      }
    }
    yield batch;
  }
}

/** `-N`: the values of `size` tuples together. The last may have fewer. */
export async function* group(batches: AsyncIterable<Tuple[]>, size: number, maxChars: number): AsyncGenerator<Tuple[]> {
  let open: Tuple = { values: [], line: 0 };
  let [count, chars] = [0, 0];
  for await (const tuples of batches) {
    const full: Tuple[] = [];
    for (const { values, line } of tuples) {
      open.line ||= line;
      open.values.push(...values);
      chars += values.reduce((sum, value) => sum + value.length, 0);
      if (chars > maxChars)
        throw inputError(`-N ${size} makes an input over the limit of ${maxChars / MIB} MiB`, 'Give a smaller -N.');
      if (++count < size) continue;
      full.push(open);
      open = { values: [], line: 0 };
      [count, chars] = [0, 0];
    }
    yield full;
  }
  if (count > 0) yield [open];
}
