import { expect, test } from 'vitest';
import { Story } from './story.ts';

const [ONE, TWO] = ['slurm-1', 'slurm-2'];
const cancelFailure = (detail) => ({ message: 'could not cancel', detail, commands: [] });
const FAILED = { kind: 'ended', reason: 'FAILED', detail: 'no-such-module', expected: false };

test('pilots follow demand, up to the cap', () => {
  const few = new Story({ tasks: 3, slots: 2, workers: 4 });
  expect([few.opening, few.accept(ONE), few.accept(TWO)]).toEqual([['submit slurm-1'], ['submit slurm-2'], []]);
  const many = new Story({ tasks: 1000, workers: 2 });
  expect([many.accept(ONE), many.accept(TWO), many.wait(60)]).toEqual([['submit slurm-2'], [], []]);
  many.list(ONE, { kind: 'queued', reason: 'Priority' });
  expect(many.waitingFor).toBe('2 pilots queued on slurm (Priority)');
});

test('an idle worker is released after the idle timeout', () => {
  const story = Story.running({ tasks: 2, workers: 2 });
  story.finish(TWO, 2);
  expect(story.wait(29)).toEqual([]);
  expect(story.wait(2)).toEqual(['slurm-2: stop, it was idle']);
});

test('pilots that die before joining are tried with growing gaps, and then the run stops with their words', () => {
  const story = new Story({});
  const gaps = [];
  for (let pilot = 1; pilot < 4; pilot++) {
    story.accept(`slurm-${pilot}`);
    story.list(`slurm-${pilot}`, FAILED);
    const sinceMs = story.nowMs;
    while (story.wait(0.1).length === 0 && story.nowMs < 60_000);
    gaps.push(story.nowMs - sinceMs);
  }
  expect(gaps).toEqual([1000, 2000, 4000]);
  story.accept('slurm-4');
  expect(story.list('slurm-4', FAILED)).toEqual([
    expect.stringMatching(/^run stuck: pilot slurm-4.*\n {2}\| no-such-module$/),
  ]);
});

test('the job limit is no failure, however long it lasts', () => {
  const story = new Story({});
  for (let pilot = 1; pilot < 20; pilot++) {
    expect(story.answer(`slurm-${pilot}`, 'limit', 'QOSMaxSubmitJobPerUserLimit')).toEqual([]);
    expect(story.waitingFor).toContain('QOSMaxSubmitJobPerUserLimit');
    expect(story.wait(60)).toEqual([`submit slurm-${pilot + 1}`]);
  }
});

test('after an unclear submission nothing more is submitted until a listing settles it', () => {
  const story = new Story({ tasks: 2, workers: 2 });
  story.answer(ONE, 'unclear', 'Socket timed out');
  expect(story.wait(120)).toEqual([]);
  expect(story.list(ONE, { kind: 'queued', reason: 'Priority' })).toEqual(['submit slurm-2']);
});

test('a heartbeat outranks a listing, and one empty listing means nothing', () => {
  const story = new Story({ tasks: 2, workers: 2 });
  for (const pilot of [ONE, TWO]) story.accept(pilot);
  story.join(ONE);
  for (let times = 0; times < 3; times++) expect(story.list(ONE, { kind: 'unlisted' })).toEqual([]);
  expect([...story.list(TWO, { kind: 'unlisted' }), ...story.wait(10)]).toEqual([]);
  expect([...story.list(TWO, { kind: 'unlisted' }), ...story.wait(10)]).toEqual(['submit slurm-3']);
});

test('while the batch system is down, nothing is lost or submitted again', () => {
  const story = new Story({});
  story.accept(ONE);
  for (let times = 0; times < 10; times++) {
    const effects = story.tell({
      kind: 'pilotsListed',
      site: 'slurm',
      listing: { ok: false, detail: 'Unable to contact' },
    });
    expect([...effects, ...story.wait(10)]).toEqual([]);
  }
  expect(story.waitingFor).toBe('slurm to answer (Unable to contact)');
});

test('closing stops the workers, and cancels all pilots in one call', () => {
  const story = new Story({ tasks: 3, workers: 3 });
  for (const pilot of [1, 2, 3]) story.accept(`slurm-${pilot}`);
  story.join(ONE);
  expect(story.tell({ kind: 'poolClosing' })).toEqual(['slurm-1: kill t1', 'slurm-1: stop, the run ended']);
  expect(story.finish(ONE, 1, { interrupted: true })).toEqual(['t1 interrupted, will run again', 'run interrupted']);
  expect(story.disconnect(ONE)).toEqual(['cancel slurm-1 slurm-2 slurm-3']);
});

function resumed() {
  const pilot = (id, state) => ({
    id,
    site: 'slurm',
    siteType: 'slurm',
    state,
    job: id,
    reason: null,
    walltimeMs: 3.6e6,
  });
  const stored = {
    pilots: [pilot(ONE, 'running'), pilot(TWO, 'queued')],
    workers: [{ id: ONE, pilot: ONE, host: 'node', slots: 1, joinedAtMs: 0 }],
    assignments: [
      {
        attemptId: 1,
        run: 1,
        task: 1,
        attempt: 1,
        worker: ONE,
        input: '""',
        affinity: null,
        attempts: 0,
        failures: 0,
        losses: 0,
      },
    ],
  };
  const story = new Story({ tasks: 2, workers: 2, stored });
  expect([story.opening, story.join(TWO), story.finish(TWO, 2)]).toEqual([[], ['slurm-2: run t2'], ['t2 done']]);
  return story;
}

