// A run is steered from the page, in a real browser.
import { expect } from 'vitest';
import { formatWatchView } from '../../src/cli/output/watch-view.ts';
import { gate, test, until } from '../support/box.ts';
import { serve, untilWorkers } from '../support/pools.ts';
import { HELD, killCoordinator, started, states, untilStarted } from '../support/steering.ts';
import { ask, openPage, parseReport, startDashboard } from '../support/watching.ts';

async function openRun(box, route = '') {
  const dashboard = await startDashboard(box);
  const opened = await openPage(box, dashboard.url + route);
  const confirm = async (label, question, within = opened.page) => {
    await within.getByRole('button', { name: label, exact: true }).click();
    await opened.sees(question, '.question');
    await opened.press(label);
  };
  return { ...dashboard, ...opened, confirm };
}

async function post({ origin, token }, path) {
  const { status, body } = await ask(`${origin}/api/runs/n/${path}`, { authorization: `Bearer ${token}` }, 'POST');
  return [status, JSON.parse(body).message];
}

test('a live run is paused, given more pilots and resumed, and its timeline and report say when', async ({ box }) => {
  const run = box.start(`exec drover run --name n -j1 --range 1-4 ${HELD}`);
  await untilStarted(box, 1);
  const { page, sees, press, confirm } = await openRun(box);
  await sees('#1 1', '[aria-label="Longest running"]');
  await confirm('Pause', 'no more start');
  await sees('paused', 'h1');
  await sees('paused', '.runs');
  await sees('the run is paused');
  await until(async () => (await page.title()) === 'paused · n · Drover');
  box.write('go.1');
  await sees('1 of 4');

  await press('Change pilots');
  await sees('a cap for each site, and is now 1 on local');
  await page.getByLabel('Most pilots on a site').fill('1000000');
  await page.keyboard.press('Enter');
  await sees('--workers', '.notice.bad');
  await press('Change pilots');
  await page.getByLabel('Most pilots on a site').fill('3');
  await press('Change pilots');
  await sees('Set --workers 3.', '.notice');
  expect(started(box)).toEqual(['1']);
  await confirm('Resume', 'Its waiting tasks start again.');
  await untilStarted(box, 4);
  expect((await box.status()).coordinator).not.toBeNull();
  box.write('go');
  expect((await run.ended).status).toBe(0);

  await box.out('drover report');
  for (const url of [`${page.url()}&tab=timeline`, `file://${box.path('n.html')}#tab=timeline`]) {
    const { page: shown, sees: shows } = await openPage(box, url);
    await shows('resumed', '.events');
    expect(await shown.locator('.events span').allInnerTexts()).toEqual(['resumed', 'set --workers 3', 'paused']);
    expect(await shown.locator('.events time').first().innerText()).toMatch(/\d\d:\d\d:\d\d/);
  }
});

test('a task is cancelled and redone from its panel, while the run is live and after it', async ({ box }) => {
  const run = box.start(`exec drover run --name n -j2 --range 1-2 ${HELD}`);
  await untilStarted(box, 2);
  const { sees, confirm } = await openRun(box, '&task=1');
  await confirm('Cancel task', 'Task 1 is killed');
  await sees('Cancelled task 1.', '.panel');
  await sees('cancelled', '.panel header');
  expect(await states(box)).toEqual(['cancelled', 'running']);
  await confirm('Redo task', 'Task 1 runs again');
  await untilStarted(box, 3);
  box.write('go');
  expect((await run.ended).status).toBe(0);

  await sees('done', 'h1');
  await sees('done', '.panel header');
  await confirm('Redo task', 'The run is started again.');
  await sees('The run has been started again.', '.panel');
  await box.out('drover wait');
  expect(started(box)).toEqual(['1', '1', '1', '2']);
});

test('groups of failures are cancelled and redone on a live run, and the groups follow', async ({ box }) => {
  const command = `case {} in 9) until [ -e go ]; do sleep 0.05; done;; *) [ -e mended ] || exit $(({} % 3 + 1));; esac`;
  const run = box.start(`exec drover run --name n -j2 --range 1-9 '${command}'`);
  await box.untilStatus(({ tasks }) => tasks.failed === 8);
  const { page, sees, confirm, api } = await openRun(box, '&tab=failures');
  const group = (code) => page.locator('.failures li', { hasText: `exit code ${code}` });
  const untilGroups = (...counts) =>
    until(async () => String(await page.locator('.failures .count').allInnerTexts()) === String(counts));
  await untilGroups(3, 3, 2);
  box.write('mended');
  await confirm('Cancel group', 'the 2 tasks of this group', group(1));
  await untilGroups(3, 3);
  await sees('2 cancelled', '.legend');
  expect(formatWatchView(await api('runs/n'), 24)[1]).toMatch(/^\[x{26}-{8}>{4}\.\.\]/);
  await confirm('Redo group', 'the 3 tasks of this group', group(2));
  await untilGroups(3);
  await sees('3 of 9');
  await confirm('Rerun failures', 'This runs 3 tasks.');
  await sees('No task has failed');
  box.write('go');
  await run.ended;
  expect((await box.status()).tasks).toMatchObject({ done: 7, cancelled: 2, failed: 0 });
  await sees('cancelled', 'h1');
  expect(await page.locator('.heading button').count()).toBe(0);
});

