import type { Ending } from '../model/run.ts';
import { withTimeout } from '../model/timers.ts';
import type { Page, Pages } from './handles.ts';

/** A client that waits for results hears of the run's progress this often. */
export const PROGRESS_MS = 200;

/** Serves a run's pages to a client that asks for one at a time, and gives it an empty page when none comes soon. */
export class PagePoller {
  readonly #pages: Pages;
  #coming: ReturnType<Pages['next']> | undefined;

  constructor(pages: Pages) {
    this.#pages = pages;
  }

  /** Lets the pages clean up after themselves, once any page that is being read has come. */
  async close(): Promise<void> {
    await this.#pages.return(undefined).catch(() => {});
  }

  /** `end` is there once the run has no more pages. */
  async next(): Promise<{ page: Page; end?: { ending: Ending | undefined } }> {
    this.#coming ??= this.#pages.next();
    const next = await withTimeout(this.#coming, PROGRESS_MS);
    if (!next) return { page: [] };
    if (next.done) return { page: [], end: { ending: next.value } };
    this.#coming = undefined;
    return { page: next.value };
  }
}
