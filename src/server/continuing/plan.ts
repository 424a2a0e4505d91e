/** A plan finds which tasks of a stored run are up to date, which are to run, and why. It changes nothing. */

import { setImmediate } from 'node:timers/promises';
import type { Prerequisites, TaskDescription } from '../../coordinator/prerequisites.ts';
import type { TaskStream } from '../../coordinator/queue-feeder.ts';
import type { AttemptId } from '../../model/attempt.ts';
import type { InputBatch, TaskIdentity } from '../../model/input.ts';
import { mayBeWritten, type OnChange, type StampedPrerequisite } from '../../model/prerequisites.ts';
import { TransferLog } from '../../staging/transfer-log.ts';
import type { Database } from '../../store/engine/database.ts';
import {
  areAllPlainlyDone,
  compareWithInput,
  findDownstreamTasks,
  hasDependencies,
  pageTaskNumbers,
  readAttemptIdsUnderWay,
  readStoredTasks,
  type StoredTask,
  type TaskRange,
} from '../../store/read/continuation.ts';
import type { StoredRun } from '../../store/read/runs.ts';
import { EditedTasks } from '../../store/write/edited-tasks.ts';
import { InputMatcher } from '../../store/write/input-matcher.ts';
import { parseStamps, StampTables } from '../../store/write/stamp-tables.ts';
import { forEachConcurrently } from '../../system/maybe-promise.ts';
import type { AddedTaskOptions } from './added-tasks.ts';
import { followWithAddedTasks } from './added-tasks.ts';
import {
  type Cause,
  CHOSEN,
  DIFFERENCES,
  DOWNSTREAM,
  FAILED,
  FAILED_EXIT,
  OUTPUT_DROPPED,
  runChanged,
  UNFINISHED,
} from './causes.ts';
import { type Lookahead, lookAhead } from './lookahead.ts';
import { type CheckResult, mostPressing, StampChecker } from './stamp-checker.ts';

const SHOWN_NEW_TASKS = 3;
const TASKS_PER_RANGE = 32_768;
/** These are the values of `statuses`. A task that is not in the input has 0, and one that stays cancelled is `SET_ASIDE`. */
export const [DONE, OPEN, ENDED, SET_ASIDE] = [1, 2, 3, 4];

const readOnly = (): void => {};

export interface PlanOptions {
  database: Database;
  /** This is the run's folder in the store. */
  folder: string;
  run: StoredRun;
  /** This restart of the run is being given up. Its tasks may have overwritten files. */
  abandoned: StoredRun | undefined;
  prerequisites: Prerequisites;
  keying: TaskIdentity;
  /** This says how the run's spec differs from the stored one, if it does. */
  change: string | undefined;
  onChange: OnChange;
  retriesFailed: boolean;
  /** A done task runs again if the store has dropped its stdout. */
  needsAllOutput: boolean;
  /** This is null if a program supplies the input, which then has the last word on what runs. */
  steered: AddedTaskOptions | null;
  /** The user has chosen these tasks to run again. */
  chosen: Iterable<number[]>;
  /** The input is undefined if the run goes on with its stored tasks. */
  input: TaskStream | undefined;
  stopped: AbortSignal;
}

export class ContinuationPlan {
  readonly options: PlanOptions;
  readonly checker: StampChecker;
  /** Both are indexed by a task's number. A task with no cause stays as it is, and `causes` may end before it. */
  readonly statuses: Uint8Array;
  readonly causes: (Cause | undefined)[] = [];
  /** The input has so many tasks that the store lacks, and these are the first of them. */
  readonly added: { count: number; first: TaskDescription[] } = { count: 0, first: [] };
  readonly restamped = new Map<number, NonNullable<CheckResult['restamped']>>();
  /** These unfinished tasks made their progress with other inputs or code. */
  readonly losingProgress: number[] = [];
  /** These three are undefined if the run goes on with its stored tasks. */
  edited: EditedTasks | undefined;
  matcher: InputMatcher | undefined;
  lookahead: Lookahead | undefined;
  readonly #stamps: StampTables;
  readonly #runCause: Cause | undefined;
  readonly #underWay: Map<number, AttemptId>;
  /** These tasks are not done, and have had an attempt. */
  readonly #attempted = new Set<number>();
  #unmatchedCount: number;

  static async build(options: PlanOptions): Promise<ContinuationPlan> {
    const plan = new ContinuationPlan(options);
    await plan.checker.checkShared();
    if (options.abandoned)
      await plan.checker.findOverwritten(new StampTables(options.database, readOnly, options.abandoned.id));
    if (options.input) await plan.#checkInput(options.input);
    await plan.#checkUnmatched();
    for (const tasks of options.chosen) for (const task of tasks) plan.causes[task] = CHOSEN;
    plan.#followDependencies();
    return plan;
  }

