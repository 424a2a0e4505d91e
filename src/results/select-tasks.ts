/**
 * Finds the tasks that a `Choice` stands for, in a live run or a stored one.
 *
 * A word of `--task` is a task's number, or a range of numbers, if the run has those tasks. Any other word is an id,
 * or a value of the run's `--key`.
 */

import { closest, distance } from 'fastest-levenshtein';
import { parsePlain } from '../inputs/placeholders.ts';
import { printable } from '../model/bytes.ts';
import type { Choice } from '../model/choice.ts';
import type { Notify } from '../model/context.ts';
import { DroverError, usageError } from '../model/errors.ts';
import { findCells, type Input, inputToWords, normalizeColumnName } from '../model/input.ts';
import { shellWord } from '../model/quote.ts';
import { TaskSet } from '../model/task-set.ts';
import { fieldWords, render } from '../model/template.ts';
import { Chain } from '../store/chain.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { readRunningAttempts } from '../store/read/attempts.ts';
import { pageOutdatedTasks } from '../store/read/continuation.ts';
import type { StoredRun } from '../store/read/runs.ts';
import type { StoreReader } from '../store/read/store-reader.ts';
import {
  findFirstPosition,
  findTaskById,
  hasTaskIds,
  hasTaskKey,
  isInInput,
  readTaskSummaries,
  readTasksBetween,
  type TaskSummary,
} from '../store/read/tasks.ts';
import { resolveTaskState } from './status.ts';
import { readStoredInput } from './value-json.ts';

type Candidate = Pick<TaskSummary, 'task' | 'input' | 'state'>;
type Range = [first: number, last: number];

const MAX_LOOKED_UP = 4096;
/** A larger run is searched for ids and keys only if `--task` may mean one. */
const MAX_ALWAYS_READ = 100_000;

/**
 * Yields pages of the chosen tasks' numbers, in input order. A page may be empty, so that the caller can let others
 * have a turn. A choice that names an unknown task or column throws before any number is yielded.
 */
export function* selectTasks(store: StoreReader, run: StoredRun, choice: Choice, notify?: Notify): Generator<number[]> {
  yield* new TaskSelector(store, run, choice, notify).pages();
}

/** Returns a check that throws once the run has been given its input anew, which moves its tasks. */
export function guardInputOrder(store: StoreReader, { id, name }: StoredRun): () => void {
  const first = findFirstPosition(store, id);
  return () => {
    if (findFirstPosition(store, id) === first) return;
    throw new DroverError('STORE', `run ${name} was given its input anew while its tasks were being read`, {
      hint: 'Whatever has been printed is incomplete. Repeat the command.',
    });
  };
}

export class TaskSelector {
  readonly #store: StoreReader;
  readonly #run: StoredRun;
  readonly #choice: Choice;
  readonly #notify: Notify;
  readonly #numbers = new Set<number>();
  readonly #ranges: Range[] = [];
  readonly #conditions: { column: string; value: string; readValues: (input: Input) => string[] }[];
  #running = new Set<number>();
  readonly #outdated = new TaskSet();

