// Files as people, Windows and spreadsheets save them.
import { describe, expect } from 'vitest';
import { test } from '../support/box.ts';
import { commands } from './read.ts';

describe('lines', () => {
  test.for([
    ['clean', 'oak\nelm\n'],
    ['no last newline', 'oak\nelm'],
    ['BOM, CRLF and blank lines', '\uFEFFoak\r\n\r\n  \r\nelm'],
    ['a code fence', '```text\noak\nelm\n```\n'],
    ['CR alone', 'oak\relm\r'],
    ['two Windows files joined', '\uFEFFoak\r\n\uFEFFelm\r\n'],
  ])('%s', async ([, content], { box }) => {
    expect((await commands(box, 'lines', content, 'x')).texts).toEqual(['x oak', 'x elm']);
  });

  test('spaces in a line are kept, and a line may span many reads', async ({ box }) => {
    const long = 'é'.repeat(100_000);
    expect((await commands(box, 'lines', ` a \n${long}\n`, 'x')).texts).toEqual(["x ' a '", `x '${long}'`]);
  });

  test.for([
    ['UTF-16', Buffer.from('\uFEFFoak\r\n', 'utf16le'), /line 1: has a NUL/],
    ['text above a code fence', 'Here:\n```\noak\n```\n', /line 2: a code fence has text above it/],
    ['text below a code fence', '```\noak\n```\nEnjoy\n', /line 4: text follows the code fence/],
    ['a line over the limit', `a\n${'b'.repeat(2 ** 24 + 1)}\n`, /line 2: longer than the limit/],
  ])('%s is refused', async ([, content, message], { box }) => {
    await expect(commands(box, 'lines', content, 'x')).rejects.toThrow(message);
  });

  test.for([
    ['lines', /UTF-16.*add -0/],
    ['jsonl', /UTF-16.*save it as UTF-8\.$/],
  ])('the hint for a NUL offers -0 only where it applies: %s', async ([kind, hint], { box }) => {
    await expect(commands(box, kind, '1\0', 'x')).rejects.toMatchObject({ hint: expect.stringMatching(hint) });
  });

  test('a split line that lacks a column is named', async ({ box }) => {
    await expect(commands(box, 'lines', 'a,b\n\nc\n', 'x {2}', { colsep: ',' })).rejects.toThrow('line 3: has no {2}');
  });
});

