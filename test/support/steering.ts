// What the tests of steering share.
import { lines, until } from './box.ts';

/** A task that notes its start in `started`, and waits for `go` or for `go.INPUT`. It fails while `bad.INPUT` exists. */
export const HELD = `'echo {} >> started; until [ -e go -o -e go.{} ]; do sleep 0.05; done; test ! -e bad.{} && echo out {}'`;

export const started = (box) => box.lines('started').toSorted((a, b) => a.localeCompare(b));
export const untilStarted = (box, count) => until(() => box.lines('started').length >= count);

export async function tasks(box, words = '') {
  return lines(await box.out(`drover tasks --json ${words}`)).map((line) => JSON.parse(line));
}

export const states = async (box, words) => (await tasks(box, words)).map(({ state }) => state);

/** Kills the coordinator outright, and waits until that shows. */
export async function killCoordinator(box, name = '') {
  process.kill((await box.status(name)).coordinator.pid, 'SIGKILL');
  return box.untilStatus(({ coordinator }) => !coordinator, name);
}
