// A value that only its own language can read is shown by its description, and never in base64.
import { parse } from 'csv-parse/sync';
import * as fc from 'fast-check';
import { expect } from 'vitest';
import { findCells, inputToWords } from '../../src/model/input.ts';
import { strictJson, strictJsonPieces } from '../../src/model/json.ts';
import { decodeValue, encodeValue, findKey } from '../../src/model/value.ts';
import { lines, test, until } from '../support/box.ts';

const BASE64 = 'gASVCQAAAAAAAABdlChLAUsCZS4';
const pickled = (about, rest = {}) => JSON.stringify({ '$drover.pickle': BASE64, about, ...rest });

/** Only a client of the protocol may give tagged inputs. The run's output goes to the file `out`. */
async function runThroughProtocol(box, inputs) {
  const rpc = box.start('exec drover rpc');
  let lastId = 0;
  const call = async (method, params) => {
    const id = ++lastId;
    rpc.stdin.write(`${JSON.stringify({ jsonrpc: '2.0', id, method, params })}\n`);
    const readReplies = () => lines(rpc.sofar().stdout.replace(/[^\n]*$/, '')).map((line) => JSON.parse(line));
    const { result, error } = await until(() => readReplies().find((reply) => reply.id === id));
    expect(error).toBeUndefined();
    return result;
  };
  const options = { name: 'p', runner: 'bash runner.sh', tag: true, output: 'out' };
  const { run } = await call('run.submit', { options, sites: { slots: 1 } });
  await call('run.add', { run, inputs, isLast: true });
  await until(async () => (await call('run.results', { run })).ending);
  await call('run.close', { run });
  rpc.stdin.end();
  await rpc.ended;
}

test('a pickle is shown by its description everywhere', async ({ box }) => {
  box.write(
    'runner.sh',
    `read -r _ <&3; echo '{"ready":true}' >&4\nwhile read -r _ <&3; do echo '{"result":${pickled('a model')}}' >&4; done`,
  );
  await runThroughProtocol(box, [pickled('fit(1)'), pickled('fit(2)')]);
  expect(box.read('out')).toBe('fit(1)\t"a model"\nfit(2)\t"a model"\n');
  const { input, result } = JSON.parse(await box.out("drover results p --json --where 'input=fit(2)'"));
  expect([input, result]).toEqual(['fit(2)', 'a model']);
  const shown = await box.out('drover results p --format csv; drover logs p; drover report p -o r.html; cat r.html');
  expect(shown).toContain('fit(2)');
  expect(shown).not.toContain(BASE64);
});

test('a tagged input with a key is recognized by that alone', async ({ box }) => {
  box.write(
    'runner.sh',
    `read -r _ <&3; echo '{"ready":true}' >&4\nwhile read -r _ <&3; do echo x >> calls; echo '{"result":1}' >&4; done`,
  );
  await runThroughProtocol(box, [pickled('one', { key: 'aa' })]);
  await runThroughProtocol(box, [pickled('another', { key: 'aa' })]);
  expect(box.lines('calls')).toHaveLength(1);
  await runThroughProtocol(
    box,
    ['aa', 'aa', 'ab'].map((key) => pickled('one', { key })),
  );
  expect(box.lines('calls')).toHaveLength(3);
});

test("a user's object that looks like a tagged value stays what it is", () => {
  for (const value of [JSON.parse(pickled('x', { key: 'aa' })), { '$drover.file': 'ab'.repeat(8), about: 'x' }]) {
    expect(decodeValue(encodeValue(value))).toEqual(value);
    expect(findKey(encodeValue(value))).toBeUndefined();
  }
  expect(findKey('{"n":1,"key":"aa"}')).toBeUndefined();
});

test("a V8 input's columns are those of its nearest JSON", () => {
  const shape = { grouped: false, json: true, columns: ['n'], width: null };
  expect(findCells(encodeValue({ n: 2n }), shape, 'n')).toEqual(['2']);
  expect(inputToWords(encodeValue(new Set([1])), { ...shape, json: false })).toEqual(['[1]']);
});

