/* oxlint-disable typescript/no-unsafe-class-instance-assignment -- Only what the placing of files uses is here. */
import { expect, test } from 'vitest';
import { AttemptIo } from '../../src/coordinator/attempt-io.ts';
import { Inbox } from '../../src/coordinator/inbox.ts';
import { emptyOutcome } from '../../src/model/attempt.ts';

test.for([
  ['is dropped with its pilot', false, [1, 2]],
  ['wins', true, [1]],
])("after an attempt whose files are in place %s, the next one's are placed or not", async ([, wins, expected]) => {
  const [inbox, placed] = [new Inbox(), []];
  const task = { run: { id: 1 }, settled: false };
  const placeReturned = ({ attemptId }, outcome) => Promise.resolve(placed.push(attemptId) && outcome);
  const attemptIo = new AttemptIo({
    inbox,
    state: { attempts: new Map([1, 2].map((attemptId) => [attemptId, { task, worker: { id: `w${attemptId}` } }])) },
    runs: new Map([[1, { options: {}, attemptIdOffset: 0, stageOut: { placeReturned } }]]),
    acknowledge() {},
  });
  const events = [1, 2].map((attemptId) => ({
    kind: 'attemptEnded',
    worker: `w${attemptId}`,
    attemptId,
    outcome: emptyOutcome(null, false),
  }));
  await attemptIo.receive({
    events,
    outputChunks: [],
    fileChunks: [],
    manifests: new Map(events.map((event) => [event, []])),
  });

  const first = await inbox.take();
  expect(first.events).toEqual([events[0]]);
  task.settled = wins;
  for (const callback of first.afterCommit) callback(true);
  expect((await inbox.take()).events).toEqual([events[1]]);
  expect(placed).toEqual(expected);
});
