/** A cause says why a task of a continued run is to run, or why its result is out of date. */
import { printable } from '../../model/bytes.ts';
import type { Prerequisite } from '../../model/prerequisites.ts';

export interface Cause {
  /** Tasks with the same gist are counted together, as in "S3, S7: input changed". */
  gist: string;
  /** These words are about the one task, and name the file. */
  words: string;
  /**
   * A task that is `due` runs without asking. A change to `code`, or to anything else that all tasks share, and a change
   * to the task's own `data` both need the user's word.
   */
  kind: 'due' | 'code' | 'data';
}

const due = (words: string): Cause => ({ gist: words, words, kind: 'due' });

export const NEW = due('new');
export const UNFINISHED = due('unfinished');
export const FAILED = due('failed');
export const CHOSEN = due('chosen');
export const DOWNSTREAM = due('after a task that runs');

const BAD_EXIT = 'a runner did not exit well, so its files may be incomplete';
export const FAILED_EXIT: Cause = { gist: BAD_EXIT, words: BAD_EXIT, kind: 'code' };

export const DIFFERENCES = {
  after: due('"after" changed'),
  in: due('inputs changed'),
  command: { gist: 'command changed', words: 'its command or variables changed', kind: 'data' },
} satisfies Record<string, Cause>;

const shown = (name: string): string => printable(name, 200);

export function inputChanged(name: string): Cause {
  return { gist: 'input changed', words: `input ${shown(name)} changed`, kind: 'due' };
}

export function outputGone(name: string): Cause {
  return { gist: 'output gone', words: `output ${shown(name)} is gone`, kind: 'due' };
}

export function overwritten(name: string): Cause {
  return { gist: 'overwritten by --restart', words: `the restart overwrote ${shown(name)}`, kind: 'due' };
}

export function returnedGone(name: string): Cause {
  return { gist: 'returned file gone', words: `the returned file ${shown(name)} is gone`, kind: 'data' };
}

export function changed({ role, name }: Prerequisite, isShared: boolean): Cause {
  const words = `${role === 'variable' ? 'the variable ' : role === 'sent' ? 'the sent file ' : ''}${shown(name)} changed`;
  const isCode = isShared || role === 'program' || role === 'script';
  return isCode ? { gist: words, words, kind: 'code' } : { gist: 'file changed', words, kind: 'data' };
}

/** `change` is how the run's description differs from the stored one. Its first line names what differs. */
export function runChanged(change: string): Cause {
  const words = `the run has another ${change.split('\n')[0]}`;
  return { gist: words, words, kind: 'code' };
}
