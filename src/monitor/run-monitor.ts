/**
 * One run, for those who watch it. The past is read from its store, and the moment is asked of its coordinator, so a
 * watcher costs the coordinator one small answer and can never hold it up.
 */

import { abbreviate, truncate } from '../model/labels.ts';
import { mergesOf } from '../model/merge.ts';
import { endPause, type RunStatistics } from '../model/statistics.ts';
import { parseTaskLine } from '../model/tasks.ts';
import { KIB, SECOND_MS } from '../model/units.ts';
import { jsonOfValue } from '../model/value.ts';
import type {
  AttemptOutput,
  Overview,
  RunStatus,
  TaskDetail,
  TaskPage,
  TaskQuery,
  Timeline,
  WorkerRow,
} from '../model/views.ts';
import { noSuchRun, noSuchTask, resolveRunName } from '../results/run-names.ts';
import { buildRunStatus } from '../results/status.ts';
import { checkRecognizable } from '../secrets/fingerprints.ts';
import { Redactor } from '../secrets/redactor.ts';
import type { Answer, Question } from '../server/service.ts';
import { findLiveOwner, lastSeenMs } from '../store/engine/lease.ts';
import { folderOfRun } from '../store/layout.ts';
import { readAssignments } from '../store/read/attempts.ts';
import { readOrphanedTimes, readPilots, readWhereJson, readWorkers } from '../store/read/pilots.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { readTask, type StoredResult } from '../store/read/results.ts';
import { findRun, type StoredRun } from '../store/read/runs.ts';
import { findTaskById, readTaskInput } from '../store/read/tasks.ts';
import { readStatistics } from '../store/statistics.ts';
import { chooseAdvice, describePilotTime } from './advice.ts';
import { buildHistogram, buildTimeSeries, computeThroughput } from './charts.ts';
import { explainRun, explainTask } from './explanation.ts';
import { CoordinatorLink } from './link.ts';
import {
  buildPilotViews,
  buildSiteViews,
  buildWorkerRows,
  computePilotHours,
  computeWorkerLifetimes,
  type PoolData,
} from './pool-views.ts';
import { buildAttemptView, formatInputLabel, TaskFinder } from './task-finder.ts';
import { paginateWorkers, readLanes } from './timeline.ts';

/** The scheduler's clock may be a little behind the store's. */
const CLOCK_SLACK_MS = 20;
const MAX_LABELS = 2000;
const MAX_COMMAND_CHARS = 4000;
const SHOWN = { pilots: 300, workers: 600, tasks: 100, attempts: 100, attemptsInReport: 20 };
/** As JSON, two streams and a value of this size stay under a megabyte, whatever their bytes. */
const OUTPUT_BYTES = 48 * KIB;

/** The store as it is at one moment, and what the coordinator has just said. */
interface Look {
  reader: ReadOnlyStore;
  run: StoredRun;
  status: RunStatus;
  answer: Answer | undefined;
  finder: TaskFinder;
}

export class RunMonitor {
  readonly name: string;
  readonly #link: CoordinatorLink;
  /** An input may be megabytes long. */
  readonly #labels = new Map<string, string>();

  constructor(typed: string | undefined) {
    this.name = resolveRunName(typed);
    this.#link = new CoordinatorLink(this.name);
  }

