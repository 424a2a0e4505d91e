/** A task that says for itself what to run: a line of a `--tasks` file, or a job of an experiment. */
import { shellWord } from './quote.ts';

/** Shell text, or a program and its arguments. */
export type TaskCommand = string | string[];
export type TaskId = string | number;

/** A line also has a key for each per-task option, which is parsed into the task's `TaskOptions`. */
export interface TaskLine {
  id?: TaskId;
  command?: TaskCommand;
  steps?: (TaskCommand | { id?: TaskId; command: TaskCommand })[];
  env?: Record<string, string | number | boolean | null>;
}

export interface Step {
  id: TaskId | null;
  text: string;
}

/** The stored result of one step. Its output is the next `stdoutBytes` and `stderrBytes` of its attempt's output. */
export interface StepOutcome {
  id: TaskId | null;
  exitCode: number | null;
  signal: string | null;
  seconds: number;
  stdoutBytes: number;
  stderrBytes: number;
}

/** The text needs no check, since it had one when it was first read. */
export function parseTaskLine(input: string): TaskLine {
  return JSON.parse(input);
}

export function buildSteps({ command = '', steps = [command], env = {} }: TaskLine): Step[] {
  const exports = Object.entries(env).map(([name, value]) =>
    value === null ? '' : `export ${name}=${shellWord(String(value))}; `,
  );
  return steps.map((step) => {
    const { id = null, command: own } = typeof step === 'string' || Array.isArray(step) ? { command: step } : step;
    // With exec, the program is run even if the shell has a builtin of its name.
    return { id, text: exports.join('') + (typeof own === 'string' ? own : `exec ${own.map(shellWord).join(' ')}`) };
  });
}

export function formatTaskLabel({ id, command, steps }: TaskLine): string {
  if (id !== undefined) return String(id);
  return typeof command === 'string' ? command : (command?.join(' ') ?? JSON.stringify(steps));
}
