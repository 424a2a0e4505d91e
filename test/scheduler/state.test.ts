// Every story has the whole state checked after each step. These are about the check, and the faults that it has found.
import { expect, test } from 'vitest';
import { Story } from './story.ts';
import { validateState } from './validate-state.ts';

const [ONE, TWO] = ['slurm-1', 'slurm-2'];

test.for([
  ['worker slurm-1: used.cpus is 2, but should be 1', ({ worker }) => worker.used.cpus++],
  ['worker slurm-1: oversized is 1, but should be 0', ({ worker }) => worker.oversized++],
  ['run 1: liveCount is 0, but should be 1', ({ run }) => run.liveCount--],
  ['run 1: more tasks are blocked than are in the store', ({ run }) => run.blockedCount++],
  ['task 2 of run 1: it is neither waiting nor assigned', ({ queue }) => queue.ready.shift()],
  ['task 1 of run 1: it is both waiting and', ({ run, queue }) => queue.ready.push(run.tasks.get(1))],
  ['attempt 100: it is assigned, but state.attempts lacks it', ({ state }) => state.attempts.clear()],
  ['pilot slurm-1: its site does not list it', ({ worker }) => worker.pilot.site.pilots.clear()],
])('the check says "%s"', ([fault, damage]) => {
  const { state } = Story.running({ tasks: [undefined, undefined, { after: [1] }] });
  const run = state.runs.get(1);
  damage({ state, run, queue: run.queues.get(''), worker: state.workers.get(ONE) });
  expect(() => validateState(state)).toThrow(fault);
});

test('a worker whose slots changed under a large task still has fast tasks prefetched', () => {
  const story = Story.running({ slots: 4, tasks: [{ cpus: 4 }, ...Array.from({ length: 100 })] });
  // With one slot, the large task is no more than a slot's share.
  story.tell({ kind: 'workerResized', worker: ONE, slots: 1 });
  story.finish(ONE, 1, { seconds: 0.001 });
  expect(story.assigned(ONE)).toHaveLength(100);
});

test('a blocked worker that has gone does not hide that the next is blocked too', () => {
  const story = Story.running({ workers: 2, tasks: 4 });
  const block = (worker) => story.tell({ kind: 'workerBlocked', worker, run: 1, reason: 'its disk is full' });
  expect(block(ONE)).toEqual(['say: worker slurm-1 takes no tasks for now: its disk is full']);
  story.vanish(ONE);
  expect(block(TWO)).toEqual(['say: worker slurm-2 takes no tasks for now: its disk is full']);
});

test('a worker that was given up is not offered tasks when it says that it is no longer blocked', () => {
  const story = Story.running({ workers: 2, tasks: 2 });
  story.finish(ONE, 1);
  story.disconnect(ONE, true);
  story.tell({ kind: 'workerBlocked', worker: ONE, run: 1, reason: null });
  expect([...story.state.withFreeSlots].map(({ id }) => id)).not.toContain(ONE);
});
