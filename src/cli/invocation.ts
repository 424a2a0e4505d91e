import type { CliContext } from './cli-context.ts';
import type { Background } from './detach.ts';

/** What each command is given. */
export interface Invocation {
  cli: CliContext;
  args: string[];
  /** Set in the process that `--detach` started. */
  background: Background | undefined;
  exit: (status: number) => void;
}
