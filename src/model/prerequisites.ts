/** A task's prerequisites are the files and variables that its result depends on. This module has their types. */

/**
 * | Role       | Its name is                                                | A change while the task runs is |
 * | ---------- | ---------------------------------------------------------- | ------------------------------- |
 * | `program`  | a command that is found on the PATH, or an exported function | the user's                    |
 * | `script`   | the path of a program, or of what an interpreter is given  | the user's                      |
 * | `imports`  | how Python is started, and stands for the user's modules   | the user's                      |
 * | `input`    | a path that was declared with `--in`                       | the user's                      |
 * | `file`     | a word of the command that is the path of a file           | the task's own work             |
 * | `sent`     | a path that `--file` sends to this task alone              | the task's own work             |
 * | `output`   | a path that the task will write, and that is already there | the task's own work             |
 * | `variable` | a variable that the run passes on or the command expands   | impossible                      |
 * | `returned` | empty, and stands for all the files that the task returned | not looked at                   |
 */
export type PrerequisiteRole =
  'program' | 'script' | 'imports' | 'input' | 'file' | 'sent' | 'output' | 'variable' | 'returned';

export interface Prerequisite {
  role: PrerequisiteRole;
  /** A path is relative to the run's working folder, unless it is absolute. */
  name: string;
  /** These outputs of the task are no part of this folder, where their paths start, or of these imports. */
  except?: string[];
}

/** A stamp is text by which a later state of the prerequisite can be told from this one. */
export interface StampedPrerequisite extends Prerequisite {
  stamp: string;
}

export function mayBeWritten({ role }: Prerequisite): boolean {
  return role === 'file' || role === 'sent' || role === 'output';
}

/** A path stays the same prerequisite when it is declared, or no longer declared. */
export function isSamePrerequisite(a: Prerequisite, b: Prerequisite): boolean {
  const namespace = ({ role }: Prerequisite): string =>
    ['program', 'variable', 'imports'].includes(role) ? role : 'path';
  return a.name === b.name && namespace(a) === namespace(b);
}

/** A version is one state of a prerequisite that all of a run's tasks share, with the attempts that it covers. */
export interface StampVersion extends Omit<StampedPrerequisite, 'except'> {
  id: number;
  /**
   * The version covers the attempt ids from this one up to but not including `toAttemptId`, which is null while it is
   * the present one.
   */
  fromAttemptId: number;
  toAttemptId: number | null;
  /** Attempts in later rows were running when the file changed, and may have changed it themselves. */
  lastAttemptRow: number | null;
}

/** These are the paths that `--in` and `--out` declare. Those of a run have placeholders, and those of one task do not. */
export interface Declarations<Path = string> {
  in?: Path[];
  out?: Path[];
}

/** This policy says what becomes of finished tasks that are out of date for a reason that was not declared. */
export type OnChange =
  /** The run is not opened. */
  | 'refuse'
  /** They run again. */
  | 'update'
  /** Their results stay, marked, and count as up to date from now on. */
  | 'keepDone'
  /** This is `keepDone` for a change to code, or to what all tasks share. Results of other changes stay out of date. */
  | 'acceptMended'
  /** Their results stay, marked and out of date. */
  | 'leave'
  /** Every task is forgotten. */
  | 'restart';
