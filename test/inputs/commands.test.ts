// A file of commands is cut where bash would cut it.
import { spawnSync } from 'node:child_process';
import * as fc from 'fast-check';
import { expect } from 'vitest';
import { test } from '../support/box.ts';
import { commands } from './read.ts';

const WHOLE = [
  "echo it\\'s # it's \\",
  'echo a#b "#" ${#x} $# $$ \\\\',
  'echo for if { [[ case done',
  'echo $((1 << 2)) <<< x; ((y = 1 << 2))',
  'echo {a,b} 2>&1 >| /dev/null &',
  "awk '{ print $1 }' /dev/null",
  'x=$(case a in a) echo b;; esac) true',
  '[[ a =~ ^(a|b)$ && 1 < 2 ]]',
  "echo $'it\\'s' \"$(echo \")\")\" `echo '('`",
  'find . -name x -exec echo {} \\;',
  "echo 'a\n\n# b\\\nc'",
  'echo "a\n$(echo b\n)"',
  'echo a |\n  # why\n\n  cat',
  'true &&\n  echo a ||\n  echo b',
  'echo a |& # why\n  cat',
  "cat <<END\nit's\n\n# kept\nEND",
  "cat <<-'A' <<\\B | cat\n\tone\n\tA\n(two\nB",
  'x=(\n  if # it\'s\n  "b"\n); true',
  'for ((i = 0; i < 2; i++))\ndo\n  echo done\ndone',
  'diff <(echo a\n) <(echo a)',
  '[[ a &&\n  b ]]',
  'case x\nin\n  if | for) echo a ;;\n  (x) echo b\nesac',
];
const WRAPPERS = [
  (body) => `for x in a b; do\n${body}\ndone > /dev/null`,
  (body) => `if true\nthen\n${body}\nelse { echo; } fi`,
  (body) => `! while false; do\n${body}\ndone | cat`,
  (body) => `time {\n${body}\n}`,
  (body) => `(\n${body}\n)`,
  (body) => `f()\n{\n${body}\n}`,
  (body) => `function g {\n${body}\n}`,
  (body) => `case a in\n a)\n${body}\n;;\nesac`,
  (body) => `echo "$(\n${body}\n)"`,
];
const wrapped = fc
  .tuple(fc.constantFrom(...WHOLE), fc.array(fc.constantFrom(...WRAPPERS), { maxLength: 3 }))
  .map(([body, wrappers]) => wrappers.reduce((text, wrap) => wrap(text), body));

test('each command that bash accepts is one task, however it is nested', async ({ box }) => {
  const all = [...WHOLE, ...fc.sample(wrapped, { numRuns: 400, seed: 1 })];
  const file = `#!/bin/bash\n${all.join("\n\n  # it's a note \\\n")}\n`;
  expect(spawnSync('bash', ['-n'], { input: file, encoding: 'utf8' })).toMatchObject({ status: 0, stderr: '' });
  expect((await commands(box, 'lines', file, null)).texts).toEqual(all);
});

test('a backslash joins lines, so that a redirection stays with its command', async ({ box }) => {
  box.write('jobs', '# made by hand\r\necho one \\\r\n  tw\\\r\no \\\r\n  > result.txt\r\necho three\r\n');
  expect(await box.out('drover run < jobs; cat result.txt')).toBe('three\none two\n');
  expect((await box.records()).map(({ input }) => input)).toEqual(['echo one   two   > result.txt', 'echo three']);
});

test.for([
  ["echo it's\necho b", "its ' has no '"],
  ['echo a |', 'nothing follows its |'],
  ['echo a \\', 'nothing follows its backslash'],
  ['echo a \\ \n> out', 'white space follows its last backslash'],
  ['cat <<END\necho b', 'the here-document has no line END'],
  ['for x in a; do\necho b', 'its for has no done'],
  ['echo b\n```', 'is a code fence'],
])('%j is refused', async ([text, words], { box }) => {
  const error = await commands(box, 'lines', `echo first\n${text}\n`, null).catch((thrown) => thrown);
  expect(error.message).toContain(words);
  expect(error.message).toMatch(/line [23]:/);
});

test.for([
  'cd out',
  'OUT=out',
  'export N=3 # threads',
  'set -euo pipefail',
  'DAY=$(date +%F); cd "$DAY" || exit 1',
  'module load bwa',
  'source venv/bin/activate',
])('%j can have no effect, and is refused', async (text, { box }) => {
  await expect(commands(box, 'lines', `echo first\n${text}\nls\n`, null)).rejects.toThrow(/line 2: .* has no effect/);
});

test('a command that changes its shell and then uses it is a task', async ({ box }) => {
  const all = ['cd out && make', 'N=3 ./sim', 'cd a; make; cd ..', 'export -p', 'ulimit -n', 'source job.sh', 'cd-hit'];
  expect((await commands(box, 'lines', all.join('\n'), null)).texts).toEqual(all);
});

test('a script is refused as stdin too, and a pipe gets a warning', async ({ box }) => {
  box.write('jobs', 'echo a\nOUT=out\n');
  const stderr = expect.stringMatching(/line 2: "OUT=out" has no effect.*--env/s);
  expect(await box.sh('drover run < jobs')).toMatchObject({ status: 2, stdout: '', stderr });
  expect(await box.sh('cat jobs | drover run')).toMatchObject({ status: 0, stdout: 'a\n', stderr });
});

test('the lines that are given to a command are only text', async ({ box }) => {
  expect((await commands(box, 'lines', '# a\nb \\\n"c\n', 'x')).texts).toEqual(["x '# a'", "x 'b \\'", `x '"c'`]);
});
