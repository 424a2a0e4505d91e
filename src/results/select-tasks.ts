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
import { DroverError, usageError } from '../model/errors.ts';
import { findCells, type Input, inputToWords, normalizeColumnName } from '../model/input.ts';
import { shellWord } from '../model/quote.ts';
import { fieldWords, render } from '../model/template.ts';
import type { TaskState } from '../model/views.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { readAssignments } from '../store/read/attempts.ts';
import type { StoredRun } from '../store/read/runs.ts';
import type { StoreReader } from '../store/read/store-reader.ts';
import { findFirstPosition, hasTaskIds, isInInput, readTasksBetween, type TaskSummary } from '../store/read/tasks.ts';
import { wasStopped } from './status.ts';

type Notify = (message: string) => void;
type Candidate = Pick<TaskSummary, 'task' | 'input' | 'state'>;
type Range = [first: number, last: number];

/**
 * Yields pages of the chosen tasks' numbers, in input order. A page may be empty, so that the caller can let others
 * have a turn. A choice that names an unknown task or column throws before any number is yielded.
 */
export function* selectTasks(pool: StoreReader, run: StoredRun, choice: Choice, notify?: Notify): Generator<number[]> {
  yield* new TaskSelector(pool, run, choice, notify).pages();
}

/** Returns a check that throws once the run has been given its input anew, which moves its tasks. */
export function guardInputOrder(pool: StoreReader, { id, name }: StoredRun): () => void {
  const first = findFirstPosition(pool, id);
  return () => {
    if (findFirstPosition(pool, id) === first) return;
    throw new DroverError('STORE', `run ${name} was given its input anew while its tasks were being read`, {
      hint: 'Whatever has been printed is incomplete. Repeat the command.',
    });
  };
}

export class TaskSelector {
  readonly #pool: StoreReader;
  readonly #run: StoredRun;
  readonly #choice: Choice;
  readonly #notify: Notify;
  readonly #numbers = new Set<number>();
  readonly #ranges: Range[] = [];
  readonly #conditions: { column: string; value: string; valuesOf: (input: Input) => string[] }[];
  #running = new Set<number>();

  constructor(pool: StoreReader, run: StoredRun, choice: Choice, notify: Notify = () => {}) {
    this.#pool = pool;
    this.#run = run;
    this.#choice = choice;
    this.#notify = notify;
    this.#conditions = choice.where.map((where) => ({ ...where, valuesOf: this.#readerOf(where.column) }));
    this.#resolveTasks();
    this.refresh();
  }

  /** The tasks that `--task` names, unless it has a range. */
  get named(): number[] | undefined {
    return this.#numbers.size > 0 && this.#ranges.length === 0 ? [...this.#numbers] : undefined;
  }

