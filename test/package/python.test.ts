// ruff.toml and mypy.ini say which files are checked.
import { expect } from 'vitest';
import { ROOT, test } from '../support/box.ts';

test.for([
  ['ruff', 'check --no-cache'],
  ['mypy', ''],
])('the Python files pass %s', async ([tool, words], { box }) => {
  box.needs(tool);
  const { status, stdout } = await box.sh(`cd ${ROOT} && ${tool} ${words}`);
  expect(status, stdout).toBe(0);
});
