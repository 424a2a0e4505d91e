// A command is done only if all of its work is. Each story is told on this machine and in a container of busybox.
import { expect } from 'vitest';
import { gate, test, until } from '../support/box.ts';

const PLACES = ['here', 'in a container'];

/** Runs each command as a task, all at once, and gives their records. */
async function run(box, place, commands, options = '') {
  if (place !== 'here') box.needs('docker');
  const where = place === 'here' ? '' : '--container $TESTBED_DOCKER_IMAGE --container-arg=--pull=never';
  box.write(
    'tasks',
    commands.map((command) => JSON.stringify({ [command.map ? 'steps' : 'command']: command })).join('\n'),
  );
  await box.sh(`drover run -j${commands.length} ${where} ${options} --tasks tasks`);
  return box.records();
}

const failed = (exitCode, error) => ({ state: 'failed', exitCode, error: expect.stringMatching(error) });
const done = (stdout) => ({ state: 'done', exitCode: 0, error: null, stdout });

test.for(PLACES)('a failed stage fails its pipeline, %s', async (place, { box }) => {
  await box.out('seq 100000 | gzip | head -c 20000 > cut.gz; echo a > f');
  const stories = [
    ['gunzip -c cut.gz | sort > out && touch ok', failed(1, /a stage of a pipeline failed \(stage 1, gunzip\)/)],
    ['seq 3 | (cat; exit 4) | wc -l', failed(4, /^exit code 4: a stage of a pipeline failed \(stage 2\)$/)],
    ['seq 1000000 | head -1', done('1\n')],
    ['seq 1000000 | cat | head -1 # comment', done('1\n')],
    ['seq 1000000 | tee copy | head -1', failed(141, /\(stage 2, tee\)$/)],
    ['grep absent f | wc -l', done('0\n')],
    ['LC_ALL=C grep absent < f | while read -r line; do echo $line; done', done('')],
    ['grep a missing | wc -l', failed(2, /stage 1, grep/)],
    ['grep a < missing | wc -l', failed(1, /stage 1, grep/)],
    ['cat missing | grep a | wc -l', failed(1, /\(stage 1, cat\)/)],
    ['cat f | grep absent', failed(1, /stage 2, grep/)],
    ['seq 1000000 | head -1 && touch ok', failed(141, /cut short by the next stage\); --no-pipefail/)],
    ['true | true && false', failed(1, /^exit code 1$/)],
    ['set -e; cat missing | sort; touch ok', failed(1, /perhaps because a stage of a pipeline failed/)],
  ];
  const records = await run(
    box,
    place,
    stories.map(([command]) => command),
  );
  expect(records).toMatchObject(stories.map(([, outcome]) => outcome));
  expect((await box.sh('test -e ok')).status).toBe(1);
});

test('a Python that head cuts short has not failed, but one that fails by itself has', async ({ box }) => {
  const chatty = "python3 -c 'while True: print(1)'";
  const commands = [
    `${chatty} | cat | head -1`,
    `cat missing | ${chatty} | head -1`,
    "python3 -c 'print(1); 1 / 0' | head -1",
    'x=$(yes | head -1) && echo $x',
  ];
  expect(await run(box, 'here', commands)).toMatchObject([
    done('1\n'),
    failed(1, /\(stage 1, cat\)/),
    failed(1, /\(stage 1, python3\)/),
    failed(141, /--no-pipefail/),
  ]);
});

test.for(PLACES)('with --no-pipefail only the last stage decides, %s', async (place, { box }) => {
  const records = await run(
    box,
    place,
    ['cat missing | wc -l', 'false | true && echo $$ > own', 'true | false'],
    '--no-pipefail',
  );
  expect(records).toMatchObject([done('0\n'), done(''), failed(1, /^exit code 1$/)]);
});

