/** A plan finds which tasks of a stored run are up to date, which are to run, and why. It changes nothing. */
import { setImmediate } from 'node:timers/promises';
import type { SpooledInput } from '../../coordinator/input-spool.ts';
import type { Prerequisites, TaskDescription } from '../../coordinator/prerequisites.ts';
import type { TaskStream } from '../../coordinator/queue-feeder.ts';
import type { AttemptId } from '../../model/attempt.ts';
import type { InputBatch, TaskIdentity } from '../../model/input.ts';
import { mayBeWritten, type OnChange } from '../../model/prerequisites.ts';
import { TransferLog } from '../../staging/transfer-log.ts';
import type { Database } from '../../store/engine/database.ts';
import {
  attemptIdsUnderWay,
  compareWithInput,
  findDownstreamTasks,
  hasDependencies,
  pageTaskNumbers,
  readStoredTasks,
  type StoredTask,
} from '../../store/read/continuation.ts';
import type { StoredRun } from '../../store/read/runs.ts';
import { InputMatcher } from '../../store/write/input-matcher.ts';
import { parseStamps, StampTables } from '../../store/write/stamp-tables.ts';
import { forEachConcurrently } from '../../system/stamps.ts';
import { type Cause, CHOSEN, DIFFERENCES, DOWNSTREAM, FAILED, FAILED_EXIT, runChanged, UNFINISHED } from './causes.ts';
import { lookAhead } from './lookahead.ts';
import { type CheckResult, mostPressing, StampChecker } from './stamp-checker.ts';

const SHOWN_NEW_TASKS = 3;
/** These say how a task stands in `Survey.standing`. A task that is not listed has 0. */
export const [DONE, OPEN, ENDED] = [1, 2, 3];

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
  /** It says how the run's description differs from the stored one, if it does. */
  change: string | undefined;
  onChange: OnChange;
  retriesFailed: boolean;
  /** The user has chosen these tasks to run again. */
  chosen: Iterable<number[]>;
  /** Undefined if the stored listing stands. */
  input: TaskStream | undefined;
  stopped: AbortSignal;
}

export class ContinuationPlan {
  readonly options: PlanOptions;
  readonly checker: StampChecker;
  /** Both are indexed by a task's number. A task with no cause stays as it is. */
  readonly statuses: Uint8Array;
  readonly causes: (Cause | undefined)[];
  /** The input has so many tasks that the store lacks, and these are the first of them. */
  readonly added: { count: number; first: TaskDescription[] } = { count: 0, first: [] };
  readonly restamped = new Map<number, NonNullable<CheckResult['restamped']>>();
  /** What these unfinished tasks have done so far was done with other inputs or code. */
  readonly losingProgress: number[] = [];
  matcher: InputMatcher | undefined;
  lookahead: SpooledInput | undefined;
  readonly #stamps: StampTables;
  readonly #runCause: Cause | undefined;
  readonly #underWay: Map<number, AttemptId>;
  /** These tasks are not done, and have had an attempt. */
  readonly #begun = new Set<number>();
  #unlisted: number;

  static async build(options: PlanOptions): Promise<ContinuationPlan> {
    const plan = new ContinuationPlan(options);
    await plan.checker.checkShared();
    if (options.abandoned)
      await plan.checker.findOverwritten(new StampTables(options.database, readOnly, options.abandoned.id));
    if (options.input) await plan.#seeInput(options.input);
    await plan.#seeTheRest();
    for (const tasks of options.chosen) for (const task of tasks) plan.causes[task] = CHOSEN;
    plan.#followDependencies();
    return plan;
  }

