/** A run that a client of the protocol has submitted. It opens in the background, since that may need its first inputs. */

import type { RunContext } from '../client/resolve-run.ts';
import { type SubmittedRun, submit } from '../client/submit.ts';
import { SuppliedInputs } from '../client/supplied-inputs.ts';
import { DroverError, formatError, usageError } from '../model/errors.ts';
import { type Ending, hasOutputFiles } from '../model/run.ts';
import { withTimeout } from '../model/timers.ts';
import { MIB } from '../model/units.ts';
import { MAX_VALUE_BYTES } from '../model/value.ts';
import { parseTaskOptions, type RunOptions } from '../options/parse.ts';
import { readsStdin } from '../options/request.ts';
import { jsonLine, named } from '../options/values.ts';
import { writeOutput } from '../output/run-output.ts';
import { PagePoller, PROGRESS_MS } from '../server/page-poller.ts';
import { PoolEnding } from './pool-ending.ts';
import { parseRpcRequest } from './request.ts';
import { buildResultPage, emptyResultPage, type PageStyle } from './result-page.ts';
import type { Params } from './schemas.ts';

type OpenedRun = SubmittedRun & { poller: PagePoller };

/** A run may need its first inputs in order to open, and a client with one thread must get the chance to send them. */
const NOT_YET_OPEN = {
  name: null,
  ...emptyResultPage(),
  progress: { total: 0, done: 0, failed: 0, skipped: 0, cancelled: 0, running: 0, waitingFor: null },
  ending: null,
};

export class RpcRun {
  readonly #stopped = new AbortController();
  readonly #supplied: SuppliedInputs | undefined;
  readonly #options: RunOptions;
  readonly #style: PageStyle;
  readonly #isGraph: boolean;
  readonly #ownsPool: boolean;
  readonly #opening: Promise<OpenedRun>;
  #isPolling = false;
  #hasAllInputs = false;
  #isClosed = false;
  #ending: Ending | undefined;

  constructor(params: Params<'run.submit'>, { pool, notify }: Omit<RunContext, 'signal'>) {
    const { isGraph = false, isExecutor = false, isCompact = false, ...given } = params;
    const request = parseRpcRequest(given);
    this.#style = { hasPickles: given.code !== undefined, showsOutput: isExecutor && given.command === undefined };
    // With speculation, only a task's end tells which attempt's output counts.
    if (this.#style.showsOutput && !request.options.speculate) request.options.lineBuffer = true;
    const { detach, detachTo, pool: standing } = request.options;
    if (readsStdin(request)) throw usageError('stdin carries the protocol, so it cannot be a source');
    if (detach || detachTo !== undefined)
      throw usageError('a run of the client protocol ends with its client, so it cannot detach');
    if (pool && standing !== undefined) throw usageError('a pool is open, so the option pool cannot name another');
    const { signal } = this.#stopped;
    const options = { isGraph, needsWholeInput: isGraph, gathers: false, isExecutor, stopped: signal };
    this.#supplied = given.sources || given.resume ? undefined : new SuppliedInputs(options);
    this.#options = request.options;
    this.#isGraph = isGraph;
    this.#ownsPool = pool === undefined;
    this.#opening = submit(request, { pool, notify, signal, supplied: this.#supplied, isProgram: true }).then(
      (submitted) => {
        const { run } = submitted;
        const liveMode = isCompact && run.definition.spec.function ? 'live' : 'liveUpdates';
        const mode = isExecutor || isCompact ? liveMode : 'updates';
        const pages = hasOutputFiles(run.definition.spec.output) ? writeOutput(run, { notify }) : run.pages(mode);
        return { ...submitted, poller: new PagePoller(pages) };
      },
    );
    // `results` tells of the failure, and `add` must not wait for a run that has none.
    this.#opening.catch(() => this.#stopped.abort());
  }

  /** Nothing is added unless all the inputs are good. A graph that could not be run ends the run. */
  async add({ inputs, isLast }: Params<'run.add'>): Promise<{ wantsMore: boolean }> {
    const supplied = this.#supplied;
    if (!supplied || this.#hasAllInputs) throw usageError('the run has all its inputs already');
    const parsed = inputs.map((item, at) => {
      const { input, options: given = {} } = typeof item === 'string' ? { input: item } : item;
      const place = `input ${supplied.count + at}`;
      if (Buffer.byteLength(input) > MAX_VALUE_BYTES)
        throw usageError(`${place} is over the limit of ${MAX_VALUE_BYTES / MIB} MiB`);
      const options = parseTaskOptions(given, (key) => `${key} of ${place}`);
      if (options?.after && !this.#isGraph) throw usageError(`${place} has after, which needs isGraph in run.submit`);
      const undeclared = (['in', 'out'] as const).find((kind) => options?.[kind] && !this.#options[kind]);
      if (undeclared) throw usageError(`${place} has ${undeclared}, so the run's options need that too, if only as []`);
      return [named(place, jsonLine)(input), options] as const;
    });
    this.#hasAllInputs = isLast ?? false;
    try {
      for (const [input, options] of parsed) supplied.add(input, options);
      if (isLast) supplied.end();
    } catch (error) {
      if (error instanceof DroverError) await this.#stop({ kind: 'badInput', message: formatError(error) }, error);
      throw error;
    }
    const { signal } = this.#stopped;
    await supplied.changed.waitUntil(() => !supplied.isFull || signal.aborted);
    return { wantsMore: !isLast && !signal.aborted };
  }

  async results(): Promise<object> {
    if (this.#isPolling) throw usageError('the last run.results of this run has not been answered yet');
    this.#isPolling = true;
    try {
      const opened = await withTimeout(this.#opening, PROGRESS_MS);
      if (!opened) return NOT_YET_OPEN;
      const { run, pool, poller } = opened;
      const { page, end } = await poller.next();
      if (end) this.#stopped.abort();
      this.#ending ??= end?.ending ?? undefined;
      if (end && !end.ending) throw new DroverError('CLOSED', 'the pool has ended');
      const built = await buildResultPage(page, run, this.#style);
      const { total, done, failed, skipped, cancelled, activity } = run.progress;
      const { running = 0, waitingFor = null } = activity ?? {};
      const progress = { total, done, failed, skipped, cancelled, running, waitingFor };
      const slots = page.length === 0 && !end ? pool.slots : undefined;
      return { name: run.name, ...built, progress, slots, ending: end?.ending ?? null };
    } finally {
      this.#isPolling = false;
    }
  }

  /** A run that is still being opened has started no task, and is waited for. */
  async withdraw({ indexes, kill }: Params<'run.withdraw'>): Promise<number[]> {
    return (await this.#opening).run.withdraw(indexes, { kill });
  }

  async close(kind: 'cancelled' | 'interrupted', poolEnding?: PoolEnding): Promise<object> {
    const opened = await this.#stop({ kind }, new DroverError('CLOSED', 'the run has been closed'));
    if (!this.#isClosed)
      poolEnding?.addRun(opened?.run.progress, this.#ending?.kind ?? (opened ? kind : 'interrupted'));
    this.#isClosed = true;
    if (!opened) return { status: null };
    await opened.poller.close();
    const status = await opened.run.close().finally(() => (this.#ownsPool ? opened.pool.close() : undefined));
    return { status: status ?? null };
  }

  /** A run that is still being opened fails with `reason` instead. */
  async #stop(ending: Ending, reason: DroverError): Promise<OpenedRun | undefined> {
    this.#stopped.abort(reason);
    const opened = await this.#opening.catch(() => undefined);
    opened?.run.stop(ending);
    return opened;
  }
}
