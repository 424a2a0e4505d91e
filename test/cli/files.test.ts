// --file, --return and --return-to. They work the same way on every site.
import { expect } from 'vitest';
import { gate, test, until } from '../support/box.ts';

const tree = (box, folder) => box.out(`cd ${folder} && find . -mindepth 1 -printf '%P %m\\n' | sort`);

test('a task has its files and no others, with their modes, whatever the last one did to them', async ({ box }) => {
  await box.out(
    'mkdir -p in/d/empty; echo k > in/d/k; echo x > in/x; ln -s x in/l; chmod 750 in/x; chmod 604 in/d/k; touch unsent',
  );
  const task =
    'find . -type f -printf "%P %m\\n" | sort; cat x; ls in/d; echo more >> x; chmod 0 in/d; touch left # {}';
  const once = 'in/d/k 604\nl 750\nx 750\nx\nempty\nk\n';
  expect(
    await box.out(`drover run -j1 --discard-files --file in/d/ --file $PWD/in/x --file $PWD/in/l '${task}' ::: 1 2`),
  ).toBe(once + once);
});

test('a task that removes its own folder does not harm the next', async ({ box }) => {
  box.write('x', 'x');
  expect(await box.out(`drover run -j1 --file x 'cat x; rm -rf "$PWD" # {}' ::: 1 2`)).toBe('xx');
});

test('a file goes to a worker once, under however many names', async ({ box }) => {
  await box.out('head -c 20M /dev/urandom > a; cp a b; cp a c');
  const task = 'cmp a {} && grep ^wchar /proc/$(ps -o ppid:1= $DROVER_WORKER_PID)/io | tr -dc "0-9\\n"';
  const read = (await box.out(`drover run -j1 --file a --file {} '${task}' ::: b c`)).trim().split('\n');
  expect(Number(read[1])).toBeLessThan(30 * 2 ** 20);
});

test('a task that writes to a large file either has its own copy or fails', async ({ box }) => {
  await box.out('head -c 20M /dev/zero > a');
  await box.sh("drover run -j1 --file a '[ {} = 1 ] && echo >> a; wc -c < a' ::: 1 2");
  const [first, second] = await box.records();
  expect(first.error ?? 'was written to').toContain('was written to');
  expect(second).toMatchObject({ state: 'done', stdout: `${20 * 2 ** 20}\n` });
});

test('inputs stay text in paths and patterns', async ({ box }) => {
  await box.out(
    String.raw`mkdir in; for n in '*' '[a]' 'a b' '$(x)' '!a' '{a,b}' $'\xff'; do echo "$n" > "in/$n"; done`,
  );
  await box.out(
    "find in -type f -print0 | drover run -0 --file {} --return 'o/{/}.*' --return-to back 'mkdir o; cp {} o/{/}.1; touch o/a.1'",
  );
  await box.out('for f in in/*; do cmp "$f" "back/o/${f#in/}.1"; done; [ $(ls back/o | wc -l) = 7 ]');
});

test("a table's columns name files and destinations", async ({ box }) => {
  box.write('p.csv', 'case,mesh\nx,m1\ny,m2\n');
  for (const name of ['m1', 'm2']) box.write(name, name);
  await box.out(
    "drover run --table p.csv --file {mesh} --return '*' --return-to 'r/{case}' 'cp {mesh} out; chmod 700 out; mkdir -m 755 none; : > .hidden'",
  );
  expect(await tree(box, 'r/y')).toBe('none 755\nout 700\n');
});

test('only the attempt that succeeds returns anything', async ({ box }) => {
  const task = 'echo $DROVER_ATTEMPT > {}.$DROVER_ATTEMPT; [ {}$DROVER_ATTEMPT = a2 ]';
  await box.sh(`drover run --retries 1 --return '*' --return-to r '${task}' ::: a b`);
  expect(await box.out('ls -A r')).toBe('a.2\n');
});

test.for([
  ['a file that is missing', "--file {} 'true'", /cannot send nope: no such file/],
  ['a named file that is not made', "--return out 'true # {}'", /made no out to return/],
  ['a link out of its folder', "--return out 'ln -s /etc/passwd out # {}'", /out is a link/],
  ['a link at the destination', "--return away 'mkdir away; touch away/x # {}'", /away is a link that leads out/],
  ['a folder in the way', "--return taken 'touch taken # {}'", /taken is a folder/],
])('%s fails the task, with the cause', async ([, words, cause], { box }) => {
  await box.out('mkdir -p w/taken elsewhere; ln -s ../elsewhere w/away');
  expect(await box.sh(`cd w; drover run ${words} ::: nope`)).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(cause),
  });
  expect(await box.out('ls -A w elsewhere')).toBe('elsewhere:\n\nw:\naway\ntaken\n');
});

