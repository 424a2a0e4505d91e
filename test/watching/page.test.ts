// The page in a real browser, against real runs.
import { expect } from 'vitest';
import { gate, test, until } from '../support/box.ts';
import { awaitAddress, openPage, startDashboard } from '../support/watching.ts';

const HOSTILE = '</script><img src=x onerror=alert(1)><script>alert(2)</script>';
const readRows = (page) => page.locator('tbody tr td:first-child').allInnerTexts();

test('it follows a run from an empty page to the end, and reruns the failures', async ({ box }) => {
  const { url } = await startDashboard(box);
  const { page, sees, press } = await openPage(box, url);
  await sees('There are no runs yet');
  const command = `echo out {}; [ {} != 9 ] || ${gate()}; [ $(({} % 4)) != 0 -o -e mended ] || { echo "no mesh/{}.h5" >&2; exit 3; }`;
  const run = box.start(`drover run --name sweep -j2 --range 1-10 '${command}'`);
  await sees('7 of 10');
  await sees('1 task is running.');
  await sees('exit code 3: no mesh/', '.failures');
  await sees(/^2$/, '.failures .count');
  await until(async () => (await page.title()) === '70% · sweep · Drover');

  await page.getByRole('link', { name: '#8 8' }).click();
  await sees('stderr', 'dialog');
  expect((await page.locator('dialog pre').allInnerTexts()).slice(1)).toEqual(['out 8\n', 'no mesh/8.h5\n']);
  await press('Close');

  box.write('go');
  expect((await run.ended).status).toBe(1);
  box.write('mended');
  await press('Rerun failures');
  await sees('This runs 2 tasks.');
  await press('Rerun failures');
  await sees('10 of 10');
  await sees('done', 'h1');
  await page.goto(`${url}#run=sweep&task=8`);
  await sees('Attempt 2');
  expect(await page.locator('summary .state').allInnerTexts()).toEqual(['done', 'failed']);
});

test('a worker is drained, and the run cancelled and resumed', async ({ box }) => {
  const run = box.start(`exec drover run --name n --workers 2 -j1 --range 1-4 '${gate()} # {}'`);
  await box.untilStatus(({ tasks }) => tasks.running === 2);
  const { page, sees, press } = await openPage(box, `${(await startDashboard(box)).url}&tab=machines`);
  await sees(/\d MiB/, 'tbody');
  await press('Drain local-2');
  await sees('finishes the tasks that it is running');
  await press('Drain worker');
  await page.getByRole('row', { name: /local-2 draining .* 1 \/ 1/ }).waitFor();

  await press('Cancel run');
  await sees('Its running tasks are killed');
  await press('Cancel run');
  await sees('cancelled', 'h1');
  await run.ended;
  expect((await box.status()).tasks).toMatchObject({ done: 0, cancelled: 4 });
  box.write('go');
  await press('Resume');
  await sees('This runs the 4 tasks left.');
  await press('Resume');
  await sees('4 of 4');
});

test('the keyboard reaches the tabs, the search, a task and the theme', async ({ box }) => {
  await box.out("seq 250 | sed 's/^/Item-/' | drover run --name n echo");
  const { page, sees } = await openPage(box, (await startDashboard(box)).url, { colorScheme: 'dark' });
  await sees('250 of 250');
  await page.keyboard.press('/');
  await page.locator('#search:focus').waitFor();
  await page.keyboard.type('item-24');
  await until(async () => (await readRows(page)).length === 11);
  for (const key of ['ArrowDown', 'j', 'Enter']) await page.keyboard.press(key);
  await sees('echo Item-240', 'dialog');
  await page.keyboard.press('Escape');
  await page.locator('a.task:focus').waitFor();
  const theme = () => page.locator('html').getAttribute('data-theme');
  expect(await theme()).toBe('dark');
  await page.keyboard.press('t');
  await until(async () => (await theme()) === 'light');
  await page.keyboard.press('4');
  await sees('No task has failed');
});

test('the timeline zooms, and opens the attempt that is clicked', async ({ box }) => {
  const run = box.start(`drover run --name n -j1 'echo {}; ${gate()}' ::: only`);
  await box.untilStatus(({ tasks }) => tasks.running === 1);
  const { page, sees, press } = await openPage(box, `${(await startDashboard(box)).url}&tab=timeline`);
  const canvas = page.getByRole('img', { name: /^Attempts in 1 slot/ });
  await canvas.waitFor();
  box.write('go');
  await run.ended;
  await sees('done', 'h1');
  await page.reload();
  await canvas.waitFor();
  const span = () => page.locator('output').innerText();
  const whole = await span();
  for (let times = 0; times < 3; times++) await press('Zoom in');
  await until(async () => (await span()) !== whole);
  await press('Show all');
  await until(async () => (await span()) === whole);
  const position = { x: (await canvas.boundingBox()).width - 2, y: 42 };
  await until(async () => {
    await canvas.hover({ position });
    return page.getByText('Task 1: done').isVisible();
  });
  await canvas.click({ position });
  await sees('Attempt 1', 'dialog');
});

test('a narrow window has nothing to scroll sideways', async ({ box }) => {
  await box.sh(`drover run --name ${'long'.repeat(12)} 'echo {} >&2; false' ::: ${'x'.repeat(300)}`);
  const { page, sees } = await openPage(box, (await startDashboard(box)).url, {
    viewport: { width: 380, height: 700 },
  });
  for (const [tab, words] of Object.entries({
    Overview: 'Pilot time',
    Timeline: 'Drag to zoom',
    Tasks: 'Attempts',
    Failures: 'By message',
    Machines: 'Workers',
  })) {
    await page.locator('.tabs a', { hasText: tab }).click();
    await sees(words);
    expect([tab, await page.evaluate('document.documentElement.scrollWidth')]).toEqual([tab, 380]);
  }
});

test('--dashboard ends with its run, and the page says so and keeps what it had', async ({ box }) => {
  const run = box.start(`exec drover run --name n --dashboard '${gate()} # {}' ::: a`);
  const url = await awaitAddress(run);
  const { sees } = await openPage(box, url);
  await sees('1 task is running.');
  const { port, searchParams } = new URL(url);
  expect(run.sofar().stderr).toContain(`ssh -N -L ${port}:127.0.0.1:${port} `);
  expect(box.processes().filter(({ command }) => command.includes(searchParams.get('token')))).toEqual([]);
  await run.kill('SIGKILL');
  await sees('Disconnected.');
  await sees('0 of 1');
  await box.untilNoProcesses();
});

test.for(['dashboard', 'report'])('inputs and outputs stay text in the %s', async (kind, { box }) => {
  await box.sh("drover run --name n 'echo {}; echo {} >&2; false # <b>'", `${HOSTILE}\n`);
  await box.out('drover report -o n.html');
  const url = kind === 'report' ? `file://${box.path('n.html')}#run=n` : (await startDashboard(box)).url;
  const { page, sees } = await openPage(box, url);
  await sees(`exit code 1: ${HOSTILE}`);
  await page.keyboard.press('3');
  await page.locator('tbody a.task').click();
  await sees('stderr', 'dialog');
  expect((await page.locator('dialog pre').allInnerTexts()).slice(1)).toEqual([`${HOSTILE}\n`, `${HOSTILE}\n`]);
  expect(await page.locator('img, h1 + p b').count()).toBe(0);
  expect(await page.getByRole('button', { name: 'Rerun failures', includeHidden: true }).count()).toBe(
    kind === 'report' ? 0 : 1,
  );
});
