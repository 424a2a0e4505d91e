// The cases for the dashboard and the report.
import assert from 'node:assert/strict';
import { statSync } from 'node:fs';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { launchBrowser } from '../test/support/browser.mjs';
import { allDone, folder, median, race, timed, works } from './harness.mjs';

const NO_BROWSER = { skipped: 'Chromium is not installed' };
const megabytes = (bytes) => `${(bytes / 1e6).toFixed(2)} MB`;

/** Calls `use` with a browser and the address of a new dashboard. */
async function withDashboard(use) {
  let child;
  const ended = timed('exec "$DROVER" dashboard --json', (started) => (child = started)).catch(() => {});
  const { value: line } = await createInterface(child.stdout)[Symbol.asyncIterator]().next();
  const browser = await launchBrowser();
  try {
    return await use(browser, JSON.parse(line).url.replace(/#.*/, ''));
  } finally {
    child.kill();
    await Promise.all([ended, browser.close()]);
  }
}

/** One task in a hundred fails, and the attempts are spread over 16 slots. */
async function runOf(name, count) {
  await timed(`echo 'export default (n) => { if (n % 100 == 0) throw new Error("no mesh " + n); return n }' > some.mjs
    drover run --name ${name} --workers 4 -j4 --function some.mjs --range 1-${count} >/dev/null 2>&1 || [ $? = 1 ]`);
  const draws = [];
  let largest = 0;
  for (let round = 0; round < 3; round++) {
    await withDashboard(async (browser, url) => {
      const page = await browser.newPage();
      const startedAt = performance.now();
      await page.goto(`${url}#run=${name}`);
      await page.locator('.chart canvas').first().waitFor();
      draws.push(performance.now() - startedAt);
      assert.match(await page.locator('.figures').innerText(), new RegExp(`of ${count.toLocaleString('en')}`));
      const paths = ['', '/timeline', '/tasks', '/tasks?state=failed', '/tasks?text=99', '/tasks/100'];
      for (const path of ['', 'api/runs', ...paths.map((rest) => `api/runs/${name}${rest}`)]) {
        const { origin, searchParams } = new URL(url);
        const headers = { authorization: `Bearer ${searchParams.get('token')}` };
        const response = await fetch(`${origin}/${path}`, { headers });
        assert.equal(response.status, 200);
        largest = Math.max(largest, (await response.arrayBuffer()).byteLength);
      }
    });
  }
  await timed(`drover report ${name}`);
  const [ms, report] = [median(draws), statSync(join(folder, `${name}.html`)).size];
  const text = `drawn in ${ms.toFixed(0)} ms; largest response ${megabytes(largest)}; report ${megabytes(report)}`;
  return { text, met: ms <= 1000 && largest < 1e6 && report < 1e7 };
}

async function million() {
  if (!works('command -v chromium')) return NO_BROWSER;
  const [large, small] = [await runOf('million', 1_000_000), await runOf('thousands', 10_000)];
  return {
    drover: large.text,
    peer: `with 10,000 tasks: ${small.text}`,
    figure: '',
    target: '1 s, 1 MB and 10 MB',
    met: large.met,
  };
}

/** The browser shares the run's cores. */
function watched() {
  if (!works('command -v chromium')) return NO_BROWSER;
  const count = 20_000;
  const script = `seq ${count} | drover run --name watched --restart -j2 /bin/true`;
  return withDashboard(async (browser, url) => {
    const page = await browser.newPage();
    const then = (look) => async () => {
      await allDone(count)();
      await look();
    };
    const open = () => page.goto(`${url}#run=watched`);
    const close = async () => {
      await page.getByText('20,000 of 20,000').waitFor();
      await page.goto('about:blank');
    };
    const [alone, seen] = await race([
      { script, check: then(open) },
      { script, check: then(close) },
    ]);
    const cost = 1 - alone / seen;
    return {
      drover: `${Math.round(count / seen)}/s`,
      peer: `unwatched ${Math.round(count / alone)}/s`,
      figure: `${(100 * cost).toFixed(1)}% less`,
      target: 'under 5%',
      met: cost < 0.05,
    };
  });
}

export const WATCHING_CASES = { million, watched };
