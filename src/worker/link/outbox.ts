/**
 * What a worker has to tell, kept until the coordinator has stored it.
 *
 * News is gathered for a few milliseconds into one report. Memory is bounded: past the window, tasks wait for the
 * coordinator, unless there is none, in which case reports go to a spool on disk so that the tasks can finish.
 */
import type { AttemptId } from '../../model/attempt.ts';
import { DroverError, invariant } from '../../model/errors.ts';
import { KIB, MIB } from '../../model/units.ts';
import { Condition } from '../../system/clock.ts';
import { Spool } from '../../system/spool.ts';
import { encodeFrame } from '../../wire/frames.ts';
import type { FromWorker, WorkerEvent } from '../../wire/messages.ts';

const WINDOW_BYTES = 4 * MIB;
const MAX_SPOOL_BYTES = 4096 * MIB;
const REPORT_BYTES = 256 * KIB;
const NEWS_BYTES = 200;
const GATHER_MS = 80;

interface Report {
  sequence: number;
  /** The attempts that it ends or returns. */
  attemptIds: AttemptId[];
  length: number;
  /** The frame, or where it is in the spool. */
  frame: Buffer | number;
}

export class Outbox {
  readonly #spoolPath: string;
  readonly #onRoom: () => void;
  readonly #roomMade = new Condition();
  #send: ((frame: Buffer) => void) | undefined;
  #news: WorkerEvent[] = [];
  #newsBytes = 0;
  #gathering: NodeJS.Timeout | undefined;
  #sequence = 0;
  readonly #awaited: { sequence: number; onSafe(): void }[] = [];
  readonly #reports: Report[] = [];
  #keptBytes = 0;
  #sent = 0;
  #sentBytes = 0;
  #spool: Spool | undefined;
  #spoolFull = false;
  #isClosed = false;

  constructor(spoolPath: string, onRoom: () => void) {
    this.#spoolPath = spoolPath;
    this.#onRoom = () => {
      this.#roomMade.notify();
      onRoom();
    };
  }

  get hasRoom(): boolean {
    return this.#keptBytes < WINDOW_BYTES || !(this.#send || this.#spoolFull);
  }

  /** Rejects if nobody will ever take more. */
  async waitForRoom(): Promise<void> {
    await this.#roomMade.waitUntil(() => this.hasRoom || this.#isClosed);
    if (this.#isClosed) throw new DroverError('LINK', 'the coordinator is gone');
  }

  close(): void {
    this.#isClosed = true;
    this.#roomMade.notify();
  }

  get isConnected(): boolean {
    return this.#send !== undefined;
  }

  get isEmpty(): boolean {
    return this.#news.length === 0 && this.#reports.length === 0;
  }

  /** The attempts whose last word has not been acknowledged. */
  attemptIds(): AttemptId[] {
    this.flush();
    return this.#reports.flatMap((report) => report.attemptIds);
  }

  /** `onSafe` is called once it is stored or, with no coordinator, as safe as it can be. */
  add(news: WorkerEvent, onSafe?: () => void): void {
    if (onSafe && this.#send) this.#awaited.push({ sequence: this.#sequence + 1, onSafe });
    else onSafe?.();
    this.#news.push(news);
    this.#newsBytes += sizeOf(news);
    if (this.#newsBytes >= REPORT_BYTES) this.flush();
    else this.#gathering ??= setTimeout(() => this.flush(), GATHER_MS);
  }

  flush(): void {
    clearTimeout(this.#gathering);
    this.#gathering = undefined;
    if (this.#news.length === 0) return;
    const news = this.#news;
    this.#news = [];
    this.#newsBytes = 0;
    const sequence = ++this.#sequence;
    const frame = encodeFrame({ kind: 'report', sequence, events: news } satisfies FromWorker);
    const spooled = !this.#send && this.#keptBytes >= WINDOW_BYTES ? this.#toSpool(frame) : undefined;
    this.#reports.push({
      sequence,
      attemptIds: news.flatMap(attemptIdsClosedBy),
      length: frame.length,
      frame: spooled ?? frame,
    });
    this.#keptBytes += frame.length;
    this.#pump();
  }

  acknowledge(sequence: number): void {
    for (
      let first = this.#reports[0];
      first && first.sequence <= sequence && this.#sent > 0;
      first = this.#reports[0]
    ) {
      this.#reports.shift();
      this.#keptBytes -= first.length;
      this.#sentBytes -= first.length;
      this.#sent--;
    }
    while (this.#awaited[0] && this.#awaited[0].sequence <= sequence) this.#awaited.shift()?.onSafe();
    if (this.#reports.length === 0 && this.#spool) {
      this.#spool.close();
      this.#spool = undefined;
      this.#spoolFull = false;
    }
    this.#pump();
    if (this.hasRoom) this.#onRoom();
  }

  /** Starts again from the first unacknowledged report on a new link, or stops sending if there is none. */
  connect(send: ((frame: Buffer) => void) | undefined): void {
    this.#send = send;
    if (!send) for (const awaited of this.#awaited.splice(0)) awaited.onSafe();
    this.#sent = 0;
    this.#sentBytes = 0;
    this.#pump();
    if (this.hasRoom) this.#onRoom();
  }

  #pump(): void {
    while (this.#send && this.#sentBytes < WINDOW_BYTES) {
      const report = this.#reports[this.#sent];
      if (!report) return;
      this.#sent++;
      this.#sentBytes += report.length;
      this.#send(this.#frameOf(report));
    }
  }

  #toSpool(frame: Buffer): number | undefined {
    try {
      this.#spool ??= new Spool(this.#spoolPath);
      if (this.#spool.length < MAX_SPOOL_BYTES) return this.#spool.add(frame);
    } catch {
      // A full disk is no loss: the tasks wait, as they do at the spool's own limit.
    }
    this.#spoolFull = true;
    return undefined;
  }

  #frameOf({ frame, length }: Report): Buffer {
    if (typeof frame !== 'number') return frame;
    invariant(this.#spool, () => 'a report has outlived its spool');
    return this.#spool.read(frame, length);
  }
}

function attemptIdsClosedBy(news: WorkerEvent): AttemptId[] {
  if (news.kind === 'ended') return [news.attemptId];
  return news.kind === 'returned' || news.kind === 'results' ? news.attemptIds : [];
}

function sizeOf(news: WorkerEvent): number {
  if (news.kind === 'results') return news.results.reduce((sum, result) => sum + NEWS_BYTES + result.length, 0);
  if (news.kind === 'ended') {
    const { stdoutTail, stderrTail, result } = news.outcome;
    return NEWS_BYTES + stdoutTail.length + stderrTail.length + (result?.length ?? 0);
  }
  return NEWS_BYTES + ('bytes' in news ? news.bytes.length : news.kind === 'checkpoint' ? news.value.length : 0);
}
