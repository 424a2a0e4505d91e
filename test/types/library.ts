// Compiled, never run. Each `same` holds only if its two types are exactly equal.
import { type Change, defineTask, getRun, openPool, shell, type TaskContext, type TaskRecord } from 'drover';

type Equal<A, B> = (<T>(value: T) => T extends A ? 1 : 2) extends <T>(value: T) => T extends B ? 1 : 2 ? true : false;
declare const same: <Expected>() => <Actual>(
  value: Actual,
  ...proof: Equal<Expected, Actual> extends true ? [] : [never]
) => void;

const fit = defineTask(import.meta.url, {
  setup: (args: { model: string }) => Promise.resolve({ weights: [args.model.length] }),
  run(input: { x: number }, { state }) {
    same<{ weights: number[] }>()(state);
    return Promise.resolve({ y: input.x });
  },
});
const count = defineTask(import.meta.url, {
  run: (limit: number, { resumed = 0, suspend }: TaskContext<undefined, number>) =>
    resumed < limit ? suspend(resumed + 1) : `${limit}`,
});

await using pool = await openPool({ on: 'slurm', workers: 20, slots: 8 });
const setupArgs = { model: 'small' };

same<number[]>()(await pool.map((x: number) => x * x, [1, 2, 3]));
same<number[]>()(await pool.map((text) => Promise.resolve(text.length), ['a']));
same<{ y: number }[]>()(await pool.map(fit, [{ x: 1 }], { setupArgs, affinity: ({ x }) => x }));
same<string>()(await pool.call(count, 3));
same<string[]>()(await pool.flatMap((text: string) => text.split(''), new Set(['ab'])));
same<TaskRecord<string, null>[]>()(await pool.map(shell('gzip {}'), ['a']));
same<unknown>()(await pool.call({ module: 'fit.py', export: 'fit' }, 1));
for await (const record of pool.stream(fit, [{ x: 1 }], { setupArgs })) {
  same<{ x: number }>()(record.input);
  if (record.state === 'done') same<{ y: number }>()(record.result);
}
for (const answer of await pool.broadcast((_, { cache }) => cache.size)) same<number | undefined>()(answer.result);
await pool.map(count, [1], {
  memory: ['1G', '4G'],
  cpus: (input) => input,
  after: (_, index) => (index ? index - 1 : []),
});

// @ts-expect-error The input is of the wrong type.
await pool.map(fit, [{ x: 'one' }], { setupArgs });
// @ts-expect-error So is this one.
await pool.map((x: number) => x, ['one']);
// @ts-expect-error Its setup needs arguments.
await pool.map(fit, [{ x: 1 }]);
// @ts-expect-error They are of the wrong type.
await pool.call(fit, { x: 1 }, { setupArgs: { model: 1 } });
// @ts-expect-error There is no such option.
await pool.map(count, [1], { retrys: 1 });

// A handle arrives as its value.
using table = pool.put(new Map([['a', 1]]));
same<Map<string, number>>()(await pool.call((whole) => whole, table));
same<(number | undefined)[]>()(await pool.map(({ from, key }) => from.get(key), [{ from: table, key: 'a' }]));
same<string[]>()(await pool.flatMap(({ all }) => all.map((from) => [...from.keys()].join()), [{ all: [table] }]));
for await (const { input, result } of pool.stream((from) => from.size, [table])) {
  same<typeof table>()(input);
  same<number | null>()(result);
}
same<{ y: number }[]>()(await pool.map(fit, [{ x: pool.put(1) }], { setupArgs: { model: pool.put('small') } }));
same<string>()(await pool.call(count, pool.put(3)));
export function wrapEach<Value>(values: Value[]): Promise<Value[][]> {
  return pool.map((value: Value) => [value], values);
}
// @ts-expect-error The handle's value is of the wrong type.
await pool.map(fit, [{ x: pool.put('one') }], { setupArgs });
// @ts-expect-error So is this one's.
await pool.call((x: number) => x, table);
// @ts-expect-error A handle is not its value.
table.get('a');

await pool.set({ workers: 8, walltime: '2h' });
// @ts-expect-error That is an option of a map.
await pool.set({ retries: 1 });
const run = await getRun('sweep');
same<Change>()(await run.set({ workers: 8, retries: 2, timeout: '1h' }));
same<Change>()(await run.add([{ sample: 'S3' }]));
same<Change>()(await run.add({ table: 'more.csv' }));
same<Change>()(await run.cancel({ task: [3, 'S3'], where: { n: 1 }, state: 'waiting' }));
same<number>()((await run.wait()).tasks.cancelled);
same<number[]>()((await run.tasks({ failed: true })).map(({ task }) => task));
// @ts-expect-error One input goes in an array.
await run.add('late.log');
// @ts-expect-error There is no such state.
await run.tasks({ state: 'lost' });
// @ts-expect-error It must be told which tasks.
await run.redo();
