// Tables as people type them, and as spreadsheets, R, pandas and sequencers save them.
import { describe, expect } from 'vitest';
import { test } from '../support/box.ts';
import { commands } from './read.ts';

const texts = async (box, content, command, more = {}) => (await commands(box, 'table', content, command, more)).texts;

describe('saved forms', () => {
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
    const read = await texts(box, 'a,b,c\n"1,2"," ""q""\nr",\n5" disk,,\n', 'x {a} {b} {c}');
    expect(read).toEqual([`x '1,2' ' "q"\nr' ''`, `x '5" disk' '' ''`]);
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
    ['a short row', 'a,b\n1,2\n\n3\n', /line 4: has 1 cell, but the header has 2/],
    ['a long row', 'a,b\n"1\n1",2\n3,4,5\n', /line 4: has 3 cells, but the header has 2/],
    ['a short row far down', `a,b\n${'1,2\n'.repeat(50_000)}3\n`, /line 50002/],
    ['an open quote', 'a,b\n1,2\n"3,4\n5,6\n', /line 3: a quote is never closed/],
    ['a repeated name', 'a,a\n1,2\n', /two columns named "a"/],
    ['a nameless column', 'a,,b\n1,2,3\n', /line 2: has a value in a column with no name/],
    ['no header', '1,2\n3,4\n', /no header/],
    ['a stray comma in every row', 'a,b\nx,0,5\ny,1,5\n', /line 2: has 3 cells/],
    ['a stray comma in every row of words', 'a,b\nAnn,Oslo, Norway\nBo,Rome, Italy\n', /line 2: has 3 cells/],
    ['nothing', '', /no header/],
    ['two possible separators', 'a;b,c\n1;2,3\n', /cannot tell whether/],
    ['Latin-1', Buffer.from('a,b\ncafé,2\n', 'latin1'), /line 2: is not UTF-8/],
    ['a workbook', Buffer.from('504b030414000600', 'hex'), /is a workbook/],
  ])('%s is refused', async ([, content, message], { box }) => {
    await expect(commands(box, 'table', content, 'x')).rejects.toThrow(message);
  });

  test.for([
    ['joined files', 'a,b\n1,2\n\uFEFFa,b\n3,4\n'],
    ['Markdown', '| a | b |\n| --- | :---: |\n| 1 | 2 |\n| 3 | 4 |\n'],
    ['a short Markdown rule', '|a|b|\n|:-|-|\n|1|2|\n|3|4|\n'],
    ["pandas' index without a label", 'a,b\n0,1,2\n1,3,4\n'],
    ['a code fence', '```csv\na,b\n1,2\n3,4\n```\n'],
    ['a sentence above a code fence', 'Here it is:\n\n```\na,b\n1,2\n3,4\n```'],
    ['a fenced note above it', '```\nmade by sim\n```\na,b\n1,2\n3,4\n'],
    ['a fence of tildes', '~~~\na,b\n1,2\n3,4\n~~~\n'],
    ["NumPy's header", '# a,b\n1,2\n3,4\n'],
    ['many comments', `${'# note\n'.repeat(60)}a,b\n1,2\n3,4\n`],
    ["NumPy's spaces", '# a b\n1 2\n3 4\n'],
    ['columns aligned by spaces', 'a    b\n1    2\n3    4\n'],
    ['a title with a comma', 'Sweep, March\na,b\n1,2\n3,4\n'],
    ['details of the export', 'Date,1 May,\nBy,Ann,\n,,\na,b,c\n1,2,x\n3,4,y\n'],
    ['a quote in a comment', '# disks,"5 inch\na,b\n1,2\n3,4\n'],
    ['Ctrl-Z', 'a,b\r\n1,2\r\n3,4\r\n\x1a'],
  ])('a table with %s', async ([, content], { box }) => {
    expect((await commands(box, 'table', content, 'x {a} {b}')).texts).toEqual(['x 1 2', 'x 3 4']);
  });

  test.for(['x {a}', 'x {1}'])('a code fence is no row of a table of one column, for %s', async (command, { box }) => {
    const read = await commands(box, 'table', '```\na\noak\nelm\n```\n', command);
    expect(read).toEqual({ texts: ['x oak', 'x elm'], warnings: [] });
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

  test.for([
    ['Smith, John', 'Doe, Jane'],
    ['liver a', 'lung b'],
    ['1,5', '2,5'],
    ['1 Main', '2 High'],
  ])('in a table of one column, %j is one cell and has no row name', async (cells, { box }) => {
    expect(await texts(box, `name\n${cells.join('\n')}\n`, 'x {name}')).toEqual(cells.map((cell) => `x '${cell}'`));
  });

  test.for([
    ['a\n1.0\n""\n3.0\n', ['x 1.0', "x ''", 'x 3.0']],
    ['a\n""\n2\n3\n\n', ["x ''", 'x 2', 'x 3']],
    ['"",""\na,b\n"",""\n,\n""\n1,2\n', ["x '' ''", 'x 1 2']],
  ])('a quoted empty cell is a value in %j', async ([table, expected], { box }) => {
    expect(await texts(box, table, 'x')).toEqual(expected);
  });

  test('a function gets no table whose spaces may or may not separate columns', async ({ box }) => {
    const read = (table) => texts(box, table, null, { isCall: true });
    for (const table of ['alpha method\n0.1 a\n0.2 b\n', 'alpha method\np 0.1 a\nq 0.2 b\n'])
      await expect(read(table)).rejects.toThrow('"alpha method" is one column, or 2 that spaces separate');
    expect(await read('"Sample ID"\nPatient 1\n')).toEqual(['Patient 1']);
    expect(await read('Sample ID\nliver\nleft lung\n')).toEqual(['liver', 'left lung']);
  });

  test('a replacement character is text like any other', async ({ box }) => {
    expect(await texts(box, 'a,b\n\uFFFD,1\n', 'x {a}')).toEqual(["x '\uFFFD'"]);
  });

  test('cells of several lines are whole wherever a read ends', async ({ box }) => {
    const numbers = Array.from({ length: 5000 }, (_, index) => index);
    const table = `a,b\r\n${numbers.map((n) => `${n},"p\r\n#q\r\n${n}"\r\n`).join('')}`;
    expect(await texts(box, table, 'x {b}', { comment: ['#'] })).toEqual(numbers.map((n) => `x 'p\n#q\n${n}'`));
    await expect(texts(box, `${table}1\r\n`, 'x {b}')).rejects.toThrow('line 15002: has 1 cell');
  });
});