test('JSON that comes in pieces is made strict wherever it is cut', () => {
  const word = fc.oneof(
    fc.constantFrom('NaN', 'Infinity', '-Infinity', '-1e5', 'false'),
    fc.array(fc.constantFrom('NaN', '\\', '"', ',')).map((parts) => JSON.stringify(parts.join(''))),
  );
  fc.assert(
    fc.property(fc.array(word), fc.integer({ min: 1, max: 12 }), (words, size) => {
      const text = `[${words.join()}]`;
      expect([...strictJsonPieces(text.match(new RegExp(`.{1,${size}}`, 'g')))].join('')).toBe(strictJson(text));
    }),
    { seed: 1, numRuns: 500 },
  );
});

const LARGE = {
  'f.mjs': [
    'export default () => ({ n: 1n, floats: new Float64Array(20_000).fill(0.5).with(9000, NaN), bytes: Buffer.alloc(70_000, 1) });',
    {
      n: '1',
      floats: Array.from({ length: 20_000 }, (_, at) => (at === 9000 ? 'NaN' : 0.5)),
      bytes: Buffer.alloc(70_000, 1).toJSON(),
    },
  ],
  'g.mjs': ["export default () => ({ n: '1', text: '€'.repeat(200_000) });", { n: '1', text: '€'.repeat(200_000) }],
  'f.py': ["def f(x): return {'n': '1', 'xs': [float('nan')] * 99_999}", { n: '1', xs: Array(99_999).fill('NaN') }],
};

test.for(Object.keys(LARGE))('a large result of %s is printed whole in every format', async (file, { box }) => {
  const [source, value] = LARGE[file];
  const line = `${JSON.stringify(value)}\n`;
  box.write(file, source);
  const run = `drover run -j1 --name big --function ${file}`;
  expect(await box.out(`${run} --results out --reduce 'cat {inputs} > {output}' --reduce-to merged ::: a`)).toBe(line);
  await box.out(`${run} -o printed --reduce 'cat {inputs} > {output}' --reduce-to merged ::: a`);
  expect([box.read('merged'), box.read('printed'), await box.out('drover results big')]).toEqual([line, line, line]);
  for (const record of [box.read('out/1/record.json'), await box.out('drover results big --json')])
    expect(JSON.parse(record).result).toEqual(value);
  const [row] = parse(await box.out('drover results big --format csv'), { columns: true });
  const [, [key, member]] = Object.entries(value);
  expect([row.n, row[key]]).toEqual(['1', typeof member === 'string' ? member : JSON.stringify(member)]);
});

test('a result that is too large to print is described, and is not merged', async ({ box }) => {
  box.write('f.mjs', 'export default () => new ArrayBuffer(70e6);');
  const { stdout, stderr, status } = await box.sh(
    "drover run -j1 --function f.mjs --reduce 'cat {inputs} > {output}' --reduce-to merged ::: a b",
  );
  expect(stdout).toContain('"(ArrayBuffer(70000000), of 66.8 MiB, is not printed: ');
  expect(stderr).toContain('cannot be merged as JSON');
  expect(status).not.toBe(0);
});

test("a report hides a secret that a large input's description has", async ({ box }) => {
  const secret = 'hunter2-Zq81';
  const body = `await pool.map((x) => console.log('using', x.password), [{ password: '${secret}', data: range(30_000) }], { name: 'm' })`;
  await box.withPool({ slots: 1 }, body);
  const report = await box.out('drover report m -o r.html; cat r.html');
  expect(report).toContain('Array(30000)');
  expect(report).not.toContain(secret);
});

test('a large result whose file is damaged is not printed', async ({ box }) => {
  box.write('f.mjs', "export default () => 'x'.repeat(100_000);");
  await box.out('drover run --name big --function f.mjs ::: a');
  const damage = 'printf y | dd of="$(echo "$DROVER_HOME"/runs/big/values/*)" bs=1 seek=9 conv=notrunc status=none';
  expect(await box.sh(`${damage}; drover results big`)).toMatchObject({
    stdout: '',
    stderr: expect.stringContaining('the stored result of task 1 is damaged'),
  });
});
