/**
 * The run writer stores the tasks of a live run, and keeps their totals.
 *
 * Each reading of the input gives its tasks positions before all earlier ones. Until the input has ended, tasks of the
 * previous reading that have not turned up stay in the stored totals and follow in order, so a crash hides nothing.
 *
 * An adopted attempt may end before its task is read. Such a task counts where it stands at that moment, is noted in
 * `endedBeforeRead`, and is from then on like one that ended under an earlier coordinator.
 */

import type { Assignment, EndedAttempt } from '../../model/attempt.ts';
import { invariant } from '../../model/errors.ts';
import type { Input, InputBatch, TaskIdentity } from '../../model/input.ts';
import type { MergeRecord } from '../../model/merge.ts';
import type { PeakSums } from '../../model/peaks.ts';
import type { OnChange } from '../../model/prerequisites.ts';
import { classifyRequest } from '../../model/resources.ts';
import type { RunSpec, StoredTaskState } from '../../model/run.ts';
import { type Activity, countOpen, type Ending, type OpenTask, type RunId, type TaskTotals } from '../../model/run.ts';
import type { Database, InTransaction } from '../engine/database.ts';
import { jsonColumn } from '../engine/database.ts';
import type { StoreEngine } from '../engine/store-engine.ts';
import type { StoredRun } from '../read/runs.ts';
import type { StoreReader } from '../read/store-reader.ts';
import { StatisticsWriter } from '../statistics.ts';
import { type RunChanges, writeRunChanges } from './changes.ts';
import { Checkpoints } from './checkpoints.ts';
import { encodeKey, InputMatcher } from './input-matcher.ts';
import { InputReading } from './input-reading.ts';
import { countAssignedAttempts, reopenTasks } from './reopen.ts';
import { OPEN_TASK, parseTaskOptions, TaskLoader } from './task-loader.ts';
import { dropTaskOptions, type TaskRow, writeTaskRows } from './task-rows.ts';

const POSITIONS_PER_READING = 2 ** 32;
const SHUFFLE_RANKS = 2 ** 48;

const noTasks = (): TaskTotals => ({ total: 0, done: 0, failed: 0, skipped: 0, cancelled: 0 });

export class RunWriter {
  readonly id: RunId;
  readonly checkpoints: Checkpoints;
  readonly #database: Database;
  readonly #write: InTransaction;
  /** The totals count the tasks at positions from `firstPosition` up to but not including `endPosition`. */
  totals: TaskTotals;
  firstPosition: number;
  endPosition: number;
  inputOpen = false;
  /** True if no task may be loaded until the input has ended. */
  awaitsWholeInput = false;
  meanInputChars = 0;
  /** Nobody else reads the totals of such a run while it is live, so most commits need not store them. */
  isUnnamed = false;
  /** If set, this collects attempts as they are stored, so that a reader that keeps up need not read them back. */
  recentAttempts: { after: number; attempts: EndedAttempt[] }[] | undefined;
  readonly endedBeforeRead = new Set<number>();
  /** This many done tasks have turned up in the input again. */
  matchedDoneCount = 0;
  /** True once a task has got its outcome, or has saved a checkpoint, under this writer. */
  hasProgressed = false;
  /** This hook is called once, in the transaction that stores this writer's first success. */
  onFirstSuccess: (() => void) | undefined;
  #inputComplete: boolean;
  #unmatchedTotals = noTasks();
  #storedEndPosition: number;
  #reading: InputReading | undefined;
  #wasInputComplete = false;
  #adopted = new Set<number>();
  #lastTask: number;
  #longestInput = 0;
  #longestResult = 0;
  /** This is the sum of those two lengths when they were last stored. Readers size their pages by it. */
  #savedLongest = 0;
  #statistics: StatisticsWriter | undefined;
  readonly #run: StoredRun;
  #loader: TaskLoader | undefined;