  /** Workers' CPU and memory come with a later one, unless `waitsForUsage`. */
  async overview(waitsForUsage = false): Promise<Overview> {
    if (waitsForUsage && findLiveOwner(folderOfRun(this.name))) await this.#link.measure();
    return this.#looking({}, (look) => {
      if (look.answer) void this.#link.measure();
      return this.#overviewOf(look);
    });
  }

  /** Without a stretch of time, that of the series. */
  async timeline(page: number, window?: [fromMs: number, toMs: number]): Promise<Timeline> {
    const { pages, whole } = await this.#looking({ workers: [] }, (look) => {
      const machines = this.#machinesOf(look);
      const used = this.#workersOf(machines).filter(
        ({ id, running }) => running > 0 || machines.digest.workers[id] || machines.digest.workers[''],
      );
      return { pages: paginateWorkers(used), whole: [machines.digest.series.fromMs, endOf(machines)] };
    });
    const [fromMs = 0, toMs = 0] = window ?? whole;
    const workers = pages[page] ?? [];
    const lanes = await this.#looking({ workers }, ({ reader, run, answer }) =>
      readLanes(reader, run.id, workers, answer?.running ?? [], { fromMs, toMs, nowMs: Date.now() }),
    );
    return { fromMs, toMs, lanes, page, pages: pages.length };
  }

  tasks(query: TaskQuery, most = SHOWN.tasks): Promise<TaskPage> {
    return this.#looking({}, ({ finder }) => finder.find(query, most));
  }

  /** What is not a number is an id. */
  resolveTask(typed: string): Promise<number> {
    return this.#looking(undefined, ({ reader, run }) => {
      const number = /^\d{1,15}$/.test(typed) ? Number(typed) : findTaskById(reader, run.id, typed);
      if (number === undefined) throw noSuchTask(this.name, typed);
      return number;
    });
  }

  async task(number: number): Promise<TaskDetail> {
    const { taskOptions } = await this.#looking(undefined, (look) => this.#resultOf(look, number));
    return this.#looking({ task: { number, taskOptions } }, async (look) => {
      const result = this.#resultOf(look, number);
      return this.#detailOf(look, result, (await look.finder.historiesOf([result])).get(number) ?? []);
    });
  }

  output(number: number, attemptId: number): Promise<AttemptOutput> {
    return this.#looking(undefined, async (look) => {
      const history = (await look.finder.historiesOf([this.#resultOf(look, number)])).get(number);
      return look.finder.outputOf(
        history?.find((attempt) => attempt.attemptId === attemptId),
        attemptId,
        OUTPUT_BYTES,
      );
    });
  }

  /** Many at once, with the ends of their last attempts' output, until `isEnough`. */
  details(
    numbers: number[],
    outputBytes: number,
    take: (detail: TaskDetail, outputs: [number, AttemptOutput][]) => boolean,
  ): Promise<void> {
    return this.#looking(undefined, async (look) => {
      const results = numbers.flatMap((number) => readTask(look.reader, look.run.id, number) ?? []);
      const histories = await look.finder.historiesOf(results);
      for (const result of results) {
        const history = (histories.get(result.task) ?? []).slice(-SHOWN.attemptsInReport);
        const outputs: [number, AttemptOutput][] = [];
        for (const attempt of history)
          outputs.push([attempt.attemptId, await look.finder.outputOf(attempt, attempt.attemptId, outputBytes)]);
        if (
          !take(
            { ...this.#detailOf(look, result, history), ...(result.state === 'waiting' && { explanation: [] }) },
            outputs,
          )
        )
          return;
      }
    });
  }

  /** The secrets in the run's description, its sites' options, this environment, and these tasks' inputs and commands. */
  secretsOf(tasks: number[]): Promise<Redactor> {
    return this.#looking(undefined, ({ reader, run: { id, spec }, finder }) => {
      checkRecognizable(reader.folder, spec);
      const secrets = new Redactor(spec, process.env);
      secrets.addData(JSON.parse(readWhereJson(reader)));
      for (const task of tasks) {
        const result = readTask(reader, id, task);
        if (!result) continue;
        const variables = Object.entries((spec.shape.tasks && parseTaskLine(result.input).env) || {});
        const own = Object.fromEntries(variables.map(([name, value]) => [name, String(value)]));
        secrets.addVariables(own);
        secrets.addData(JSON.parse(jsonOfValue(result.input)));
        secrets.addCommand(finder.commandOf(result) ?? '', own);
      }
      return secrets;
    });
  }

  close(): Promise<void> {
    return this.#link.close();
  }

  async #looking<T>(question: Omit<Question, 'run'> | undefined, use: (look: Look) => T | Promise<T>): Promise<T> {
    const reader = new ReadOnlyStore(folderOfRun(this.name));
    const answer = question && findLiveOwner(reader.folder) ? await this.#link.ask(question) : undefined;
    try {
      const status = buildRunStatus(reader, this.name, findLiveOwner(reader.folder));
      const run = findRun(reader, this.name);
      if (!run) throw noSuchRun(this.name);
      const running = status.state === 'running' ? (answer?.running ?? readAssignments(reader, run.id)) : [];
      return await use({
        reader,
        run,
        status,
        answer: status.coordinator ? answer : undefined,
        finder: new TaskFinder(reader, run, running),
      });
    } finally {
      reader.refresh();
    }
  }

  #resultOf({ reader, run }: Look, number: number): NonNullable<ReturnType<typeof readTask>> {
    const result = readTask(reader, run.id, number);
    if (result) return result;
    throw noSuchTask(this.name, number);
  }

  #detailOf({ finder, status, answer }: Look, result: StoredResult, attempts: StoredResult[]): TaskDetail {
    const row = finder.rowOf(result);
    const running = (row.state === 'running' ? (answer?.running ?? []) : []).map((attempt) => ({
      ...attempt,
      verdict: 'running' as const,
      seconds: attempt.startedAtMs && (Date.now() - attempt.startedAtMs) / SECOND_MS,
      cpuSeconds: null,
      error: null,
    }));
    const ended = attempts.filter(
      ({ attempt, attemptId }) => attempt > 0 && !running.some((live) => live.attemptId === attemptId),
    );
    const command = finder.commandOf(result);
    return {
      ...row,
      command: command && truncate(command, MAX_COMMAND_CHARS),
      explanation: explainTask(status, row, { explanation: answer?.explanation, trouble: this.#link.trouble }),
      history: [...ended.map(buildAttemptView), ...running].slice(-SHOWN.attempts),
    };
  }

  #machinesOf({ reader, run, status, answer }: Look): PoolData {
    const isRunning = status.state === 'running';
    const digest = readStatistics(reader, run, isRunning);
    if (isRunning) endPause(digest);
    const merges = findRun(reader, mergesOf(this.name));
    // Any earlier ones are from before --restart.
    const pilots = readPilots(reader, 'all').filter(
      ({ id, state, submittedAtMs }) =>
        submittedAtMs >= run.startedAtMs - CLOCK_SLACK_MS || state !== 'ended' || digest.workers[id],
    );
    const ids = new Set(pilots.map(({ id }) => id));
    const [orphaned, diedAtMs] = [
      readOrphanedTimes(reader),
      status.coordinator ? undefined : lastSeenMs(reader.folder),
    ];
    return {
      pilots,
      workers: readWorkers(reader, 'all').filter(({ pilot }) => ids.has(pilot)),
      digest,
      merges: merges && readStatistics(reader, merges, isRunning),
      orphanedAtMs: (worker) => orphaned.get(worker) ?? diedAtMs,
      scene: answer?.scene,
      running: answer?.running ?? [],
      nowMs: answer ? Date.now() : null,
    };
  }

  #workersOf(machines: PoolData): WorkerRow[] {
    return buildWorkerRows(machines, this.#link.usage);
  }

  #overviewOf(look: Look): Overview {
    const { reader, run, status, answer } = look;
    const machines = this.#machinesOf(look);
    const { digest, running } = machines;
    const isRunning = status.state === 'running';
    // A digest that lags has nothing of the last moments, which would look like a lull.
    const untilMs = isRunning && settledIn(digest) < run.done ? digest.lastEndMs : endOf(machines);
    const label = (task: number): string => {
      const text =
        this.#labels.get(`${run.startedAtMs} ${task}`) ??
        abbreviate(formatInputLabel(readTaskInput(reader, run.id, task), run.spec.shape), 100);
      if (this.#labels.size > MAX_LABELS) this.#labels.clear();
      this.#labels.set(`${run.startedAtMs} ${task}`, text);
      return text;
    };
    const pilots = buildPilotViews(machines);
    const workers = this.#workersOf(machines).toSorted(
      (a, b) => Number(a.state === 'ended') - Number(b.state === 'ended'),
    );
    const elapsedMs = Math.max(0, endOf(machines) - digest.series.fromMs - digest.pausedMs);
    const ends = [...digest.series.done, ...digest.series.failed].reduce((sum, count) => sum + count, 0);
    const perSecond = isRunning ? computeThroughput(digest, untilMs) : (ends * SECOND_MS) / Math.max(1, elapsedMs);
    const facts = {
      status: {
        ...status,
        pilots: status.pilots.slice(0, SHOWN.pilots),
        command: status.command && truncate(status.command, MAX_COMMAND_CHARS),
        merge: status.merge && { ...status.merge, files: status.merge.files.slice(0, 100) },
      },
      elapsedMs,
      pilotHours: computePilotHours(machines),
      durations: buildHistogram(digest, label),
      failures: digest.failures
        .toSorted((a, b) => b.count - a.count)
        .map(({ tasks, ...group }) => ({ ...group, examples: tasks.map((task) => ({ task, label: label(task) })) })),
      sites: buildSiteViews(machines, pilots),
      pilotCount: pilots.length,
    };
    const standing = explainRun(status, { explanation: answer?.explanation, trouble: this.#link.trouble });
    const wasOrphaned = computeWorkerLifetimes(machines).some(({ lostMs }) => lostMs > 0);
    const whole = { ...facts, digest, spec: run.spec, wasOrphaned };
    return {
      ...facts,
      atMs: Date.now(),
      isLive: answer !== undefined,
      perSecond,
      leftMs: status.leftMs,
      slots: isRunning ? (run.activity?.slots ?? 0) : 0,
      explanation: isRunning ? standing : [...standing, describePilotTime(whole)],
      advice: isRunning ? null : chooseAdvice(whole),
      series: buildTimeSeries(digest, untilMs, running, computeWorkerLifetimes(machines)),
      recentFailures: digest.recentFailures.map((failure) => ({ ...failure, label: label(failure.task) })),
      pilots: pilots.slice(0, SHOWN.pilots),
      workers: workers.slice(0, SHOWN.workers),
      workerCount: workers.length,
    };
  }
}

const settledIn = ({ verdicts }: RunStatistics): number => verdicts.done?.count ?? 0;

function endOf(machines: PoolData): number {
  const { nowMs, digest, pilots, merges } = machines;
  const ends = [
    ...computeWorkerLifetimes(machines).map(({ toMs, lostMs }) => lostMs && toMs),
    ...(digest.series.busyMs.length > 0 ? [] : pilots.map(({ endedAtMs }) => endedAtMs ?? 0)),
    merges?.upTo ? merges.lastEndMs : 0,
  ];
  return nowMs ?? ends.reduce((last, ms) => Math.max(last, ms), digest.lastEndMs);
}

/** A watcher rests many times as long as its last look took, so that it never takes much of a CPU from the run. */
export function pollDelayMs(before: NodeJS.CpuUsage): number {
  const { user, system } = process.cpuUsage(before);
  return Math.min(5 * SECOND_MS, Math.max(SECOND_MS, (40 * (user + system)) / 1000));
}