test.for(['--return {}', "--return x --return-to 'r/{}'", "--return x --return-to '{}/r'"])(
  'an input cannot lead %s out of the destination',
  async (options, { box }) => {
    box.write('w/.keep');
    expect(await box.sh(`cd w; drover run ${options} 'touch x # {}' ::: ../../x`)).toMatchObject({
      status: 1,
      stderr: expect.stringContaining('outside'),
    });
    expect(await box.out('find . -name x -not -path "./.drover-*"')).toBe('');
  },
);

test.for([
  ['--file nope', /cannot send nope/],
  ['--file a/x --file $PWD/a/x --file $PWD/b/x', /would both be x/],
  ['--file loop', /link to a folder that it is in/],
  ['--return ../x', /not inside/],
  ['--return-to r', /needs --return/],
  ['--return {%}', /cannot use \{%\}/],
])('%s is refused before anything runs', async ([options, cause], { box }) => {
  await box.out('mkdir a b loop; echo 1 > a/x; echo 2 > b/x; ln -s . loop/self');
  expect(await box.sh(`drover run ${options} echo ::: a`)).toMatchObject({
    status: 2,
    stdout: '',
    stderr: expect.stringMatching(cause),
  });
});

test('two tasks may not return one path, even in different sittings', async ({ box }) => {
  const line = "drover run --name r --return out 'echo {} > out' ::: a";
  await box.out(line);
  expect(await box.sh(`${line} b`)).toMatchObject({
    status: 1,
    stderr: expect.stringContaining('task 1 has already returned'),
  });
  expect(box.read('out')).toBe('a\n');
});

test('a run is not continued with another version of a file that a finished task had', async ({ box }) => {
  await box.out('echo 1 > all; echo 1 > good; echo 0 > bad');
  const line = "drover run --name r --file all --file {} 'grep 1 {}' ::: good bad";
  await box.sh(line);
  await box.out(`echo 1 > bad; touch all good; ${line}`);
  for (const file of ['all', 'good']) {
    expect(await box.sh(`echo 11 > ${file}; ${line}`)).toMatchObject({
      status: 2,
      stderr: expect.stringMatching(new RegExp(`sent file.*${file}`)),
    });
    await box.out(line.replace('r --file', 'r --keep-done --file'));
  }
});

test('a file that changes before a new worker has fetched it stops the run', async ({ box }) => {
  box.write('x', 'old');
  const run = box.start(
    `drover run --tasks-per-worker 1 --file x 'touch ${box.path('began')}; ${gate(box.path('go'))}; cat x # {}' ::: 1 2`,
  );
  await until(async () => (await box.sh('test -e began')).status === 0);
  box.write('x', 'new');
  box.write('go');
  expect(await run.ended).toMatchObject({ status: 3, stdout: 'old', stderr: expect.stringContaining('x has changed') });
});

test('a full destination stops the run, leaves no part of a file, and costs no task', async ({ box }) => {
  box.needs('namespaces');
  const run = "drover run --return big --return-to r 'head -c 2M /dev/zero > big # {}' ::: a; echo $?; ls -A r";
  box.write('try.sh', `mkdir r; mount -t tmpfs -o size=1M none r; ${run}; umount r; drover resume; wc -c < r/big`);
  expect(await box.out('unshare --mount bash try.sh')).toBe(`3\n${2 * 2 ** 20}\n`);
});

test("a function's setup and calls have the files too", async ({ box }) => {
  box.write('model', 'm');
  box.write(
    'f.mjs',
    "import * as fs from 'node:fs';\nexport const setup = () => fs.readFileSync('model', 'utf8');\nexport default ({ n }, { state }) => { fs.writeFileSync(`o${n}`, state); return fs.readdirSync('.'); };",
  );
  const body =
    "return pool.map({ module: 'f.mjs' }, range(50).map((n) => ({ n })), { file: 'model', return: 'o{n}', returnTo: 'r' });";
  expect((await box.withPool({}, body)).at(-1)).toEqual(['model', 'o49']);
  expect(await box.out('cat r/*')).toBe('m'.repeat(50));
});

test("a task's own large file is its own, as gzip demands", async ({ box }) => {
  await box.out(
    'head -c 20M /dev/zero > big; drover run --file {} --return {}.gz gzip ::: big; gunzip < big.gz | cmp - big',
  );
  expect(await box.out('ls big*')).toBe('big\nbig.gz\n');
});

