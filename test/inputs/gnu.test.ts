// The same words go to Drover and to the installed GNU parallel.
import { expect } from 'vitest';
import { findGnuAdvice } from '../../src/cli/gnu-parallel-advice.ts';
import { test } from '../support/box.ts';

const PATHS = String.raw`a.txt dir/b.tar.gz /abs/c ./d.e/f ../g. .hidden dir/.rc 'a b/c d.e f' / /top dir/ a//b.c dir.d/ "it's.x" . ..`;

test.for([
  ...['{}', '{.}', '{/}', '{//}', '{/.}', '{1.}', '{#}', 'x{/.}y{//}z'].map(
    (placeholder) => `"printf '[%s]\\n' ${placeholder}" ::: ${PATHS}`,
  ),
  `"printf '[%s]'" ::: a 'b c' ::: 1 2 3`,
  `'echo {2} {1/} {-1} {2.}' ::: d/a d/b ::: x.c y.c`,
  '-j1 echo {%} {} ::: a b',
  'echo ::: a b c :::+ 1 2 3 ::: x y',
  '--link echo ::: a b c ::: 1 2 3 ::: x',
  '--link echo ::: a ::: 1 2 3',
  '-N2 echo {2}-{1} ::: 1 2 3 4',
  '-N3 echo ::: 1 2 3 4',
  '-N0 echo hello ::: 1 2',
  `-N2 "printf '[%s]'" --in={} out/{/.}.txt {} {#} ::: a.x 'b c.y' d/e`,
  `--colsep '\\t' 'echo {2}+{1}' :::: columns`,
  `--colsep , "printf '[%s]'" ::: 'a, b' c,d`,
  '-a lines -a lines echo',
  'echo :::: lines ::::+ lines',
  'echo :::: lines lines ::: z',
  '--tag echo ::: a b ::: 1',
  `::: 'echo one' 'echo two | tr a-z A-Z'`,
  `'echo \${HOME} {} | awk "{print \\$2}"' ::: a`,
])('%s', async (words, { box }) => {
  box.needs('parallel');
  box.write('lines', 'one\ntwo words\n');
  box.write('columns', 'a\tb\nc d\te\n');
  const expected = await box.out(`parallel -k ${words}`);
  expect(expected).not.toBe('');
  expect(await box.out(`drover run -k ${words}`)).toBe(expected);
});

test('the job log has the same columns and values', async ({ box }) => {
  box.needs('parallel');
  const words = `-j1 'echo {}; exit {}' ::: 0 3`;
  await box.sh(`parallel --joblog theirs ${words}; drover run --joblog ours ${words}`);
  const timeless = (name) => box.lines(name).map((line) => line.replace(/\d+\.\d{3}/g, 'T'));
  expect(timeless('ours')).toHaveLength(3);
  expect(timeless('ours')).toEqual(timeless('theirs'));
});

test('each of its options is either an option of Drover, or refused with advice', async ({ box }) => {
  box.needs('parallel');
  const theirs = /-W "(.*?) *"/.exec(await box.out('parallel --shell-completion bash'))[1].split(' ');
  const listed = (await box.out('drover run --help')).match(/(?<=^ {2}|, )--?\w[\w-]*/gm);
  const ours = new Set([...listed, '--lb', '--bar', '--eta', '--progress', '-n', '-S', '--sshlogin']);
  expect(theirs.length).toBeGreaterThan(200);
  expect(theirs.filter((flag) => !ours.has(flag) && !findGnuAdvice(flag))).toEqual([]);
});
