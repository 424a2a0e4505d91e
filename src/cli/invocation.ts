import type { Background } from './detach.ts';
import type { Face } from './face.ts';

/** What each command is given. */
export interface Invocation {
  face: Face;
  args: string[];
  /** Set in the process that `--detach` started. */
  background: Background | undefined;
  exit: (status: number) => void;
}
