import { expect } from 'vitest';
import { draftOf } from '../../src/system/trees.ts';
import { test } from '../support/box.ts';

test("a draft that a crash has left is replaced by its owner's next, and by nobody else's", async ({ box }) => {
  await box.out('mkdir out; echo old > a; echo new > b; chmod 400 a');
  const draft = (source, owner) => draftOf(box.path(source), box.path('out/result'), owner);
  const [first, second, other] = [await draft('a', 'me'), await draft('b', 'me'), await draft('a', 'you')];
  expect([second === first, other === first]).toEqual([true, false]);
  expect(await box.out(`cat ${second} a`)).toBe('new\nold\n');
});
