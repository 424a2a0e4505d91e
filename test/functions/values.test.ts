// No value changes on its way without an error.
import * as fc from 'fast-check';
import { expect } from 'vitest';
import { nearestJson } from '../../src/model/nearest-json.ts';
import { decodeValue, encodeValue } from '../../src/model/value.ts';
import { test } from '../support/box.ts';

test('numbers survive both the encoding and the JSON that Python is given', () => {
  const long = fc.bigInt({ min: 2n ** 53n, max: 2n ** 90n });
  const words = fc.constantFrom('NaN', '"Infinity\\', '12345678901234567890');
  const fraction = fc.double().filter((number) => !Number.isInteger(number) || Math.abs(number) < 2 ** 53);
  const check = (of, send) =>
    fc.assert(
      fc.property(fc.array(fc.oneof(of, long, words)), (value) => {
        expect(decodeValue(send(value))).toEqual(value);
      }),
      { seed: 1 },
    );
  check(fc.oneof(fc.double(), fc.double({ min: 2 ** 53, max: 1e22 })), encodeValue);
  check(fraction, (value) => nearestJson(value, 'python'));
});

test("an Error's fields and an array's named members survive", () => {
  const error = Object.assign(new Error('gone'), { code: 'ENOENT' });
  const [{ cause }] = decodeValue(encodeValue([new Error('outer', { cause: error })]));
  expect([cause.message, cause.code]).toEqual(['gone', 'ENOENT']);
  expect(decodeValue(encodeValue(/b/.exec('ab'))).index).toBe(1);
});

test.for([
  ['f.py', "def f(x): return [float('inf'), float('-inf'), float('nan'), None, 'NaN']"],
  ['f.mjs', "export default () => [Infinity, -Infinity, NaN, null, 'NaN'];"],
])('what is not finite stays apart from null, from %s', async ([file, source], { box }) => {
  box.write(file, source);
  expect(await box.out(`drover run --function ${file} ::: a`)).toBe('["Infinity","-Infinity","NaN",null,"NaN"]\n');
  const body = `return (await pool.call({ module: '${file}' }, 0)).map((value) => typeof value + value)`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual([
    'numberInfinity',
    'number-Infinity',
    'numberNaN',
    'objectnull',
    'stringNaN',
  ]);
});

test('CSV does not take minus infinity for a formula', async ({ box }) => {
  box.write('f.mjs', 'export default () => -Infinity;');
  expect(await box.out('drover run --function f.mjs --format csv ::: a')).toContain(',-Infinity,');
});

test('long integers reach JavaScript as BigInts, and numbers reach Python as they are', async ({ box }) => {
  box.write('f.mjs', "export default ({ id }) => typeof id + ' ' + id;");
  box.write('f.py', 'def f(x): return [repr(x), x[0] + 1]');
  expect(
    await box.out('drover run -k --function f.mjs --jsonl -', '{"id": 9007199254740993}\n{"id": 9007199254740991}\n'),
  ).toBe('"bigint 9007199254740993"\n"number 9007199254740991"\n');
  const body = "return (await pool.call({ module: 'f.py' }, [2n ** 64n, NaN, -0])).map(String)";
  expect(await box.withPool({ slots: 1 }, body)).toEqual(['[18446744073709551616, nan, -0.0]', '18446744073709551617']);
});

test('an instance that would arrive without its contents is refused, both ways', async ({ box }) => {
  const body = `
    class Secret { shown = 1; #hidden = 2; read() { return this.#hidden; } }
    class Point { x = 1; }
    const inputs = [new URL('http://localhost/'), { deep: new Map([[1, [new Secret()]]]) }, new Point()];
    const records = await all(pool.stream((x) => x, inputs));
    return [...records.map(({ error, result }) => error ?? result), await failure(pool.call(() => new URLSearchParams('a=1')))]`;
  expect(await box.withPool({ slots: 1 }, body)).toEqual([
    expect.stringContaining('its input cannot be sent: an instance of URL'),
    expect.stringContaining('an instance of Secret would lose its private fields'),
    { x: 1 },
    expect.stringContaining('its result cannot be sent: an instance of URLSearchParams'),
  ]);
});

test('pandas and NumPy keep their labels and their digits', async ({ box }) => {
  box.needs('pandas');
  const moment = '2024-01-02T03:04:05.123456789';
  const refused = (words) => expect.stringContaining(words);
  const cases = [
    ["pd.Series({'a': 1, 'b': 2})", { a: 1, b: 2 }],
    ["pd.DataFrame({'n': [1, 2], 'x': [0.5, np.nan]})[1:]", [{ index: 1, n: 2, x: 'NaN' }]],
    ["pd.DataFrame({'n': [1, 2]}).query('n > 0')", [{ n: 1 }, { n: 2 }]],
    ["pd.DataFrame({'y': [5]}, index=[2019])", [{ index: 2019, y: 5 }]],
    ["pd.DataFrame({'a': [1], 'b': [2]}).groupby(['a', 'b']).size()", refused('.reset_index()')],
    ["pd.DataFrame({'a': [1], 'b': [2]}).groupby('a').agg(['min'])", refused('columns have several levels')],
    ["pd.DataFrame({'k': ['a', 'a'], 'n': [1, 2]}).groupby('k').sum()", [{ k: 'a', n: 3 }]],
    ["pd.DataFrame({'n': [1]}, index=['r'])", [{ index: 'r', n: 1 }]],
    [`np.array(['${moment}', 'NaT'], 'datetime64[ns]')`, [moment, null]],
    [`pd.Series([pd.NA, pd.NaT], index=pd.to_datetime(['${moment}', None]))`, { [moment]: null, null: null }],
    ["np.array([(1, 0.5)], [('n', int), ('x', float)])", [{ n: 1, x: 0.5 }]],
    ["{1: 'a', '1': 'b'}", refused('two of its keys would both be "1"')],
    ["pd.Series([1, 2], index=['a', 'a'])", refused('would both be "a"')],
    ["np.timedelta64(5, 'ns')", refused('timedelta64 has no JSON form')],
  ];
  box.write('f.py', 'import numpy as np, pandas as pd\ndef f(x): return eval(x)');
  await box.sh('drover run -j1 --python /usr/bin/python3 --function f.py', cases.map(([text]) => text).join('\n'));
  expect((await box.records()).map(({ error, result }) => error ?? result)).toEqual(cases.map(([, value]) => value));
});
