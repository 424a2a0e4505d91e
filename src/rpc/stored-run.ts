/** A stored run that a client of the protocol reads, as `drover results` does. */
import { ResultReader } from '../results/result-reader.ts';
import type { EndedUpdate } from '../results/updates.ts';
import { buildResultPage } from './result-page.ts';
import type { Params } from './schemas.ts';

export class StoredRpcRun {
  readonly #reader: ResultReader;
  readonly #pages: Generator<EndedUpdate[]>;
  readonly #hasPickles: boolean;

  constructor({ name, choice, hasPickles = false }: Params<'run.read'>) {
    this.#reader = new ResultReader(name, true);
    this.#pages = this.#reader.outcomes(choice);
    this.#hasPickles = hasPickles;
  }

  async results(): Promise<object> {
    const reader = this.#reader;
    const { name, status } = reader;
    const { value = [], done } = this.#pages.next();
    const source = { name, firstPosition: 0, findValueFile: async (id: string) => reader.findValueFile(id) };
    const page = await buildResultPage(value, source, { hasPickles: this.#hasPickles, showsOutput: false });
    const progress = { ...status.tasks, waitingFor: null };
    return { name, ...page, progress, ending: done ? { kind: 'finished' } : null };
  }

  async close(): Promise<object> {
    this.#reader.close();
    return { status: this.#reader.status };
  }
}
