import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { afterAll, expect } from 'vitest';
import { gate, OLD_PYTHON, PYTHON, ROOT, test, until } from '../support/box.ts';
import { useLab } from '../support/systems.ts';

let packed;
afterAll(() => packed && rmSync(packed, { recursive: true }));

/** Packs the conda environment of the oldest Python, once. */
function realArchive(box) {
  box.needs('condaPack');
  if (!packed) {
    packed = mkdtempSync(join(tmpdir(), 'drover-packed-'));
    const prefix = execFileSync(OLD_PYTHON, ['-c', 'import sys; print(sys.prefix)'], { encoding: 'utf8' }).trim();
    const words = ['-q', '-p', prefix, '-o', join(packed, 'env.tar.gz'), '--compress-level', '1'];
    execFileSync(PYTHON, ['-m', 'conda_pack.cli', ...words], { stdio: 'ignore' });
  }
  return join(packed, 'env.tar.gz');
}

/** Makes `NAME.tar`, a small environment around the system's Python. `unpack` is more Python for its conda-unpack. */
async function fakeArchive(box, name, unpack = '') {
  box.write(`${name}/bin/python`, '#!/bin/sh\nexec python3 "$@"\n', 0o755);
  box.write(`${name}/bin/activate`, `export ENV_NAME=${name}`);
  box.write(
    `${name}/bin/conda-unpack`,
    `import os\nopen("${box.path('unpacked')}", "a").write("${name}\\n")\n${unpack}`,
  );
  box.write('which.py', 'import os\ndef which(x): return os.environ.get("ENV_NAME")');
  await box.out(`tar -C ${name} -cf ${name}.tar .`);
}

test('a conda-pack archive runs the calls on a node that sees neither it nor its origin', { timeout: 600_000 }, async ({
  box,
}) => {
  box.needs('namespaces');
  useLab(box);
  const archive = realArchive(box);
  const origin = (await box.out(`${OLD_PYTHON} -c 'import sys; print(sys.prefix)'`)).trim();
  box.write('home/.keep');
  const mounts = [packed, origin, box.home, box.path('own')].map((folder) => `mount -t tmpfs none ${folder}`);
  const hide = `${mounts.join(' && ')} && cd / && exec ${process.execPath} "$@"`;
  box.write('hidden-node', `#!/bin/sh\nexec unshare --map-root-user --mount sh -c '${hide}' node "$@"\n`, 0o755);
  box.write(
    'own/f.py',
    `import glob, os, shutil, ssl, sys
def f(x):
    import cloudpickle
    relocated = ssl.get_default_verify_paths().openssl_cafile
    places = [cloudpickle.__file__, shutil.which("python"), relocated]
    return [sys.prefix, sys.version_info[1], all(place.startswith(sys.prefix + "/") for place in places), glob.glob(sys.prefix + "/../sent-*")]`,
  );
  const site = `--config ../drover.toml --on lab -j 2 --node ${box.path('hidden-node')}`;
  await box.out(`cd own; drover run --name a ${site} --python-env ${archive} --function f.py --range 1..2000`);
  const records = await box.records('a');
  const results = [...new Set(records.map(({ result }) => JSON.stringify(result)))].map((text) => JSON.parse(text));
  expect(results).toEqual([[expect.stringContaining(box.path('scratch')), 9, true, []]]);
  box.write(
    'own/main.py',
    `import drover, sys
with drover.Pool(config="../drover.toml", on="lab", node="../hidden-node", python_env="${archive}") as pool:
    large = pool.put(bytes(10**6))
    print(pool.submit(lambda data: ("/scratch/" in sys.prefix, len(data)), large).result(), pool.submit(drover.shell("echo {}"), 1).result().stdout)`,
  );
  expect(await box.out(`cd own; PYTHONPATH=${ROOT}/python ${OLD_PYTHON} -B main.py`)).toBe('(True, 1000000) 1\n\n');
  await until(async () => (await box.out('ls -A scratch')) === '.keep\n');
});

test('it is unpacked once for all slots, runs and broadcasts, whose calls are batched in the working folder', async ({
  box,
}) => {
  await fakeArchive(box, 'one');
  await fakeArchive(box, 'two');
  box.write('here.py', 'import os\ndef here(x): return os.getcwd()');
  const body = `const which = { module: 'which.py' };
    await pool.call(shell('true'), 1);
    const [{ result }] = await pool.broadcast(which, { pythonEnv: 'one.tar' });
    const names = await Promise.all(['one.tar', 'two.tar', 'one.tar', undefined].map((pythonEnv) => pool.map(which, range(4), { pythonEnv })));
    const records = await all(pool.stream({ module: 'here.py' }, range(3000), { pythonEnv: 'one.tar' }));
    return [result, names.map((each) => [...new Set(each)]), records[0].result, records.some(({ cpuSeconds }) => cpuSeconds === null)];`;
  expect(await box.withPool({ slots: 3 }, body)).toEqual([
    'one',
    [['one'], ['two'], ['one'], [null]],
    box.folder,
    true,
  ]);
  expect(box.lines('unpacked')).toEqual(['one', 'two']);
});