  constructor(store: StoreReader, run: StoredRun, choice: Choice, notify: Notify = () => {}) {
    this.#store = store;
    this.#run = run;
    this.#choice = choice;
    this.#notify = notify;
    this.#conditions = choice.where.map((where) => {
      const readColumn = this.#createColumnReader(where.column);
      return { ...where, readValues: (input: Input) => readColumn(readStoredInput(store.folder, input)) };
    });
    this.#resolveTasks();
    if (choice.outdated)
      store.read((database) => {
        for (const page of pageOutdatedTasks(database, run.id)) for (const task of page) this.#outdated.add(task);
      });
    this.refresh();
  }

  /** These are the tasks that `--task` names, unless it has a range. */
  get named(): number[] | undefined {
    return this.#numbers.size > 0 && this.#ranges.length === 0 ? [...this.#numbers] : undefined;
  }

  /** Reads again which tasks are running. */
  refresh(): void {
    const matters = this.#choice.states.some((state) => ['running', 'waiting', 'cancelled'].includes(state));
    const { folder } = this.#store;
    const assignments =
      matters && (findLiveOwner(folder) ?? Chain.findActive(folder))
        ? readRunningAttempts(this.#store, this.#run.id)
        : [];
    this.#running = new Set(assignments.map(({ task }) => task));
  }

  has({ task, input, state }: Candidate): boolean {
    const { tasks, states, outdated } = this.#choice;
    const isInRange = ([first, last]: Range): boolean => first <= task && task <= last;
    return (
      (tasks.length === 0 || this.#numbers.has(task) || this.#ranges.some(isInRange)) &&
      (states.length === 0 || states.includes(resolveTaskState(this.#run, state, this.#running.has(task)))) &&
      (!outdated || this.#outdated.has(task)) &&
      this.#conditions.every(({ value, readValues }) => readValues(input).includes(value))
    );
  }

  *pages(): Generator<number[]> {
    let count = 0;
    for (const page of this.#readCandidates()) {
      const tasks = page.filter((candidate) => this.has(candidate)).map(({ task }) => task);
      count += tasks.length;
      yield tasks;
    }
    if (count === 0) this.#suggestNearestValues();
  }

  /** Tasks that are chosen by their numbers are looked up, so that the size of the run does not matter. */
  #readCandidates(): Iterable<TaskSummary[]> {
    const { id, endPosition } = this.#run;
    const isOnlyRunning = this.#choice.states.length > 0 && this.#choice.states.every((state) => state === 'running');
    const tasks = isOnlyRunning ? [...this.#running] : this.named;
    return tasks && tasks.length <= MAX_LOOKED_UP
      ? [readTaskSummaries(this.#store, id, tasks, endPosition)]
      : this.#readPages();
  }

  *#readPages(): Generator<TaskSummary[]> {
    const { id, endPosition } = this.#run;
    const checkOrder = guardInputOrder(this.#store, this.#run);
    for (let from = findFirstPosition(this.#store, id) ?? endPosition; from < endPosition; ) {
      const page = readTasksBetween(this.#store, id, from, endPosition);
      checkOrder();
      yield page;
      from = (page.at(-1)?.position ?? endPosition) + 1;
    }
  }

  /** Returns the function that gives an input's values for a column. */
  #createColumnReader(column: string): (input: Input) => string[] {
    const { shape } = this.#run.spec;
    const cells = (input: Input): string[] => findCells(input, shape, column);
    const normalized = normalizeColumnName(column);
    if (normalized === 'input') {
      // The line of a row is not stored, so its cells may be typed with any of the usual separators.
      return (input) => [...cells(input), ...[' ', ',', '\t'].map((gap) => inputToWords(input, shape).join(gap))];
    }
    if (shape.columns.some((name) => normalizeColumnName(name) === normalized)) return cells;
    const position = Number(/^(?:input)?([1-9]\d*)$/.exec(normalized)?.[1]);
    if (position <= (shape.width ?? Infinity))
      return (input) => fieldWords({ kind: 'position', position }, shape, { input, task: 0, slot: 0 });
    // A JSON input may have a key that the first one lacks.
    if (shape.json || shape.tasks)
      for (const page of this.#readPages())
        if (page.some(({ input }) => cells(readStoredInput(this.#store.folder, input)).length > 0)) return cells;
    const known = [...new Set([...shape.columns, ...(shape.tasks ? ['id'] : []), 'input'])];
    throw usageError(
      `run ${this.#run.name} has no column "${printable(column)}"; did you mean ${closest(column, known)}?`,
      `--where takes ${printable(known.join(', '), 300)}, or the position of a value, such as 1.`,
    );
  }

  /** Returns the function that gives a task's id and key, or undefined if the run has neither. */
  #createNameReader(): ((task: TaskSummary) => string[]) | undefined {
    const { key, shape } = this.#run.spec;
    if (!key && !hasTaskIds(this.#store, this.#run.id)) return undefined;
    const template = key ? parsePlain(key, shape) : undefined;
    return ({ id, input }) =>
      [id, template && render(template, { input, task: 0, slot: 0 })].filter((name) => typeof name === 'string');
  }

  #parseRange(word: string): Range | undefined {
    const [, first, last = first] = /^([1-9]\d{0,14})(?:-([1-9]\d{0,14}))?$/.exec(word) ?? [];
    const range: Range = [Number(first), Number(last)];
    const { id, endPosition } = this.#run;
    const isListed = (task: number): boolean => isInInput(this.#store, id, task, endPosition);
    return range[0] <= range[1] && range.every(isListed) ? range : undefined;
  }

  /** True if the text is a task's number, and no other task's id or key. */
  #isOnlyNumber(text: string, readNames: (task: TaskSummary) => string[]): boolean {
    const [store, { id, endPosition }] = [this.#store, this.#run];
    const [first, last] = this.#parseRange(text) ?? [];
    if (first === undefined || first !== last) return false;
    if (readTaskSummaries(store, id, [first], endPosition).flatMap(readNames).includes(text)) return true;
    return findTaskById(store, id, text) === undefined && !hasTaskKey(store, id, JSON.stringify(text));
  }

  #resolveTasks(): void {
    const { tasks } = this.#choice;
    if (tasks.length === 0) return;
    const wordsIn = (text: string): string[] => text.split(',').map((word) => word.trim());
    const wanted = new Set(tasks.flatMap((text) => [text, ...wordsIn(text)]));
    const taskNamed = new Map<string, number>();
    const readNames = this.#createNameReader();
    if (readNames && !(this.#run.total > MAX_ALWAYS_READ && tasks.every((text) => this.#isOnlyNumber(text, readNames))))
      for (const page of this.#readPages())
        for (const summary of page)
          for (const name of readNames(summary)) if (wanted.has(name)) taskNamed.set(name, summary.task);
    // An id may have a comma of its own.
    for (const word of tasks.flatMap((text) => (taskNamed.has(text) ? [text] : wordsIn(text)))) {
      const named = taskNamed.get(word);
      const [first = named, last = first] = this.#parseRange(word) ?? [];
      if (first === undefined || last === undefined) throw this.#unknownTask(word);
      if (first === last) this.#numbers.add(first);
      else this.#ranges.push([first, last]);
      if (named !== undefined && (named !== first || named !== last))
        this.#notify(
          `--task ${word} is taken as a number; the task whose id or key is ${word} has the number ${named}`,
        );
    }
  }

  #unknownTask(word: string): DroverError {
    const { name, total, spec } = this.#run;
    const readNames = this.#createNameReader();
    const message = `run ${name} has no task ${printable(word) || '""'}`;
    const count = `It has ${total}, and "drover results --format jsonl" shows the number of each.`;
    if (!readNames && /^[\d-]*$/.test(word)) return usageError(message, count);
    const nearest = this.#findNearest(word, readNames ?? (({ input }) => [inputToWords(input, spec.shape).join(' ')]));
    if (nearest === undefined) return usageError(message, count);
    if (readNames) return usageError(message, `The nearest id is ${printable(nearest)}.`);
    const [column] = spec.shape.columns;
    const example = printable(shellWord(column ? `${column}=${word}` : `input=${nearest}`));
    const hint = `Its tasks have no id and no --key. Give a number, or choose by input: --where ${example}`;
    return usageError(message, hint);
  }

  /** A value that no task has is more often a slip than a question. */
  #suggestNearestValues(): void {
    for (const { column, value, readValues } of this.#conditions) {
      const nearest = this.#findNearest(value, ({ input }) => readValues(input));
      if (nearest === undefined || nearest === value) continue;
      this.#notify(`no task has ${printable(`${column}=${value}`)}; the nearest value is ${printable(nearest)}`);
    }
  }

  #findNearest(word: string, readNames: (task: TaskSummary) => string[]): string | undefined {
    let best: { name?: string; edits: number } = { edits: Infinity };
    for (const page of this.#readPages()) {
      for (const name of page.flatMap(readNames)) {
        const edits = Math.abs(name.length - word.length) < best.edits ? distance(word, name) : Infinity;
        if (edits < best.edits) best = { name, edits };
      }
    }
    return best.name;
  }
}