  private constructor(options: PlanOptions) {
    const { database, run, prerequisites, change } = options;
    const lastTask = Number(database.value('SELECT max(task) FROM tasks WHERE run = ?', run.id));
    this.options = options;
    this.statuses = new Uint8Array(lastTask + 1);
    this.causes = Array.from({ length: lastTask + 1 });
    this.#unlisted = lastTask;
    this.#stamps = new StampTables(database, readOnly, run.id);
    this.#runCause = change === undefined ? run.ending?.hasFailedExit && FAILED_EXIT : runChanged(change);
    this.#underWay = attemptIdsUnderWay(database, run.id);
    this.checker = new StampChecker(prerequisites, this.#stamps, new TransferLog(database, readOnly, run.id));
  }

  /** Whether a task with this cause runs. Any other cause needs the user's word, or leaves a result that is marked. */
  makesRun(cause: Cause | undefined): boolean {
    return cause !== undefined && (cause.kind === 'due' || this.options.onChange === 'update');
  }

  /** Whether any task may run. */
  get hasWork(): boolean {
    const isAnyListed = this.causes.some((cause, task) => this.statuses[task] && this.makesRun(cause));
    return isAnyListed || this.added.count > 0 || this.lookahead?.isWhole === false;
  }

  assumeUpdate(): void {
    this.options.onChange = 'update';
    this.#followDependencies();
  }

  /** Whether unfinished tasks go on from their checkpoints, although their code has changed. */
  get keepsProgress(): boolean {
    return this.options.onChange === 'acceptMended' || this.options.onChange === 'leave';
  }

  async #seeInput(input: TaskStream): Promise<void> {
    const { database, folder, run, keying, stopped } = this.options;
    const matcher = (this.matcher = new InputMatcher(database, run.id, keying));
    await matcher.indexStoredTasks(run.endPosition);
    const see = async (batch: InputBatch): Promise<boolean> => {
      const matches = (batch.matches = database.transaction(() => matcher.match(batch.inputs)));
      const listed = new Map<number, TaskDescription>();
      for (const [index, text] of batch.inputs.entries()) {
        const task = matches.get(index);
        const facts = { task: task ?? 0, input: text, taskOptions: batch.taskOptions?.[index] };
        if (task !== undefined) listed.set(task, facts);
        else if (this.added.count++ < SHOWN_NEW_TASKS) this.added.first.push(facts);
      }
      await this.#see([...listed.keys()], (stored) => listed.get(stored.task));
      return (this.#unlisted -= listed.size) > 0;
    };
    this.lookahead = await lookAhead(input, { folder, stopped, isGraph: hasDependencies(database, run.id), see });
  }

  /** Where the input has not been read to its end, any stored task may yet be listed. */
  async #seeTheRest(): Promise<void> {
    const { database, run, stopped } = this.options;
    const end = !this.lookahead ? run.endPosition : this.lookahead.isWhole ? -Infinity : Infinity;
    const factsOf = ({
      task,
      position,
      input,
      latestInput: relisted,
      taskOptions,
    }: StoredTask): TaskDescription | undefined =>
      position < end ? { task, input: relisted ?? input, taskOptions: JSON.parse(taskOptions ?? 'null') } : undefined;
    for (const tasks of this.#unlisted > 0 ? pageTaskNumbers(database, run.id) : []) {
      await this.#see(
        tasks.filter((task) => !this.statuses[task]),
        factsOf,
      );
      await setImmediate();
      stopped.throwIfAborted();
    }
  }

  /** `factsOf` gives a task as it is listed, and undefined for one that is not. */
  async #see(tasks: number[], factsOf: (stored: StoredTask) => TaskDescription | undefined): Promise<void> {
    const { database, run, keying, retriesFailed } = this.options;
    await forEachConcurrently(readStoredTasks(database, run.id, tasks), async (stored) => {
      const { task, state } = stored;
      const facts = factsOf(stored);
      if (facts) this.statuses[task] = state === 'done' ? DONE : state === 'waiting' || retriesFailed ? OPEN : ENDED;
      const difference =
        facts && compareWithInput(stored, { input: facts.input, taskOptions: facts.taskOptions }, keying);
      if (state !== 'done') return this.#seeUnfinished(stored, difference !== undefined);
      const shared = mostPressing([this.#runCause, this.checker.findSharedCause(stored)]);
      const own = facts && (await this.checker.checkTask(stored, facts));
      if (own?.restamped) this.restamped.set(task, own.restamped);
      this.causes[task] = mostPressing([difference && DIFFERENCES[difference], own?.cause, shared]);
    });
  }

  async #seeUnfinished(
    { task, state, attemptId: lastAttemptId, stamps: json }: StoredTask,
    isAltered: boolean,
  ): Promise<void> {
    const attemptId = this.#underWay.get(task);
    if (this.statuses[task] === OPEN) this.causes[task] = state === 'failed' ? FAILED : UNFINISHED;
    if (this.statuses[task] !== OPEN || (attemptId === undefined && lastAttemptId === 0)) return;
    this.#begun.add(task);
    const stamps = attemptId === undefined ? parseStamps(json) : this.#stamps.readOwn(attemptId);
    const fixed = stamps.filter((stamped) => (this.keepsProgress ? stamped.role === 'input' : !mayBeWritten(stamped)));
    if (isAltered || (await this.checker.hasAnyChanged(fixed))) this.losingProgress.push(task);
  }

  /** A task that runs makes all that come after it run too. The stored edges serve, since new ones are a cause anyway. */
  #followDependencies(): void {
    const { database, run } = this.options;
    const isToRun = (task: number): boolean => this.statuses[task] !== 0 && this.makesRun(this.causes[task]);
    if (!this.causes.some((_, task) => isToRun(task)) || !hasDependencies(database, run.id)) return;
    for (const task of findDownstreamTasks(database, run.id, isToRun)) {
      if (this.#begun.has(task)) this.losingProgress.push(task);
      this.#begun.delete(task);
      if (!this.makesRun(this.causes[task])) this.causes[task] = DOWNSTREAM;
    }
  }
}
