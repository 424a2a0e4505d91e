import { printable } from '../../model/bytes.ts';
import { formatDuration, SECOND_MS } from '../../model/units.ts';

/** Under `--background fail`, the processes that a command leaves running have this long to end. */
export const BACKGROUND_TIMEOUT_MS = 10 * SECOND_MS;

const MAX_NAMED = 3;
/** A subshell has the command line of the shell that Drover started, which says nothing of its work. */
const SUBSHELL = /^\S*sh (?:--norc |(?:-o pipefail )?-c -- )/;

export function describeBackground(commandLines: string[]): string {
  const programs = [...new Set(commandLines.filter((line) => line !== '' && !SUBSHELL.test(line)))];
  const named = programs.slice(0, MAX_NAMED).map((line) => printable(line, 80));
  // A process can hide from every search, and then only the output that it holds open shows that it is there.
  const unnamed = commandLines.length > 0 ? 'a subshell' : 'one that holds its output';
  const what = [...named, ...(programs.length > MAX_NAMED ? ['others'] : [])].join(', ') || unnamed;
  return (
    `it left processes running in the background, which were killed after ${formatDuration(BACKGROUND_TIMEOUT_MS)}: ${what}; ` +
    'see --background wait and --background kill'
  );
}
