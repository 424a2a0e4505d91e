// Workers from which a mount namespace hides the working folder and DROVER_HOME.
import { describe, expect } from 'vitest';
import { gate, test, until } from '../support/box.ts';
import { useLab } from '../support/systems.ts';

describe.for(['lab', 'htcondor'])('on %s', (site) => {
  let run;

  test.beforeEach(({ box }) => {
    box.needs('namespaces');
    if (site === 'lab') useLab(box);
    else box.needs(site);
    box.write('drover.toml', box.read('drover.toml'));
    box.write('own/work/.keep');
    box.write('home/.keep');
    const hide = `mount -t tmpfs none ${box.path('own')} && mount -t tmpfs none ${box.home} && cd / && exec ${process.execPath} "$@"`;
    box.write('hidden-node', `#!/bin/sh\nexec unshare --map-root-user --mount sh -c '${hide}' node "$@"\n`, 0o755);
    run = `cd own/work; exec drover run --config ../../drover.toml --on ${site} --workers 1 --node ${box.path('hidden-node')}`;
  });

  test('files go out and come back, and the scratch folder is removed', async ({ box }) => {
    box.write(
      'own/work/sim',
      `#!/bin/sh\nls -A ${box.path('own')} ${box.home} | grep -c '^[a-z]'; mkdir out; cat lib/k "$1" > "out/$1"; pwd >&2\n`,
      0o755,
    );
    for (const name of ['lib/k', 'a b', 'c']) box.write(`own/work/${name}`, name);
    const { stdout, stderr } = await box.sh(`${run} --file sim --file lib --file {} --return out ./sim ::: 'a b' c`);
    expect([stdout, box.read('own/work/out/a b'), box.read('own/work/out/c')]).toEqual([
      '0\n0\n',
      'lib/ka b',
      'lib/kc',
    ]);
    const [, scratch] = /^(\/.*)\/slot-\d+$/m.exec(stderr);
    await until(async () => (await box.sh(`test -e ${scratch}`)).status === 1);
  });

  test.for(['--pipe', '--pipe-part'])('the blocks of %s come over the link', async (mode, { box }) => {
    await box.out('seq 400000 > own/work/data');
    const task = `'ls data || { [ $DROVER_ATTEMPT = 2 ] && tail -n +2; }'`;
    const line = `${run} ${mode} -a data --header : --block 900k -k --retries 1 ${task}`;
    await box.out(`(${line}) > out; seq 2 400000 | cmp - out`);
    expect(await box.out(`${run} ${mode} -a data --block 9M head -n1`)).toBe('1\n');
  });

  test('a checkpoint moves from one worker to the next', async ({ box }) => {
    const task =
      'mkdir -p $DROVER_CHECKPOINT; echo $DROVER_WORKER >> $DROVER_CHECKPOINT/seen; [ $DROVER_ATTEMPT = 3 ] || exit 85; sort -u $DROVER_CHECKPOINT/seen | wc -l';
    expect(await box.out(`${run} --tasks-per-worker 1 '${task} # {}' ::: a`)).toBe('3\n');
  });

  test('functions travel with what they import, and the user is told that the folder is missing', async ({ box }) => {
    box.write('own/work/f.py', 'from pkg import k\ndef f(x): return x + k.K');
    box.write('own/work/pkg/__init__.py');
    box.write('own/work/pkg/k.py', 'K = "py"');
    box.write('own/work/g.ts', "import { k } from './k.ts';\nexport default (x: string) => x + k;");
    box.write('own/work/k.ts', "export const k = 'ts';");
    expect(await box.sh(`${run} --function f.py ::: a`)).toMatchObject({
      stdout: '"apy"\n',
      stderr: expect.stringContaining('lacks the working folder'),
    });
    expect(await box.out(`${run} --function g.ts ::: a`)).toBe('"ats"\n');
  });

  test('a file that would be lost with the scratch folder stops the run, and a passing one does not', async ({
    box,
  }) => {
    expect(await box.out(`${run} -k -j2 'echo {} > tmp; sleep 0.1; cat tmp; rm tmp' ::: a b c`)).toBe('a\nb\nc\n');
    expect(await box.sh(`${run} --name lost 'echo > out.{}' ::: a`)).toMatchObject({
      status: 3,
      stderr: expect.stringMatching(/wrote out\.a in .* would be lost, since \S+ lacks .*\n.*--return/),
    });
    expect((await box.status('lost')).tasks).toMatchObject({ done: 0, failed: 0 });
    expect(await box.out(`${run} -k -j1 --discard-files 'touch out.{}; ls' ::: a b`)).toBe('out.a\nout.b\n');
  });

  test('a run whose coordinator is killed returns each file once', async ({ box }) => {
    const line = `${run} --name k --return 'r{}' 'echo >> ${box.path('began')}; ${gate(box.path('go'))}; head -c 9M /dev/zero > r{}' ::: 1`;
    const first = box.start(line);
    await until(() => box.read('began'));
    await first.kill('SIGKILL');
    box.write('go');
    await box.out(line);
    expect(await box.out('cd own/work; ls -A; wc -c < r1')).toBe(`.keep\nr1\n${9 * 2 ** 20}\n`);
    // A batch pilot is adopted, at the port that it was first given. An SSH worker ends with its connection.
    expect(box.read('began')).toHaveLength(site === 'lab' ? 2 : 1);
  });
});
