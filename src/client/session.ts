/** A run that this process is coordinating. */
import { Coordinator } from '../coordinator/coordinator.ts';
import type { TaskStream } from '../coordinator/feeder.ts';
import { invariant } from '../model/errors.ts';
import type { Activity, Ending, OutputSpec, RunSpec, Totals } from '../model/run.ts';
import { sitesOf, type WhereOptions } from '../model/site.ts';
import type { Template } from '../model/template.ts';
import { coordinatorLog, removePool } from '../store/layout.ts';
import type { Ledger } from '../store/ledger.ts';
import { pilotsOf } from '../store/queries.ts';
import type { Store } from '../store/store.ts';
import { Feed } from './feed.ts';
import type { Report } from './reports.ts';
import { type RunStatus, statusOf } from './status.ts';

export interface SessionOptions {
  name: string;
  store: Store;
  ledger: Ledger;
  spec: RunSpec;
  where: WhereOptions;
  template: Template;
  input: TaskStream | undefined;
  /** Aborted when the input should be read no further. */
  stopped: AbortController;
  notify: (message: string) => void;
}

export interface Progress extends Totals {
  inputOpen: boolean;
  /** Attempts that have ended in this process, which is what a rate is measured by. */
  ended: number;
  /** Undefined once the run has ended. */
  activity: Activity | undefined;
}

export class Session {
  readonly name: string;
  readonly spec: RunSpec;
  readonly template: Template;
  /** A place for messages when nobody is watching. */
  readonly logFile: string;
  readonly usesBatchSite: boolean;
  readonly #earlierAttempts: number;
  readonly #store: Store;
  readonly #ledger: Ledger;
  readonly #feed: Feed;
  readonly #coordinator: Coordinator;
  readonly #served: Promise<void>;
  #keepOutput: OutputSpec['keepOutput'] = 'all';
  #offered = 0;
  #over = false;

  constructor({ name, store, ledger, spec, where, template, input, stopped, notify }: SessionOptions) {
    this.name = name;
    this.spec = spec;
    this.template = template;
    this.logFile = coordinatorLog(store.folder);
    this.usesBatchSite = sitesOf(where).some(({ piped }) => !piped);
    this.#earlierAttempts = store.lastAttempt;
    this.#store = store;
    this.#ledger = ledger;
    this.#feed = new Feed(store, ledger, spec.output);
    const env = Object.entries(spec.env).flatMap(([key, given]) => {
      const value = given ?? process.env[key];
      if (value === undefined) notify(`--env ${key} is not set here, so tasks do not get it`);
      return value === undefined ? [] : [[key, value] as const];
    });
    const { workdir, timeoutMs, output } = spec;
    const recipe = { name, template, workdir, timeoutMs, env: Object.fromEntries(env), eagerOutput: output.lineBuffer };
    const coordinator = new Coordinator({ store, where, folder: spec.folder, notify });
    coordinator.start({ ledger, spec, recipe, input, stopped });
    this.#coordinator = coordinator;
    this.#served = coordinator.serve();
    const end = (): void => {
      this.#over = true;
      coordinator.turned.ring();
    };
    this.#served.then(end, end);
  }

  get progress(): Progress {
    const { id, totals, inputOpen } = this.#ledger;
    const ended = this.#store.lastAttempt - this.#earlierAttempts;
    return { ...totals, inputOpen, ended, activity: this.#coordinator.activity(id) };
  }

  /** Its input is stored whole, and a site has taken a pilot. */
  get isUnderWay(): boolean {
    return !this.#ledger.inputOpen && pilotsOf(this.#store, 'unended').some(({ job }) => job !== null);
  }

  /** Stops the run so that it can be resumed. Running tasks are killed and cost nothing. */
  interrupt(message: string): void {
    this.#coordinator.stop(this.#ledger.id, { kind: 'interrupted', message });
  }

  /** Pages of reports. If `delivered`, asking for the next page lets `--keep-output` drop the last one's output. */
  async *reports(delivered: boolean): AsyncGenerator<Report[]> {
    this.#keepOutput = delivered ? this.spec.output.keepOutput : 'all';
    const ending = (): Ending | undefined => this.#coordinator.endings.get(this.#ledger.id);
    for (;;) {
      const page = this.#feed.next();
      if (page) yield* this.#offer(page);
      else if (this.#over || ending()) break;
      else await this.#coordinator.turned.next();
    }
    const { total } = this.#ledger.totals;
    invariant(
      ending()?.kind !== 'finished' || this.#offered === total,
      () => `${this.#offered} of ${total} outcomes were shown`,
    );
    if (ending()?.kind !== 'halted' && ending()?.kind !== 'cancelled') return;
    for (const page of this.#feed.rest()) yield* this.#offer(page);
  }

  /** Waits until the run has ended and its pilots are gone, and lets go of its store. */
  async close(): Promise<RunStatus> {
    const store = this.#store;
    const keepOutput = this.#keepOutput;
    let status: RunStatus | undefined;
    try {
      await this.#served;
      if (keepOutput !== 'all')
        store.dropEarlierOutput(this.#ledger.id, keepOutput === 'none' ? ['done', 'failed'] : ['done']);
      status = statusOf(store, this.name, undefined);
    } finally {
      await store.close();
    }
    if (store.failure) throw store.failure;
    // Input that was bad from its first line leaves nothing worth keeping.
    if (status.ending?.kind === 'badInput' && !this.#ledger.hasEverHadTasks) removePool(store.folder);
    return status;
  }

  async *#offer(page: Report[]): AsyncGenerator<Report[]> {
    this.#offered += page.filter(({ kind }) => kind === 'outcome').length;
    yield page;
    const keepOutput = this.#keepOutput;
    if (keepOutput !== 'all' && !this.#store.failure) {
      const printed = page.flatMap((report) => (report.kind === 'outcome' ? [report.result] : []));
      this.#store.dropOutput(
        printed.filter(
          ({ id, state, outputKept }) => id > 0 && outputKept && (state === 'done' || keepOutput === 'none'),
        ),
      );
    }
    // A long backlog of results must not hold up heartbeats.
    await new Promise((resolve) => setImmediate(resolve));
  }
}
