/** The script that turns a pilot into a worker. It holds no key, and stays in the pool's folder to be read. */
import { writeFileSync } from 'node:fs';
import { bytesFromText } from '../model/bytes.ts';
import { PILOT_MARK, PUT_ASIDE } from '../model/pilot.ts';
import { shellWord } from '../model/quote.ts';
import { OWNER_ONLY_FOLDER } from '../system/files.ts';
import type { Launch } from './driver.ts';

/** The descriptor on which a piped worker finds its link. */
export const PIPE_FD = 3;

export function pilotScript({ spec, workerFile, ...launch }: Launch, pilot: string): string {
  const { name, access } = launch.filesOf(pilot);
  const worker = [
    shellWord(workerFile),
    spec.piped ? `--pipe ${PIPE_FD}` : `--access ${shellWord(access)}`,
    `--slots-per-cpu=${spec.slots.perCpu} --slots-plus=${spec.slots.plus} --pilot-seconds="$SECONDS"`,
  ];
  const setup = [
    `trap '__drover_status=$?; echo "drover: --setup exited with status $__drover_status" >&2' EXIT`,
    'set -a',
    // Behind || or in an if, bash would ignore a `set -e` in the text.
    `eval ${shellWord(spec.setup ?? '')} </dev/null ${PIPE_FD}>&-`,
    '(exit $?) || exit',
    'set +aeu; trap - EXIT',
  ];
  return [
    '#!/usr/bin/env bash',
    `export ${PILOT_MARK}=${shellWord(name)}`,
    ...(spec.setup === null ? [] : setup),
    `set -- ${shellWord(process.execPath)}; [ -x "$1" ] || set -- node`,
    `export ${PUT_ASIDE}=\${NODE_EXTRA_CA_CERTS-}; unset NODE_EXTRA_CA_CERTS`,
    '# With exec, the worker itself gets the signals that are sent to the job.',
    `exec "$1" ${worker.join(' ')}`,
    '',
  ].join('\n');
}

export function writeScript(launch: Launch, pilot: string): string {
  const { script } = launch.filesOf(pilot);
  writeFileSync(script, bytesFromText(pilotScript(launch, pilot)), { mode: OWNER_ONLY_FOLDER });
  return script;
}