test('files that are returned into a sent folder do not count as a change of it', async ({ box }) => {
  box.write('data/in');
  const line = "drover run --name r --file data --return 'data/new/o{}' 'ls data/new; touch data/new/o{}' ::: 1";
  expect(await box.out(`${line}; ${line} 2; ls data/new`)).toBe('o1\no2\n');
});

test('a forgotten --file is pointed out', async ({ box }) => {
  box.write('sim', '#!/bin/sh\ntouch out; echo 42', 0o755);
  expect((await box.sh('drover run --return out ./sim ::: a')).stderr).toContain('only what --file sends');
});

test('a run stops before it loses a file that a task has made', async ({ box }) => {
  box.write('sim', '#!/bin/sh\necho $1 > out.$1', 0o755);
  expect(await box.sh('drover run --name r --file sim ./sim ::: a b')).toMatchObject({
    status: 3,
    stderr: expect.stringMatching(/wrote out\.[ab] in its scratch folder.*\n.*--return[^]*add that option and repeat/),
  });
  expect((await box.status()).tasks).toMatchObject({ done: 0, failed: 0 });
  expect(await box.out("drover run --name r --file sim --return 'out.{}' ./sim ::: a b; cat out.*")).toBe('a\nb\n');
  box.write('f.mjs', "import fs from 'node:fs'; export default (x) => fs.writeFileSync('out', x);");
  expect((await box.sh('drover run --file sim --function f.mjs ::: a')).status).toBe(3);
  expect(await box.sh("drover run --file sim 'mkdir -p __pycache__/x .cache/x empty # {}' ::: a")).toMatchObject({
    status: 0,
    stderr: '',
  });
});

test('a task that also prints may leave files only with --discard-files', async ({ box }) => {
  box.write('data/a.txt', 'a\n');
  expect(await box.sh("drover run --name r --file {} 'gzip -k {}; echo 42' ::: data/a.txt")).toMatchObject({
    status: 3,
    stderr: expect.stringMatching(/wrote data\/a\.txt\.gz in its scratch folder.*\n.*--return.*--discard-files/),
  });
  expect(await box.sh('drover resume r --discard-files')).toMatchObject({ status: 0, stdout: '42\n' });
  expect(await box.out("drover run --file {} 'echo b >> {}; ln -s {} link; cat link' ::: data/a.txt")).toBe('a\nb\n');
});

test('a task whose only work is to edit a sent file in place stops the run until that file is returned', async ({
  box,
}) => {
  box.write('a.txt', 'old\n');
  box.write('edit.py', 'def edit(path):\n    with open(path, "a") as file:\n        file.write("more")\n');
  const lost = { status: 3, stderr: expect.stringMatching(/wrote a\.txt in its scratch folder.*\n.*--return/) };
  const run = (options) => box.sh(`drover run --name r --file {} ${options} 'sed -i s/old/new/ {}' ::: a.txt`);
  expect(await run('')).toMatchObject(lost);
  expect(await run("--return '*.csv'")).toMatchObject(lost);
  expect(await box.sh('drover run --file {} --function edit.py:edit ::: a.txt')).toMatchObject(lost);
  expect(await box.sh("drover run --file {} 'chmod +x {}; grep -q old {}' ::: a.txt")).toMatchObject({ status: 0 });
  expect(await run('--return {} --return-to edited')).toMatchObject({ status: 0 });
  expect(await box.out('cat a.txt edited/a.txt')).toBe('old\nnew\n');
});

test('a glob that matches none of the files that a task has made stops the run', async ({ box }) => {
  const run = (glob) => box.sh(`drover run --name r --return '${glob}' 'mkdir -p out; touch out/{}.csv a b c' ::: x`);
  expect(await run('results/*.csv')).toMatchObject({
    status: 3,
    stderr: expect.stringMatching(/wrote a, b, c and 1 more file in .* nothing matches results\/\*\.csv\n.*--return/),
  });
  expect(await run('out/*.csv')).toMatchObject({ status: 0 });
  expect(await box.out('ls out')).toBe('x.csv\n');
  expect(await box.out("drover run --return '.h*' 'touch .hidden temporary # {}' ::: x; ls .hidden")).toBe('.hidden\n');
});

test('a worker that is returning a file ends with its coordinator', async ({ box }) => {
  const run = box.start("exec drover run --name r --return out 'truncate -s 100G out # {}' ::: a");
  await until(async () => (await box.sh('ls home/runs/r/arrivals/*/*/0')).status === 0);
  await run.kill('SIGKILL');
  await box.untilNoProcesses();
  expect((await box.sh('test -e out')).status).toBe(1);
});
