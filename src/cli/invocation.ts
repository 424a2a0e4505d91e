import type { CliContext } from './cli-context.ts';
import type { Background } from './detach.ts';

/** Each command is given an invocation. */
export interface Invocation {
  cli: CliContext;
  args: string[];
  /** Only the process that `--detach` started has this. */
  background: Background | undefined;
  exit: (status: number) => void;
}
