import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { partName } from '../../src/model/merge.ts';
import { FAN_IN, MergeTree } from '../../src/server/merge/merge-tree.ts';

function plan(sizes, maxBytes = Infinity) {
  const merges = [];
  const tree = new MergeTree(maxBytes, (children) => {
    merges.push(children.length);
    return { results: children.flatMap(({ results }) => results), isMerge: true };
  });
  for (const [index, bytes] of sizes.entries()) tree.add({ results: [index] }, bytes);
  return { early: merges.length, ...tree.finish(), merges };
}

const ones = (count) => Array.from({ length: count }, () => 1);

test('each result is merged once, in order, by merges of bounded size, into parts that keep to the size', () => {
  const counts = fc.oneof(fc.nat(100), fc.integer({ min: FAN_IN ** 2 - 40, max: 2 * FAN_IN ** 2 + 40 }));
  const sizes = counts.chain((count) => fc.array(fc.nat(50), { minLength: count, maxLength: count }));
  fc.assert(
    fc.property(sizes, fc.constantFrom(1, 40, 1000, 30_000, Infinity), (all, maxBytes) => {
      const { parts, merges } = plan(all, maxBytes);
      expect(parts.flatMap(({ results }) => results)).toEqual([...all.keys()]);
      expect(merges.every((count) => count >= 1 && count <= FAN_IN)).toBe(true);
      const bytesOf = ({ results }) => results.reduce((sum, index) => sum + all[index], 0);
      expect(parts.every((part) => part.isMerge && (bytesOf(part) <= maxBytes || part.results.length === 1))).toBe(
        true,
      );
    }),
  );
});

test('10,000 results are nearly all merged before the last has come', () => {
  const { early, merges, parts, isSplit } = plan(ones(10_000));
  expect([early, merges.length, parts.length, isSplit]).toEqual([321, 324, 1, false]);
});

test('one result over the size gets a part of its own', () => {
  const { parts, isSplit } = plan([4, 4, 50, 4, 6, 1], 10);
  expect([parts.map(({ results }) => results), isSplit]).toEqual([[[0, 1], [2], [3, 4], [5]], true]);
});

test.for([
  ['/a/all.txt', 0, true, '/a/all_0.txt'],
  ['/a.b/all', 1, true, '/a.b/all_1'],
  ['/a/.all', 1, true, '/a/.all_1'],
  ['/a/v1.2.csv.gz', 2, false, '/a/v1.2_2.incomplete.csv.gz'],
  ['/a/all.root', null, false, '/a/all.incomplete.root'],
])('%s, part %s', ([to, part, isComplete, name]) => {
  expect(partName(to, part, isComplete)).toBe(name);
});
