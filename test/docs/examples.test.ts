// Every `sh` block is typed as it stands, and must print the `text` block that follows it, if one does.
import { expect } from 'vitest';
import { ROOT, test } from '../support/box.ts';
import { startRedis } from '../support/pools.ts';
import { SYSTEMS, system } from '../support/systems.ts';
import { PAGES } from './pages.ts';

/** test/package installs. */
const examples = [...PAGES].flatMap(([page, text]) =>
  [...text.matchAll(/```sh\n(?!npm )(.*?)```(?:\n\n```text\n(.*?)```)?/gs)].map(([, script, printed]) => ({
    page,
    script,
    printed,
  })),
);

async function provideFor(box, script) {
  for (const { name, use } of SYSTEMS) if (new RegExp(`\\b${name}\\b`).test(script)) use(box);
  if (script.includes('examples/fallback')) system('lsf').use(box);
  if (script.includes('examples/align')) box.needs('bwa');
  if (script.includes('examples/python')) box.needs('numpy');
  if (/node1|examples\/fallback/.test(script)) box.needs('sshd');
  box.standIn('ssh', 'real -F "$TESTBED_SSH_CONFIG" "$@"');
  // condor_ssh_to_job calls ssh too.
  if (script.includes('attach')) await box.out('rm bin/ssh');
  if (script.includes('REDIS_URL')) box.env.REDIS_URL = (await startRedis(box)).url;
  box.program('');
  await box.out(`cp -r '${ROOT}'/examples '${ROOT}'/examples/sweep/* .`);
}

test.for(examples)('$page: $script', async ({ script, printed }, { box }) => {
  await provideFor(box, script);
  expect(await box.out(`set -e; ${script}`)).toEqual(printed ?? expect.any(String));
});

test.for(['README.md', 'docs/library.md'])('the script in %s works', async (page, { box }) => {
  const [, script] = /```js\n(.*?)```/s.exec(PAGES.get(page));
  expect(await box.out(box.program(script))).toContain('[ 1, 4, 9 ]');
});
