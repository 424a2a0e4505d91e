// Runs of hours, as statistics.
import { expect, test } from 'vitest';
import { addAttempt, classifyFailure, emptyStatistics } from '../../src/model/statistics.ts';
import { chooseAdvice } from '../../src/monitor/advice.ts';
import { buildHistogram, buildTimeSeries, computeThroughput } from '../../src/monitor/charts.ts';

/** Each attempt is its start and its length in seconds, and whatever else is not usual. */
function buildStatistics(attempts) {
  const statistics = emptyStatistics(0);
  for (const [index, [start, seconds, own]] of attempts.entries()) {
    const usual = { worker: 'w', site: 'slurm', verdict: 'done', weight: 1, cpuSeconds: seconds };
    addAttempt(statistics, { ...usual, task: index + 1, startedAtMs: 1000 * start, seconds, ...own });
  }
  return statistics;
}

const inTurn = (count, seconds, own) => Array.from({ length: count }, (_, at) => [at * seconds, seconds, own]);

function adviceOn(attempts, hours, waitMs = 0, type = 'slurm') {
  const statistics = buildStatistics(attempts);
  return chooseAdvice({
    statistics,
    pilotHours: { working: 1, idle: 0, starting: 0, lost: 0, ...hours },
    durations: buildHistogram(statistics, String),
    elapsedMs: statistics.lastEndMs,
    sites: [{ name: type, type, waitMs }],
    status: { tasks: { total: attempts.length } },
    failures: [],
    spec: {},
    proposals: [],
    pool: { pilots: [], workers: [], taskCount: attempts.length },
    pausedIdleShare: 0,
  });
}

test.for([
  ['task 61 took 1h', [...inTurn(60, 60), [3600, 3600]], { idle: 1 }],
  ['Lower --workers', inTurn(60, 60), { idle: 1 }],
  ['Give each more to do', inTurn(9000, 0.001), { idle: 1 }],
  ['Make --setup faster', inTurn(60, 60), { starting: 0.5, idle: 0.2 }],
  ['longer --walltime', [...inTurn(60, 60), [0, 1800, { verdict: 'interrupted' }]], { lost: 0.5 }],
  ['workers that vanished', [...inTurn(60, 60), [0, 1800, { verdict: 'lost' }]], { lost: 0.5 }],
  ['Pilots waited 30m in the queue of slurm', inTurn(60, 60), {}, 1_800_000],
  ['5% of a CPU each', inTurn(60, 60, { cpuSeconds: 3 }), {}],
  ['No pilot left the queue', inTurn(1, 60), { working: 0 }],
  ['Nothing was wasted', inTurn(60, 60), { idle: 0.05 }],
])('the advice is "%s"', ([words, attempts, hours, waitMs]) => {
  expect(adviceOn(attempts, hours, waitMs)).toContain(words);
});

test.for([
  ['slurm', 'Try another --queue or a shorter --walltime,'],
  ['kubernetes', 'Try fewer CPUs or less memory for each pilot,'],
  ['ssh', '"drover doctor"'],
])('the advice on pilots that never started suits %s', ([type, words]) => {
  expect(adviceOn(inTurn(1, 60), { working: 0 }, 0, type)).toContain(words);
});

test('a run that something has stopped is not advised on its speed', () => {
  const status = { ending: { kind: 'stuck' } };
  expect(chooseAdvice({ status, failures: [] })).toBe('Mend what stopped the run, and then go on with it.');
});

test('a week of tasks keeps its pace and its slots in statistics of a few kilobytes', () => {
  const statistics = buildStatistics(inTurn(302_400, 2));
  expect(JSON.stringify(statistics).length).toBeLessThan(10_000);
  expect(computeThroughput(statistics, statistics.lastEndMs, [])).toBeCloseTo(0.5, 2);
  const { done, busy } = buildTimeSeries(statistics, statistics.lastEndMs, [], []);
  expect([new Set(done.map((rate) => rate.toFixed(2))), new Set(busy)]).toEqual([new Set(['0.50']), new Set([1])]);
});

test.for([
  [[10, 10, 10, 10, 60], 10],
  [[1, 2, 600, 601, 3600], 600],
  [[1, 1, 9, 9], 5],
  [Array.from({ length: 1001 }, (_, at) => 100 + at / 10), 150],
])('the median is the median', ([times, median]) => {
  const { medianSeconds } = buildHistogram(buildStatistics(times.map((seconds) => [0, seconds])), String);
  expect(Math.abs(medianSeconds / median - 1)).toBeLessThan(0.006);
});

test('failures are alike if they differ only in numbers, paths and their inputs', () => {
  const groupKey = (line, input, exitCode = 1) =>
    classifyFailure({ error: `exit code ${exitCode}`, failureCode: 'exitStatus', exitCode, signal: null }, line, [
      input,
    ]).key;
  expect(groupKey('no /data/a.h5 for alice at step 12', 'alice')).toBe(groupKey('no /x/b.h5 for bob at step 7', 'bob'));
  expect(groupKey('no file', 'a')).not.toBe(groupKey('no memory', 'a'));
  expect(groupKey('no file', 'a')).not.toBe(groupKey('no file', 'a', 2));
});

test.for([
  [30, { fromMs: 0, pausedMs: 30_000 }],
  [3600, { fromMs: 3_700_000, pausedMs: 0 }],
])('a pause of %i s counts for nothing, and changes nothing until there is work', ([seconds, expected]) => {
  const statistics = buildStatistics(inTurn(100, 1));
  const resumedAtMs = 1000 * (100 + seconds);
  Object.assign(statistics, { resumedAtMs, isPaused: true });
  expect(statistics.series.fromMs).toBe(0);
  for (let at = 0; at < 10; at++)
    addAttempt(statistics, {
      task: 1,
      worker: 'w',
      verdict: 'done',
      weight: 1,
      startedAtMs: resumedAtMs + 1000 * at,
      seconds: 1,
    });
  expect({ fromMs: statistics.series.fromMs, pausedMs: statistics.pausedMs }).toEqual(expected);
  expect(computeThroughput(statistics, statistics.lastEndMs, [])).toBeCloseTo(1, 0);
});