  private constructor(options: PlanOptions) {
    const { database, run, prerequisites, change } = options;
    const lastTask = Number(database.value('SELECT max(task) FROM tasks WHERE run = ?', run.id));
    this.options = options;
    this.statuses = new Uint8Array(lastTask + 1);
    this.#unmatchedCount = lastTask;
    this.#stamps = new StampTables(database, readOnly, run.id);
    this.#runCause = change === undefined ? run.ending?.hasFailedExit && FAILED_EXIT : runChanged(change);
    this.#underWay = readAttemptIdsUnderWay(database, run.id);
    this.checker = new StampChecker(prerequisites, this.#stamps, new TransferLog(database, readOnly, run.id));
  }

  /**
   * True if a task with this cause runs. Any other cause needs the user's consent, or leaves a result that is marked.
   */
  makesRun(cause: Cause | undefined): boolean {
    return cause !== undefined && (cause.kind === 'due' || this.options.onChange === 'update');
  }

  get hasWork(): boolean {
    const isAnyToRun = this.causes.some((cause, task) => this.statuses[task] && this.makesRun(cause));
    return isAnyToRun || this.added.count > 0 || this.lookahead?.isWhole === false;
  }

  assumeUpdate(): void {
    this.options.onChange = 'update';
    this.#followDependencies();
  }

  /** True if unfinished tasks go on from their checkpoints, although their code has changed. */
  get keepsProgress(): boolean {
    return this.options.onChange === 'acceptMended' || this.options.onChange === 'leave';
  }

  /** An executor's script may change a file between two calls, so each done task is checked again when it is asked for. */
  async *checkCalls(batches: AsyncIterable<InputBatch>): AsyncGenerator<InputBatch> {
    const { database, run, keying } = this.options;
    for await (const batch of batches) {
      const matches = database.transaction(() => this.matcher?.match(batch.inputs)) ?? new Map<number, number>();
      const indexes = new Map([...matches].map(([index, task]) => [task, index]));
      const outdated = new Map<number, string>();
      await forEachConcurrently(readStoredTasks(database, run.id, [...indexes.keys()]), async (stored) => {
        const { task, state } = stored;
        if (state !== 'done') return;
        const index = indexes.get(task) ?? 0;
        const description = { task, input: batch.inputs[index] ?? '', taskOptions: batch.taskOptions?.[index] };
        const difference = compareWithInput(stored, description, keying);
        const cause = difference ? DIFFERENCES[difference] : (await this.checker.checkTask(stored, description)).cause;
        if (cause) outdated.set(task, cause.detail);
      });
      yield { ...batch, matches, outdated };
    }
  }

  async #checkInput(input: TaskStream): Promise<void> {
    const { database, folder, run, keying, stopped } = this.options;
    const matcher = new InputMatcher(database, run.id, keying);
    this.matcher = matcher;
    this.edited = new EditedTasks(database, run.id);
    await matcher.indexStoredTasks(run.endPosition);
    const see = async (batch: InputBatch): Promise<boolean> => {
      const matches = database.transaction(() => matcher.match(batch.inputs));
      batch.matches = matches;
      const matched = new Map<number, TaskDescription>();
      for (const [index, text] of batch.inputs.entries()) {
        const task = matches.get(index);
        const description = { task: task ?? 0, input: text, taskOptions: batch.taskOptions?.[index] };
        if (task !== undefined) matched.set(task, description);
        else if (this.added.first.length < SHOWN_NEW_TASKS) this.added.first.push(description);
      }
      this.added.count += batch.inputs.length - matched.size;
      this.#unmatchedCount -= matched.size;
      await this.#checkTasks([...matched.keys()], (stored) => matched.get(stored.task));
      return this.#unmatchedCount > 0;
    };
    const { steered } = this.options;
    const batches = steered
      ? followWithAddedTasks(input.batches, { ...steered, database, run: run.id, matcher })
      : input.batches;
    this.lookahead = await lookAhead(
      { ...input, batches },
      { folder, stopped, isGraph: hasDependencies(database, run.id), see },
    );
  }