describe('JSON Lines', () => {
  test('values are passed as they were written', async ({ box }) => {
    const content = '\uFEFF{"a": 1.0, "b": "x y"}\r\n\r\n {"b": [1, {"c": null}], "a": 12345678901234567890}';
    expect((await commands(box, 'jsonl', content, 'x {a} {b}')).texts).toEqual([
      "x 1.0 'x y'",
      `x 12345678901234567890 '[1, {"c": null}]'`,
    ]);
  });

  test('null is an empty argument', async ({ box }) => {
    const content = '{"a": null, "b": "null", "c": [null]}\n';
    expect((await commands(box, 'jsonl', content, 'x {a} "<{a}>" {1} {b} {c}')).texts).toEqual([
      `x '' "<"''">" '' null '[null]'`,
    ]);
    expect((await commands(box, 'jsonl', 'null\n', 'x')).texts).toEqual(["x ''"]);
  });

  test("every layout that Python's json module writes gives the same tasks", async ({ box }) => {
    box.write(
      'save.py',
      `import json
rows = [{"a": float("nan"), "b": [1, {"c": "],"}]}, {"a": -float("inf"), "b": "NaN"}]
forms = [json.dumps(rows, indent=indent) for indent in (None, 0, 2)]
forms += ["\\n".join(json.dumps(row, indent=indent) for row in rows) for indent in (None, 2)]
for index, form in enumerate(forms):
    open(f"j{index}", "w").write(form)`,
    );
    await box.out('python3 save.py');
    for (const index of [0, 1, 2, 3, 4]) {
      expect(await commands(box, 'jsonl', box.read(`j${index}`), 'x {a} {b}')).toEqual({
        texts: [`x NaN '[1, {"c": "],"}]'`, 'x -Infinity NaN'],
        warnings: [],
      });
    }
  });

  test.for([
    ['[1,2]\n', 1],
    ['[{"a":1},{"a":2}]\n[{"a":3}]\n', 2],
    ['[\n  1, 2,\n  3\n]\n', 3],
    ['[]\n', 0],
  ])('%j makes %d tasks', async ([content, count], { box }) => {
    expect((await commands(box, 'jsonl', content, 'x {}')).texts).toHaveLength(count);
  });

  test('NaN reaches a function as a number, and a record as JSON', async ({ box }) => {
    box.write('f.mjs', 'export default ({ a }) => Number.isNaN(a);');
    await box.out('drover run --jsonl - --function f.mjs', '{"a": NaN}');
    expect(await box.records()).toMatchObject([{ input: { a: 'NaN' }, result: true }]);
  });

  test('an empty file makes no tasks', async ({ box }) => {
    expect(await commands(box, 'jsonl', '\n', 'x {a}', { key: '{a}' })).toEqual({ texts: [], warnings: [] });
  });

  test.for([
    ['a line that is cut short', '{"a": 1}\n{"a": 2\n{"a": 3}\n', /line 2: is not JSON/],
    ['an array that is cut short', '[\n  {"a": 1},\n  {"a": 2}\n', /line 1: is not JSON/],
    ['a missing comma', '[\n  1\n  2\n]\n', /line 2: is not JSON/],
    ['a second array', '[\n  {"a": 1}\n]\n[\n  {"a": 2}\n]\n', /line 4: text follows the array/],
    ['a missing key', '{"a": 1}\n{"b": 2}\n', /line 2: has no {a}/],
    ['Latin-1', Buffer.from('{"a": "é"}\n', 'latin1'), /line 1: is not UTF-8/],
  ])('%s is refused', async ([, content, message], { box }) => {
    await expect(commands(box, 'jsonl', content, 'x {a}')).rejects.toThrow(message);
  });
});

describe('what tools write', () => {
  test("a task's variables are as written, and its keys are not repeated", async ({ box }) => {
    const line = '{"command": "x", "env": {"N": 3.10, "B": 12345678901234567890, "C": 2}}';
    expect((await commands(box, 'tasks', line, null)).texts).toEqual([
      'export N=3.10; export B=12345678901234567890; export C=2; x',
    ]);
    await expect(commands(box, 'tasks', '{"command": "a", "command": "b"}', null)).rejects.toThrow('"command" twice');
  });

  test("an experiment may have Python's comments", async ({ box }) => {
    box.write('e', "# it's a sweep\n{'command': ['echo', '#'], 'jobs': [{'id': 'j', 'tasks': [{'id': 't'}]}]} # end");
    expect(await box.out('drover run --experiment e')).toBe('#\n');
  });
});

describe('linked sources', () => {
  test.for([
    'echo ::: a b c :::+ 1 2',
    'echo ::: a :::+ 1 2',
    'echo ::: x ::: a b :::+ 1 2 3',
    '--link echo ::: a b c d ::: 1 2',
    'echo :::: <(seq 3) ::::+ <(seq 4)',
    'echo :::: <(yes) :::+ 1 2',
  ])('%s is refused before anything runs', async (words, { box }) => {
    expect(await box.sh(`drover run ${words}`)).toMatchObject({
      status: 2,
      stdout: '',
      stderr: expect.stringContaining('linked sources differ in length'),
    });
  });
});

test('as many words as the system allows may follow :::', async ({ box }) => {
  box.write('f.py', 'def f(words): return len(words)');
  expect(
    await box.out('drover run -N 130000 --format csv --function f.py:f ::: $(seq 130000) | cut -d, -f130000'),
  ).toBe('input130000\n130000\n');
  expect(await box.out('drover run -N 130000 "printf %s, {} | tr -cd , | wc -c" ::: $(seq 130000)')).toBe('130000\n');
});