test('resume takes --no-pipefail, a merge obeys it, and so does the library', async ({ box }) => {
  expect(
    (
      await box.sh(
        "drover run --name p --reduce 'false | cat {inputs} > {output}' --reduce-to all 'false | echo {}' ::: a b",
      )
    ).status,
  ).toBe(1);
  await box.out('drover resume p --failed --no-pipefail');
  expect(box.read('all')).toBe('a\nb\n');
  const body = `const job = shell('false | echo {}');
    return [await failure(pool.map(job, [1])), await failure(pool.map(job, [1], { pipefail: false, background: 'kill' }))]`;
  expect(await box.withPool({}, body)).toEqual([expect.stringContaining('a stage of a pipeline'), 'it succeeded']);
});

test.for(PLACES)('work that is left running finishes, or fails its task, %s', async (place, { box }) => {
  box.write('zip', '#!/bin/sh\nexec > log 2>&1\nseq 1000 | (sleep 0.5; gzip > x.gz) &\n', 0o755);
  const stories = [
    ['(sleep 0.5; echo whole) > out 2>&1 &', done('')],
    ['./zip', done('')],
    ['(sleep 0.2; echo late) & echo early', done('early\nlate\n')],
    ["setsid sh -c 'sleep 0.5; echo whole > daemon' > /dev/null 2>&1 &", done('')],
    [['(sleep 0.5; echo first > step) > /dev/null 2>&1 &', 'cat step'], done('first\n')],
    ['sleep 601 > /dev/null 2>&1 &', failed(0, /left processes running.*: sleep 601;/)],
    ['setsid sleep 602 > /dev/null 2>&1 &', failed(0, /: sleep 602;/)],
    ['env -i sleep 603 > /dev/null 2>&1 & exit 3', failed(3, /^exit code 3, and it left.*sleep 603/)],
    [`env -i setsid sh -c 'touch hidden; exec sleep 20' & ${gate('hidden')}`, failed(0, /left processes running/)],
    [['sleep 604 &', 'touch never'], failed(0, /^step 1: it left.*sleep 604/)],
  ];
  const records = await run(
    box,
    place,
    stories.map(([command]) => command),
  );
  expect(records).toMatchObject(stories.map(([, outcome]) => outcome));
  expect(await box.out('cat out daemon; zcat x.gz | wc -l; test ! -e never')).toBe('whole\nwhole\n1000\n');
  await box.untilNoProcesses();
});

test.for(PLACES)('--background kill ends them at once, and the next step runs, %s', async (place, { box }) => {
  const commands = ['(sleep 600; touch never) & echo a', ['setsid sleep 600 &', 'echo b']];
  expect(await run(box, place, commands, '--background kill')).toMatchObject([done('a\n'), done('b\n')]);
  await box.untilNoProcesses();
  await box.out('test ! -e never');
});

test.for(PLACES)('--background wait has no limit but --timeout, %s', async (place, { box }) => {
  const commands = ['(sleep 11; echo whole) &', 'sleep 600 > /dev/null 2>&1 &'];
  const records = await run(box, place, commands, '--background wait --timeout 16s');
  expect(records).toMatchObject([done('whole\n'), failed(0, /timed out/)]);
});

test("a script's process substitution, and a child of Python that has no descriptor of the task, both finish", async ({
  box,
}) => {
  box.write('zip', '#!/bin/bash\nexec > log 2>&1\nseq 1000 > >(sleep 0.5; gzip > x.gz)\n', 0o755);
  box.write(
    'spawn.py',
    `import subprocess as s\ns.Popen('sleep 0.5; echo whole', shell=True, stdout=open('out', 'w'), stderr=s.STDOUT, start_new_session=True)`,
  );
  await box.out("drover run ::: ./zip 'python3 spawn.py'");
  expect(await box.out('zcat x.gz | wc -l; cat out')).toBe('1000\nwhole\n');
});

test('a task that is interrupted while its background runs is not done', async ({ box }) => {
  const line = `exec drover run --name n --background wait '(touch began; ${gate()}; echo {} > out) > /dev/null 2>&1 &' ::: a`;
  const first = box.start(line);
  await until(async () => (await box.sh('test -e began')).status === 0);
  await first.kill('SIGINT');
  await box.out(`touch go; ${line}`);
  expect(box.read('out')).toBe('a\n');
});