test("what R's write.table and write.csv save gives the tasks of the clean file", async ({ box }) => {
  box.needs('R');
  box.write(
    'save.R',
    `d <- data.frame(sample = c("liver", "lung", "skin"), dose = c(5, 10, 20))
    named <- d; rownames(named) <- c("p", "q", "r")
    n <- 0; to <- function() { n <<- n + 1; paste0("t", n) }
    for (sep in c(" ", "\\t", ",", ";")) for (quote in c(TRUE, FALSE)) write.table(d, to(), sep = sep, quote = quote)
    write.table(named, to()); write.table(named, to(), sep = "\\t", quote = FALSE); write.table(named, to(), sep = ",")
    write.table(d, to(), row.names = FALSE); write.table(d, to(), sep = "\\t", col.names = NA)
    write.csv(d, to()); write.csv2(named, to())
    write.table(data.frame(note = c('say "hi" to', 'a, b')), "one")`,
  );
  await box.out('Rscript save.R');
  for (let n = 1; n <= 15; n++) {
    for (const command of ['x {sample} {dose}', 'x {1} {2}', 'x'])
      expect(await texts(box, box.read(`t${n}`), command), `t${n}`).toEqual(['x liver 5', 'x lung 10', 'x skin 20']);
  }
  expect(await texts(box, box.read('t9'), 'x {rowname} {dose}')).toEqual(['x p 5', 'x q 10', 'x r 20']);
  expect(await texts(box, box.read('one'), 'x')).toEqual([`x 'say "hi" to'`, "x 'a, b'"]);
});

