/**
 * Observes one run. The past is read from its store, and the present is asked of its coordinator, so a monitor costs
 * the coordinator one small answer and can never hold it up.
 */

import { LRUCache } from 'lru-cache';
import { printable } from '../model/bytes.ts';
import type { Notify } from '../model/context.ts';
import { usageError } from '../model/errors.ts';
import { abbreviate } from '../model/labels.ts';
import { TASKS_PER_PAGE } from '../model/task-query.ts';
import { KIB, SECOND_MS } from '../model/units.ts';
import type { AttemptOutput, Overview, TaskDetail, TaskPage, TaskQuery, Timeline } from '../model/views.ts';
import { isUnderWay } from '../model/views.ts';
import { reviewChain } from '../results/chain-jobs.ts';
import { formatInputLabel } from '../results/input-label.ts';
import { requireRun, resolveRunName } from '../results/run-names.ts';
import { TaskSelector } from '../results/select-tasks.ts';
import { buildRunStatus } from '../results/status.ts';
import type { InspectionQuery } from '../server/inspection.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { folderOfRun } from '../store/layout.ts';
import { readRunningAttempts } from '../store/read/attempts.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { readTaskInput } from '../store/read/tasks.ts';
import { CoordinatorLink } from './coordinator-link.ts';
import type { Observation } from './observation.ts';
import { buildOverview } from './overview.ts';
import { findFailedTasks, findTasks } from './task-search.ts';
import { buildTaskDetail, readAttemptOutput, readHistories, requireTask } from './task-views.ts';
import { planTimeline, readLanes } from './timeline.ts';

/** As JSON, two streams and a value of this size stay under a megabyte, whatever their bytes. */
const OUTPUT_BYTES = 48 * KIB;

export class RunMonitor {
  readonly name: string;
  readonly #link: CoordinatorLink;
  /** Labels are cached because an input may be megabytes long. */
  readonly #labels = new LRUCache<string, string>({ max: 2000 });

  constructor(typed: string | undefined) {
    this.name = resolveRunName(typed);
    this.#link = new CoordinatorLink(this.name);
  }

  /** Workers' CPU and memory come with a later overview, unless `waitsForUsage`. */
  async overview(waitsForUsage = false): Promise<Overview> {
    if (waitsForUsage && findLiveOwner(folderOfRun(this.name))) await this.#link.measure();
    return this.observe({}, (seen) => {
      if (seen.answer) void this.#link.measure();
      return buildOverview(seen, this.#link.usage, (task) => this.#readLabel(seen, task));
    });
  }

  /** The window by default covers the time series and the events. */
  async timeline(page: number, window?: [fromMs: number, toMs: number]): Promise<Timeline> {
    const { pages, events, whole } = await this.observe({ workers: [] }, planTimeline);
    const [fromMs, toMs] = window ?? whole;
    const workers = pages[page] ?? [];
    const lanes = await this.observe({ workers }, (seen) => readLanes(seen, workers, fromMs, toMs));
    return { fromMs, toMs, lanes, events, page, pages: pages.length };
  }

  tasks(query: TaskQuery, limit = TASKS_PER_PAGE): Promise<TaskPage> {
    return this.observe({}, (seen) => findTasks(seen, query, limit));
  }

  failedTasks(failure: string): Promise<number[]> {
    return this.observe(undefined, (seen) => findFailedTasks(seen, failure));
  }

  /** Returns the number of the task that the user named, by its number, its id or its key. */
  resolveTask(typed: string, notify?: Notify): Promise<number> {
    return this.observe(undefined, ({ store, run }) => {
      const [number, ...others] =
        new TaskSelector(store, run, { tasks: [typed], where: [], states: [] }, notify).named ?? [];
      if (number === undefined || others.length > 0)
        throw usageError(`only one task can be explained at a time, and ${printable(typed)} names several`);
      return number;
    });
  }

  async task(number: number): Promise<TaskDetail> {
    const { taskOptions } = await this.observe(undefined, (seen) => requireTask(seen, number));
    return this.observe({ task: { number, taskOptions } }, async (seen) => {
      const row = requireTask(seen, number);
      return buildTaskDetail(seen, row, (await readHistories(seen, [row])).get(number) ?? []);
    });
  }

  output(number: number, attemptId: number): Promise<AttemptOutput> {
    return this.observe(undefined, async (seen) => {
      const history = (await readHistories(seen, [requireTask(seen, number)])).get(number);
      const ended = history?.find((attempt) => attempt.attemptId === attemptId);
      return readAttemptOutput(seen.store, ended, attemptId, OUTPUT_BYTES);
    });
  }

  /** The store stays open until `use` has ended. Without a question, the coordinator is not asked. */
  async observe<T>(
    question: Omit<InspectionQuery, 'run'> | undefined,
    use: (seen: Observation) => T | Promise<T>,
  ): Promise<T> {
    if (question) await reviewChain(this.name);
    const store = new ReadOnlyStore(folderOfRun(this.name));
    const answer = question && findLiveOwner(store.folder) ? await this.#link.ask(question) : undefined;
    try {
      const status = buildRunStatus(store, this.name, findLiveOwner(store.folder));
      const run = requireRun(store, this.name);
      const running = isUnderWay(status) ? (answer?.running ?? readRunningAttempts(store, run.id)) : [];
      return await use({
        store,
        run,
        status,
        answer: status.coordinator ? answer : undefined,
        noAnswerReason: this.#link.noAnswerReason,
        runningTasks: new Map(running.map((attempt) => [attempt.task, attempt])),
      });
    } finally {
      store.refresh();
    }
  }

  close(): Promise<void> {
    return this.#link.close();
  }

  #readLabel({ store, run }: Observation, task: number): string {
    const key = `${run.startedAtMs} ${task}`;
    const label =
      this.#labels.get(key) ?? abbreviate(formatInputLabel(readTaskInput(store, run.id, task), run.spec.shape), 100);
    this.#labels.set(key, label);
    return label;
  }
}

/** A monitor rests forty times as long as its last poll took, so that it never takes much of a CPU from the run. */
export function pollDelayMs(before: NodeJS.CpuUsage): number {
  const { user, system } = process.cpuUsage(before);
  return Math.min(5 * SECOND_MS, Math.max(SECOND_MS, (40 * (user + system)) / 1000));
}
