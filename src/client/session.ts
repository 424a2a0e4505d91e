/** A pool that exists for one run, as `drover run` and `drover resume` make it. */
import { Coordinator } from '../coordinator/coordinator.ts';
import type { RunSpec } from '../model/run.ts';
import type { SiteCapabilities, WhereOptions } from '../model/site.ts';
import type { Template } from '../model/template.ts';
import type { RunStatus } from '../results/status.ts';
import type { TaskUpdate } from '../results/updates.ts';
import { Job, type JobOptions, type Progress } from '../server/job.ts';
import { createMetricsSource, type MetricsSource } from '../server/metrics-source.ts';
import { PoolService } from '../server/service.ts';
import { receiveClients } from '../server/visit.ts';
import { buildSiteSpecs } from '../sites/specs.ts';
import { coordinatorLog, removeStore } from '../store/layout.ts';
import { readPilots } from '../store/read/pilots.ts';

/** A run as the command line follows it. */
export interface Session {
  readonly name: string;
  readonly spec: RunSpec;
  readonly template: Template;
  /** A place for messages when nobody is watching. */
  readonly logFile: string;
  /** The capabilities of each site on which this process starts pilots. */
  readonly siteCapabilities: SiteCapabilities[];
  readonly progress: Progress;
  /** Undefined if its coordinator is a standing pool's. */
  readonly metricsSource?: MetricsSource;
  /** Its input is stored whole, and it has somewhere to run. */
  readonly isUnderWay: boolean;
  /** Leaves it to its standing pool, once that has the whole input. False if it has to be followed after all. */
  handOver?(): Promise<boolean>;
  /** Stops the run so that it can be resumed. */
  interrupt(message: string): void;
  reports(delivered: boolean): AsyncGenerator<TaskUpdate[]>;
  /** Waits until the run has ended and its own pilots are gone, and lets go of its store. */
  close(): Promise<RunStatus>;
}

export class PrivateSession implements Session {
  readonly name: string;
  readonly spec: RunSpec;
  readonly template: Template;
  readonly logFile: string;
  readonly siteCapabilities: SiteCapabilities[];
  readonly metricsSource: MetricsSource;
  readonly #job: Job;
  readonly #served: Promise<void>;

  constructor(options: JobOptions, where: WhereOptions) {
    const { store, spec, notify } = options;
    const coordinator = new Coordinator({ store, where, folder: spec.folder, notify });
    this.name = options.name;
    this.spec = spec;
    this.template = options.template;
    this.logFile = coordinatorLog(store.folder);
    this.siteCapabilities = buildSiteSpecs(where).map(({ capabilities }) => capabilities);
    this.metricsSource = createMetricsSource(coordinator);
    this.#job = new Job(coordinator, options);
    receiveClients(new PoolService(coordinator, store, where));
    this.#served = coordinator.serve();
    this.#served.catch(() => {}); // `close` reports it.
  }

  get progress(): Progress {
    return this.#job.progress;
  }

  get isUnderWay(): boolean {
    const { writer, store } = this.#job.options;
    return !writer.inputOpen && readPilots(store, 'unended').some(({ job }) => job !== null);
  }

  interrupt(message: string): void {
    this.#job.stop({ kind: 'interrupted', message });
  }

  reports(delivered: boolean): AsyncGenerator<TaskUpdate[]> {
    return this.#job.reports(delivered);
  }

  async close(): Promise<RunStatus> {
    const { store, writer } = this.#job.options;
    let status: RunStatus | undefined;
    try {
      await this.#served.finally(() => this.#job.over());
      status = this.#job.conclude();
    } finally {
      await store.close();
    }
    if (store.failure) throw store.failure;
    // Input that was bad from its first line leaves nothing worth keeping.
    if (status.ending?.kind === 'badInput' && !writer.hasEverHadTasks && !status.restart) removeStore(store.folder);
    return status;
  }
}
