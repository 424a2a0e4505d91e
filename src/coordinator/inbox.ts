import type { Entry } from '../model/staging.ts';
import type { Event } from '../scheduler/events.ts';
import type { Piece } from '../staging/stage-out.ts';
import type { Chunk } from '../store/output.ts';
import { Bell } from '../system/clock.ts';

export interface Mail {
  events: Event[];
  chunks: (Omit<Chunk, 'run' | 'task'> & { worker: string })[];
  pieces: (Piece & { worker: string })[];
  /** The files that came with the end of an attempt. */
  listings: Map<Event, Entry[]>;
  /** To be called once all of this is stored, or has failed to be. */
  receipts: ((stored: boolean) => void)[];
}

const noMail = (): Mail => ({ events: [], chunks: [], pieces: [], listings: new Map(), receipts: [] });

/** What has arrived for the next turn. Workers wait for their receipts, which is what bounds it. */
export class Inbox {
  readonly #bell = new Bell();
  #mail = noMail();
  #due = false;

  /** The mail to add to. Asking for it brings on a turn. */
  open(): Mail {
    this.#due = true;
    this.#bell.ring();
    return this.#mail;
  }

  post(event: Event): void {
    this.open().events.push(event);
  }

  /** Waits for mail, and then for the rest of the same burst. */
  async take(): Promise<Mail> {
    await this.#bell.until(() => this.#due);
    await new Promise((resolve) => setImmediate(resolve));
    const mail = this.#mail;
    this.#mail = noMail();
    this.#due = false;
    return mail;
  }
}