describe('no row is dropped or invented', () => {
  test.for([
    ["awk '{print}' {2}", 'print'],
    [`python -c 'f"{x}"' {2}`, 'x'],
    ["jq '{name}' {2}", 'name'],
  ])('braces in %s make no row the header', async ([command, word], { box }) => {
    const table = `action,file\ncopy,a.txt\nmove,b.txt\n${word},c.txt\ncopy,d.txt\n`;
    expect((await texts(box, table, command)).map((text) => text.slice(-5))).toEqual([
      'a.txt',
      'b.txt',
      'c.txt',
      'd.txt',
    ]);
  });

  test.for([
    ['a,b\noak,1\n#elm,2\nash,3\n', 3, '#'],
    ['a,b\noak,1\n"#elm",2\nash,3\n', 3, '#'],
    ['a,b\noak,1\nash,3\nTotal,4\n', 4, 'Total,'],
    ['a,b\noak,1\nash,3\nmean,2\n', 4, 'mean,'],
    ['a,b\n(m),-\noak,1\nash,3\n', 2, '(m),'],
    ['a,b\n,kg\noak,1\nash,3\n', 2, ',kg'],
    ['a,b\noak,1\nash,3\n,\nSource: us,\n', 5, 'Source: us,'],
    ['a,b\noak,1\nRun 2,\na,b\nash,3\n', 3, 'Run 2,'],
    ['elm,2\n\na,b\noak,1\nash,3\n', 1, 'elm,'],
    ['elm,2\na,b\noak,1\nash,3\n', 1, 'elm,'],
  ])('%j is refused, and the --comment that it names skips the row', async ([table, line, start], { box }) => {
    const error = await texts(box, table, 'x {a} {b}').catch((thrown) => thrown);
    expect(error.message).toContain(`line ${line}:`);
    const comment = /--comment '?(.*?)'?\./.exec(error.hint)?.[1];
    expect(comment).toBe(start);
    expect(await texts(box, table, 'x {a} {b}', { comment: [comment] })).toEqual(['x oak 1', 'x ash 3']);
  });

  test.for([
    ['a.txt,b.txt\nc.txt,d.txt\n', 'has no header: line 1'],
    ['oak,1\nelm,2\n', 'has no header: line 1'],
    ['Sweep,March\na,b\n1,2\n', 'line 1: "Sweep,March" may be a title'],
    ['Sweep\nalpha\n1\n2\n', 'line 1: "Sweep" may be a title'],
    ['My samples\n\nname\nfoo\nbar\n', 'line 1: "My samples" may be a title'],
    ['name\noak\nelm\nSmith, John\n', 'line 1: "name" may be no title'],
    ['name\nSmith, John\nDoe, Jane\n', 'line 1: "name" may be no title'],
    ['a,b\n1,2\n\nx,y\np,q\n', 'line 4: "x,y" looks like another header'],
    ['# a,b\nx,y\nz,w\n', 'line 1: "# a,b" may be no title'],
    ['a,b\n1,2\n\nb,a\n6,5\n', 'line 4: "b,a" looks like another header'],
    ['a,b\n1,2\n[Controls],\nc,d\n', 'line 3: "[Controls]," looks like a title'],
    ['```\na\noak\n```\nEnjoy\n', 'line 5: "Enjoy" follows the code fence'],
  ])('%j is refused where the command names no column', async ([table, message], { box }) => {
    await expect(texts(box, table, 'x')).rejects.toThrow(message);
  });

  test.for([
    ['#ff0000,1\n#00ff00,2\n', ["x '#ff0000'", "x '#00ff00'"]],
    ['polyA,1\ntotal,2\n', ['x polyA', 'x total']],
  ])("--comment '' runs %j", async ([rows, expected], { box }) => {
    for (const command of ['x {a}', 'x {1}'])
      expect(await texts(box, `a,b\n${String(rows)}`, command, { comment: [''] })).toEqual(expected);
  });

  test.for(['mean,1\nmedian,2', 'max,1\nmean,2', 'oak,NA\nelm,2', 'auto,1\n2,3', 'oak,auto\nelm,3', 'oak,\nelm,'])(
    '%j are ordinary rows',
    async (rows, { box }) => {
      const read = await commands(box, 'table', `a,b\n${rows}\n`, 'x {a}');
      expect(read).toEqual({ texts: rows.split('\n').map((row) => `x ${row.split(',')[0]}`), warnings: [] });
    },
  );

  test('the lines of a title are named', async ({ box }) => {
    expect(await commands(box, 'table', 'Sweep\nDate,May\n\na,b,c\n1,2,3\n', 'x')).toEqual({
      texts: ['x 1 2 3'],
      warnings: [expect.stringContaining('skipping line 1, 2, above the header on line 4')],
    });
  });

  test("--comment '#' leaves NumPy's header", async ({ box }) => {
    for (const command of ['x {a} {b}', 'x'])
      expect(await texts(box, '# a,b\n1,2\n# 3,"4\n', command, { comment: ['#'] })).toEqual(['x 1 2']);
  });
});