  /** Looks again at which tasks are running. */
  refresh(): void {
    const matters = this.#choice.states.some((state) => ['running', 'waiting', 'cancelled'].includes(state));
    const held = matters && findLiveOwner(this.#pool.folder) ? readAssignments(this.#pool, this.#run.id) : [];
    this.#running = new Set(held.map(({ task }) => task));
  }

  has(candidate: Candidate): boolean {
    const { task, input } = candidate;
    const { tasks, states } = this.#choice;
    return (
      (tasks.length === 0 ||
        this.#numbers.has(task) ||
        this.#ranges.some(([first, last]) => first <= task && task <= last)) &&
      (states.length === 0 || states.includes(this.#stateOf(candidate))) &&
      this.#conditions.every(({ value, valuesOf }) => valuesOf(input).includes(value))
    );
  }

  *pages(): Generator<number[]> {
    let count = 0;
    for (const page of this.#listing()) {
      const tasks = page.filter((candidate) => this.has(candidate)).map(({ task }) => task);
      count += tasks.length;
      yield tasks;
    }
    if (count === 0) this.#remarkOnValues();
  }

  #stateOf({ task, state }: Candidate): TaskState {
    if (state !== 'waiting') return state;
    return this.#running.has(task) ? 'running' : wasStopped(this.#run) ? 'cancelled' : 'waiting';
  }

  *#listing(): Generator<TaskSummary[]> {
    const { id, endPosition: listedTo } = this.#run;
    const checkListing = guardInputOrder(this.#pool, this.#run);
    for (let from = findFirstPosition(this.#pool, id) ?? listedTo; from < listedTo; ) {
      const page = readTasksBetween(this.#pool, id, from, listedTo);
      checkListing();
      yield page;
      from = (page.at(-1)?.position ?? listedTo) + 1;
    }
  }

  /** Returns the function that gives an input's values for a column. */
  #readerOf(column: string): (input: Input) => string[] {
    const { shape } = this.#run.spec;
    const cells = (input: Input): string[] => findCells(input, shape, column);
    const folded = normalizeColumnName(column);
    if (folded === 'input') {
      // The line of a row is not stored, so its cells may be typed with any of the usual separators.
      return (input) => [...cells(input), ...[' ', ',', '\t'].map((gap) => inputToWords(input, shape).join(gap))];
    }
    if (shape.columns.some((name) => normalizeColumnName(name) === folded)) return cells;
    const position = Number(/^(?:input)?([1-9]\d*)$/.exec(folded)?.[1]);
    if (position <= (shape.width ?? Infinity))
      return (input) => fieldWords({ kind: 'position', position }, shape, { input, task: 0, slot: 0 });
    // A JSON input may have a key that the first one lacks.
    if (shape.json || shape.tasks)
      for (const page of this.#listing()) if (page.some(({ input }) => cells(input).length > 0)) return cells;
    const known = [...new Set([...shape.columns, ...(shape.tasks ? ['id'] : []), 'input'])];
    throw usageError(
      `run ${this.#run.name} has no column "${printable(column)}"; did you mean ${closest(column, known)}?`,
      `--where takes ${printable(known.join(', '), 300)}, or the position of a value, such as 1.`,
    );
  }

  /** Returns the function that gives a task's id and key, or undefined if the run has neither. */
  #namer(): ((task: TaskSummary) => string[]) | undefined {
    const { key, shape } = this.#run.spec;
    if (!key && !hasTaskIds(this.#pool, this.#run.id)) return undefined;
    const template = key ? parsePlain(key, shape) : undefined;
    return ({ id, input }) => [
      ...(id === null ? [] : [id]),
      ...(template ? [render(template, { input, task: 0, slot: 0 })] : []),
    ];
  }

  #rangeOf(word: string): Range | undefined {
    const [, first, last = first] = /^([1-9]\d{0,14})(?:-([1-9]\d{0,14}))?$/.exec(word) ?? [];
    const range: Range = [Number(first), Number(last)];
    const { id, endPosition: listedTo } = this.#run;
    return range[0] <= range[1] && range.every((task) => isInInput(this.#pool, id, task, listedTo)) ? range : undefined;
  }

  #resolveTasks(): void {
    const { tasks } = this.#choice;
    if (tasks.length === 0) return;
    const wordsIn = (text: string): string[] => text.split(',').map((word) => word.trim());
    const wanted = new Set(tasks.flatMap((text) => [text, ...wordsIn(text)]));
    const taskNamed = new Map<string, number>();
    const namesOf = this.#namer();
    if (namesOf)
      for (const page of this.#listing())
        for (const listed of page)
          for (const name of namesOf(listed)) if (wanted.has(name)) taskNamed.set(name, listed.task);
    // An id may have a comma of its own.
    for (const word of tasks.flatMap((text) => (taskNamed.has(text) ? [text] : wordsIn(text)))) {
      const named = taskNamed.get(word);
      const [first = named, last = first] = this.#rangeOf(word) ?? [];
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
    const namesOf = this.#namer();
    const message = `run ${name} has no task ${printable(word) || '""'}`;
    const count = `It has ${total}, and "drover results --format jsonl" shows the number of each.`;
    if (!namesOf && /^[\d-]*$/.test(word)) return usageError(message, count);
    const nearest = this.#nearest(word, namesOf ?? (({ input }) => [inputToWords(input, spec.shape).join(' ')]));
    if (nearest === undefined) return usageError(message, count);
    if (namesOf) return usageError(message, `The nearest id is ${printable(nearest)}.`);
    const example = printable(
      shellWord(`${spec.shape.columns[0] ?? 'input'}=${spec.shape.columns[0] ? word : nearest}`),
    );
    return usageError(
      message,
      `Its tasks have no id and no --key. Give a number, or choose by input: --where ${example}`,
    );
  }

  /** A value that no task has is more often a slip than a question. */
  #remarkOnValues(): void {
    for (const { column, value, valuesOf } of this.#conditions) {
      const nearest = this.#nearest(value, ({ input }) => valuesOf(input));
      if (nearest === undefined || nearest === value) continue;
      this.#notify(`no task has ${printable(`${column}=${value}`)}; the nearest value is ${printable(nearest)}`);
    }
  }

  #nearest(word: string, namesOf: (task: TaskSummary) => string[]): string | undefined {
    let best: { name?: string; edits: number } = { edits: Infinity };
    for (const page of this.#listing()) {
      for (const name of page.flatMap(namesOf)) {
        const edits = Math.abs(name.length - word.length) < best.edits ? distance(word, name) : Infinity;
        if (edits < best.edits) best = { name, edits };
      }
    }
    return best.name;
  }
}
