// Finding a task and reading its output, in a real browser.
import { expect } from 'vitest';
import { gate, test, until } from '../support/box.ts';
import { openPage, startDashboard } from '../support/watching.ts';

const KINDS = ['dashboard', 'report'];
const firstRow = (page, text) =>
  page.locator('[aria-busy=false] tbody tr:first-child a.task').getByText(text).waitFor();

async function open(box, kind, place) {
  if (kind === 'report') await box.out('drover report -o n.html');
  const url = kind === 'report' ? `file://${box.path('n.html')}#run=n` : (await startDashboard(box)).url;
  return openPage(box, `${url}&${place}`);
}

test.for(KINDS)('the %s shows output as it was printed, and opens at its end', async (kind, { box }) => {
  box.write(
    'say',
    String.raw`printf 'start\n[INFO] loading\n10%%\r100%%\n\e]8;;http://x\e\\link\e]8;;\e\\\n'
    seq 300 >&2; echo "$(tput -T xterm setaf 1)[ERROR]$(tput -T xterm sgr0) no file" >&2; false`,
  );
  await box.sh('drover run --name n bash ::: say');
  const { page, sees } = await open(box, kind, 'task=1');
  await sees('stderr', 'dialog');
  const [stdout, stderr] = await page.locator('.stream').allInnerTexts();
  expect([stdout, stderr.slice(-20)]).toEqual(['start\n[INFO] loading\n100%\nlink\n', '300\n[ERROR] no file\n']);
  const red = page.locator('.stream span', { hasText: '[ERROR]' });
  expect(await red.evaluate((span) => span.ownerDocument.defaultView.getComputedStyle(span).color)).toBe(
    'rgb(207, 47, 60)',
  );
  await until(async () => (await red.boundingBox()).y < page.viewportSize().height - 20);
});

test.for(KINDS)('the address and the list of the %s agree', async (kind, { box }) => {
  const path = `/data/${'a-long-folder/'.repeat(20)}`;
  await box.sh(`seq -f '${path}Übung-%g.fq' 350 | drover run --name n '[ $(({#} % 50)) != 0 ] # {}'`);
  const { page, press } = await open(box, kind, 'tab=tasks');
  const search = page.locator('#search');
  await firstRow(page, '/Übung-1.fq');
  await press('Next');
  await firstRow(page, '/Übung-101.fq');
  await press('Next');
  await page.waitForURL(/page=3/);
  await page.reload();
  await firstRow(page, '/Übung-201.fq');

  for (const number of [12, 34]) {
    await search.fill(`übung-${number}`);
    await firstRow(page, `/Übung-${number}.fq`);
  }
  await page.goBack();
  await firstRow(page, '/Übung-12.fq');
  expect(await search.inputValue()).toBe('übung-12');
  await page.getByRole('link', { name: '7 failed' }).click();
  await firstRow(page, '/Übung-50.fq');
  expect([await search.inputValue(), await page.locator('tbody tr').count()]).toEqual(['', 7]);
  expect(await page.locator('a.task').evaluateAll((links) => links.some((a) => a.scrollWidth > a.clientWidth))).toBe(
    false,
  );
});

test('a search is made again after it failed or was never answered, and the list goes on', async ({ box }) => {
  box.start(`drover run --name n -j2 '${gate()} # {}' ::: one two`);
  await box.untilStatus(({ tasks }) => tasks.running === 2);
  const { page, sees } = await open(box, 'dashboard', 'tab=tasks');
  await firstRow(page, 'one');
  const fates = [(route) => route.abort(), () => {}];
  await page.route(/\/tasks\?/, (route) =>
    route.request().url().includes('two') && fates.length > 0 ? fates.shift()(route) : route.continue(),
  );
  await page.locator('#search').fill('two');
  await sees('does not answer');
  await firstRow(page, 'two');
  box.write('go');
  await sees('done', 'tbody');
});

test('a click on a failed attempt in the timeline opens that attempt, and a reload keeps the zoom', async ({ box }) => {
  await box.out(
    "drover run --name n -j1 --retries 1 'echo try $DROVER_ATTEMPT; sleep 0.3; [ $DROVER_ATTEMPT = 2 ] # {}' ::: a",
  );
  const { page, sees, press } = await open(box, 'dashboard', 'tab=timeline');
  const canvas = page.getByRole('img', { name: /^Attempts in 1 slot/ });
  const { width } = await canvas.boundingBox();
  const position = { x: 0, y: 42 };
  await until(async () => {
    position.x = (position.x + 41) % width;
    await canvas.hover({ position });
    return page.getByText('Task 1: failed').isVisible();
  });
  await canvas.click({ position });
  await sees('stdout', 'dialog');
  expect(await page.locator('.stream').allInnerTexts()).toEqual(['try 1\n']);
  await press('Close');
  await press('Zoom in');
  await page.waitForURL(/zoom=/);
  const span = await page.locator('output').innerText();
  await page.reload();
  await sees(span, '.tools');
});

test('a dashboard that lacks a variable of the run refuses to rerun its failures', async ({ box }) => {
  await box.sh('LAB=north drover run --name n --env LAB false ::: a');
  const { sees, press } = await open(box, 'dashboard', '');
  await press('Rerun failures');
  await sees('This runs 1 task.');
  await press('Rerun failures');
  await sees('passes on $LAB with --env, and it is not set here', '.banner.bad');
});

test('Cancel removes the queued pilots of a run whose coordinator was killed', async ({ box }) => {
  box.needs('slurm');
  const run = box.start('exec drover run --name n --on slurm --submit-arg=--begin=now+1hour true ::: a');
  await box.untilStatus(({ pilots }) => pilots[0]?.state === 'queued');
  await run.kill('SIGKILL');
  const { sees, press } = await open(box, 'dashboard', '');
  await sees('interrupted', 'h1');
  await press('Cancel run');
  await sees('This removes 1 pilot');
  await press('Cancel run');
  await sees('The run is cancelled.');
  expect(await box.jobs()).toEqual([]);
});
