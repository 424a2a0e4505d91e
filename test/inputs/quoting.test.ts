// Arbitrary bytes go through the built command and real shells, and must come out the same.
import * as fc from 'fast-check';
import { expect } from 'vitest';
import { test } from '../support/box.ts';

const NASTY = [
  ...'\'"`$\\ \t\n!#&()*;<>?[]{|}~=-,'.split(''),
  '$(touch pwned)',
  '`touch pwned`',
  '{}',
  '\x01',
  '\x7f',
  'é',
  'if',
  'END',
];
const piece = fc.oneof(
  fc.constantFrom(...NASTY).map((text) => [...Buffer.from(text)]),
  fc.array(fc.integer({ min: 1, max: 255 }), { maxLength: 4 }),
);
const values = fc.sample(
  fc.array(piece, { maxLength: 8 }).map((pieces) => Buffer.from(pieces.flat())),
  400,
);
const hex = (bytes) => bytes.toString('hex');

test.for([
  ['bare, for a builtin', String.raw`printf '[%s]\0' {}`],
  ['bare, for a program', String.raw`env printf '[%s]\0' {}`],
  ['bare, with a redirection', String.raw`env printf '[%s]\0' {} 2>/dev/null`],
  ['bare, in a pipeline', String.raw`printf '[%s]\0' {} | cat`],
  ['appended', String.raw`env printf '[%s]\0'`],
  ['in a shell of its own', String.raw`: $$; printf '[%s]\0' {}`],
  ['in double quotes', String.raw`printf '%s\0' "[{}]"`],
  ['in single quotes', String.raw`env printf '%s\0' '[{}]'`],
  ["in $'…'", String.raw`printf '%s\0' $'\x5b{}\x5d'`],
  ['in a substitution in quotes', String.raw`printf '%s\0' "$(printf %s "[{}]")"`],
  ['in a case in a substitution', String.raw`printf '%s\0' "$(case a in a) printf '[%s]' {};; esac)"`],
  ['in backquotes', 'v=`printf "[%s]" {}`; printf "%s\\0" "$v"'],
  ['after a variable', String.raw`e=; printf '[%s]\0' $e{}`],
  ['after a backslash', String.raw`v="\{}"; printf '[%s]\0' "` + '${v:1}"'],
  ['assigned', String.raw`v={}; printf '[%s]\0' "$v"`],
  ['before a redirection', String.raw`printf '[%s]\0' {}>/dev/stdout`],
])('a value is literal %s', async ([, command], { box }) => {
  box.env.COMMAND = command;
  const input = Buffer.concat(values.flatMap((value) => [value, Buffer.of(0)]));
  const { bytes, status, stderr } = await box.sh('drover run -0 -k "$COMMAND"', input);
  const printed = bytes.toString('latin1').split('\0').slice(0, -1);
  expect(printed.map((text) => hex(Buffer.from(text, 'latin1')))).toEqual(values.map((value) => `5b${hex(value)}5d`));
  expect({ status, stderr }).toEqual({ status: 0, stderr: '' });
  expect(await box.out('ls')).not.toContain('pwned');
});

test("a slot's or task's number completes a variable's name, and an input never does", async ({ box }) => {
  box.env.COMMAND = 'echo $LIST_{%} "$LIST_{%}" ${LIST_{%}} $X_{#}_{%} $LIST_{%}{} $LIST_{} ${LIST_}{%}';
  const variables = 'LIST_=none LIST_1=k X_1_1=x LIST_1a=wrong LIST_a=wrong';
  expect(await box.out(`${variables} drover run -j1 "$COMMAND" ::: a`)).toBe('k k k x ka nonea none1\n');
});

test('an argument that is not UTF-8 names the right file', async ({ box }) => {
  expect(await box.out(String.raw`echo found > $'caf\xe9'; drover run cat ::: caf*`)).toBe('found\n');
  expect(await box.records()).toMatchObject([{ input: 'caf\uFFFD', inputBase64: 'Y2Fm6Q==' }]);
});