describe('sample sheets', () => {
  const settings = Array.from({ length: 3000 }, (_, index) => `Setting${index},1`).join('\n');
  const V1 = `[Header]\nIEMFileVersion,4\nDescription,\n\n[Reads]\n151\n151\n\n[Settings]\n${settings}\n\n[Data]
Sample_ID,index,Description\nS1,ACGT,\nS2,TTGA,lung\n`;
  const V2 = `[Header]\nFileFormatVersion,2\n\n[BCLConvert_Data]\nLane,Sample_ID,Index\n1,S1,ACGT\n1,S2,TTGA\n
[Cloud_Settings]\nGeneratedVersion,1\n\n[Cloud_Data]\nSample_ID,ProjectName,LibraryName,Kit\nS1,p,l1,k\n`;
  const padded = (sheet) => sheet.replace(/^.*$/gm, (row) => `${row}${','.repeat(5 - row.split(',').length)}\r`);

  test.for([
    ['version 1', V1],
    ['version 2', V2],
  ])('the section with the columns is read from %s', async ([, sheet], { box }) => {
    for (const form of [sheet, padded(sheet), padded(sheet).replaceAll(',', ';'), `Run 7\n${sheet}`])
      expect(await commands(box, 'table', form, 'x {sample_id} {index}')).toEqual({
        texts: ['x S1 ACGT', 'x S2 TTGA'],
        warnings: [],
      });
  });

  test('--section decides where the columns do not', async ({ box }) => {
    box.write('sheet.csv', padded(V2));
    const run = (words) => box.sh(`drover run -k --table sheet.csv ${words}`);
    const refused = await run('echo {Sample_ID}');
    expect(refused).toMatchObject({ status: 2, stdout: '' });
    expect(refused.stderr).toMatch(/\[BCLConvert_Data\] on line 4, \[Cloud_Data\] on line 12.*--section/s);
    expect((await run('--section bclconvert_data echo {2}')).stdout).toBe('S1\nS2\n');
    expect((await run('--section Cloud_Data echo')).stdout).toBe('S1 p l1 k\n');
    expect((await run('--section Data echo')).stderr).toContain('there is no section "Data"');
  });

  test('a bad row has its line in the file', async ({ box }) => {
    await expect(texts(box, V2.replace('1,S2,', ''), 'x {index}')).rejects.toThrow('line 7: has 1 cell');
  });
});