test('a group of thousands and the other messages are steered on a run that has ended', async ({ box }) => {
  box.write(
    'f.mjs',
    `import { existsSync } from 'node:fs';
    const word = (n) => String(n).replace(/./g, (digit) => 'abcdefghij'[digit]);
    export default (n) => { if (!existsSync('mended')) throw new Error(n <= 70 && n > 1 ? word(n) : 'usual'); };`,
  );
  await box.sh('drover run --name n -j1 --function f.mjs --range 1-12000');
  const dashboard = await startDashboard(box);
  const readGroups = async () => (await dashboard.api('runs/n')).failures;
  const [usual, other] = await readGroups();
  expect([usual.count, other.message, other.count]).toEqual([11_931, 'other messages', 10]);
  expect(await post(dashboard, `failures/cancel?failure=${other.key}`)).toEqual([200, 'Cancelled 10 tasks.']);
  expect(await post(dashboard, `failures/redo?failure=${other.key}`)).toEqual([
    400,
    'no task is in that group of failures any more',
  ]);
  box.write('mended');
  expect((await post(dashboard, `failures/redo?failure=${encodeURIComponent(usual.key)}`))[0]).toBe(200);
  await box.sh('drover wait');
  expect((await box.status()).tasks).toMatchObject({ done: 11_931, cancelled: 10, failed: 59 });
  expect((await readGroups()).map(({ count }) => count)).toEqual(Array(59).fill(1));
});

test('the pilots of a run on a standing pool are changed for the pool', async ({ box }) => {
  await serve(box, '-j1');
  box.start(`exec drover run --pool p --name n --range 1-2 ${HELD}`);
  await untilStarted(box, 1);
  const { page, sees, press } = await openRun(box);
  await press('Change pilots');
  await sees('belong to pool p, so this changes them for every run on it');
  await page.getByLabel('Most pilots on a site').fill('2');
  await press('Change pilots');
  await sees('Set --workers 2 for pool p.');
  await untilWorkers(box, 2);
});

test('events show before any attempt, and a paused run that has lost its coordinator is started', async ({ box }) => {
  await box.out(`drover run --name n --detach --setup 'until [ -e go ]; do sleep 0.05; done' echo ::: a b`);
  await box.out('drover pause');
  await killCoordinator(box);
  await box.out('drover set --retries 2');
  const { page, sees, confirm, api } = await openRun(box, '&tab=timeline');
  await sees('No attempt has started');
  const { events, toMs, lanes } = await api('runs/n/timeline');
  expect([lanes, events.length, toMs]).toEqual([[], 2, events[1].atMs]);
  const canvas = page.locator('.timeline canvas');
  await canvas.hover({ position: { x: (await canvas.boundingBox()).width - 5, y: 34 } });
  await sees('set --retries 2', '.tip');
  box.write('go');
  await confirm('Resume', 'This runs the 2 tasks left.');
  await sees('2 of 2');
});

test('the clock stands still in a pause, and the advice does not blame the number of pilots for it', async ({
  box,
}) => {
  const run = box.start(`exec drover run --name n -j1 --idle-timeout 1h --range 1-2 ${HELD}`);
  await untilStarted(box, 1);
  const { api } = await startDashboard(box);
  await box.out('drover pause');
  await until(async () => (await api('runs/n')).elapsedMs > 3500);
  box.write('go.1');
  await box.untilStatus(({ tasks }) => tasks.done === 1 && tasks.running === 0);
  const before = await api('runs/n');
  const after = await until(async () => {
    const overview = await api('runs/n');
    return overview.atMs > before.atMs + Math.max(5000, before.elapsedMs) && overview;
  });
  expect(Math.abs(after.elapsedMs - before.elapsedMs)).toBeLessThan(0.2 * (after.atMs - before.atMs));
  expect([after.perSecond, after.status.leftMs, after.advice]).toEqual([0, null, null]);
  await box.out('drover resume');
  const resumed = await until(async () => {
    const overview = await api('runs/n');
    return overview.perSecond > 0 && overview;
  });
  expect((resumed.perSecond * resumed.elapsedMs) / 1000).toBeGreaterThan(0.9);
  box.write('go');
  await run.ended;
  expect((await api('runs/n')).advice).toContain('because the run was paused');
});

test('a report has no buttons, and no secret in its events or its longest-running tasks', async ({ box }) => {
  box.write('t.csv', 'n,api_token\n1,hush-hush\n');
  await box.out(`drover run --name n --detach --table t.csv '${gate()} # {n}'`);
  await box.out('drover set --account hush-hush');
  await box.untilStatus(({ longestRunning }) => longestRunning.length === 1);
  await box.out('drover report');
  const { overview, timelines } = parseReport(box.read('n.html'));
  expect(overview.status.longestRunning[0].label).toBe('n=1 api_token=[hidden]');
  expect(timelines[0].events.at(-1).message).toBe('set --account [hidden]');
  expect(box.read('n.html')).not.toMatch(/hush/);
  const { page, sees } = await openPage(box, `file://${box.path('n.html')}#task=1`);
  await sees('running', '.panel header');
  expect(await page.locator('main button').allInnerTexts()).toEqual(['Close']);
  await box.out('drover cancel');
});
