/** Joins several sources into tuples. Only the first source is streamed; the others are needed again and again. */
import { inputError } from '../model/errors.ts';
import { type Input, MAX_INPUT_BYTES } from '../model/input.ts';
import { formatCount, MIB, plural } from '../model/units.ts';
import { generateBatches, INPUT_LIMIT, type InputSource, type SourceValue, VALUES_PER_BATCH } from './source.ts';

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

/** Pairs sources value by value, and refuses them if they differ in length. With `repeatsSingleValue`, a single value goes with every other. */
async function* zip([lead, ...others]: InputSource[], repeatsSingleValue: boolean): AsyncGenerator<Tuple[]> {
  if (!lead) return;
  const lists: Input[][] = [];
  for (const source of others) lists.push(await readAllValues(source));
  const buildTuple = ({ value, line, taskLine }: SourceValue, index: number): Tuple => ({
    values: lists.length === 0 ? [value] : [value, ...lists.map((list) => list[index % list.length] ?? '""')],
    line,
    taskLine,
  });
  const isRepeated = (length: number): boolean => repeatsSingleValue && length === 1;
  const sized = others
    .map(({ label }, at) => ({ label, length: lists[at]?.length ?? 0 }))
    .filter(({ length }) => !isRepeated(length));
  const [reference] = sized;
  if (!reference) {
    for await (const batch of lead.batches) yield batch.map(buildTuple);
    return;
  }
  const lengthError = (label: string, count: string): Error =>
    inputError(
      `linked sources differ in length: ${label} has ${count}, and ${reference.label} has ${formatCount(reference.length)}`,
      'Each value needs a partner. Look for one that is missing, or repeat the shorter list.',
    );
  const uneven = sized.find(({ length }) => length !== reference.length);
  if (uneven) throw lengthError(uneven.label, plural(uneven.length, 'value'));
  // One missing value shifts every later pair, so no pair is given out until the lengths are known to agree.
  const items: SourceValue[] = [];
  for await (const batch of lead.batches) {
    for (const item of batch) items.push(item);
    if (items.length <= Math.max(1, reference.length)) continue;
    throw lengthError(lead.label, `${lead.count ? '' : 'at least '}${plural(lead.count || items.length, 'value')}`);
  }
  if (items.length !== reference.length && !(isRepeated(items.length) && reference.length > 0))
    throw lengthError(lead.label, plural(items.length, 'value'));
  yield* generateBatches(reference.length, (at) =>
    buildTuple(items[at % items.length] ?? { value: '""', line: 0 }, at),
  );
}

/**
 * Gives every combination of the groups, the last varying fastest. The sources within a group are linked. Groups that
 * are known to make more tasks than `limit` are refused at once.
 */
export async function* combine(
  [first = [], ...rest]: InputSource[][],
  repeatsSingleValue: boolean,
  limit: { tasks: number; when: string },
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
    for await (const tuples of zip(held, repeatsSingleValue)) for (const { values } of tuples) rows.push(values);
    tails.push(rows);
  }
  const perHead = tails.reduce((product, { length }) => product * length, 1);
  const known = first[0]?.count ?? 1;
  if (perHead * known > limit.tasks)
    throw inputError(`the input makes more than the limit of ${formatCount(limit.tasks)} tasks${limit.when}`);
  if (tails.length === 0) return yield* zip(first, repeatsSingleValue);

  function* extend(values: Input[], depth: number): Generator<Input[]> {
    const rows = tails[depth];
    if (!rows) return yield values;
    for (const row of rows) yield* extend([...values, ...row], depth + 1);
  }
  for await (const heads of zip(first, repeatsSingleValue)) {
    const batch: Tuple[] = [];
    let chars = 0;
    for (const { values: head, line } of heads) {
      for (const values of extend(head, 0)) {
        chars += values.reduce((sum, value) => sum + value.length, 0);
        batch.push({ values, line });
        if (batch.length < VALUES_PER_BATCH && chars < BATCH_CHARS) continue;
        yield batch.splice(0);
        chars = 0;
      }
    }
    yield batch;
  }
}

/** Joins every `size` tuples into one, for `-N`. The last may have fewer. */
export async function* groupTuples(batches: AsyncIterable<Tuple[]>, size: number): AsyncGenerator<Tuple[]> {
  let open: Tuple = { values: [], line: 0 };
  let [count, chars] = [0, 0];
  for await (const tuples of batches) {
    const full: Tuple[] = [];
    for (const { values, line } of tuples) {
      open.line ||= line;
      for (const value of values) open.values.push(value);
      chars += values.reduce((sum, value) => sum + value.length, 0);
      if (chars > MAX_INPUT_BYTES)
        throw inputError(`-N ${size} makes an input over ${INPUT_LIMIT}`, 'Give a smaller -N.');
      count++;
      if (count < size) continue;
      full.push(open);
      open = { values: [], line: 0 };
      [count, chars] = [0, 0];
    }
    yield full;
  }
  if (count > 0) yield [open];
}
