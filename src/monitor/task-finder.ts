/** Finding tasks, and what is shown of each. */
import { setImmediate } from 'node:timers/promises';
import { parseCommand } from '../inputs/placeholders.ts';
import { STREAMS } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import { DroverError } from '../model/errors.ts';
import { type Input, type InputShape, inputToWords, splitMembers, unquote } from '../model/input.ts';
import { abbreviate, foldForSearch, truncate } from '../model/labels.ts';
import { OTHER_FAILURES } from '../model/statistics.ts';
import { buildSteps, parseTaskLine } from '../model/tasks.ts';
import { render } from '../model/template.ts';
import { SECOND_MS } from '../model/units.ts';
import { isTagged, jsonOfValue } from '../model/value.ts';
import type { AttemptOutput, AttemptView, TaskPage, TaskQuery, TaskRow } from '../model/views.ts';
import { wasStopped } from '../results/status.ts';
import { describeWork } from '../server/spec.ts';
import { readLastAttemptRow } from '../store/read/attempts.ts';
import { readOutputEnd, readStoredSizes } from '../store/read/output.ts';
import { readAttemptsOfTasks, readTask, type StoredResult } from '../store/read/results.ts';
import type { StoredRun } from '../store/read/runs.ts';
import { searchTasks } from '../store/read/search.ts';
import { ROWS_PER_STEP, type StoreReader } from '../store/read/store-reader.ts';
import { findFirstPosition } from '../store/read/tasks.ts';
import { classifyStoredFailure, readStatistics } from '../store/statistics.ts';
import { emulateTerminal } from './terminal-emulator.ts';

const MAX_LABEL_CHARS = 200;
const MAX_TEXT_CHARS = 1000;

/** A row of a table is shown with the names of its columns. */
function textOfInput(input: Input, shape: InputShape): string {
  const cells = shape.json || shape.tasks || shape.grouped ? [] : splitMembers(input);
  const named = cells.flatMap(({ name, value }) => (name === undefined ? [] : `${name}=${unquote(value)}`));
  const text = (named.length > 1 ? named : inputToWords(input, shape)).join(' ');
  // Python's JSON has an escape for each letter that is not ASCII.
  return shape.json
    ? text.replace(/\\(?:\\|u(?!00[0-7])([\da-f]{4}))/gi, (all, hex?: string) =>
        hex ? String.fromCharCode(Number.parseInt(hex, 16)) : all,
      )
    : text;
}

export function formatInputLabel(input: Input, shape: InputShape): string {
  return abbreviate(printable(abbreviate(textOfInput(input, shape), MAX_LABEL_CHARS), Infinity), MAX_LABEL_CHARS);
}

type UnderWay = { task: number; worker: string; startedAtMs?: number | null };

export class TaskFinder {
  readonly #pool: StoreReader;
  readonly #run: StoredRun;
  readonly #running: Map<number, UnderWay>;

  constructor(pool: StoreReader, run: StoredRun, running: UnderWay[]) {
    this.#pool = pool;
    this.#run = run;
    this.#running = new Map(running.map((attempt) => [attempt.task, attempt]));
  }

