// Files as people, Windows and spreadsheets save them.
import { describe, expect } from 'vitest';
import { openInputs } from '../../src/inputs/inputs.ts';
import { render } from '../../src/model/template.ts';
import { test } from '../support/box.ts';

async function commands(box, kind, content, command, more = {}) {
  box.write('in', content);
  const warnings = [];
  const sources = [{ kind, path: box.path('in') }];
  const request = {
    command,
    key: null,
    affinity: null,
    sources,
    nul: false,
    link: false,
    colsep: null,
    perTask: null,
    ...more,
  };
  const { template, batches } = await openInputs(
    request,
    (warning) => warnings.push(warning),
    new AbortController().signal,
  );
  const texts = [];
  for await (const batch of batches)
    texts.push(...batch.inputs.map((input) => render(template, { input, task: 1, slot: 1 })));
  return { texts, warnings };
}

describe('lines', () => {
  test.for([
    ['clean', 'oak\nelm\n'],
    ['no last newline', 'oak\nelm'],
    ['BOM, CRLF and blank lines', '\uFEFFoak\r\n\r\n  \r\nelm'],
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

describe('tables', () => {
  const SAVED = [
    ['clean', 'alpha,seed\n0.5,007\n1e3,a b\n'],
    ['BOM, semicolons and CRLF', '\uFEFFalpha;seed\r\n0.5;007\r\n1e3;a b\r\n'],
    ['tabs', 'alpha\tseed\n0.5\t007\n1e3\ta b'],
    ['bars', 'alpha|seed\n0.5|007\n1e3|a b\n'],
    ['CR alone', 'alpha,seed\r0.5,007\r1e3,a b\r'],
    ['all quoted', '"alpha","seed"\n"0.5","007"\n"1e3","a b"\n'],
    ['other case and spacing', 'Alpha , SEED\n0.5, 007\n 1e3, "a b"\n'],
    ['empty rows', '\n,\nalpha,seed\n\n0.5,007\n,\n1e3,a b\n,\n\n'],
    ['empty columns', ',alpha,seed,,\n,0.5,007,,\n,1e3,a b,,\n'],
    ['a separator after each row', 'alpha,seed\n0.5,007,\n1e3,a b,\n'],
    ['an index column', ',alpha,seed\n0,0.5,007\n1,1e3,a b\n'],
    ['a title', 'Sweep of March\nalpha,seed\n0.5,007\n1e3,a b\n'],
    ['a padded title and a gap', 'Sweep;\n;\nalpha;seed\n0.5;007\n1e3;a b\n'],
    ['a title with a comma', 'Sweep, March\n\nalpha,seed\n0.5,007\n1e3,a b\n'],
    ['a title with another separator', 'Sweep, March\nalpha;seed\n0.5;007\n1e3;a b\n'],
    ['comments', '# made by hand\n# a, b, c\nalpha,seed\n0.5,007\n1e3,a b\n'],
    ['a declared separator', 'sep=;\r\nalpha;seed\r\n0.5;007\r\n1e3;a b\r\n'],
    ["Excel's Unicode Text", Buffer.from('\uFEFFalpha\tseed\r\n0.5\t007\r\n1e3\ta b\r\n', 'utf16le')],
  ];
  test.for(SAVED)('%s', async ([, content], { box }) => {
    for (const command of ['x {alpha} {seed}', 'x {1} {2}', 'x']) {
      expect((await commands(box, 'table', content, command)).texts).toEqual(['x 0.5 007', "x 1e3 'a b'"]);
    }
  });

  test('quoted cells keep separators, quotes, newlines and spaces', async ({ box }) => {
    const { texts } = await commands(box, 'table', 'a,b,c\n"1,2"," ""q""\nr",\n5" disk,,\n', 'x {a} {b} {c}');
    expect(texts).toEqual([`x '1,2' ' "q"\nr' ''`, `x '5" disk' '' ''`]);
  });

  test('an empty cell between tabs stays a cell', async ({ box }) => {
    expect((await commands(box, 'table', 'a\tb\tc\n\t\t3\n1\t\t\n', 'x')).texts).toEqual(["x '' '' 3", "x 1 '' ''"]);
  });

  test.for([
    ['alpha;seed\n0,5;1\n', 'x {alpha}'],
    ['alpha\n0,5\n', 'x {alpha}'],
  ])('decimal commas in %j stay text, with a warning', async ([content, command], { box }) => {
    expect(await commands(box, 'table', content, command)).toEqual({
      texts: ["x '0,5'"],
      warnings: [expect.stringContaining('decimal comma')],
    });
  });

  test.for([
    ['a.txt,b.txt\nc.txt,d.txt\n', 'is taken as the header'],
    ['a,b\nx,2\nTotal,2\n', 'line 3: a row of totals'],
    ['a,b\n(m),-\n1,2\n', 'line 2: a row of units'],
    ['a,b\nx,"2,000"\n', 'thousands mark'],
    ['a,b\n1,2\n#3,4\n', 'line 3: a row that starts with #'],
  ])('%j gets a warning', async ([content, warning], { box }) => {
    expect((await commands(box, 'table', content, 'x')).warnings).toEqual([expect.stringContaining(warning)]);
  });

  test('a title that is skipped on its looks alone is reported', async ({ box }) => {
    expect((await commands(box, 'table', 'Sweep\na,b\n1,2\n', 'x')).warnings).toEqual([
      expect.stringContaining('skipping 1 row'),
    ]);
  });

  test.for([
    ['a short row', 'a,b\n1,2\n\n3\n', /line 4: has 1 cell, but the header has 2/],
    ['a long row', 'a,b\n"1\n1",2\n3,4,5\n', /line 4: has 3 cells, but the header has 2/],
    ['a short row far down', `a,b\n${'1,2\n'.repeat(50_000)}3\n`, /line 50002/],
    ['an open quote', 'a,b\n1,2\n"3,4\n5,6\n', /line 3: a quote is never closed/],
    ['a repeated name', 'a,a\n1,2\n', /two columns named "a"/],
    ['a nameless column', 'a,,b\n1,2,3\n', /line 2: has a value in a column with no name/],
    ['no header', '1,2\n3,4\n', /no header/],
    ["R's write.table", '"a" "b"\n"1" 1 2\n', /spaces between its columns/],
    ['nothing', '', /no header/],
    ['two possible separators', 'a;b,c\n1;2,3\n', /cannot tell whether/],
    ['Latin-1', Buffer.from('a,b\ncafé,2\n', 'latin1'), /line 2: is not UTF-8/],
    ['a workbook', Buffer.from('504b030414000600', 'hex'), /is a workbook/],
  ])('%s is refused', async ([, content, message], { box }) => {
    await expect(commands(box, 'table', content, 'x')).rejects.toThrow(message);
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

  test('an empty file makes no tasks', async ({ box }) => {
    expect(await commands(box, 'jsonl', '\n', 'x {a}', { key: '{a}' })).toEqual({ texts: [], warnings: [] });
  });

  test.for([
    ['an indented array', '[\n  {"a": 1}\n]\n', /line 1: is not JSON/],
    ['an array on one line', '[{"a": 1}]\n', /is not an object/],
    ['a missing key', '{"a": 1}\n{"b": 2}\n', /line 2: has no {a}/],
    ['Latin-1', Buffer.from('{"a": "é"}\n', 'latin1'), /line 1: is not UTF-8/],
  ])('%s is refused', async ([, content, message], { box }) => {
    await expect(commands(box, 'jsonl', content, 'x {a}')).rejects.toThrow(message);
  });
});

describe('what tools write', () => {
  test.for([
    ['joined files', 'a,b\n1,2\n\uFEFFa,b\n3,4\n'],
    ['Markdown', '| a | b |\n| --- | :---: |\n| 1 | 2 |\n| 3 | 4 |\n'],
    ['a code fence', '```csv\na,b\n1,2\n3,4\n```\n'],
    ['a sentence above a code fence', 'Here it is:\n\n```\na,b\n1,2\n3,4\n```'],
    ['a fenced note above it', '```\nmade by sim\n```\na,b\n1,2\n3,4\n'],
    ['a fence of tildes', '~~~\na,b\n1,2\n3,4\n~~~\n'],
    ["NumPy's header", '# a,b\n1,2\n3,4\n'],
    ['many comments', `${'# note\n'.repeat(60)}a,b\n1,2\n3,4\n`],
    ['Ctrl-Z', 'a,b\r\n1,2\r\n3,4\r\n\x1a'],
  ])('a table with %s', async ([, content], { box }) => {
    expect(await commands(box, 'table', content, 'x {a} {b}')).toEqual({ texts: ['x 1 2', 'x 3 4'], warnings: [] });
  });

  test.for([
    [',a\nfoo,5\nbar,7\n', 'such as foo, are left out'],
    ['a,b\noak,1\nelm,3\nMean,2\n', 'line 4: a row of statistics'],
    ['a,b\n1,2\n3,4\n\nb,a\n6,5\n', 'line 5: this row has the names of the header in another order'],
    ['a,b\n1,2\n3,4\n\nRun 2,\na,b\n5,6\n', 'line 6: the row above, "Run 2", looks like a title'],
    ['Sweep,March\na,b\n1,2\n', '"a, b", looks like a header'],
    ['Sweep\r\nalpha\r\n1\r\n2\r\n', '"alpha", looks like a header'],
    ['My samples\n\nname\nfoo\nbar\n', '"My samples" is taken as the header, though it may be a title'],
  ])('the table %j gets a warning', async ([content, words], { box }) => {
    expect((await commands(box, 'table', content, 'x')).warnings).toEqual([expect.stringContaining(words)]);
  });

  test.for(['x {a}', 'x {1}'])('a code fence is no row of a table of one column, for %s', async (command, { box }) => {
    const read = await commands(box, 'table', '```\na\noak\nelm\n```\n', command);
    expect(read).toEqual({ texts: ['x oak', 'x elm'], warnings: [] });
  });

  test.for([
    ['Here it is:\n```\na\noak\n```\n', 1],
    ['Here it is, as asked\n```csv\na,b\noak,1\n```\n', 1],
    ['```\nmade by sim\n```\na,b\noak,1\n', 1],
    ['sep=;\n```\na;b\noak;1\n```\n', 0],
  ])('with no name to go by, the header is found past a fence: %j', async ([content, count], { box }) => {
    const warnings = Array(count).fill(expect.stringContaining('skipping'));
    expect(await commands(box, 'table', content, 'x {1}')).toEqual({ texts: ['x oak'], warnings });
  });

  test('a fence is a value unless one opened the table, and then nothing may follow it', async ({ box }) => {
    expect((await commands(box, 'table', 'a\n```\n```js\noak\n', 'x {a}')).texts).toEqual([
      "x '```'",
      "x '```js'",
      'x oak',
    ]);
    await expect(commands(box, 'table', '```\na\noak\n```\n\n```\nb\nelm\n```\n', 'x {a}')).rejects.toThrow(
      'line 6: text follows the code fence that ends the table',
    );
  });

  test.for([
    ['a,b\nm/s,count\n1,2\n', 1],
    ['a,b\n°C,%\n1,2\n', 1],
    ['a,b\n,kg\noak,2\n', 1],
    ['a,b\n(m),(s)\n1,2\n', 1],
    ['a,b\n-,kg\noak,2\n', 1],
    ['a,b,c\nname,kg,m\noak,2,3\n', 1],
    ['a,b\nmean,1\nmedian,2\n', 0],
    ['a,b\noak,NA\nelm,2\n', 0],
    ['a,b\nauto,1\n2,3\n', 0],
    ['a,b\noak,auto\nelm,3\n', 0],
    ['a,b\ns1,X\ns2,7\n', 0],
  ])('units below named columns get one warning, and values none: %j', async ([content, count], { box }) => {
    const { warnings } = await commands(box, 'table', content, 'x {a} {b}');
    expect(warnings).toEqual(Array(count).fill(expect.stringContaining('units')));
  });

  test('two separators that both fit are ambiguous, unless one is a tab or the names tell', async ({ box }) => {
    const table = 'size, mm;mass, kg\n0,5;1,5\n';
    await expect(commands(box, 'table', table, 'x')).rejects.toThrow('cannot tell whether');
    expect((await commands(box, 'table', table.replaceAll(';', '\t'), 'x')).texts).toEqual(["x '0,5' '1,5'"]);
    expect((await commands(box, 'table', table, 'x {mass, kg}')).texts).toEqual(["x '1,5'"]);
  });

  test('a name may be very long', async ({ box }) => {
    expect((await commands(box, 'table', `${'a'.repeat(40_000)}\n1\n`, 'x')).texts).toEqual(['x 1']);
  });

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

test.for([
  ['[{"a":1},{"a":2}]\n', 1],
  ['[{"a":1}]\n[{"a":2}]\n', 0],
  ['[1,2]\n', 0],
])('JSON Lines that are one array of objects get a warning: %j', async ([content, count], { box }) => {
  const { warnings } = await commands(box, 'jsonl', content, 'x {}');
  expect(warnings).toEqual(Array(count).fill(expect.stringContaining('is one array, so it makes one task')));
});
