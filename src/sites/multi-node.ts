/**
 * The part of a pilot's script that starts a worker on each of its nodes. Not every launcher passes variables on, so
 * those that the setup changed go into a second script, which is all that the launcher runs.
 */
import { PILOT_VARIABLE } from '../model/pilot-variables.ts';
import { wordOnOneLine as word } from '../model/quote.ts';
import type { Dialect } from './dialects/dialect.ts';

/** This line comes before the setup, so that the first node's own variables, such as its GPUs, stay on that node. */
export const SAVE_VARIABLES = 'drover_before=$(export -p)';

const HOST = '{host}';

/** `file` is shell text. A launcher with `{host}` in it is run once for each host, and any other once. */
export function launchOnEachNode(
  file: string,
  start: string[],
  given: string | undefined,
  nodes: Dialect['nodes'],
): string[] {
  const launcher = given ?? nodes?.launcher ?? '';
  const run = `eval ${word(`exec ${launcher.replaceAll(HOST, '"$drover_host"')} "$BASH" "$drover_script"`)}`;
  return [
    `drover_script=${file}`,
    '(umask 077; {',
    '  for drover_name in $(compgen -e); do',
    '    drover_line=$(declare -p "$drover_name")',
    `    [[ $drover_before$'\\n' == *"$drover_line"$'\\n'* ]] || echo "$drover_line"`,
    '  done',
    `  declare -p PATH ${PILOT_VARIABLE} drover_pilot drover_node; echo "SECONDS=$SECONDS"; printf 'cd %q\\n' "$PWD"`,
    ...start.map((line) => `  echo ${word(line)}`),
    '} >"$drover_script") || exit',
    `drover_hosts=$(printf '%s\\n' $(${nodes?.hosts ?? 'hostname'}) | sort -u)`,
    ...(given === undefined ? [`[[ $drover_hosts == *$'\\n'* ]] || exec "$BASH" "$drover_script"`] : []),
    ...(launcher.includes(HOST)
      ? [
          `for drover_host in \${drover_hosts:-$HOSTNAME}; do ${run} </dev/null & done`,
          `trap 'kill $(jobs -p)' HUP INT TERM USR1 USR2`,
          'until wait; do :; done',
        ]
      : [run]),
  ];
}
