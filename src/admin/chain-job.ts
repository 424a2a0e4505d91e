/**
 * One job of a chain. Its first act is to submit a successor that waits for it, so that the chain outlasts a kill. It then
 * takes the run over, and coordinates it until the run ends, a later job starts, or its own time is up.
 *
 * Where pilots can be adopted, a job does not leave the queue wait to its waiting successor. Well before its time is up, it
 * replaces that with one that may start at once, and goes on working until that has.
 */

import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { SELF_CONTAINED_JOBS } from '../client/start-chain.ts';
import type { SubmittedRun } from '../client/submit.ts';
import type { Context } from '../model/context.ts';
import { DroverError, errorMessage, formatError } from '../model/errors.ts';
import type { Ending } from '../model/run.ts';
import type { SiteSpec } from '../model/site.ts';
import { withTimeout } from '../model/timers.ts';
import { formatDuration, HOUR_MS, SECOND_MS } from '../model/units.ts';
import { isUnderWay } from '../model/views.ts';
import { ChainJobs } from '../results/chain-jobs.ts';
import { requireRun } from '../results/run-names.ts';
import { buildRunStatus, readRunStatus } from '../results/status.ts';
import { computeMarginMs } from '../scheduler/walltime.ts';
import { runOnEnd } from '../server/on-end.ts';
import { PoolRun } from '../server/pool-run.ts';
import type { SiteChoice } from '../server/pool-server.ts';
import { openPoolServer, PoolServer } from '../server/pool-server.ts';
import type { RunDefinition } from '../server/run-definition.ts';
import { buildSiteSpecs } from '../sites/specs.ts';
import type { ChainConfig, ChainJobRecord } from '../store/chain.ts';
import { Chain } from '../store/chain.ts';
import { saveEvent } from '../store/events.ts';
import { folderOfRun } from '../store/layout.ts';
import { Store } from '../store/store.ts';
import { nowMs } from '../system/clock.ts';
import { endStoredRun } from './cancel.ts';

/** A job calls for its successor when this share of its walltime is left. */
const LEAD_SHARE = 1 / 3;
const MAX_JOBS_WITHOUT_PROGRESS = 3;
const POLL_MS = 500;
const CHECK_SUCCESSORS_MS = 30 * SECOND_MS;
/** A site that has refused a successor is asked at most this often in a walltime. */
const SUBMISSIONS_PER_WALLTIME = 100;
/** An owner whose job has ended cannot be at work, so its lease is watched only for this long. */
const ENDED_JOB_LEASE_MS = 3 * SECOND_MS;
/** Tasks that run in the job get this long to save checkpoints after a signal. */
const SIGNAL_GRACE_MS = 20 * SECOND_MS;
const OUT_OF_TIME: Ending = { kind: 'interrupted', message: "the coordinator's job was ending", isOutOfTime: true };

export class ChainJob {
  readonly #name: string;
  readonly #chain: Chain;
  readonly #number: number;
  readonly #config: ChainConfig;
  readonly #jobs: ChainJobs;
  /** Its signal says that the batch system is ending the job. */
  readonly #context: Context;
  readonly #left = new AbortController();
  readonly #walltimeMs: number;
  /** This time is on the calendar clock. */
  #endsAtMs: number;
  #job = '';
  /** This is known once the site has been asked, and has none of the earlier jobs. */
  #isPredecessorGone = false;
  #hasCalledSuccessor = false;
  /** This says why the job has no successor, if it has none. */
  #submitFailure: string | undefined;

  constructor(name: string, chainNumber: number, number: number, context: Context) {
    this.#name = name;
    this.#chain = new Chain(folderOfRun(name), chainNumber);
    this.#number = number;
    this.#config = this.#chain.config;
    this.#jobs = new ChainJobs(name, this.#chain);
    this.#context = context;
    this.#walltimeMs = this.#config.site.walltimeMs ?? HOUR_MS;
    this.#endsAtMs = performance.timeOrigin + this.#walltimeMs;
  }

