import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { bytesFromText, printable, textFromBytes } from '../../src/model/bytes.ts';
import { canonicalInput, splitMembers } from '../../src/model/input.ts';

test('any bytes survive being text, and that text being JSON', () => {
  fc.assert(
    fc.property(fc.uint8Array({ size: 'medium' }), (array) => {
      const bytes = Buffer.from(array);
      const stored = Buffer.from(JSON.stringify(textFromBytes(bytes))).toString();
      expect(bytesFromText(JSON.parse(stored))).toEqual(bytes);
    }),
    { numRuns: 2000 },
  );
});

test('JSON is taken apart as JSON.parse would, however it is spaced', () => {
  fc.assert(
    fc.property(fc.dictionary(fc.string(), fc.jsonValue()), fc.nat(2), (object, indent) => {
      const text = JSON.stringify(object, null, indent);
      const members = splitMembers(text).map(({ name, value }) => [name, JSON.parse(value)]);
      expect(members).toEqual(Object.entries(JSON.parse(text)));
    }),
    { numRuns: 500 },
  );
});

test('a row is the same task in another column order, unless the command goes by position', () => {
  const shape = { grouped: false, json: false, columns: [], width: 2 };
  const [before, after] = ['{"Alpha":"1","seed":"2"}', '{"seed":"2","alpha":"1"}'];
  expect(canonicalInput(before, shape, false)).toBe(canonicalInput(after, shape, false));
  expect(canonicalInput(before, shape, true)).not.toBe(canonicalInput(after, shape, true));
});

test("users' text cannot steer the terminal from inside a message", () => {
  expect(printable('a\x1b[2Jb\nc')).toBe(String.raw`a\x1b[2Jb\nc`);
});
