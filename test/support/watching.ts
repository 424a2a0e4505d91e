import { once } from 'node:events';
import { request } from 'node:http';
import { text } from 'node:stream/consumers';
import { expect, onTestFinished } from 'vitest';
import { until } from './box.ts';
import { launchBrowser } from './browser.mjs';

/** The first address that a process prints. */
export async function awaitAddress(process) {
  const [url] = await until(() => /http:\/\/[^\s,]+(?=[\s,])/.exec(process.sofar().stdout + process.sofar().stderr));
  return url;
}

export async function startDashboard(box, words = '') {
  const server = box.start(`exec drover dashboard ${words}`);
  const url = await awaitAddress(server);
  const { origin, searchParams } = new URL(url);
  const token = searchParams.get('token');
  const api = async (path) =>
    JSON.parse((await ask(`${origin}/api/${path}`, { authorization: `Bearer ${token}` })).body);
  return { server, url, origin, token, api };
}

/** Unlike `fetch`, it sends any header. */
export async function ask(url, headers = {}, method = 'GET') {
  const [response] = await once(request(url, { headers, method, agent: false }).end(), 'response');
  return { status: response.statusCode, body: await text(response) };
}

/** The test fails if the page throws, opens a dialog, or asks for anything from elsewhere. */
export async function openPage(box, url, options = {}) {
  box.needs('chromium');
  const browser = await launchBrowser();
  const page = await browser.newPage(options);
  const problems = [];
  page.setDefaultTimeout(120_000);
  page.on('pageerror', (error) => problems.push(error.message));
  page.on('dialog', (dialog) => void problems.push(dialog.message()));
  page.on('request', (asked) => {
    if (new URL(asked.url()).origin !== new URL(url).origin) problems.push(asked.url());
  });
  onTestFinished(async () => {
    await browser.close();
    expect(problems).toEqual([]);
  });
  await page.goto(url);
  const sees = (words, within = 'body') => page.locator(within).getByText(words).first().waitFor();
  const press = (name) => page.getByRole('button', { name, exact: true }).last().click();
  return { page, sees, press };
}

export const parseReport = (html) => JSON.parse(/id="report">(.*?)<\/script>/s.exec(html)[1]);
