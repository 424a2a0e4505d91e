/**
 * The tasks of a run that is being worked on, and their totals.
 *
 * Each reading of the input is a listing, which gives its tasks positions before all earlier ones. Until the input has
 * ended, tasks of the previous listing that have not turned up stay in the stored totals and follow in order, so a
 * crash hides nothing.
 *
 * An adopted attempt may end before its task is listed. Such a task counts where it stands at that moment, is noted
 * in `endedEarly`, and is from then on like one that ended under an earlier coordinator.
 */
import type { Assignment, EndedAttempt } from '../../model/attempt.ts';
import { printable } from '../../model/bytes.ts';
import { inputError } from '../../model/errors.ts';
import type { Input, InputBatch, TaskIdentity } from '../../model/input.ts';
import type { MergeRecord } from '../../model/merge.ts';
import type { OnChange } from '../../model/prerequisites.ts';
import { classifyRequest, type TaskOptions } from '../../model/resources.ts';
import { type Activity, countOpen, type Ending, type OpenTask, type RunId, type Totals } from '../../model/run.ts';
import type { Database, InTransaction, SqlValue } from '../engine/database.ts';
import { compareWithInput, readStoredTasks, type StoredTask } from '../read/continuation.ts';
import type { StoredRun } from '../read/runs.ts';
import type { StoreReader } from '../read/store-reader.ts';
import { StatisticsWriter } from '../statistics.ts';
import { type RunChanges, writeRunChanges } from './changes.ts';
import type { Checkpoints } from './checkpoints.ts';
import { InputMatcher } from './input-matcher.ts';
import { markOutdated, reopenTasks, saveLatestInput } from './reopen.ts';
import { OPEN_TASK, TaskLoader, withTerms } from './task-loader.ts';

const POSITIONS_PER_LISTING = 2 ** 32;
const SHUFFLE_RANKS = 2 ** 48;

const noTasks = (): Totals => ({ total: 0, done: 0, failed: 0, skipped: 0 });

export class RunWriter {
  readonly id: RunId;
  readonly checkpoints: Checkpoints;
  readonly #database: Database;
  readonly #write: InTransaction;
  readonly #shuffle: boolean;
  /** Of the tasks that are being run, which are those at positions from `from` up to but not including `end`. */
  totals: Totals;
  firstPosition: number;
  endPosition: number;
  inputOpen = false;
  /** Nothing is loaded until the input has ended. */
  awaitsWholeInput = false;
  meanInputChars = 0;
  /** If set, it collects attempts as they are stored, for a reader that keeps up and would rather not read them back. */
  recentAttempts: { after: number; attempts: EndedAttempt[] }[] | undefined;
  readonly endedBeforeRead = new Set<number>();
  /** How many done tasks the input has listed again. */
  matchedDoneCount = 0;
  /** It is called once, in the transaction that stores the first success of this writer's time. */
  onFirstSuccess: (() => void) | undefined;
  #inputComplete: boolean;
  #leftover = noTasks();
  #listedTo: number;
  #listing: { matcher: InputMatcher; keying: TaskIdentity; onChange: OnChange; wasComplete: boolean } | undefined;
  #adopted = new Set<number>();
  #lastTask: number;
  #longestInput = 0;
  #longestResult = 0;
  #digester: StatisticsWriter | undefined;
  readonly #run: StoredRun;
  #loader: TaskLoader | undefined;

  constructor(database: Database, write: InTransaction, run: StoredRun, checkpoints: Checkpoints) {
    this.checkpoints = checkpoints;
    this.id = run.id;
    this.#run = run;
    this.#database = database;
    this.#write = write;
    this.#shuffle = run.spec.shuffle;
    this.totals = { total: run.total, done: run.done, failed: run.failed, skipped: run.skipped };
    this.endPosition = this.#listedTo = run.endPosition;
    this.#inputComplete = run.inputComplete === 1;
    const of = (aggregate: string): number =>
      Number(database.value(`SELECT ${aggregate} FROM tasks WHERE run = ?`, run.id));
    this.#lastTask = of('max(task)');
    this.firstPosition = Math.min(this.endPosition, of('min(position)'));
  }

  get waiting(): number {
    return countOpen(this.totals);
  }

