/** A run of the command line on a standing pool. */
import { DroverError } from '../../model/errors.ts';
import type { RunSpec } from '../../model/run.ts';
import type { Template } from '../../model/template.ts';
import type { RunStatus } from '../../results/status.ts';
import type { TaskUpdate } from '../../results/updates.ts';
import type { Progress } from '../../server/job.ts';
import { coordinatorLog, folderOfRun } from '../../store/layout.ts';
import type { Order } from '../order.ts';
import type { Session } from '../session.ts';
import type { Source } from './access.ts';
import { RemotePool, type RemoteRun } from './remote.ts';

export class PooledSession implements Session {
  readonly name: string;
  readonly spec: RunSpec;
  readonly template: Template;
  readonly logFile: string;
  readonly siteCapabilities = [];
  readonly #pool: RemotePool;
  readonly #run: RemoteRun;

  static async open(pool: string, order: Order, source: Source): Promise<PooledSession> {
    const remote = await RemotePool.connect({ pool });
    return new PooledSession(remote, await remote.open(order, source), order);
  }

  private constructor(pool: RemotePool, run: RemoteRun, { spec, template }: Order) {
    this.name = run.name;
    this.spec = spec;
    this.template = template;
    this.logFile = coordinatorLog(folderOfRun(run.name));
    this.#pool = pool;
    this.#run = run;
  }

  get progress(): Progress {
    return this.#run.progress;
  }

  get isUnderWay(): boolean {
    return !this.progress.inputOpen;
  }

  async handOver(): Promise<boolean> {
    const isSent = await this.#run.sent;
    if (isSent) await this.#pool.close();
    return isSent;
  }

  interrupt(message: string): void {
    this.#run.stop({ kind: 'interrupted', message });
  }

  async *reports(delivered: boolean): AsyncGenerator<TaskUpdate[]> {
    for await (const page of this.#run.pages(delivered ? 'delivered' : 'reports'))
      yield page.filter((item) => item.kind !== 'value');
  }

  async close(): Promise<RunStatus> {
    const status = await this.#run.close().finally(() => this.#pool.close());
    if (status) return status;
    throw new DroverError('LINK', `lost the pool that has run ${this.name}`, {
      hint: 'When it is back, repeat the line or use "drover resume".',
    });
  }
}
