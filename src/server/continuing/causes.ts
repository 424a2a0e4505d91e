/** A cause says why a task of a continued run is to run, or why its result is out of date. */

import { describePrerequisite } from '../../coordinator/prerequisites.ts';
import { printable } from '../../model/bytes.ts';
import { spell } from '../../model/option-names.ts';
import type { StampedPrerequisite } from '../../model/prerequisites.ts';

export interface Cause {
  /** Tasks with the same summary are counted together, as in "S3, S7: input changed". */
  summary: string;
  /** The detail is about the one task, and names the file. */
  detail: string;
  /**
   * A task that is `due` runs without asking. A change to `code`, or to anything else that all tasks share, and a change
   * to the task's own `data` both need the user's word.
   */
  kind: 'due' | 'code' | 'data';
}

const due = (text: string): Cause => ({ summary: text, detail: text, kind: 'due' });

export const NEW = due('new');
export const UNFINISHED = due('unfinished');
export const FAILED = due('failed');
export const CHOSEN = due('chosen');
export const OUTPUT_DROPPED = due('output not kept; -o FILE would have kept it');
export const DOWNSTREAM = due('after a task that runs');

const BAD_EXIT = 'a runner did not exit well, so its files may be incomplete';
export const FAILED_EXIT: Cause = { summary: BAD_EXIT, detail: BAD_EXIT, kind: 'code' };

export const DIFFERENCES = {
  after: due('"after" changed'),
  in: due('inputs changed'),
  command: { summary: 'command changed', detail: 'its command, paths or variables changed', kind: 'data' },
} satisfies Record<string, Cause>;

const shown = (name: string): string => printable(name, 200);

export function inputChanged(name: string): Cause {
  return { summary: 'input changed', detail: `input ${shown(name)} changed`, kind: 'due' };
}

export function outputGone(name: string): Cause {
  return { summary: 'output gone', detail: `output ${shown(name)} is gone`, kind: 'due' };
}

export function overwritten(name: string): Cause {
  return { summary: spell`overwritten by --restart`, detail: `the restart overwrote ${shown(name)}`, kind: 'due' };
}

export function returnedGone(name: string): Cause {
  return { summary: 'returned file gone', detail: `the returned file ${shown(name)} is gone`, kind: 'data' };
}

export function prerequisiteChanged(present: StampedPrerequisite, isShared: boolean): Cause {
  const text = `${describePrerequisite(present)} changed`;
  const isCode = isShared || ['program', 'script', 'imports'].includes(present.role);
  return isCode
    ? { summary: text, detail: text, kind: 'code' }
    : { summary: 'file changed', detail: text, kind: 'data' };
}

/** `change` is how the run's description differs from the stored one. Its first line names what differs. */
export function runChanged(change: string): Cause {
  const text = `the run has another ${change.split('\n')[0]}`;
  return { summary: text, detail: text, kind: 'code' };
}
