/** A run on a pool at the far end of a link. */

import { setTimeout as sleep } from 'node:timers/promises';
import type { TaskStream } from '../coordinator/queue-feeder.ts';
import { DroverError, errorMessage, formatError } from '../model/errors.ts';
import { getOrInsert } from '../model/maps.ts';
import type { Ending } from '../model/run.ts';
import { TaskSet } from '../model/task-set.ts';
import { MINUTE_MS, SECOND_MS } from '../model/units.ts';
import type { RunStatus } from '../model/views.ts';
import type { PoolCaller, PoolMethods } from '../server/client-connection.ts';
import type { PageMode, Pages, Progress, RunHandle, Submitter, WithdrawOptions } from '../server/handles.ts';
import { PageAssembler } from '../server/page-transfer.ts';
import { RECOVERY, type RunDefinition } from '../server/run-definition.ts';
import { nowMs } from '../system/clock.ts';
import { removeInBackground } from '../system/files.ts';
import type { RemoteValues } from './remote-values.ts';

interface PoolConnection {
  values: RemoteValues;
  connect(): Promise<PoolCaller>;
  nextRunNumber(): number;
  onClosed(): void;
}

/** The pool knows the run by this number on this link. */
interface RunLink {
  caller: PoolCaller;
  run: number;
}

export class RemoteRun implements RunHandle {
  readonly definition: RunDefinition;
  name = '';
  firstPosition = 0;
  progress: Progress = {
    total: 0,
    done: 0,
    failed: 0,
    skipped: 0,
    cancelled: 0,
    isMerging: false,
    inputOpen: true,
    ended: 0,
    activity: undefined,
  };
  /** Resolves to true when the pool has stored all of the input, and to false if it will not. */
  inputStored = Promise.resolve(true);
  readonly #submitter: Submitter;
  readonly #pool: PoolConnection;
  /** These are the copies of the latest page's value files. */
  readonly #valueFiles = new Map<string, Promise<string>>();
  #link: RunLink | undefined;
  #closed: Promise<RunStatus | undefined> | undefined;
  #isInputStored = false;
  #isStopped = false;

  constructor(definition: RunDefinition, submitter: Submitter, pool: PoolConnection) {
    this.definition = definition;
    this.#submitter = submitter;
    this.#pool = pool;
  }

