import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { GraphChecker } from '../../src/store/graph-checker.ts';

function findFault(tasks) {
  const graph = new GraphChecker((at) => `at ${at}`);
  try {
    for (const [at, task] of tasks.entries()) graph.add(task, at);
    graph.checkEdges();
    return undefined;
  } catch (error) {
    return error.message;
  } finally {
    graph.close();
  }
}

function canAllRun(tasks, done = new Set()) {
  const ready = tasks.findIndex(({ after }) => after.every((id) => done.has(id)));
  return ready < 0 ? tasks.length === 0 : canAllRun(tasks.toSpliced(ready, 1), done.add(tasks[ready].id));
}

const IDS = 'a b c d e f g'.split(' ');
const graphs = fc
  .tuple(
    fc.shuffledSubarray([...IDS, undefined, undefined], { minLength: 7 }),
    fc.array(fc.array(fc.constantFrom(...IDS), { maxLength: 2 })),
  )
  .map(([ids, afters]) => ids.map((id, at) => ({ id, after: afters[at] ?? [] })));

test('a graph is refused just when some task could never run, and what is said of it is true', () => {
  const seen = new Set();
  fc.assert(
    fc.property(graphs, (tasks) => {
      const fault = findFault(tasks);
      expect(fault === undefined).toBe(canAllRun(tasks));
      const isCycle = fault?.includes('cycle');
      seen.add(isCycle);
      if (!fault) return;
      const blamed = tasks[Number(/^at (\d+)/.exec(fault)[1])];
      const named = fault.match(/(?<=")\w(?=")/g);
      const findAfter = (wanted) => tasks.find(({ id }) => id === wanted)?.after;
      const truths = isCycle
        ? [
            named[0] === blamed.id,
            named.at(-1) === blamed.id,
            ...named.slice(1).map((id, at) => findAfter(named[at]).includes(id)),
          ]
        : [blamed.after.includes(named[0]), findAfter(named[0]) === undefined];
      expect(truths).not.toContain(false);
    }),
    { numRuns: 3000 },
  );
  expect(seen).toEqual(new Set([undefined, true, false]));
});

test('a long cycle is named by its start', () => {
  const ring = Array.from({ length: 100_000 }, (_, n) => ({ id: `${n}`, after: [`${(n + 1) % 100_000}`] }));
  expect(findFault(ring).replaceAll('"', '').replaceAll(' after', '')).toBe(
    'at 0: the tasks wait for each other in a cycle: 0 1 2 3 4 5 6 7 … 0',
  );
});
