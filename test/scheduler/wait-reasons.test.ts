import { expect, test } from 'vitest';
import { createTurn } from '../../src/scheduler/events.ts';
import { explainRun, explainTask, summarizeWait } from '../../src/scheduler/explain/wait-reasons.ts';
import { Story } from './story.ts';

const ONE = 'slurm-1';

function why({ state, nowMs }, task) {
  const [turn, run] = [createTurn(state, nowMs), state.runs.get(1)];
  return task ? explainTask(turn, run, task, undefined) : explainRun(turn, run);
}

test('from the queue to a full worker', () => {
  const story = new Story({ tasks: 4 });
  story.accept(ONE);
  story.list(ONE, { kind: 'queued', reason: 'Priority' });
  expect(why(story)).toEqual([
    '4 tasks wait for a slot: there is no worker yet.',
    'Drover is waiting for 1 pilot queued on slurm (Priority).',
  ]);
  story.join(ONE);
  expect(why(story)).toEqual([
    '3 tasks wait for a slot: 1 worker has no free slot.',
    'slurm has the 1 pilot that --workers allows.',
  ]);
  story.start(ONE, 1);
  story.wait(5);
  expect([1, 2, 4].map((task) => why(story, task)[0])).toEqual([
    'Attempt 1 has been running for 5s on worker slurm-1 on node.',
    'It is next, and waits for a slot: 1 worker has no free slot.',
    'It is behind about 2 others, and waits for a slot: 1 worker has no free slot.',
  ]);
});

test('a task that is said to be retried in a minute is', () => {
  const story = Story.running({ tasks: 1, idleTimeoutMs: 1e6, policy: { retries: 1, retryDelayMs: 60_000 } });
  story.finish(ONE, 1, { exit: 1 });
  expect(why(story, 1)).toEqual(['It has failed 1 time, and is retried in 1m.']);
  expect([story.wait(59.9), story.wait(0.1)]).toEqual([[], [`${ONE}: run t1`]]);
});

test('a slot that is reserved for a larger task', () => {
  const tasks = [{}, {}, { cpus: 2 }, {}];
  const story = new Story({ on: ['local'], slots: 0, grant: { slots: 2, cpus: 2 }, tasks });
  story.deliver('local-1');
  expect(story.finish('local-1', 1)).toEqual(['t1 done']);
  expect([3, 4].map((task) => why(story, task)[0])).toEqual([
    'It is next, and waits for 2 CPUs: 1 worker has too little room beside the running tasks.',
    'It is next, and waits for a slot: 1 worker is making room for a larger task.',
  ]);
});

test('a worker that has gone silent', () => {
  const story = Story.running({ tasks: 2 });
  story.disconnect(ONE);
  expect(why(story)).toEqual(
    expect.arrayContaining([
      '1 task waits for a slot: 1 worker is not connected.',
      'Tasks are held for 1 worker that may yet reconnect.',
    ]),
  );
});

test('a retry that is left to another worker', () => {
  const story = Story.running({ tasks: 2, workers: 2, policy: { retries: 1 } });
  expect(story.finish(ONE, 1, { exit: 1 })).toEqual(['t1 failed, will run again']);
  expect(why(story, 1)[0]).toContain('1 worker has failed it, so that another is to try');
});

test('a run that waits only for an attempt that has lost says so', () => {
  const story = Story.running({ tasks: 2, workers: 2, policy: { speculate: true } });
  story.start(ONE, 1);
  story.finish('slurm-2', 2, { seconds: 1 });
  expect(story.wait(10)).toEqual(['slurm-2: run t1']);
  story.finish('slurm-2', 1);
  expect(story.waitingFor).toBe('1 attempt to stop');
});

test('the progress line gives the same cause as the explanation', () => {
  const story = Story.running({ tasks: 1, workers: 1 });
  story.open(2, 11, [null]);
  const [turn, run] = [createTurn(story.state, story.nowMs), story.state.runs.get(2)];
  const cause = 'a slot: 1 worker is busy with other runs';
  expect([summarizeWait(turn, run), explainRun(turn, run)[0]]).toEqual([cause, `1 task waits for ${cause}.`]);
});
