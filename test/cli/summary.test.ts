// What the summary at the end of a run says of each failure.
import { expect } from 'vitest';
import { test } from '../support/box.ts';

const extractSummary = ({ stderr }) => stderr.slice(stderr.indexOf('drover: run '));

test.for([
  ['f.mjs', 'export default () => { throw new Error("no mesh"); };'],
  ['f.py:f', 'def f(x):\n    raise ValueError("no " + "mesh")\n'],
])('the error of %s is said once', async ([name, code], { box }) => {
  box.write(name.split(':')[0], code);
  const summary = extractSummary(await box.sh(`drover run --function ${name} ::: a`));
  expect(summary.match(/Error: no mesh/g)).toHaveLength(1);
  expect(summary).toMatch(/\| .*f\.(?:mjs|py)/);
});

test('the end of stderr is quoted without terminal codes or the earlier states of a progress bar', async ({ box }) => {
  box.write('say', String.raw`printf '1%%\r99%%\n\e[31m[ERROR] no mesh\e(B\e[m\n\e[0m' >&2; false`);
  expect(extractSummary(await box.sh('drover run bash ::: say'))).toContain(
    '\n    | 99%\n    | [ERROR] no mesh\nTo see',
  );
});