  /** The fewest that could be waiting once this listing has `total` tasks, if all the other stored ones are done. */
  minWaitingAtTotal(total: number): number {
    return this.waiting + Math.max(0, total - this.#lastTask);
  }

  get hasEverHadTasks(): boolean {
    return this.#lastTask > 0;
  }

  /** For a run that anyone could look at. */
  keepDigest(pool: StoreReader): void {
    this.#write(() => (this.#digester = new StatisticsWriter(pool, this.#run)));
  }

  saveDigest(): void {
    if (this.#digester?.isDue) this.#write(() => this.#digester?.save());
  }

  /** `surveyed` is the matcher of a survey, which has matched the first batches. `onChange` holds for the others. */
  async beginInput(keying: TaskIdentity, surveyed?: InputMatcher, onChange: OnChange = 'refuse'): Promise<void> {
    const matcher = surveyed ?? new InputMatcher(this.#database, this.id, keying);
    this.#listing = { matcher, keying, onChange, wasComplete: this.#inputComplete };
    this.#leftover = this.totals;
    this.totals = noTasks();
    this.firstPosition = this.endPosition =
      (Math.floor(this.firstPosition / POSITIONS_PER_LISTING) - 1) * POSITIONS_PER_LISTING;
    this.#loader = new TaskLoader(this.#database, this.id, { listedFrom: this.firstPosition });
    this.awaitsWholeInput = this.#shuffle;
    this.#inputComplete = false;
    this.inputOpen = true;
    this.#write(() => {
      this.#digester?.forgetFailures();
      this.#save();
    });
    if (this.hasEverHadTasks && !surveyed) await matcher.indexStoredTasks(this.#listedTo);
  }

  /** Done tasks are kept as they are; failed, waiting and new ones will run. */
  addInputs(batch: InputBatch): void {
    const { inputs, affinities, taskOptions, needsWholeInput: isHeld = false } = batch;
    this.awaitsWholeInput ||= isHeld;
    this.#write(() => {
      const done = new Set<number>();
      const matches = this.#match(batch, done);
      for (const { length } of inputs) this.#longestInput = Math.max(this.#longestInput, length);
      this.totals.total += inputs.length;
      if (matches.size === 0 && !affinities && !taskOptions && !this.#shuffle) this.#append(inputs);
      else this.#merge(batch, matches, done);
      this.#save();
    });
  }

  /** The input has ended. Tasks that it did not list drop out, but stay stored in case they come back. */
  endInput(): Totals {
    const dropped = this.#leftover;
    this.#listedTo = this.endPosition;
    this.#leftover = noTasks();
    this.#inputComplete = true;
    this.inputOpen = this.awaitsWholeInput = false;
    this.#write(() => this.#save());
    return dropped;
  }

  retryFailed(): void {
    this.#write(() => {
      const reset = "UPDATE tasks SET state = 'waiting', failures = 0, losses = 0";
      this.#database.run(
        `${reset} WHERE run = ? AND position < ? AND state IN ('failed', 'skipped')`,
        this.id,
        this.endPosition,
      );
      this.totals.failed = this.totals.skipped = 0;
      this.#digester?.forgetFailures();
      this.#save();
    });
  }

  /** Of the tasks that are not done, before any is loaded. */
  dropTaskOptions(names: string[]): void {
    const rest = "FROM tasks WHERE run = ? AND task > ? AND state != 'done' AND kind != '' ORDER BY task LIMIT 4096";
    for (let after: number | undefined = 0; after !== undefined; ) {
      type Row = { task: number; taskOptions: string };
      const page: Row[] = this.#database.rows<Row>({ task: 'task', taskOptions: 'terms' }, rest, this.id, after);
      const rows = page.map(({ task, taskOptions }) => {
        const left = Object.fromEntries(
          Object.entries(JSON.parse(taskOptions)).filter(([name]) => !names.includes(name)),
        );
        return [this.id, task, classifyRequest(left), JSON.stringify(left)];
      });
      const sql =
        'UPDATE tasks SET kind = column3, terms = column4 FROM (VALUES ?) WHERE run = column1 AND task = column2';
      this.#write(() => this.#database.runForRows(sql, rows));
      after = page.at(-1)?.task;
    }
  }

  /** The kinds of which the store has more waiting tasks, with how many. */
  get backlog(): Map<string, number> {
    return (this.#loader ??= new TaskLoader(this.#database, this.id, { end: this.endPosition })).backlog;
  }

  /** The next waiting tasks of a kind, in order of execution. */
  load(kind: string, most: number): OpenTask[] {
    const bounds = { end: this.endPosition, ranksArePositions: this.#listing !== undefined && !this.#shuffle };
    return this.#loader?.load(kind, most, bounds) ?? [];
  }

  /** What an earlier coordinator had handed out. Attempts that another had overtaken are forgotten. */
  adoptAssignments(): (Assignment & OpenTask)[] {
    const overtaken = "(SELECT state FROM tasks t WHERE t.run = s.run AND t.task = s.task) != 'waiting'";
    this.#write(() => this.#database.run(`DELETE FROM assignments AS s WHERE run = ? AND ${overtaken}`, this.id));
    const held = this.#database.rows<Assignment & OpenTask>(
      { ...OPEN_TASK, attemptId: 's.ticket', run: 's.run', attempt: 's.attempt', worker: 's.worker' },
      `FROM assignments s CROSS JOIN tasks t ON t.run = s.run AND t.task = s.task
       WHERE s.run = ? AND t.state = 'waiting' ORDER BY s.ticket`,
      this.id,
    );
    this.#adopted = new Set(held.map(({ task }) => task));
    return withTerms(held);
  }

  dropAssignments(): void {
    this.#write(() => this.#database.run('DELETE FROM assignments WHERE run = ?', this.id));
  }

  /** Part of a transaction. Attempts are numbered on from `lastAttempt`. */
  apply(changes: RunChanges, lastAttempt: number): void {
    writeRunChanges(this.#database, this.id, changes, lastAttempt);
    for (const { task } of changes.checkpoints) this.checkpoints.noteStored(task);
    for (const attempt of changes.attempts) this.#count(attempt);
    if (changes.attempts.length > 0) this.recentAttempts?.push({ after: lastAttempt, attempts: changes.attempts });
    this.#digester?.add(changes.attempts, lastAttempt, changes.endings.length > 0);
    for (const { ending } of changes.endings) this.#end(ending);
    if (changes.attempts.length + changes.endings.length > 0) this.#save();
  }

  /** Part of a transaction. */
  noteSuccess(attempts: EndedAttempt[]): void {
    if (!this.onFirstSuccess || !attempts.some(({ leaves }) => leaves?.state === 'done')) return;
    this.onFirstSuccess();
    this.onFirstSuccess = undefined;
  }

  #count({ task, leaves, unconfirmed, outcome }: EndedAttempt): void {
    this.#longestResult = Math.max(this.#longestResult, (outcome.result ?? outcome.steps)?.length ?? 0);
    if (leaves?.state === 'done') this.checkpoints.dropValue(task);
    if (!leaves || leaves.state === 'waiting') return;
    const sql = 'SELECT position FROM tasks WHERE run = ? AND task = ?';
    const position = unconfirmed ? Number(this.#database.value(sql, this.id, task)) : this.firstPosition;
    if (position < this.endPosition) {
      this.totals[leaves.state]++;
      return;
    }
    if (position < this.#listedTo) this.#leftover[leaves.state]++;
    this.endedBeforeRead.add(task);
  }

  #save(): void {
    const sum = (count: keyof Totals): number => this.totals[count] + this.#leftover[count];
    this.#database.run(
      `UPDATE runs SET total = ?, done = ?, failed = ?, skipped = ?, listed_to = ?, input_complete = ?,
         longest_input = max(longest_input, ?), longest_result = max(longest_result, ?), updated_at = ?
       WHERE id = ?`,
      sum('total'),
      sum('done'),
      sum('failed'),
      sum('skipped'),
      this.#listedTo,
      Number(this.#inputComplete),
      this.#longestInput,
      this.#longestResult,
      Date.now(),
      this.id,
    );
  }

  saveActivity(activity: Activity): void {
    this.#write(() =>
      this.#database.run('UPDATE runs SET activity = ? WHERE id = ?', JSON.stringify(activity), this.id),
    );
  }

  saveMerge(merge: MergeRecord): void {
    this.#write(() => this.#database.run('UPDATE runs SET merge = ? WHERE id = ?', JSON.stringify(merge), this.id));
  }

  #end(ending: Ending): void {
    // Input that was bad from the start has changed nothing.
    if (ending.kind === 'badInput' && this.totals.total === 0)
      this.#inputComplete = this.#listing?.wasComplete ?? false;
    this.#database.run('UPDATE runs SET ending = ?, activity = NULL WHERE id = ?', JSON.stringify(ending), this.id);
  }

  /** New tasks in order are stored from one text. */
  #append(inputs: Input[]): void {
    const [task, position] = [this.#lastTask + 1, this.endPosition];
    const sql =
      'INSERT INTO tasks (run, task, position, rank, input) SELECT ?1, ?2 + key, ?3 + key, ?3 + key, value FROM json_each(?4)';
    this.#database.run(sql, this.id, task, position, JSON.stringify(inputs));
    this.#lastTask += inputs.length;
    this.endPosition += inputs.length;
    this.#loader?.noteAppended(position, task, inputs);
  }

  #merge(
    { inputs, affinities, taskOptions: allOptions }: InputBatch,
    matches: Map<number, number>,
    done: Set<number>,
  ): void {
    const fresh: SqlValue[][] = [];
    const known: SqlValue[][] = [];
    for (const [index, input] of inputs.entries()) {
      const position = this.endPosition++;
      const rank = this.#shuffle ? position + Math.floor(Math.random() * SHUFFLE_RANKS) : position;
      const task = matches.get(index) ?? ++this.#lastTask;
      const { id = null, ...taskOptions } = allOptions?.[index] ?? {};
      const kind = classifyRequest(taskOptions);
      const json = Object.keys(taskOptions).length > 0 ? JSON.stringify(taskOptions) : null;
      const row = [
        this.id,
        task,
        position,
        rank,
        input,
        affinities?.[index] ?? null,
        kind,
        0 - (taskOptions.priority ?? 0),
        id,
        json,
      ];
      (matches.has(index) ? known : fresh).push(row);
      if (!done.has(task)) this.#loader?.noteListed(kind, task, taskOptions.priority);
    }
    this.#database.runForRows(
      'INSERT INTO tasks (run, task, position, rank, input, affinity, kind, lateness, id, terms) VALUES ?',
      fresh,
    );
    this.#database.runForRows(
      `UPDATE tasks SET position = column3, rank = column4, affinity = column6,
           kind = column7, lateness = column8, id = column9, terms = column10,
           input = iif(state = 'done', input, column5),
           failures = iif(state = 'failed', 0, failures), losses = iif(state = 'failed', 0, losses),
           state = iif(state = 'done', state, 'waiting')
         FROM (VALUES ?) WHERE run = column1 AND task = column2`,
      known,
    );
  }

  /** The stored task for each input that has one, by the input's index. They leave the previous listing's totals, and those that are done join `done`. */
  #match({ inputs, taskOptions, matches: surveyed }: InputBatch, done: Set<number>): Map<number, number> {
    const matches = surveyed ?? this.#listing?.matcher.match(inputs) ?? new Map<number, number>();
    if (matches.size === 0) return matches;
    const { explicitKey: byKey } = this.#listing?.keying ?? {};
    const indexes = new Map([...matches].map(([index, task]) => [task, index]));
    for (const stored of readStoredTasks(this.#database, this.id, [...indexes.keys()])) {
      const { task, position, state } = stored;
      const index = indexes.get(task) ?? 0;
      const input = inputs[index] ?? stored.input;
      const changed = state !== 'done' && (byKey?.differs(stored.input, input) ?? false);
      if (changed && state === 'waiting' && this.#adopted.has(task)) {
        // A worker may be running it with its old values, so the new ones make a task of their own.
        matches.delete(index);
        continue;
      }
      if (state === 'done' && (surveyed || this.#staysDone(stored, input, taskOptions?.[index]))) {
        done.add(task);
        this.totals.done++;
        this.matchedDoneCount++;
        if (byKey && input !== (stored.latestInput ?? stored.input))
          saveLatestInput(this.#database, this.id, task, input === stored.input ? null : input);
      } else {
        this.endedBeforeRead.delete(task);
        if (changed) this.checkpoints.drop(task);
      }
      if (position >= this.#listedTo) continue;
      this.#leftover.total--;
      if (state !== 'waiting') this.#leftover[state]--;
    }
    return matches;
  }

  /** Deals with a done task whose input came too late for the survey, as from a slow pipe. */
  #staysDone(stored: StoredTask, input: Input, taskOptions: TaskOptions | null | undefined): boolean {
    const { keying, onChange } = this.#listing ?? {};
    const difference = keying && compareWithInput(stored, { input, taskOptions }, keying);
    if (difference === undefined) return true;
    if (difference === 'command' && onChange === 'refuse') {
      throw inputError(
        `the command or variables of finished task ${stored.task} have changed: ${printable(input, 200)}`,
        'Add --update to run such tasks again, or --keep-done to keep their results.',
      );
    }
    markOutdated(this.#database, this.id, [[stored.task, 'its description changed']]);
    if (difference === 'command' && onChange === 'keepDone') return true;
    reopenTasks(this.#database, this.id, [stored.task]);
    return false;
  }
}