  rowOf(result: StoredResult): TaskRow {
    const { task, input, attempts, error, state: stored } = result;
    const { shape } = this.#run.spec;
    const isOpen = stored === 'waiting';
    const state = !isOpen
      ? stored
      : this.#running.has(task)
        ? 'running'
        : wasStopped(this.#run)
          ? 'cancelled'
          : 'waiting';
    const { worker = null, startedAtMs = null } = this.#running.get(task) ?? {};
    const hasFailed = stored === 'failed' || (state === 'waiting' && result.verdict === 'failed');
    const failure = hasFailed ? classifyStoredFailure(this.#pool, shape, result) : undefined;
    return {
      task,
      label: formatInputLabel(input, shape),
      state,
      attempts: attempts + Number(state === 'running'),
      worker: isOpen ? worker : result.worker,
      seconds: isOpen ? startedAtMs && Math.max(0, Date.now() - startedAtMs) / SECOND_MS : result.seconds,
      error: failure?.message ?? (stored === 'skipped' ? error && truncate(error, MAX_TEXT_CHARS) : null),
      failure: isOpen ? null : (failure?.key ?? null),
    };
  }

  /** In input order. */
  async find({ state, text = '', failure, from = 0 }: TaskQuery, most: number): Promise<TaskPage> {
    const pool = this.#pool;
    const { id, endPosition: listedTo, total } = this.#run;
    const first = findFirstPosition(pool, id) ?? listedTo;
    const wanted = failure === undefined ? state : 'failed';
    const sought = foldForSearch(text.trim());
    const stored = wanted === 'running' || wanted === 'cancelled' ? 'waiting' : wanted;
    const search = {
      state: stored,
      text: sought,
      task: /^#?\d+$/.test(sought) ? Number(sought.replace('#', '')) : 0,
    };
    const listed = new Set(
      failure === OTHER_FAILURES ? readStatistics(pool, this.#run).failures.map(({ key }) => key) : [],
    );
    const has = (shown: string | null): boolean => shown !== null && foldForSearch(shown).includes(sought);
    const matches = (row: TaskRow, input: Input): boolean =>
      (row.task === search.task || has(row.error) || has(textOfInput(input, this.#run.spec.shape))) &&
      (wanted ?? row.state) === row.state &&
      (failure === undefined ||
        (failure === OTHER_FAILURES ? !listed.has(row.failure ?? '') : row.failure === failure));
    const tasks: TaskRow[] = [];
    const isEmpty = wanted !== undefined && wanted !== stored && (wanted === 'cancelled') !== wasStopped(this.#run);
    if (wanted === 'running') return this.#findRunning(matches, from, most);
    let toPass = from;
    let position: number | undefined = isEmpty || total === 0 ? undefined : first;
    while (position !== undefined && position < listedTo) {
      const to: number = Math.min(listedTo, position + ROWS_PER_STEP);
      const found = searchTasks(pool, id, position, to, search, most + 1);
      for (const result of found) {
        const row = this.rowOf(result);
        if (!matches(row, result.input) || toPass-- > 0) continue;
        if (tasks.length === most) return { tasks, next: from + most };
        tasks.push(row);
      }
      position = found.length > 0 ? (found.at(-1)?.position ?? to) + 1 : this.#nextPosition(to);
      await setImmediate();
    }
    return { tasks, next: null };
  }

  /** Of a task that has ended, or of one that is running. */
  async outputOf(result: StoredResult | undefined, attemptId: number, mostBytes: number): Promise<AttemptOutput> {
    const sizes = result?.verdict === 'lost' || !result ? readStoredSizes(this.#pool, attemptId) : result;
    const output: AttemptOutput = {
      isKept: result?.outputKept !== 0,
      result: result?.verdict === 'done' && result.result !== null ? previewOf(result.result, mostBytes) : null,
      stdout: { text: '', omitted: 0 },
      stderr: { text: '', omitted: 0 },
    };
    for (const stream of output.isKept ? STREAMS : []) {
      const [bytes, tail] = [sizes[`${stream}Bytes`], Buffer.from(result?.[`${stream}TailHex`] ?? '', 'hex')];
      const end = readOutputEnd(this.#pool, { attemptId, stream, bytes, tail }, mostBytes);
      output[stream] = { ...(await emulateTerminal(end.toString())), omitted: Math.max(0, bytes - end.length) };
    }
    return output;
  }

  /** Tasks that have made only one attempt need no search for it. */
  async historiesOf(results: StoredResult[]): Promise<Map<number, StoredResult[]>> {
    const isSingle = ({ id, attempt, attempts }: StoredResult): boolean =>
      attempts === 0 || (id > 0 && attempt === 1 && attempts === 1);
    const histories = new Map(
      results.map((result) => [result.task, isSingle(result) && result.id > 0 ? [result] : []]),
    );
    const others = results.flatMap((result) => (isSingle(result) ? [] : result.task));
    for (let id = 0, last = others.length > 0 ? readLastAttemptRow(this.#pool) : 0; id < last; id += ROWS_PER_STEP) {
      for (const attempt of readAttemptsOfTasks(this.#pool, this.#run.id, id, others))
        histories.get(attempt.task)?.push(attempt);
      await setImmediate();
    }
    return histories;
  }

  /** A task's own variables are left out, since they may be secret. */
  commandOf({ input, task, slot }: StoredResult): string | null {
    const { spec } = this.#run;
    try {
      const text = spec.function
        ? `${describeWork(spec)}(${jsonOfValue(input)})`
        : spec.shape.tasks
          ? buildSteps({ ...parseTaskLine(input), env: {} })
              .map((step) => step.text)
              .join('\n')
          : render(
              parseCommand(spec.command, spec.shape, () => {}),
              { input, task, slot: slot ?? 1 },
            );
      return text.toWellFormed();
    } catch (error) {
      if (error instanceof DroverError) return null;
      throw error;
    }
  }

  #findRunning(matches: (row: TaskRow, input: Input) => boolean, from: number, most: number): TaskPage {
    const tasks: TaskRow[] = [];
    for (const number of [...this.#running.keys()].toSorted((a, b) => a - b)) {
      const result = readTask(this.#pool, this.#run.id, number);
      if (result && matches(this.rowOf(result), result.input)) tasks.push(this.rowOf(result));
      if (tasks.length > from + most) return { tasks: tasks.slice(from, -1), next: from + most };
    }
    return { tasks: tasks.slice(from), next: null };
  }

  /** Listings lie far apart. */
  #nextPosition(from: number): number | undefined {
    const sql = 'SELECT min(position) FROM tasks WHERE run = ? AND position >= ?';
    return Number(this.#pool.read((database) => database.value(sql, this.#run.id, from))) || undefined;
  }
}

/** A JavaScript value cannot be decoded if it was cut off where it was read. */
function previewOf(value: string, mostChars: number): string {
  if (isTagged(value) && !value.endsWith('}')) return '(a value too large to show here; "drover results" prints it)';
  return truncate(jsonOfValue(value), mostChars);
}

export function buildAttemptView({
  attemptId,
  attempt,
  verdict,
  worker,
  slot,
  startedAtMs,
  seconds,
  cpuSeconds,
  error,
}: StoredResult): AttemptView {
  return {
    attemptId,
    attempt,
    verdict: verdict ?? 'lost',
    worker,
    slot,
    startedAtMs,
    seconds,
    cpuSeconds,
    error: error && truncate(error, MAX_TEXT_CHARS),
  };
}
