// A value that only its own language can read is shown by its description, and never in base64.
import { expect } from 'vitest';
import { findCells, inputToWords } from '../../src/model/input.ts';
import { decodeValue, encodeValue, findKey } from '../../src/model/value.ts';
import { test } from '../support/box.ts';

const BASE64 = 'gASVCQAAAAAAAABdlChLAUsCZS4';
const pickled = (about, rest = {}) => JSON.stringify({ '$drover.pickle': BASE64, about, ...rest });

test('a pickle is shown by its description everywhere', async ({ box }) => {
  box.write(
    'runner.sh',
    `read -r _ <&3; echo '{"ready":true}' >&4\nwhile read -r _ <&3; do echo '{"result":${pickled('a model')}}' >&4; done`,
  );
  const run = "drover run -j1 --name p --runner 'bash runner.sh' --jsonl -";
  expect(await box.out(`${run} --tag`, `${pickled('fit(1)')}\n${pickled('fit(2)')}\n`)).toBe(
    'fit(1)\t"a model"\nfit(2)\t"a model"\n',
  );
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
  const run = "drover run -j1 --name p --runner 'bash runner.sh' --jsonl -";
  await box.out(run, `${pickled('one', { key: 'aa' })}\n`);
  await box.out(run, `${pickled('another', { key: 'aa' })}\n`);
  expect(box.lines('calls')).toHaveLength(1);
  await box.out(
    run,
    `${pickled('one', { key: 'aa' })}\n${pickled('one', { key: 'aa' })}\n${pickled('one', { key: 'ab' })}\n`,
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
