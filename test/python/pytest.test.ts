// Each file of python/tests gets a pytest process of its own, so that they fail one by one.
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { OLD_PYTHON, PYTHON, ROOT, test } from '../support/box.ts';

const FOLDER = join(ROOT, 'python/tests');
const FILES = readdirSync(FOLDER).filter((name) => /^test_.*\.py$/.test(name));
const FOR_OLDEST = FILES.filter((name) => readFileSync(join(FOLDER, name), 'utf8').includes('mark.oldest_python'));
const LIMIT_SECONDS = 900;
const OPTIONS = { timeout: (LIMIT_SECONDS + 60) * 1000 };

/** pytest exits with 5 if it has skipped the whole file. */
async function runPytest({ box, skip }, python, words) {
  const { status, stdout } = await box.sh(`timeout ${LIMIT_SECONDS} ${python} -B -m pytest -q -rs ${words} 2>&1`);
  const skipped = stdout.match(/^SKIPPED .*/gm)?.join('\n');
  if (status !== 0 && !(status === 5 && skipped)) throw new Error(`pytest exited with ${status}:\n${stdout}`);
  if (skipped) skip(skipped);
}

test.for(FILES)('%s', OPTIONS, async (name, { box, skip }) => {
  box.needs('pytest');
  await runPytest({ box, skip }, PYTHON, join(FOLDER, name));
});

test.for(FOR_OLDEST)('%s on the oldest Python', OPTIONS, async (name, { box, skip }) => {
  box.needs('oldPython');
  await runPytest({ box, skip }, OLD_PYTHON, `-m oldest_python ${join(FOLDER, name)}`);
});

test('a process that is left behind fails its test, and so does a skip in CI', async ({ box }) => {
  box.needs('pytest');
  box.write('conftest.py', `${readFileSync(join(FOLDER, 'conftest.py'), 'utf8')}\nPATIENCE_SECONDS = 0\n`);
  box.write(
    'test_a.py',
    'import pytest, subprocess\ndef test_leak(): subprocess.Popen(["sleep", "600"])\ndef test_skip(): pytest.skip("no reason")\n',
  );
  box.write('test_b.py', 'import pytest\npytest.importorskip("absent")\n');
  const { stdout } = await box.sh(`DROVER_TEST_NO_SKIPS=1 ${PYTHON} -m pytest --continue-on-collection-errors`);
  expect(stdout).toMatch(/left processes behind: \{\d+: 'sleep 600/);
  expect(stdout).toMatch(/may not be skipped.*no reason/);
  expect(stdout).toMatch(/may not be skipped.*absent/);
});