  async open(): Promise<void> {
    const { input, stopped } = this.#submitter;
    const link = await this.#newLink();
    const giveUp = (): void => sendStop(link, { kind: 'interrupted' });
    const attaching = this.#attach(link, this.definition, input?.readAhead);
    this.#isInputStored = input === undefined;
    if (input)
      this.inputStored = this.#sendInput(link, input).catch((error: unknown) =>
        error instanceof DroverError ? false : Promise.reject(error),
      );
    stopped.signal.addEventListener('abort', giveUp);
    if (stopped.signal.aborted) giveUp();
    try {
      await attaching;
    } catch (error) {
      stopped.signal.throwIfAborted();
      throw error;
    } finally {
      stopped.signal.removeEventListener('abort', giveUp);
    }
  }

  async *pages(mode: PageMode): Pages {
    const assembler = new PageAssembler();
    // A run that is followed anew, after its pool has come back, gives all its outcomes again.
    let delivered = this.definition.client === 'command' ? new TaskSet() : undefined;
    try {
      while (this.#link) {
        const next = await this.#fetchPage(this.#link, mode, assembler).catch((error: unknown) =>
          this.#reconnect(error),
        );
        if (!next) continue;
        this.progress = next.progress;
        if (next.end) return next.end.ending;
        if (next.items.some((item) => 'kind' in item && item.kind === 'reopened')) delivered = new TaskSet();
        const page = assembler
          .end(next.items)
          .filter((item) => item.kind !== 'taskEnded' || !delivered?.has(item.row.task));
        for (const item of page) if (item.kind === 'taskEnded') delivered?.add(item.row.task);
        if (page.length > 0) yield page;
        this.#removeValueFiles();
      }
      return undefined;
    } finally {
      assembler.close();
    }
  }

  findValueFile(id: string): Promise<string> {
    const link = this.#link;
    if (!link) return Promise.reject(new DroverError('CLOSED', 'the run has been closed'));
    return getOrInsert(this.#valueFiles, id, () => this.#pool.values.downloadResult(link.caller, link.run, id));
  }

  async withdraw(indexes: number[], { kill = false }: WithdrawOptions = {}): Promise<number[]> {
    const link = this.#link;
    return link ? link.caller.call('run.withdraw', { run: link.run, indexes, kill }) : [];
  }

  stop(ending: Ending): void {
    this.#isStopped = true;
    this.#submitter.stopped.abort();
    if (this.#link) sendStop(this.#link, ending);
  }

  /** The status is undefined if the link has been lost. */
  close(): Promise<RunStatus | undefined> {
    this.#closed ??= this.#close().finally(() => this.#pool.onClosed());
    return this.#closed;
  }

  async #close(): Promise<RunStatus | undefined> {
    const link = this.#link;
    this.#link = undefined;
    this.#removeValueFiles();
    this.#submitter.stopped.abort();
    return link && !link.caller.lost ? (await link.caller.call('run.close', { run: link.run })).status : undefined;
  }

  #removeValueFiles(): void {
    // Whoever asked for a file has heard of its failure.
    for (const download of this.#valueFiles.values()) download.then(removeInBackground).catch(() => {});
    this.#valueFiles.clear();
  }

  async #newLink(): Promise<RunLink> {
    return { caller: await this.#pool.connect(), run: this.#pool.nextRunNumber() };
  }

  async #attach(link: RunLink, definition: RunDefinition, readAhead?: TaskStream['readAhead']): Promise<void> {
    Object.assign(this, await link.caller.call('run.open', { run: link.run, definition, readAhead }));
    this.#link = link;
  }

  async #fetchPage(
    { caller, run }: RunLink,
    mode: PageMode,
    assembler: PageAssembler,
  ): Promise<Awaited<ReturnType<PoolMethods['run.page']['run']>>> {
    const page = await caller.call('run.page', { run, mode }, this.definition.client === 'script');
    assembler.begin();
    assembler.add(page);
    for (let { isLast } = page; !isLast; ) {
      const part = await caller.call('run.output', { run });
      assembler.add(part);
      ({ isLast } = part);
    }
    return page;
  }

  async #sendInput({ caller, run }: RunLink, { batches }: TaskStream): Promise<boolean> {
    const { signal } = this.#submitter.stopped;
    try {
      for await (const batch of batches) {
        const wantsMore = await caller.call('run.input', { run, batch });
        if (!wantsMore) return false;
      }
    } catch (error) {
      if (signal.aborted || caller.lost) return false;
      if (!(error instanceof DroverError)) throw error;
      return caller.call('run.input', { run, batch: null, error: formatError(error) });
    }
    this.#isInputStored = !signal.aborted && (await caller.call('run.input', { run, batch: null }));
    return this.#isInputStored;
  }

  /** A command's run whose input is stored is followed again when its pool is back. Any other error is thrown on. */
  async #reconnect(error: unknown): Promise<undefined> {
    if (error !== this.#link?.caller.lost || this.definition.client !== 'command' || !this.#isInputStored) throw error;
    const untilMs = nowMs() + MINUTE_MS;
    this.#submitter.notify(`${errorMessage(error)}; waiting a minute for it`);
    while (!this.#isStopped && nowMs() < untilMs) {
      await sleep(SECOND_MS / 2);
      const link = await this.#newLink().catch(() => undefined);
      if (!link) continue;
      const [attached] = await Promise.allSettled([this.#attach(link, { ...this.definition, start: RECOVERY })]);
      if (attached.status === 'fulfilled') return undefined;
      // The pool is back, and refuses the run for a reason that waiting does not cure.
      if (attached.reason instanceof DroverError && attached.reason.code === 'USAGE') throw attached.reason;
    }
    throw error;
  }
}

function sendStop({ caller, run }: RunLink, ending: Ending): void {
  caller.call('run.stop', { run, ending }).catch(() => {}); // A lost link stops the run too.
}