test('a worker that gets a new environment keeps only the latest of those that are unused', async ({ box }) => {
  for (const name of ['a', 'b', 'c']) await fakeArchive(box, name);
  box.write(
    'count.py',
    'import glob, os\ndef count(x): return len(glob.glob(os.environ["TMPDIR"] + "/.drover-*/python-*"))',
  );
  const body = `const counts = [];
    for (const name of 'abcba') counts.push(...(await pool.map({ module: 'count.py' }, [0], { pythonEnv: name + '.tar' })));
    return counts;`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual([1, 2, 2, 2, 2]);
  expect(box.lines('unpacked')).toEqual(['a', 'b', 'c', 'a']);
});

test('unpacking counts toward no timeout', async ({ box }) => {
  await fakeArchive(box, 'slow', 'import time; time.sleep(4)');
  expect(await box.out('drover run --timeout 3 --python-env slow.tar --function which.py ::: a')).toBe('"slow"\n');
});

test('a run that is interrupted while it unpacks leaves nothing', async ({ box }) => {
  await fakeArchive(box, 'stuck', `os.system('${gate(box.path('never'))}')`);
  const run = box.start('exec drover run --python-env stuck.tar --function which.py ::: a');
  await until(() => box.read('unpacked'));
  await run.kill('SIGINT');
  await box.untilNoProcesses();
  expect(await box.out('ls -A')).not.toContain('.drover-');
});

test('a large environment goes with its worker', async ({ box }) => {
  await fakeArchive(box, 'large', 'for n in range(3000): os.mkdir(str(n))');
  await box.out('drover run --python-env large.tar --function which.py ::: a');
  await box.untilNoProcesses();
  expect(await box.out('ls -A')).not.toContain('.drover-');
});

test.for([
  ['echo text > env.tar', /tar: /],
  ['head -c 2000 good.tar | gzip | head -c 100 > env.tar', /tar: /],
  ['tar -cf env.tar which.py', /no bin\/python/],
  ['echo "raise OSError(\'no room\')" > good/bin/conda-unpack; tar -C good -cf env.tar .', /OSError: no room/],
])('a bad archive is a failure of setup, and a mended one is resumed: %s', async ([spoil, words], { box }) => {
  await fakeArchive(box, 'good');
  const { status, stderr } = await box.sh(
    `${spoil}; drover run --name a -j 2 --python-env env.tar --function which.py ::: a b`,
  );
  expect([status, stderr]).toEqual([3, expect.stringMatching(/cannot unpack the Python environment \S+env\.tar on /)]);
  expect(stderr).toMatch(words);
  expect((await box.status('a')).tasks).toMatchObject({ done: 0, failed: 0 });
  expect(await box.out('cp good.tar env.tar; drover resume a')).toBe('"good"\n"good"\n');
});

test.for([
  ['--python-env absent.tar --function which.py', /absent\.tar: no such file/],
  ['--python-env one --function which.py', /one: it is not a file\n.*conda pack/],
  ['--python-env one.tar echo', /only for Python functions/],
])('%s is refused', async ([words, message], { box }) => {
  await fakeArchive(box, 'one');
  expect(await box.sh(`drover run ${words} ::: a`)).toMatchObject({
    status: 2,
    stderr: expect.stringMatching(message),
  });
});

test('a changed archive makes results out of date, and a moved one does not', async ({ box }) => {
  await fakeArchive(box, 'one');
  await fakeArchive(box, 'two');
  const run = (words) => `drover run --name a --function which.py ${words} ::: a`;
  await box.out(
    `${run('--python-env one.tar')}; mv one.tar env.tar; ${run('--python-env env.tar')}; cp two.tar env.tar`,
  );
  const refusal = { status: 2, stderr: expect.stringContaining('Python environment (--python-env)') };
  for (const line of [run('--python-env env.tar'), run(''), 'drover resume a'])
    expect(await box.sh(line)).toMatchObject(refusal);
  expect(await box.out(run('--python-env env.tar --update'))).toBe('"two"\n');
  expect(box.lines('unpacked')).toEqual(['one', 'two']);
});
