// The files of large values: where they are kept, when they go, and what they survive.
import { readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { describe, expect } from 'vitest';
import { lines, poolScript, test, until } from '../support/box.ts';
import { freePort, joined, serve, startRedis, untilWorkers } from '../support/pools.ts';
import { useLab } from '../support/systems.ts';

const SIZE = 1_000_000;
const WAIT = `
import glob, os, time
BOX = os.environ["TEST_BOX"]
def wait(holds):
    while not holds(): time.sleep(0.02)
def note(name):
    with open(f"{BOX}/{name}", "a") as file: file.write("x\\n")
def gate(name): wait(lambda: os.path.exists(f"{BOX}/{name}"))
`;
const REPEAT = `${WAIT}
def f(letter):
    note("calls")
    return letter * ${SIZE}`;

/** Lists whole and partial value files, wherever under the folder they are. A folder may go while it is listed. */
function listValueFiles(box, folder = 'home') {
  try {
    const entries = readdirSync(box.path(folder), { recursive: true, withFileTypes: true });
    const paths = entries.filter((entry) => entry.isFile()).map(({ parentPath, name }) => `${parentPath}/${name}`);
    return paths.filter((path) => /values[/-]|\/sent-\d/.test(path));
  } catch (error) {
    if (error.code === 'ENOENT') return listValueFiles(box, folder);
    throw error;
  }
}

/** Gives each printed result as its first letter and its length. */
const summarize = (stdout) => lines(stdout).map((line) => `${line[1]}${line.length - 2}`);

/** Writes a Node that sees an empty folder in place of DROVER_HOME, and gives its path. */
function hideStore(box, more = ':') {
  box.needs('namespaces');
  box.write('home/.keep');
  const hide = `mount -t tmpfs none ${box.home} && ${more} && exec ${process.execPath} "$@"`;
  box.write('hidden-node', `#!/bin/sh\nexec unshare --mount sh -c '${hide}' node "$@"\n`, 0o755);
  return box.path('hidden-node');
}

test('a run keeps one file for each result, through a redo and a restart', async ({ box }) => {
  box.write('f.py', REPEAT);
  const run = 'drover run --name n -k --function f.py';
  expect(summarize(await box.out(`${run} ::: a b`))).toEqual([`a${SIZE}`, `b${SIZE}`]);
  const first = listValueFiles(box);
  expect(first).toHaveLength(2);
  await box.out('drover redo n --task 1');
  expect(summarize(await box.out('drover results n'))).toEqual([`a${SIZE}`, `b${SIZE}`]);
  expect(await box.out('drover logs n --task 1 --json | cut -c -1000')).toContain('"result":"str of length 1,000,000"');
  const second = listValueFiles(box);
  expect([second.length, second.filter((path) => first.includes(path)).length]).toEqual([2, 1]);
  await box.out(`${run} --restart ::: c`);
  expect(listValueFiles(box).map((path) => readFileSync(path, 'utf8')[1])).toEqual(['c']);
});

test('a checkpoint takes the place of the one before it, and goes when its task is done', async ({ box }) => {
  box.write(
    'f.py',
    `${WAIT}
def f(_, context):
    if context.resumed: return [context.resumed[0], len(context.resumed)]
    for step in range(3):
        context.checkpoint(bytes([step]) * 70_000_000)
        wait(lambda: len(glob.glob(f"{BOX}/home/runs/n/values/*")) == 1)
    note("saved")
    gate("never")`,
  );
  const run = box.start('exec drover run --name n --function f.py ::: a');
  await until(() => box.read('saved'));
  await run.kill('SIGKILL');
  await box.untilNoProcesses();
  expect(await box.out('drover resume n')).toBe('[2,70000000]\n');
  expect(listValueFiles(box)).toEqual([]);
});

test('a damaged result is refused, and a damaged or missing one runs again', async ({ box }) => {
  box.write('f.py', REPEAT);
  await box.out('drover run --name n -k --function f.py ::: a b c');
  const find = (letter) => listValueFiles(box).find((path) => readFileSync(path, 'utf8')[1] === letter);
  writeFileSync(find('a'), JSON.stringify(`${'a'.repeat(SIZE - 1)}!`));
  for (const command of ['results', 'resume']) {
    const { status, stdout, stderr } = await box.sh(`drover ${command} n`);
    expect([status, stdout, stderr]).toEqual([3, '', expect.stringContaining('stored result of task 1 is damaged')]);
  }
  expect(await box.out('drover resume n --verify')).not.toContain('!');
  rmSync(find('b'));
  expect(summarize(await box.out('drover resume n'))).toEqual([`a${SIZE}`, `b${SIZE}`, `c${SIZE}`]);
  expect([box.lines('calls').length, listValueFiles(box).length]).toEqual([5, 3]);
});

test('a call that fails, crashes or names a file that is not there fails alone, and leaves no file', async ({
  box,
}) => {
  box.write(
    'f.py',
    `${WAIT}
from drover_values import create_value, open_value
def f(how):
    wait(lambda: not glob.glob(f"{BOX}/home/runs/n/new-values/*/*/*/*"))
    if how == "last": return 1
    value_id, file = create_value()
    with file: file.write(b"x" * 100_000)
    if how == "crash": os._exit(1)
    if how == "open": open_value("0" * 32)
    return {"$drover.file": value_id, "codec": "pickle", "bytes": 7, "about": "a wrong size"}`,
  );
  await box.sh('drover run --name n -j1 --function f.py ::: crash open size last');
  expect((await box.records('n')).map(({ error }) => error)).toEqual([
    expect.stringContaining('exit code 1'),
    expect.stringContaining('is no longer there'),
    expect.stringContaining('a value file that was not written'),
    null,
  ]);
  expect(listValueFiles(box)).toEqual([]);
});

test('a task may return both files and a large result', async ({ box }) => {
  box.write('f.py', `def f(n):\n    open(f"o{n}", "w").close()\n    return "r" * 70_000`);
  const stdout = await box.out("drover run --name n --function f.py --return 'o{}' --return-to out --range 1-60");
  expect(summarize(stdout)).toEqual(Array.from({ length: 60 }, () => 'r70000'));
  expect([readdirSync(box.path('out')).length, listValueFiles(box).length]).toEqual([60, 60]);
});

test('the result of an attempt that has lost to its copy is not kept', async ({ box }) => {
  box.write(
    'f.py',
    `${WAIT}
def f(n, context):
    if str(n) == "20" and context.attempt == 1:
        context.signal.wait()
        note("lost")
    return "r" * ${SIZE}`,
  );
  await box.out('drover run --name n -j2 --speculate --function f.py --range 1-20 > /dev/null');
  expect([box.lines('lost').length, listValueFiles(box).length]).toEqual([1, 20]);
});

describe.for(['sees', 'cannot see'])('a Slurm worker that %s the store', (sight) => {
  test('keeps its checkpoints and results while the coordinator is dead', async ({ box }) => {
    box.needs('slurm');
    box.write(
      'f.py',
      `${WAIT}
def f(letter, context):
    note("calls")
    gate("go")
    for step in range(3): context.checkpoint(letter * (${SIZE} + step))
    note("ended")
    return context.suspend("z" * ${SIZE}) if letter == "b" and not context.resumed else context.resumed or letter * ${SIZE}`,
    );
    // The pilot needs its worker and its key, so only the folders of values are hidden.
    box.write('home/runs/n/.keep');
    const setup = sight === 'sees' ? '' : `--node ${hideValues(box)}`;
    const run = box.start(`exec drover run --name n -k --on slurm --workers 1 -j2 ${setup} --function f.py ::: a b`);
    await box.untilStatus(({ tasks }) => tasks.running === 2 && box.lines('calls').length === 2, 'n');
    await run.kill('SIGKILL');
    box.write('go');
    await until(() => box.lines('ended').length === 2);
    await until(() => listValueFiles(box, sight === 'sees' ? 'home' : '.').length === 3);
    expect(listValueFiles(box)).toHaveLength(sight === 'sees' ? 3 : 0);
    expect(summarize(await box.out('drover resume n'))).toEqual([`a${SIZE}`, `z${SIZE}`]);
    expect(box.lines('calls')).toHaveLength(3);
    await box.untilNoProcesses();
    expect(listValueFiles(box, '.')).toHaveLength(2);
  });
});

/** Writes a Node to which the run's folder is read-only, and its value files are not there. */
function hideValues(box) {
  box.needs('namespaces');
  const store = box.path('home/runs/n');
  const hide = `mkdir -p ${store}/values && mount --bind -o ro ${store} ${store} && mount -t tmpfs none ${store}/values`;
  box.write(
    'hidden-node',
    `#!/bin/sh\nexec unshare --mount sh -c '${hide} && exec ${process.execPath} "$@"' node "$@"\n`,
    0o755,
  );
  return box.path('hidden-node');
}

const COUNT_FILES = `
const countFiles = (folder) => {
  try { return fs.readdirSync(folder, { recursive: true }).filter((path) => /(values\\/.*[0-9a-f]{32}|sent-\\d+)/.test(path)).length; }
  catch { return countFiles(folder); }
};`;

test('a worker with no shared files fetches a value once, and a stream leaves no file on either side', async ({
  box,
}) => {
  useLab(box);
  const body = `
    const table = pool.put(new Uint8Array(3e6).fill(2));
    const findFetched = () => fs.readdirSync('scratch', { recursive: true }).filter((path) => /sent-/.test(path));
    await pool.map((x) => x.length, [table, table, table, table]);
    await pool.map((x) => x[0], [table, table], { env: { ANOTHER: 'runner' } });
    const fetched = findFetched();
    function* inputs() { for (let n = 0; n < 20; n++) yield [table, new Uint8Array(1e6).fill(n)]; }
    const scale = ([factors, own], { resumed, suspend }) => resumed ?? suspend(own.map((x, at) => x * factors[at]));
    const lasts = [];
    for await (const { task, result } of pool.stream(scale, inputs())) lasts[task - 1] = result.at(-1);
    const [{ result }] = await pool.broadcast(() => new Uint8Array(1e6).fill(7));
    await until(() => countFiles('home') === 1 && countFiles('scratch') === 1);
    const isSame = findFetched()[0] === fetched[0];
    table[Symbol.dispose]();
    await until(() => countFiles('home') + countFiles('scratch') === 0);
    return [fetched.map((path) => path.split('/').at(-1)), isSame, lasts, result.at(-1)]`;
  const options = { on: 'lab', workers: 1, slots: 2, node: hideStore(box) };
  const doubled = Array.from({ length: 20 }, (_, n) => 2 * n);
  expect(await box.withPool(options, body, COUNT_FILES)).toEqual([['sent-1'], true, doubled, 7]);
});

test("a full temporary folder stops the run, and is not the task's fault", async ({ box }) => {
  useLab(box);
  const node = hideStore(box, `mount -t tmpfs -o size=8m none ${box.path('scratch')}`);
  const body = `
    const stopped = await failure(all(pool.stream((x) => x.length, [new Uint8Array(2e7)], { name: 'n' })));
    return [stopped, await failure(all(pool.stream(() => new Uint8Array(2e7), [1]))), await pool.call((x) => x.length, new Uint8Array(1e6))]`;
  const full = expect.stringMatching(/the temporary folder .* is full/);
  expect(await box.withPool({ on: 'lab', workers: 1, slots: 1, node }, body)).toEqual([full, full, 1e6]);
  expect((await box.status('n')).tasks).toMatchObject({ done: 0, failed: 0 });
});

test.for(['local', 'lab'])(
  'a store that has no room for a result from a %s worker stops the run',
  async (site, { box }) => {
    useLab(box);
    box.needs('namespaces');
    box.write('f.py', 'def f(letter): return letter * 20_000_000');
    box.write(
      'script',
      `mkdir home; mount -t tmpfs -o size=10m none home
    drover run --name n --on ${site} -j1 --function f.py ::: a; echo $?
    drover status --json n > status; mount -o remount,size=100m home; drover resume n | wc -c`,
    );
    const { stdout, stderr } = await box.sh('unshare --mount sh script');
    expect([stdout, stderr]).toEqual(['3\n20000003\n', expect.stringMatching(/free some space/i)]);
    expect(JSON.parse(box.read('status')).tasks).toMatchObject({ done: 0, failed: 0 });
  },
);

test('a named map keeps the files of its inputs, once, so that it can be resumed without its script', async ({
  box,
}) => {
  box.write(
    'f.mjs',
    `import { existsSync } from 'node:fs';
    export const setup = (args) => args;
    export default ([own, shared], { state }) => {
      if (own[0] === 2 && !existsSync('go')) throw new Error('not yet');
      return own[0] + shared[0] + state[0];
    };`,
  );
  const body = `
    const fill = (value) => new Uint8Array(${SIZE}).fill(value);
    const shared = pool.put(fill(10));
    await all(pool.stream({ module: 'f.mjs' }, [[fill(1), shared], [fill(2), shared]], { name: 'n', setupArgs: pool.put(fill(100)) }));`;
  await box.withPool({ slots: 1 }, body);
  expect(listValueFiles(box)).toHaveLength(4);
  for (const _again of [1, 2]) await box.withPool({ slots: 1 }, body);
  // The done task and the failed one now name different files of the shared value.
  expect(listValueFiles(box)).toHaveLength(5);
  box.write('go');
  await box.out('drover resume n --failed; drover redo n --task 1');
  expect(await box.out('drover results n')).toBe('111\n112\n');
});

describe.for(['TCP', 'Redis'])('a standing pool that is reached through %s', (route) => {
  test('takes and gives large values, and drops the files of a client that is killed', async ({ box }) => {
    const reach = route === 'Redis' ? `--connect ${(await startRedis(box)).url}` : `--port ${await freePort()}`;
    await serve(box, `--workers 0 ${reach}`);
    await box.out('drover access --pool p > key; drover access --pool p --client > client');
    const hidden = hideStore(box);
    box.start(`exec ${hidden} "$(command -v drover)" worker --access key -j2`);
    await untilWorkers(box, 1);
    const body = `
      const pattern = Uint32Array.from({ length: 5e6 }, (_, at) => at);
      const [sum] = await pool.map(([a, b]) => a.map((x, at) => x + b[at]), [[pattern, pool.put(pattern)]]);
      const [{ result }] = await pool.broadcast(() => new Uint8Array(1e6).fill(7));
      return [sum.length, sum.every((x, at) => x === 2 * at), result.at(-1)]`;
    expect(await joined(box, body, './client')).toEqual([5e6, true, 7]);
    await until(() => listValueFiles(box, '.').length === 0);

    const source = poolScript(
      {},
      `await pool.call((x) => x.length, (globalThis.kept = pool.put(new Uint8Array(1e6))));
      fs.writeFileSync('called', 'x'); await until(() => false);`,
    );
    const script = box.start(
      box.program(source.replace('openPool({})', "(await import('drover')).connectPool('./client')")),
    );
    await until(() => box.read('called'));
    // The client, the pool and the worker each have the value.
    expect(listValueFiles(box, '.')).toHaveLength(3);
    await script.kill('SIGKILL');
    if (route === 'TCP') await until(() => listValueFiles(box, '.').length === 0);
    else await until(() => !readdirSync(box.folder).some((name) => name.startsWith('.drover-values-')));
  });
});