  /** `follow` writes the run's output, and closes the run and its pool. Its signal says that the successor will write the rest. */
  async run(follow: (submitted: SubmittedRun, left: AbortSignal) => Promise<unknown>): Promise<void> {
    const chain = this.#chain;
    if (!this.#isCurrent) return;
    await this.#keepSuccessors();
    chain.mark(this.#number, 'started');
    try {
      const idleCount = this.#countJobsWithoutProgress();
      const submitted = await this.#takeOver(idleCount >= MAX_JOBS_WITHOUT_PROGRESS);
      if (submitted)
        await Promise.all([follow(submitted, this.#left.signal), this.#supervise(submitted.pool, submitted.run)]);
      if (this.#isCurrent) await this.#conclude(idleCount);
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      if (this.#isCurrent) await this.#break(formatError(error));
    }
    if (!chain.ending) return;
    const failure = await this.#jobs.cancel(this.#listSuccessors());
    if (failure) this.#context.notify(failure);
  }

  /** False once the chain has ended, or a later job has started. */
  get #isCurrent(): boolean {
    return (
      !this.#chain.ending &&
      !this.#chain.listJobs().some(({ number, marks }) => number > this.#number && marks.includes('started'))
    );
  }

  #listSuccessors(): ChainJobRecord[] {
    return this.#chain.listJobs().filter(({ number, marks }) => number > this.#number && !marks.includes('gone'));
  }

  #countJobsWithoutProgress(): number {
    const earlier = this.#chain
      .listJobs()
      .filter(({ number, marks }) => number < this.#number && marks.includes('started'));
    return earlier.length - 1 - earlier.findLastIndex(({ marks }) => marks.includes('progress'));
  }

  /** Submits the successors that are lacking. With `isDue`, the one that waits for this job gives way to one that does not. */
  async #keepSuccessors(isDue = false): Promise<void> {
    const { alive } = (await this.#jobs.list()) ?? {};
    const own = alive?.find(({ number }) => number === this.#number);
    this.#job = own?.job ?? this.#chain.listJobs().find(({ number }) => number === this.#number)?.job ?? '';
    if (own?.status.kind === 'running' && own.status.leftMs !== null && !own.status.isRough)
      this.#endsAtMs = Date.now() + own.status.leftMs;
    this.#isPredecessorGone = alive?.every(({ number }) => number >= this.#number) ?? false;

    const waiting = this.#listSuccessors();
    const successors = isDue && !this.#hasCalledSuccessor ? [] : [...waiting];
    try {
      while (successors.length < (this.#config.isSelfContained ? SELF_CONTAINED_JOBS - 1 : 1)) {
        const after = {
          job: successors.at(-1)?.job ?? this.#job,
          untilMs: this.#endsAtMs - LEAD_SHARE * this.#walltimeMs,
        };
        successors.push(await this.#jobs.submit(isDue ? undefined : after));
      }
      this.#hasCalledSuccessor = isDue;
      this.#submitFailure = undefined;
      await this.#jobs.cancel(waiting.filter((job) => !successors.includes(job)));
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      if (this.#submitFailure === undefined) this.#context.notify(formatError(error));
      this.#submitFailure = formatError(error);
    }
  }

  /** Waits until the store is free. It gives undefined if this job is not to go on with the run. */
  async #takeOver(isFruitless: boolean): Promise<{ pool: PoolServer; run: PoolRun } | undefined> {
    const { notify, signal } = this.#context;
    const pool = await this.#openPool();
    if (!pool) return undefined;
    try {
      const { store } = pool;
      const text = this.#chain.definition;
      const status = buildRunStatus(store, this.#name, undefined);
      if (text !== undefined && !isUnderWay(status)) await runOnEnd(store, status, notify);
      if (text === undefined || !isUnderWay(status) || isFruitless || signal.aborted)
        return await pool.close().then(() => undefined);

      const { id, spec } = requireRun(store, this.#name);
      saveEvent(
        store,
        id,
        `job ${this.#chain.number} ${this.#number}`,
        'coordinatorStart',
        `its coordinator started in job ${this.#job} on ${hostname()}`,
      );
      const definition: RunDefinition = { ...JSON.parse(text), spec };
      return {
        pool,
        run: await pool.openRun(definition, { input: undefined, stopped: new AbortController(), notify }),
      };
    } catch (error) {
      await pool.close();
      throw error;
    }
  }

  async #openPool(): Promise<PoolServer | undefined> {
    const { workdir } = this.#config;
    const chooseSites = ({ settings: { where } }: Store): SiteChoice => {
      // Not every batch system tells a job how long it has.
      const fillsJob = buildSiteSpecs(where).some(({ capabilities }) => capabilities.endsWithEnclosingJob);
      return {
        where,
        workdir,
        only: fillsJob ? limitToJob(buildSiteSpecs(where), this.#endsAtMs - Date.now()) : undefined,
      };
    };
    while (this.#isCurrent && !this.#context.signal.aborted) {
      const leaseMs = this.#isPredecessorGone ? ENDED_JOB_LEASE_MS : undefined;
      try {
        return await openPoolServer({
          ...this.#context,
          folder: folderOfRun(this.#name),
          isShared: false,
          leaseMs,
          chooseSites,
        });
      } catch (error) {
        if (!(error instanceof DroverError) || error.code !== 'LIVE') throw error;
        await sleep(POLL_MS / 5);
      }
    }
    return undefined;
  }

  /** Watches the clock and the chain for as long as the run is live here. */
  async #supervise(pool: PoolServer, run: PoolRun): Promise<void> {
    const chain = this.#chain;
    const { signal } = this.#context;
    const { writer, spec } = run.live.options;
    let [checkedAtMs, hasMarkedProgress] = [nowMs(), false];
    let checking: Promise<void> | undefined;
    const markProgress = (hasProgressed: boolean): void => {
      if (hasProgressed && !hasMarkedProgress) chain.mark(this.#number, 'progress');
      hasMarkedProgress ||= hasProgressed;
    };
    const over = run.untilOver();
    for (; !run.isOver; await withTimeout(over, POLL_MS)) {
      const sites = pool.sites.filter(({ workers, isFallbackOnly }) => workers > 0 && !isFallbackOnly);
      const isAdoptable =
        sites.every(({ capabilities }) => capabilities.outlivesCoordinator) ||
        (spec.isPaused === true && !this.#config.isSelfContained);
      const { running = 0, pilotsRunning = 0, pilotsQueued = 0 } = run.progress.activity ?? {};
      const leftMs = this.#endsAtMs - Date.now();
      // The pilot that fills an allocation stops its own tasks first, and gives them time to save checkpoints.
      const fillsJob = sites.some(({ capabilities }) => capabilities.endsWithEnclosingJob);
      const isTimeUp = leftMs <= computeMarginMs(this.#walltimeMs) / (fillsJob ? 4 : 1);
      markProgress(writer.hasProgressed);

      if (chain.ending) run.stop({ kind: 'cancelled' });
      else if (this.#config.isSelfContained && spec.isPaused && running + pilotsRunning + pilotsQueued === 0)
        run.stop(OUT_OF_TIME);
      else if (signal.aborted || isTimeUp || !this.#isCurrent) {
        // Waiting for the queue, for a long task or for the user is no lack of progress.
        markProgress(spec.isPaused === true || (isAdoptable && pilotsRunning + pilotsQueued > 0));
        await this.#leave(pool, run, over, fillsJob && signal.aborted);
        this.#left.abort();
        break;
      }

      const isDue = isAdoptable && leftMs <= LEAD_SHARE * this.#walltimeMs;
      const isNewlyDue = isDue && !this.#hasCalledSuccessor && this.#submitFailure === undefined;
      const backOffMs = this.#submitFailure === undefined ? 0 : this.#walltimeMs / SUBMISSIONS_PER_WALLTIME;
      if (checking || (!isNewlyDue && nowMs() < checkedAtMs + Math.max(CHECK_SUCCESSORS_MS, backOffMs))) continue;
      checkedAtMs = nowMs();
      if (!this.#config.isSelfContained) this.#followPilots(sites);
      checking = this.#keepSuccessors(isDue)
        .catch((error: unknown) => this.#context.notify(errorMessage(error)))
        .finally(() => (checking = undefined));
    }
    await Promise.all([over, checking]);
    markProgress(writer.hasProgressed);
  }

  /** The successors go into the queue and the account that the pilots have now. */
  #followPilots(sites: SiteSpec[]): void {
    const { site } = this.#config;
    const { queue, account } = sites.find(({ name }) => name === site.name) ?? site;
    if (queue === site.queue && account === site.account) return;
    Object.assign(site, { queue, account });
    this.#chain.saveConfig(this.#config);
  }

  /** Batch pilots stay for the successor. The tasks of any others are stopped first, at no cost to their retries. */
  async #leave(
    { coordinator, sites }: PoolServer,
    run: PoolRun,
    over: Promise<void>,
    isWorkerSignalled: boolean,
  ): Promise<void> {
    if (sites.some(({ capabilities }) => capabilities.outlivesCoordinator)) return coordinator.handOver();
    if (isWorkerSignalled && !run.live.isOver) {
      coordinator.stop(run.live, OUT_OF_TIME, 'soon');
      await withTimeout(over, SIGNAL_GRACE_MS);
    }
    run.stop(OUT_OF_TIME);
  }

  /** Ends the chain, unless the run is to go on in the next job. */
  async #conclude(idleCount: number): Promise<void> {
    const status = readRunStatus(this.#name);
    const { isSelfContained } = this.#config;
    if (!isUnderWay(status)) return this.#chain.end();
    if (idleCount >= MAX_JOBS_WITHOUT_PROGRESS) {
      const cause = isSelfContained
        ? `If a task takes longer than a job's ${formatDuration(this.#walltimeMs)}, give a longer --walltime, or have it save checkpoints.`
        : `Their logs are in ${this.#chain.folder}.`;
      return this.#break(
        `no task has ended or saved a checkpoint in ${idleCount} jobs in a row, so the chain was stopped.\n${cause}`,
      );
    }
    if (isSelfContained && status.state === 'paused') return this.#chain.end();
    if (this.#listSuccessors().length === 0)
      await this.#break(`the chain has run out of jobs: ${this.#submitFailure ?? 'the last one was cancelled'}`);
  }

  /** Stops the run for good reason, so that no pilot waits for a coordinator that will not come, and the user is told. */
  async #break(failure: string): Promise<void> {
    const { notify } = this.#context;
    notify(failure);
    try {
      await endStoredRun(
        readRunStatus(this.#name),
        { kind: 'stuck', message: failure },
        { notify, signal: new AbortController().signal },
      );
    } finally {
      this.#chain.end({ failure });
    }
  }
}

function limitToJob(sites: SiteSpec[], leftMs: number): SiteSpec[] {
  return sites.map((site) => (site.capabilities.endsWithEnclosingJob ? { ...site, walltimeMs: leftMs } : site));
}
