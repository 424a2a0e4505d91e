// The time left, against the time that the run then really took, on a virtual clock.
import { expect, test } from 'vitest';
import { estimateTimeLeftMs } from '../../src/scheduler/explain/activity.ts';
import { Farm } from '../support/farm.ts';
import { randomOf } from '../support/random.ts';

const MINUTE_MS = 60_000;
const random = randomOf(1);
const many = (length, task) => Array.from({ length }, (_, index) => ({ ms: MINUTE_MS, ...task(index) }));

/** Each forecast of a run on four slots, with the time that was truly left. */
function collectForecasts(tasks, options) {
  const forecasts = [];
  const onTick = ({ state, nowMs }) =>
    forecasts.push({ nowMs, leftMs: estimateTimeLeftMs(state, state.runs.get(1), nowMs) });
  const { nowMs: endMs } = new Farm({ tasks, workers: 1, slots: 4, tickMs: 1000, onTick, ...options }).run();
  return forecasts.map(({ nowMs, leftMs }) => ({ leftMs, trueMs: endMs - nowMs, share: nowMs / endMs }));
}

test.for([
  ['two waves of long tasks', many(8, () => ({ ms: 30 * MINUTE_MS })), {}, 0.05],
  ['a last wave of one', many(9, () => ({})), {}, 0.05],
  ['tasks that fail three times', many(40, () => ({ failures: 3 })), { policy: { retries: 3 } }, 0.15],
  ['tasks that always fail', many(40, () => ({ failures: 9 })), { policy: { retries: 2 } }, 0.15],
  ['retries that are not needed', many(40, () => ({})), { policy: { retries: 9 } }, 0.05],
  ['some flaky tasks', many(200, (at) => ({ failures: at % 3 })), { policy: { retries: 5 } }, 0.25],
  ['a retry delay', many(8, () => ({ failures: 1 })), { policy: { retries: 1, retryDelayMs: 10 * MINUTE_MS } }, 0.15],
  ['tasks of many lengths', many(400, () => ({ ms: MINUTE_MS * random.logNormal(0.7) })), {}, 0.3],
  ['short tasks', many(20_000, () => ({ ms: 20 })), {}, 0.1],
  ['a chain', many(20, (at) => ({ after: at ? [at - 1] : [] })), {}, 0.05],
  ['tasks that take two slots', many(20, () => ({ taskOptions: { cpus: 2 } })), {}, 0.05],
  ['thousands of slots', many(9000, () => ({})), { workers: 30, slots: 100 }, 0.05],
])('it is near the truth for %s', ([, tasks, options, tolerance]) => {
  const forecasts = collectForecasts(tasks, options);
  const known = forecasts.slice(forecasts.findIndex(({ leftMs }) => leftMs !== null));
  const judged = known.filter(({ share }) => share > 0.15 && share < 0.9);
  expect(judged.length).toBeGreaterThan(forecasts.length / 3);
  const errors = judged.map(({ leftMs, trueMs }) => Math.abs(leftMs / trueMs - 1)).toSorted((a, b) => a - b);
  expect(errors[Math.floor(0.98 * errors.length)]).toBeLessThan(tolerance);
});

test('it counts down through the last wave', () => {
  const left = collectForecasts(many(8, () => ({}))).flatMap(({ leftMs }) => leftMs ?? []);
  expect([left[0], left.at(-1)]).toEqual([expect.closeTo(MINUTE_MS, -3.5), 1000]);
  expect(left).toEqual(left.toSorted((a, b) => b - a));
});

test('it is not known once the last task has run far longer than the others', () => {
  const forecasts = collectForecasts(many(8, (at) => (at === 7 ? { ms: 10 * MINUTE_MS } : {})));
  expect(new Set(forecasts.filter(({ share }) => share > 0.25).map(({ leftMs }) => leftMs))).toEqual(new Set([null]));
});
