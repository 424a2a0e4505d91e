// Processes that a single look at /proc would miss. Each ends by itself in time, with status 0.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect } from 'vitest';
import { killFamily, signalFamily } from '../../src/system/families.ts';
import { test } from '../support/box.ts';

const ROUNDS = 20;
const familyOf = (box) => ({ leaders: [], marks: [`TEST_BOX=${box.folder}`] });

/** Resolves when the script has printed something. */
async function start(box, script) {
  box.write('script', script);
  const child = spawn('sh', ['script', '0'], { cwd: box.folder, env: box.env, detached: true });
  const ended = once(child, 'exit').then(([status, signal]) => signal ?? status);
  await once(child.stdout, 'data');
  return { ended };
}

test.for(['SIGTERM', 'SIGKILL'])(
  '%s reaches a marked process that is in the middle of an exec',
  async (name, { box }) => {
    for (let round = 0; round < ROUNDS; round++) {
      const { ended } = await start(box, '[ $1 != 3 ] || echo; [ $1 = 30000 ] || exec sh script $(($1 + 1))');
      await signalFamily(familyOf(box), name);
      expect(await ended).toBe(name);
    }
  },
);

test('no child of a family that keeps forking is left', async ({ box }) => {
  for (let round = 0; round < ROUNDS; round++) {
    await start(box, 'i=0; while [ $((i += 1)) -lt 300 ]; do setsid sleep 200 & [ $i != 3 ] || echo; done');
    killFamily(familyOf(box));
    await box.untilNoProcesses();
  }
  expect(box.processes()).toEqual([]);
});

test("the tests' own search sees a process that is in the middle of an exec", async ({ box }) => {
  await start(box, '[ $1 != 3 ] || echo; [ $1 = 100000 ] || exec sh script $(($1 + 1))');
  for (let round = 0; round < ROUNDS; round++) expect(box.processes()).toHaveLength(1);
});