  constructor({ database, transaction, folder }: StoreEngine, run: StoredRun) {
    this.checkpoints = new Checkpoints(database, folder, run.id);
    this.id = run.id;
    this.#run = run;
    this.#database = database;
    this.#write = transaction;
    this.totals = {
      total: run.total,
      done: run.done,
      failed: run.failed,
      skipped: run.skipped,
      cancelled: run.cancelled,
    };
    this.endPosition = this.#storedEndPosition = run.endPosition;
    this.#inputComplete = run.inputComplete === 1;
    const select = (aggregate: string): number =>
      Number(database.value(`SELECT ${aggregate} FROM tasks WHERE run = ?`, run.id));
    this.#lastTask = select('max(task)');
    this.firstPosition = Math.min(this.endPosition, select('min(position)'));
  }

  get waiting(): number {
    return countOpen(this.totals);
  }

  /** Gives the fewest tasks that could be waiting once `total` are read, which is if all other stored ones are done. */
  minWaitingAtTotal(total: number): number {
    return this.waiting + Math.max(0, total - this.#lastTask);
  }

  get hasEverHadTasks(): boolean {
    return this.#lastTask > 0;
  }

  get ranksArePositions(): boolean {
    return this.#reading !== undefined && !this.#run.spec.shuffle;
  }

  /** Statistics are kept only for a run that somebody could watch. */
  keepStatistics(store: StoreReader, isResumed = true): void {
    this.#write(() => {
      this.#statistics = new StatisticsWriter(store, this.#run, isResumed);
    });
  }

  /** Gives the peaks of the tasks that have succeeded so far, if the run has statistics. */
  copyPeaks(): PeakSums | undefined {
    return this.#statistics && { ...this.#statistics.peaks };
  }

  saveStatistics(): void {
    if (this.#statistics?.isDue) this.#write(() => this.#statistics?.save());
  }

  /** `planned` is a continuation plan's matcher, which has matched the first batches. `onChange` is for the rest. */
  async beginInput(
    identity: TaskIdentity,
    planned?: InputMatcher,
    { onChange = 'refuse', leavesFailed = false }: { onChange?: OnChange; leavesFailed?: boolean } = {},
  ): Promise<void> {
    const matcher = planned ?? new InputMatcher(this.#database, this.id, identity);
    this.#reading = new InputReading({
      database: this.#database,
      run: this.#run,
      checkpoints: this.checkpoints,
      matcher,
      identity,
      onChange,
      leavesFailed,
    });
    this.#wasInputComplete = this.#inputComplete;
    this.#unmatchedTotals = this.totals;
    this.totals = noTasks();
    this.firstPosition = (Math.floor(this.firstPosition / POSITIONS_PER_READING) - 1) * POSITIONS_PER_READING;
    this.endPosition = this.firstPosition;
    this.#loader = new TaskLoader(this.#database, this.id, { firstPosition: this.firstPosition });
    this.awaitsWholeInput = this.#run.spec.shuffle;
    this.#inputComplete = false;
    this.inputOpen = true;
    this.#write(() => {
      if (!leavesFailed) this.#statistics?.forgetFailures();
      this.#saveTotals();
    });
    if (this.hasEverHadTasks && !planned) await matcher.indexStoredTasks(this.#storedEndPosition);
  }

  /** Done tasks are kept as they are; failed, waiting and new ones will run. */
  addInputs(batch: InputBatch): void {
    const { inputs, taskOptions, needsWholeInput = false } = batch;
    this.awaitsWholeInput ||= needsWholeInput;
    this.#write(() => {
      const { matches, settled } = this.#match(batch);
      for (const { length } of inputs) this.#longestInput = Math.max(this.#longestInput, length);
      this.totals.total += inputs.length;
      if (matches.size === 0 && !taskOptions && !this.#run.spec.shuffle) this.#appendPlain(inputs);
      else this.#appendEach(batch, matches, settled);
      this.#saveKeys(inputs, this.#reading?.options.identity);
      this.#saveTotalsIfNeeded();
    });
  }

  /** Tasks that the input lacked drop out, but stay stored in case they come back. Gives their totals. */
  endInput(): TaskTotals {
    const dropped = this.#unmatchedTotals;
    this.#storedEndPosition = this.endPosition;
    this.#unmatchedTotals = noTasks();
    this.#inputComplete = true;
    this.inputOpen = this.awaitsWholeInput = false;
    this.#write(() => {
      if (this.#hasKeys) this.#reading?.options.matcher.dropUnseenKeys();
      if (this.#reading?.options.leavesFailed) this.#statistics?.recountFailures(this.firstPosition, this.endPosition);
      this.#saveTotals();
    });
    return dropped;
  }

  /** Stores new tasks behind all the others, whether or not the input is still being read. */
  addTasks(batch: InputBatch, identity: TaskIdentity): void {
    const { inputs } = batch;
    // A run whose first reading was cut off ends at position 0, which the queries take for none.
    this.endPosition ||= 1;
    this.#write(() => {
      if (this.inputOpen) this.#reading?.options.matcher.refuseRepeats(inputs);
      const firstTask = this.#lastTask + 1;
      for (const { length } of inputs) this.#longestInput = Math.max(this.#longestInput, length);
      this.totals.total += inputs.length;
      this.#appendEach(batch, new Map(), new Set(), () => SHUFFLE_RANKS);
      this.#saveKeys(inputs, identity);
      this.#database.run(
        'INSERT INTO added_tasks SELECT run, task FROM tasks WHERE run = ? AND task >= ?',
        this.id,
        firstTask,
      );
      if (!this.inputOpen) this.#storedEndPosition = this.endPosition;
      this.#saveTotals();
    });
  }

  /** Makes tasks of the present input wait again, whatever their states. `rewind` must follow. */
  reopen(tasks: { task: number; state: StoredTaskState }[]): void {
    const numbers = tasks.map(({ task }) => task);
    this.#write(() => {
      countAssignedAttempts(this.#database, this.id, numbers);
      reopenTasks(this.#database, this.id, numbers);
      for (const { task, state } of tasks) {
        if (state !== 'waiting') this.totals[state]--;
        this.endedBeforeRead.delete(task);
      }
      if (tasks.some(({ state }) => state === 'failed')) this.recountFailures();
      this.#saveTotals();
    });
  }

  /** Has the waiting tasks loaded again from the first. */
  rewind(): void {
    this.#loader = undefined;
  }

  saveSpec(spec: RunSpec): void {
    this.#write(() => this.#database.run('UPDATE runs SET spec = ? WHERE id = ?', JSON.stringify(spec), this.id));
  }

  /** Call this when some of the failed tasks have been reopened. */
  recountFailures(): void {
    this.#write(() => this.#statistics?.recountFailures(this.firstPosition, this.endPosition));
  }

  retryFailed(): void {
    this.#write(() => {
      const sql = `UPDATE tasks SET state = 'waiting', failures = 0, losses = 0
        WHERE run = ? AND position < ? AND state IN ('failed', 'skipped')`;
      this.#database.run(sql, this.id, this.endPosition);
      this.totals.failed = this.totals.skipped = 0;
      this.#statistics?.forgetFailures();
      this.#saveTotals();
    });
  }

  /** Removes options from the tasks that are not done. It must be called before any task is loaded. */
  dropTaskOptions(names: string[]): void {
    dropTaskOptions(this.#database, this.#write, this.id, names);
  }

  /** Gives the resource classes of which the store has more waiting tasks, with how many. */
  get backlog(): Map<string, number> {
    this.#loader ??= new TaskLoader(this.#database, this.id, { end: this.endPosition });
    return this.#loader.backlog;
  }

  /** Gives the next waiting tasks of a resource class, in order of execution. */
  load(resourceClass: string, most: number): OpenTask[] {
    const bounds = { end: this.endPosition, ranksArePositions: this.ranksArePositions };
    return this.#loader?.load(resourceClass, most, bounds) ?? [];
  }

  /** Gives those of the tasks that wait, without inputs, to be ended at once. Some `wereLoaded` before, and then blocked. */
  loadChosen(tasks: number[], wereLoaded: Set<number>): OpenTask[] {
    return this.#loader?.loadChosen(tasks, wereLoaded) ?? [];
  }

  /** Gives what an earlier coordinator had handed out. Attempts that another had overtaken are forgotten. */
  adoptAssignments(): (Assignment & OpenTask)[] {
    const overtaken = "(SELECT state FROM tasks t WHERE t.run = s.run AND t.task = s.task) != 'waiting'";
    this.#write(() => this.#database.run(`DELETE FROM assignments AS s WHERE run = ? AND ${overtaken}`, this.id));
    const columns = {
      ...OPEN_TASK,
      attemptId: 's.ticket',
      run: 's.run',
      attempt: 's.attempt',
      worker: 's.worker',
      startedAtMs: 's.started_at',
      partners: jsonColumn<Assignment['partners']>('s.partners'),
    };
    const rest = `FROM assignments s CROSS JOIN tasks t ON t.run = s.run AND t.task = s.task
      WHERE s.run = ? AND t.state = 'waiting' ORDER BY s.ticket`;
    const assignments = this.#database.rows<Assignment & OpenTask>(columns, rest, this.id);
    this.#adopted = new Set(assignments.map(({ task }) => task));
    return parseTaskOptions(assignments);
  }

  dropAssignments(): void {
    this.#write(() => this.#database.run('DELETE FROM assignments WHERE run = ?', this.id));
  }

  /** The caller must have begun a transaction. Attempts get the rows after `lastRow`. */
  apply(changes: RunChanges, lastRow: number): void {
    writeRunChanges(this.#database, this.id, changes, lastRow);
    for (const { task } of changes.checkpoints) this.checkpoints.noteStored(task);
    this.hasProgressed ||= changes.checkpoints.length > 0;
    for (const attempt of changes.attempts) this.#countAttempt(attempt);
    if (changes.attempts.length > 0) this.recentAttempts?.push({ after: lastRow, attempts: changes.attempts });
    this.#statistics?.add(changes.attempts, lastRow, changes.endings.length > 0);
    for (const { ending } of changes.endings) this.#saveEnding(ending);
    if (changes.endings.length > 0) this.#saveTotals();
    else if (changes.attempts.length > 0) this.#saveTotalsIfNeeded();
  }

  /** The caller must have begun a transaction. */
  noteSuccess(attempts: EndedAttempt[]): void {
    if (!this.onFirstSuccess || !attempts.some(({ leaves }) => leaves?.state === 'done')) return;
    this.onFirstSuccess();
    this.onFirstSuccess = undefined;
  }

  #countAttempt({ task, leaves, unconfirmed, outcome }: EndedAttempt): void {
    this.#longestResult = Math.max(this.#longestResult, (outcome.result ?? outcome.steps)?.length ?? 0);
    if (leaves?.state === 'done') this.checkpoints.dropValue(task);
    this.hasProgressed ||= outcome.checkpointed;
    if (!leaves || leaves.state === 'waiting') return;
    this.hasProgressed = true;
    const sql = 'SELECT position FROM tasks WHERE run = ? AND task = ?';
    const position = unconfirmed ? Number(this.#database.value(sql, this.id, task)) : this.firstPosition;
    if (position < this.endPosition) {
      this.totals[leaves.state]++;
      return;
    }
    if (position < this.#storedEndPosition) this.#unmatchedTotals[leaves.state]++;
    this.endedBeforeRead.add(task);
  }

  /** Only a run that can be added to needs its keys stored. */
  get #hasKeys(): boolean {
    const { key, inputOptions } = this.#run.spec;
    return key !== null && Boolean(inputOptions);
  }

  #saveKeys(inputs: Input[], identity: TaskIdentity | undefined): void {
    if (!this.#hasKeys || !identity) return;
    const keys = JSON.stringify(inputs.map((input) => encodeKey(identity, input)));
    this.#database.run('INSERT OR IGNORE INTO task_keys SELECT ?, value FROM json_each(?)', this.id, keys);
  }

  #saveTotalsIfNeeded(): void {
    if (!this.isUnnamed || this.#longestInput + this.#longestResult > this.#savedLongest) this.#saveTotals();
  }

  #saveTotals(): void {
    this.#savedLongest = this.#longestInput + this.#longestResult;
    const sum = (count: keyof TaskTotals): number => this.totals[count] + this.#unmatchedTotals[count];
    const sql = `UPDATE runs SET total = ?, done = ?, failed = ?, skipped = ?, cancelled = ?, listed_to = ?, input_complete = ?,
      longest_input = max(longest_input, ?), longest_result = max(longest_result, ?), updated_at = ? WHERE id = ?`;
    const totals = [sum('total'), sum('done'), sum('failed'), sum('skipped'), sum('cancelled')];
    const input = [this.#storedEndPosition, Number(this.#inputComplete), this.#longestInput];
    this.#database.run(sql, ...totals, ...input, this.#longestResult, Date.now(), this.id);
  }

  saveActivity(activity: Activity): void {
    const sql = 'UPDATE runs SET activity = ? WHERE id = ?';
    this.#write(() => this.#database.run(sql, JSON.stringify(activity), this.id));
  }

  saveMerge(merge: MergeRecord): void {
    this.#write(() => this.#database.run('UPDATE runs SET merge = ? WHERE id = ?', JSON.stringify(merge), this.id));
  }

  #saveEnding(ending: Ending): void {
    // Input that was bad from the start has changed nothing.
    if (ending.kind === 'badInput' && this.totals.total === 0) this.#inputComplete = this.#wasInputComplete;
    this.#database.run('UPDATE runs SET ending = ?, activity = NULL WHERE id = ?', JSON.stringify(ending), this.id);
  }

  /** New tasks that are in order and have no options are stored from one text. */
  #appendPlain(inputs: Input[]): void {
    const sql = `INSERT INTO tasks (run, task, position, rank, input)
      SELECT ?1, ?2 + key, ?3 + key, ?3 + key, value FROM json_each(?4)`;
    this.#database.run(sql, this.id, this.#lastTask + 1, this.endPosition, JSON.stringify(inputs));
    this.#loader?.noteAppended(this.endPosition, this.#lastTask + 1, inputs);
    this.#lastTask += inputs.length;
    this.endPosition += inputs.length;
  }

  /** In a shuffled run, `shuffle` says how far a task's rank is beyond its position. */
  #appendEach(
    { inputs, taskOptions }: InputBatch,
    matches: Map<number, number>,
    settled: Set<number>,
    shuffle = (): number => Math.floor(Math.random() * SHUFFLE_RANKS),
  ): void {
    const rows = inputs.map((input, index): TaskRow => {
      const isNew = !matches.has(index);
      if (isNew) this.#lastTask++;
      const task = matches.get(index) ?? this.#lastTask;
      const position = this.endPosition + index;
      const rank = this.#run.spec.shuffle ? position + shuffle() : position;
      const options = taskOptions?.[index] ?? {};
      const resourceClass = classifyRequest(options);
      if (!settled.has(task)) this.#loader?.noteAdded(resourceClass, task, options.priority);
      return { isNew, isSettled: settled.has(task), task, position, rank, input, options, resourceClass };
    });
    this.endPosition += inputs.length;
    writeTaskRows(this.#database, this.id, rows);
  }

  /** Moves the batch's stored tasks from the previous reading's totals to these. The `settled` ones keep their outcomes. */
  #match(batch: InputBatch): { matches: Map<number, number>; settled: Set<number> } {
    invariant(this.#reading, () => 'the input has not been begun');
    const { matches, relistings } = this.#reading.match(batch, this.#adopted);
    const settled = new Set<number>();
    for (const { stored, state } of relistings) {
      if (state === 'waiting') this.endedBeforeRead.delete(stored.task);
      else {
        settled.add(stored.task);
        this.totals[state]++;
      }
      if (state === 'done') this.matchedDoneCount++;
      if (stored.position >= this.#storedEndPosition) continue;
      this.#unmatchedTotals.total--;
      if (stored.state !== 'waiting') this.#unmatchedTotals[stored.state]--;
    }
    return { matches, settled };
  }
}
