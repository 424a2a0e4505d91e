// Processes that a single look at /proc would miss. Each ends by itself in time, with status 0.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync } from 'node:fs';
import { expect, vi } from 'vitest';
import { sleepSync } from '../../src/system/clock.ts';
import { killTrees, signalTree } from '../../src/system/process-tree.ts';
import { readStartTime } from '../../src/system/processes.ts';
import { test, until } from '../support/box.ts';

vi.mock('node:fs', { spy: true });
test.afterEach(() => vi.restoreAllMocks());

const ROUNDS = 20;
const boxTree = (box) => ({ leaders: [], envMarks: [`TEST_BOX=${box.folder}`] });

/** Resolves when the script has printed something. */
async function start(box, script) {
  box.write('script', script);
  const child = spawn('sh', ['script', '0'], { cwd: box.folder, env: box.env, detached: true });
  const ended = once(child, 'exit').then(([status, signal]) => signal ?? status);
  await once(child.stdout, 'data');
  return { pid: Number(child.pid), ended };
}

test.for(['SIGTERM', 'SIGKILL'])(
  '%s reaches a marked process that is in the middle of an exec',
  async (name, { box }) => {
    for (let round = 0; round < ROUNDS; round++) {
      const { ended } = await start(box, '[ $1 != 3 ] || echo; [ $1 = 30000 ] || exec sh script $(($1 + 1))');
      await signalTree(boxTree(box), name);
      expect(await ended).toBe(name);
    }
  },
);

/** A process that, on `detach`, leaves a daemon and ends. That returns the daemon's pid once it has done so. */
async function startDetaching(box) {
  await box.out('mkfifo cue');
  const { pid } = await start(box, 'exec 3<>cue; echo; read -r line <&3; setsid sleep 200 & echo $! > daemon');
  return () => {
    box.write('cue', '\n');
    for (let waits = 0; readStartTime(pid) !== undefined && waits < 100_000; waits++) sleepSync(1);
    return Number(box.read('daemon'));
  };
}

test('a daemon is found whose parent ends between being listed and being read', async ({ box }) => {
  const detach = await startDetaching(box);
  const kill = vi.spyOn(process, 'kill');
  let daemon;
  vi.mocked(readdirSync).mockImplementationOnce((folder) => {
    const names = readdirSync(folder);
    daemon = detach();
    return names;
  });
  await signalTree(boxTree(box), 'SIGTERM');
  expect(kill).toHaveBeenCalledWith(daemon, 'SIGTERM');
});

test('a daemon is found whose fork gets past the freezing', async ({ box }) => {
  const detach = await startDetaching(box);
  const real = process.kill.bind(process);
  let daemon;
  const kill = vi.spyOn(process, 'kill').mockImplementation((pid, name) => {
    if (name === 'SIGKILL') daemon ??= detach();
    return name === 'SIGSTOP' || real(pid, name);
  });
  killTrees(boxTree(box));
  expect(kill).toHaveBeenCalledWith(daemon, 'SIGKILL');
});

test('a process is found whose first thread has ended', async ({ box }) => {
  const program = `import ctypes, threading, time
threading.Thread(target=lambda: time.sleep(100)).start()
print(flush=True)
ctypes.CDLL(None).pthread_exit(None)`;
  const { pid, ended } = await start(box, `exec python3 -c '${program}'`);
  await until(() => readStartTime(pid) === undefined);
  killTrees(boxTree(box));
  expect(await ended).toBe('SIGKILL');
});

test("the tests' own search sees a process that is in the middle of an exec", async ({ box }) => {
  await start(box, '[ $1 != 3 ] || echo; [ $1 = 100000 ] || exec sh script $(($1 + 1))');
  for (let round = 0; round < ROUNDS; round++) expect(box.processes()).toHaveLength(1);
});
