// A file server is slow, and has a clock of its own.
import { expect } from 'vitest';
import { test } from '../support/box.ts';

test('on a slow file system, the files of finished tasks are looked at by many threads', async ({ box }) => {
  box.needs('strace');
  const line = "drover run --name n --range 1-200 'true in/{}'";
  await box.out(`mkdir in; (cd in; touch $(seq 200)); ${line}; echo changed > in/150`);
  const paths = `$(seq -f "-P $PWD/in/%g" 200)`;
  const { stderr } = await box.sh(
    `strace -f -qq -o calls ${paths} -e trace=statx -e inject=statx:delay_enter=5000 ${line}`,
  );
  expect(stderr).toContain('in/150 changed');
  const threads = box
    .lines('calls')
    .filter((call) => call.includes('statx('))
    .map((call) => call.split(' ')[0]);
  expect(new Set(threads).size).toBeGreaterThan(8);
});

test.for([
  ['a local disk', '', 1],
  ['any other file system', '-e inject=statfs:error=ENOSYS', 2],
])(
  'on %s, a file is opened to be hashed, and again only to refresh its attributes',
  async ([, fault, opens], { box }) => {
    box.needs('strace');
    box.write('f', 'f');
    await box.out(`strace -f -qq -o calls -P $PWD/f -e trace=openat,statfs ${fault} drover run 'true {}' ::: f`);
    expect(box.lines('calls').filter((call) => call.includes('openat('))).toHaveLength(opens);
  },
);

test.for(['+3 hours', '-3 hours'])(
  'a clock that is %s off hides no change, and invents none',
  async (offset, { box }) => {
    const line = `drover run --name n 'cp {} {}.out; touch -d "${offset}" {}.out' ::: f g`;
    const write = (name, text) => box.out(`yes ${text} | head -c 100K > ${name}; touch -d '${offset}' ${name}; :`);
    await write('f', 'f');
    await write('g', 'g');
    await box.out(line);
    expect((await box.sh(line)).stderr).toContain('0 to run, 2 up to date');
    await write('g', 'G');
    expect((await box.sh(line)).stderr).toMatch(/: g changed\n.*1 finished task/);
  },
);
