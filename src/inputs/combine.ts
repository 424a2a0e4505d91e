/** Joins several sources into tuples. Only the first source is streamed; the others are needed again and again. */
import { inputError } from '../model/errors.ts';
import type { Input } from '../model/input.ts';
import { formatCount, MIB, plural } from '../model/units.ts';
import { type InputSource, type SourceValue, VALUES_PER_BATCH } from './source.ts';

const MAX_HELD_VALUES = 5e6;
const MAX_HELD_CHARS = 512 * MIB;
const BATCH_CHARS = 4 * MIB;

/** The values of one task. `line` and `taskLine` are those of its first value. */
export interface Tuple extends Pick<SourceValue, 'line' | 'taskLine'> {
  values: Input[];
}

async function readAllValues({ batches, label }: InputSource): Promise<Input[]> {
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

/** Pairs sources value by value, and refuses them if they differ in length. With `repeatsLone`, a lone value goes with every other. */
async function* zip([lead, ...others]: InputSource[], repeatsLone: boolean): AsyncGenerator<Tuple[]> {
  if (!lead) return;
  const lists: Input[][] = [];
  for (const source of others) lists.push(await readAllValues(source));
  const buildTuple = ({ value, line, taskLine }: SourceValue, index: number): Tuple => ({
    values: [value].concat(lists.map((list) => list[index % list.length] ?? '""')),
    line,
    taskLine,
  });
  const isRepeated = (length: number): boolean => repeatsLone && length === 1;
  const sized = others
    .map(({ label }, at) => ({ label, length: lists[at]?.length ?? 0 }))
    .filter(({ length }) => !isRepeated(length));
  const [model] = sized;
  if (!model) {
    for await (const batch of lead.batches) yield batch.map(buildTuple);
    return;
  }
  const mismatch = (label: string, count: string): Error =>
    inputError(
      `linked sources differ in length: ${label} has ${count}, and ${model.label} has ${formatCount(model.length)}`,
      'Each value needs a partner. Look for one that is missing, or repeat the shorter list.',
    );
  const odd = sized.find(({ length }) => length !== model.length);
  if (odd) throw mismatch(odd.label, plural(odd.length, 'value'));
  // One missing value shifts every later pair, so no pair is given out until the lengths are known to agree.
  const items: SourceValue[] = [];
  for await (const batch of lead.batches) {
    for (const item of batch) items.push(item);
    if (items.length > Math.max(1, model.length))
      throw mismatch(
        lead.label,
        lead.count ? plural(lead.count, 'value') : `at least ${plural(items.length, 'value')}`,
      );
  }
  if (items.length !== model.length && !(isRepeated(items.length) && model.length > 0))
    throw mismatch(lead.label, plural(items.length, 'value'));
  for (let from = 0; from < model.length; from += VALUES_PER_BATCH) {
    const length = Math.min(VALUES_PER_BATCH, model.length - from);
    yield Array.from({ length }, (_, at) =>
      buildTuple(items[(from + at) % items.length] ?? { value: '""', line: 0 }, from + at),
    );
  }
}

/** Every combination of the groups, the last varying fastest. The sources within a group are linked. If they are known to make more than `most`, they are refused at once. */
export async function* combine(
  [first = [], ...rest]: InputSource[][],
  repeatsLone: boolean,
  most: { tasks: number; when: string },
): AsyncGenerator<Tuple[]> {
  const tails: Input[][][] = [];
  for (const sources of rest) {
    const rows: Input[][] = [];
    const held = await Promise.all(
      sources.map(async (source) => ({
        ...source,
        batches: [(await readAllValues(source)).map((value) => ({ value, line: 0 }))],
      })),
    );
    for await (const tuples of zip(held, repeatsLone)) for (const { values } of tuples) rows.push(values);
    tails.push(rows);
  }
  const perHead = tails.reduce((product, { length }) => product * length, 1);
  const known = first[0]?.count ?? 1;
  if (perHead * known > most.tasks)
    throw inputError(`the input makes more than the limit of ${formatCount(most.tasks)} tasks${most.when}`);
  if (tails.length === 0) return yield* zip(first, repeatsLone);

  function* extend(values: Input[], depth: number): Generator<Input[]> {
    const rows = tails[depth];
    if (!rows) return yield values;
    for (const row of rows) yield* extend([...values, ...row], depth + 1);
  }
  for await (const heads of zip(first, repeatsLone)) {
    const batch: Tuple[] = [];
    let chars = 0;
    for (const { values: head, line } of heads) {
      for (const values of extend(head, 0)) {
        chars += values.reduce((sum, value) => sum + value.length, 0);
        if (batch.push({ values, line }) < VALUES_PER_BATCH && chars < BATCH_CHARS) continue;
        yield batch.splice(0);
        chars = 0;
      }
    }
    yield batch;
  }
}

/** `-N`: the values of `size` tuples together. The last may have fewer. */
export async function* groupTuples(
  batches: AsyncIterable<Tuple[]>,
  size: number,
  maxChars: number,
): AsyncGenerator<Tuple[]> {
  let open: Tuple = { values: [], line: 0 };
  let [count, chars] = [0, 0];
  for await (const tuples of batches) {
    const full: Tuple[] = [];
    for (const { values, line } of tuples) {
      open.line ||= line;
      for (const value of values) open.values.push(value);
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
