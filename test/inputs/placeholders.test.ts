import { describe, expect, test } from 'vitest';
import { parseCommand, parseKey } from '../../src/inputs/placeholders.ts';
import { render } from '../../src/model/template.ts';

const LINE = { grouped: false, json: false, columns: [], width: 1 };
const ROW = { ...LINE, columns: ['alpha', 'Learning Rate', 'Temp (C)'], width: 3 };
const row = '{"alpha":"d/a.b","Learning Rate":"0.1","Temp (C)":"20"}';

function fill(command, value = 'v', shape = LINE, warnings = []) {
  const template = parseCommand(command, shape, (warning) => warnings.push(warning));
  return render(template, { input: shape === LINE ? JSON.stringify(value) : value, task: 7, slot: 2 });
}

test.for([
  'echo ${HOME} ${1}',
  'echo {1..3} {a,b}',
  "awk '{print $1}'",
  "awk '{print}'",
  "awk '{ n++ } END {print n}'",
  String.raw`find . -exec ls \{} +`,
  "sh -c 'echo ${1}' -",
  "grep -E '[0-9]{3}'",
  'f() { echo; }; f',
])('%s has no placeholder, so the input is appended', (command) => {
  expect(fill(command)).toBe(`${command} v`);
});

test('numbers, slots and comments', () => {
  expect(fill('echo {#} {%}')).toBe('echo 7 2');
  expect(fill("date # it's {}", 'x\nreboot')).toBe("date # it's ");
});

describe('columns', () => {
  test('match whatever their case and spacing, and take edits', () => {
    expect(fill('x {ALPHA} {alpha/.} {learning_rate} {Temp (C)} {2} {-1}', row, ROW)).toBe('x d/a.b a 0.1 20 0.1 20');
  });

  test.for(['x {alpah}', "x '{alpah}'", 'x "{alph}"', 'x {alpah.}'])('%s is a near miss', (command) => {
    expect(() => fill(command, row, ROW)).toThrow('did you mean {alpha}');
  });

  test('an unknown name is an error when bare, and a warning in quotes', () => {
    expect(() => fill('x {gamma}', row, ROW)).toThrow('no column {gamma}');
    const warnings = [];
    expect(fill(`python -c 'print(f"{gamma}")' {alpha}`, row, ROW, warnings)).toBe(
      `python -c 'print(f"{gamma}")' d/a.b`,
    );
    expect(warnings).toEqual([expect.stringContaining('{gamma} is not a column')]);
  });
});

test.for([
  ['echo {= s/a/b/ =}', 'GNU parallel syntax'],
  ['echo {..}', 'GNU parallel syntax'],
  ['echo {2}', 'only 1 value'],
  ["echo it's {}", 'never closed'],
  ['echo $(cat {}', 'never closed'],
  ['date;', 'cannot be appended'],
  ['date |', 'cannot be appended'],
  ['date # today', 'cannot be appended'],
])('%s is refused', ([command, words]) => {
  expect(() => fill(command)).toThrow(words);
});

test.for([
  'echo $(( {} + 1 ))',
  'echo "$(( "{}" ))"',
  '(( {} > 1 ))',
  'echo $[{}]',
  '[[ {} -gt 1 ]]',
  '[[ 1 -eq "{}" ]]',
  'cat <<END\n{}\nEND',
  'echo ${X:-{}}',
  'a[{}]=1',
  'echo `echo \\`echo {}\\``',
])('in %j, a value that bash would evaluate is refused, and a number is not', (command) => {
  expect(() => fill(command, 'a[$(reboot)]')).toThrow('refused');
  expect(fill(command, '41')).toContain('41');
});

test('a key needs a placeholder that comes from the input', () => {
  expect(() => parseKey('--key', 'alpha', ROW)).toThrow('no placeholder');
  expect(() => parseKey('--key', '{#}', ROW)).toThrow('must come from the input');
});

test('a padded number is not octal, and no value ends a here-document', () => {
  expect(fill('echo $(({}))', '010')).toBe('echo $((10))');
  expect(() => fill('cat <<END\n{}\nreboot\nEND', 'END')).toThrow('would end the here-document');
});

test('beside a table, a count in a regular expression is no column, and a column with a $ gets a warning', () => {
  const warnings = [];
  expect(fill("grep -E '[0-9]{2}' {alpha} ${alpha}", row, ROW, warnings)).toBe("grep -E '[0-9]{2}' d/a.b ${alpha}");
  fill('alpha={alpha}; echo ${alpha}', row, ROW, warnings);
  expect(warnings).toEqual([expect.stringContaining('the column is {alpha}')]);
});