  /** Where the input has not been read to its end, any stored task may yet turn up in it. */
  async #checkUnmatched(): Promise<void> {
    if (this.#unmatchedCount === 0) return;
    const { database, run, stopped, needsAllOutput } = this.options;
    const end = !this.lookahead ? run.endPosition : this.lookahead.isWhole ? -Infinity : Infinity;
    const describe = ({ task, position, input, latestInput, taskOptions }: StoredTask): TaskDescription | undefined =>
      position < end
        ? { task, input: latestInput ?? input, taskOptions: JSON.parse(taskOptions ?? 'null') }
        : undefined;
    // If a task that is done can only be up to date, the store finds such tasks far faster than they can be read.
    const isDoneEnough = !this.lookahead && !needsAllOutput && !this.#runCause && this.checker.isAllUnchanged;
    for (let first = 1; first < this.statuses.length; first += TASKS_PER_RANGE) {
      const range: TaskRange = [first, Math.min(first + TASKS_PER_RANGE, this.statuses.length) - 1];
      const isUpToDate = isDoneEnough && areAllPlainlyDone(database, run.id, range, end);
      if (isUpToDate) this.statuses.fill(DONE, first, first + TASKS_PER_RANGE);
      for (const tasks of isUpToDate ? [[]] : pageTaskNumbers(database, run.id, range)) {
        const unseen = tasks.filter((task) => !this.statuses[task]);
        await this.#checkTasks(unseen, describe);
        await setImmediate();
        stopped.throwIfAborted();
      }
    }
  }

  /** `describe` gives a task as the input now has it, and undefined for one that is not in the input. */
  async #checkTasks(tasks: number[], describe: (stored: StoredTask) => TaskDescription | undefined): Promise<void> {
    const { database, run, keying, retriesFailed, steered, input } = this.options;
    const edited: TaskDescription[] = [];
    await forEachConcurrently(readStoredTasks(database, run.id, tasks), async (stored) => {
      const { task, state } = stored;
      const description = describe(stored);
      if (description)
        this.statuses[task] = state === 'done' ? DONE : state === 'waiting' || retriesFailed ? OPEN : ENDED;
      if (description && state === 'cancelled' && (steered || !input)) this.statuses[task] = SET_ASIDE;
      const difference =
        description &&
        compareWithInput(stored, { input: description.input, taskOptions: description.taskOptions }, keying);
      // A task that is reopened takes its latest input, which may be one that the user has since changed back.
      if (description && (difference || stored.latestInput !== null)) edited.push(description);
      if (state !== 'done') return this.#checkUnfinished(stored, difference !== undefined);
      const shared = mostPressing([this.#runCause, this.checker.findSharedCause(stored)]);
      const own = description && (await this.checker.checkTask(stored, description));
      if (own?.restamped) this.restamped.set(task, own.restamped);
      const dropped = this.options.needsAllOutput && stored.droppedStdoutBytes > 0 ? OUTPUT_DROPPED : undefined;
      const cause = mostPressing([difference && DIFFERENCES[difference], own?.cause, shared, dropped]);
      if (cause) this.causes[task] = cause;
    });
    this.edited?.add(edited);
  }

  async #checkUnfinished(
    { task, state, attemptId: lastAttemptId, stamps: json }: StoredTask,
    isAltered: boolean,
  ): Promise<void> {
    const attemptId = this.#underWay.get(task);
    if (this.statuses[task] === OPEN) this.causes[task] = state === 'failed' ? FAILED : UNFINISHED;
    if (this.statuses[task] !== OPEN || (attemptId === undefined && lastAttemptId === 0)) return;
    this.#attempted.add(task);
    const stamps = attemptId === undefined ? parseStamps(json) : this.#stamps.readOwn(attemptId);
    const isFixed = (stamped: StampedPrerequisite): boolean =>
      this.options.prerequisites.listsOwnPaths ? !this.#stamps.isWritten(stamped.name) : !mayBeWritten(stamped);
    const fixed = stamps.filter((stamped) => (this.keepsProgress ? stamped.role === 'input' : isFixed(stamped)));
    if (isAltered || (await this.checker.hasAnyChanged(fixed))) this.losingProgress.push(task);
  }

  /** A task that runs makes all that come after it run too. The stored edges serve, since new ones are a cause anyway. */
  #followDependencies(): void {
    const { database, run } = this.options;
    const isToRun = (task: number): boolean => this.statuses[task] !== 0 && this.makesRun(this.causes[task]);
    if (!this.causes.some((_, task) => isToRun(task)) || !hasDependencies(database, run.id)) return;
    for (const task of findDownstreamTasks(database, run.id, isToRun)) {
      if (this.#attempted.has(task)) this.losingProgress.push(task);
      this.#attempted.delete(task);
      if (!this.makesRun(this.causes[task]) && this.statuses[task] !== SET_ASIDE) this.causes[task] = DOWNSTREAM;
    }
  }
}