test("a resumed run adopts its pilots, and takes a returning worker's outcome", () => {
  const story = resumed();
  expect([...story.wait(20), ...story.join(ONE, [1])]).toEqual([]);
  expect(story.finish(ONE, 1)).toEqual(['t1 done', 'run finished']);
});

test('it hands a stored assignment to another only once its worker is known dead', () => {
  expect(resumed().list(ONE, { kind: 'ended', reason: 'CANCELLED', expected: true })).toEqual([
    't1 lost, will run again',
    'slurm-2: run t1',
  ]);
});

test('an earlier pilot that cannot be cancelled is reported, and holds up the work only briefly', () => {
  const stored = {
    pilots: [{ id: ONE, site: 'slurm', siteType: 'slurm', state: 'ending', job: '1', reason: 'changed' }],
    workers: [{ id: ONE, pilot: ONE, host: 'node', slots: 1, joinedAtMs: 0 }],
  };
  const story = new Story({ workers: 2, stored });
  const fail = () =>
    story.tell({ kind: 'pilotsCancelled', site: 'slurm', pilots: [ONE], failure: cancelFailure('no answer') });
  story.accept(TWO);
  expect([story.join(TWO), fail(), story.wait(15), fail()]).toEqual([
    [],
    [expect.stringMatching(/^say: could not cancel[^]*no answer[^]*drover cancel/)],
    ['cancel slurm-1'],
    ['slurm-2: run t1'],
  ]);
});

test('a stored pilot is judged by the type that its site had, and not by the type that it has today', () => {
  const opening = (siteType) => {
    const pilot = { id: ONE, site: 'slurm', siteType, link: 'tcp', state: 'starting', job: '1', reason: null };
    const story = new Story({ stored: { pilots: [pilot] } });
    return story.state.pilots.get(ONE).info.state;
  };
  // Only a site that is polled can say whether a pilot without a worker is still there.
  expect([opening('slurm'), opening('local')]).toEqual(['starting', 'ending']);
});

test('an unclear submission is looked for at the end, though a listing from before it came late', () => {
  const story = new Story({});
  story.tell({ kind: 'poolClosing' });
  story.tell({ kind: 'pilotsListed', site: 'slurm', listing: { ok: true, pilots: [] } });
  story.answer(ONE, 'unclear', 'no answer');
  expect(story.list(ONE, { kind: 'queued', reason: 'Priority' })).toEqual(['cancel slurm-1']);
});

test('a pilot that could not be cancelled keeps its place until it has twice been missing', () => {
  const story = new Story({ workers: 1 });
  story.accept(ONE);
  story.list(ONE, { kind: 'stuck', reason: 'is held', detail: '', hint: '' });
  story.tell({ kind: 'pilotsCancelled', site: 'slurm', pilots: [ONE], failure: cancelFailure('scancel timed out') });
  expect([...story.list(ONE, { kind: 'unlisted' }), ...story.wait(5)]).toEqual([]);
  expect([...story.list(ONE, { kind: 'unlisted' }), ...story.wait(5)]).toEqual(['submit slurm-2']);
});

test('at the end, a job whose id is not known is looked for twice, though its worker hangs', () => {
  const story = new Story({});
  story.answer(ONE, 'unclear', 'no answer');
  story.join(ONE);
  story.tell({ kind: 'poolClosing' });
  story.wait(5);
  story.list(ONE, { kind: 'unlisted', job: null });
  expect(story.list(ONE, { kind: 'running', leftMs: null })).toEqual(['cancel slurm-1']);
});

test('a worker whose machine goes bad is set aside, and the last one stops the run', () => {
  const story = Story.running({ tasks: 9, workers: 2 });
  story.finish(ONE, 1);
  story.finish(TWO, 2);
  const fills = (worker) => story.tell({ kind: 'setupFailed', worker, run: 1, message: '/tmp is full', thrown: null });
  expect(fills(ONE)).toContain('say: worker slurm-1 on node is set aside: /tmp is full');
  expect(fills(TWO)).toContain('slurm-2: kill t4');
  expect(story.state.runs.get(1).stopping).toMatchObject({ kind: 'setupFailed', message: '/tmp is full' });
});

test('a fault that a task would meet on every worker stops the run at the first', () => {
  const story = Story.running({ tasks: 9, workers: 2 });
  story.finish(ONE, 1);
  story.finish(TWO, 2);
  const fault = { kind: 'setupFailed', worker: ONE, run: 1, message: 'files lost', thrown: null, isGeneral: true };
  expect(story.tell(fault)).toContain('slurm-2: kill t4');
  expect(story.state.runs.get(1).stopping).toMatchObject({ kind: 'setupFailed', message: 'files lost' });
});

test('a worker that has had to give up slots is given fewer tasks, until it has them again', () => {
  const story = Story.running({ tasks: 9, slots: 2 });
  story.tell({ kind: 'workerResized', worker: ONE, slots: 1 });
  expect(story.finish(ONE, 1)).toEqual(['t1 done']);
  expect(story.tell({ kind: 'workerResized', worker: ONE, slots: 2 })).toEqual(['slurm-1: run t3']);
});

test('a run keeps no memory of workers that are gone', () => {
  const story = Story.running({ tasks: 9, workers: 2 });
  story.finish(ONE, 1);
  story.finish(TWO, 2);
  story.vanish(ONE);
  expect([...story.state.runs.get(1).provenWorkers].map(({ id }) => id)).toEqual([TWO]);
});
