import type { Ending } from '../model/run.ts';
import { withTimeout } from '../model/timers.ts';
import type { Page, PageMode, RunHandle } from './handles.ts';

/** A client that waits for results hears of the run's progress this often. */
export const PROGRESS_MS = 200;

/** Serves a run's pages to a client that asks for one at a time, and gives it an empty page when none comes soon. */
export class PagePoller {
  readonly #run: Pick<RunHandle, 'pages'>;
  #pages: ReturnType<RunHandle['pages']> | undefined;
  #coming: Promise<IteratorResult<Page, Ending | undefined>> | undefined;

  constructor(run: Pick<RunHandle, 'pages'>) {
    this.#run = run;
  }

  /** `end` is there once the run has no more pages. */
  async next(mode: PageMode): Promise<{ page: Page; end?: { ending: Ending | undefined } }> {
    this.#pages ??= this.#run.pages(mode);
    this.#coming ??= this.#pages.next();
    const next = await withTimeout(this.#coming, PROGRESS_MS);
    if (!next) return { page: [] };
    if (next.done) return { page: [], end: { ending: next.value } };
    this.#coming = undefined;
    return { page: next.value };
  }
}
