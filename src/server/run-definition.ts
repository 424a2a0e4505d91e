/** A request once its client has resolved it: its options are parsed, its paths absolute and its function bundled. */
import type { Choice } from '../model/choice.ts';
import type { OnChange } from '../model/prerequisites.ts';
import type { FunctionCode, RunSpec } from '../model/run.ts';
import type { Template } from '../model/template.ts';

/** The run reads its input. The two rules are those of GNU parallel's `--resume`. */
export interface Rereading {
  kind: 'input';
  /** A task that has failed does not run again. */
  leavesFailed?: boolean;
  /** The output of a task that the job log lists has been printed, and is not printed again. */
  skipsLogged?: boolean;
}

/** A resumed run reads no input, so its stored tasks are all that it has. */
export interface Resumption {
  kind: 'resume';
  /** The failed tasks run again too. */
  failed: boolean;
  /** These tasks run again, whatever their state. */
  redo?: Choice;
  /** The run's value of each of these task options replaces the tasks' own. `env.NAME` is one variable. */
  replacedOptions?: string[];
  /** This is the hash of the stored run spec from which the definition was made. A recovery has none. */
  storedSpecHash?: string;
  /** No user has asked for it: the run was cut off with its pool, and goes on as it was. */
  isRecovery?: boolean;
}

/** A definition is plain data. It travels to a standing pool, which keeps it in a file while the run lasts. */
export interface RunDefinition {
  /** A run without a name is forgotten once its results have been taken. */
  name: string | undefined;
  /** A command's run can outlast its client. A script's cannot, and its runners stay warm for the script's next map. */
  client: 'command' | 'script';
  spec: RunSpec;
  /** The command. For a function, the template only shows an input. */
  template: Template;
  key?: Template;
  code: FunctionCode | null;
  /** This is the code of the function that `--reduce` names, if it names one. */
  combinerCode?: FunctionCode;
  /** The client's values of the variables that `spec.env` passes on. */
  environment: Record<string, string | undefined>;
  start: { onChange: OnChange } & (Rereading | Resumption);
  /** The run goes on when its client leaves. */
  isDetached?: boolean;
  /** The client is a program that expects one outcome for each of its inputs, so no task can be added or redone. */
  hasFixedTasks?: boolean;
  /** The coordinator is one of a chain of batch jobs, so running out of time is no ending. */
  isChained?: boolean;
}

export const RECOVERY: RunDefinition['start'] = { kind: 'resume', failed: false, onChange: 'leave', isRecovery: true };
