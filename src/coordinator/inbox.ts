import type { FileEntry } from '../model/staging.ts';
import type { Event } from '../scheduler/events.ts';
import type { FileChunk } from '../staging/received-files.ts';
import type { OutputChunk } from '../store/write/output-writer.ts';
import { Condition } from '../system/clock.ts';

export interface EventBatch {
  events: Event[];
  outputChunks: (Omit<OutputChunk, 'run' | 'task'> & { worker: string })[];
  fileChunks: (FileChunk & { worker: string })[];
  /** The files that came with the end of an attempt. */
  manifests: Map<Event, FileEntry[]>;
  /** To be called once all of this is stored, or has failed to be. */
  afterCommit: ((stored: boolean) => void)[];
}

const emptyBatch = (): EventBatch => ({
  events: [],
  outputChunks: [],
  fileChunks: [],
  manifests: new Map(),
  afterCommit: [],
});

/** What has arrived for the next turn. Workers wait for their receipts, which is what bounds it. */
export class Inbox {
  readonly #bell = new Condition();
  #batch = emptyBatch();
  #due = false;

  /** The batch to add to. Asking for it brings on a turn. */
  nextBatch(): EventBatch {
    this.#due = true;
    this.#bell.notify();
    return this.#batch;
  }

  post(event: Event): void {
    this.nextBatch().events.push(event);
  }

  /** Waits for batch, and then for the rest of the same burst. */
  async take(): Promise<EventBatch> {
    await this.#bell.waitUntil(() => this.#due);
    await new Promise((resolve) => setImmediate(resolve));
    const batch = this.#batch;
    this.#batch = emptyBatch();
    this.#due = false;
    return batch;
  }
}
