/** The coordinator's side of its workers' links: their messages become batch, and the scheduler's orders messages. */
import type { Duplex } from 'node:stream';
import * as v from 'valibot';
import { MANUAL_IDENTITY } from '../model/access.ts';
import { emptyOutcome, NO_BYTES } from '../model/attempt.ts';
import { DroverError, messageOf } from '../model/errors.ts';
import { MANUAL_SITE } from '../model/pilot.ts';
import type { RunId } from '../model/run.ts';
import { plural, SECOND_MS } from '../model/units.ts';
import type { Event, WorkerOrder } from '../scheduler/events.ts';
import type { Checkpoints } from '../store/write/checkpoints.ts';
import { nowMs } from '../system/clock.ts';
import { Link } from '../wire/link.ts';
import {
  AnyHello,
  type FileRequest,
  FromWorker,
  type Hello,
  type ToWorker,
  WIRE_VERSION,
  type WorkerEvent,
} from '../wire/messages.ts';
import type { Inbox } from './inbox.ts';
import type { Work } from './live-run.ts';
import type { WorkerUsage } from './worker-requests.ts';

export interface WorkerLinksOptions {
  inbox: Inbox;
  heartbeatMs: number;
  supply(worker: string, need: FileRequest): Promise<Buffer>;
  isPlacing(worker: string): boolean;
  siteOf(pilot: string): string;
  workOf(run: RunId): Work | undefined;
  checkpointsOf(run: RunId): Checkpoints | undefined;
  onMeasured(worker: string, measure: WorkerUsage): void;
  onReleased(id: number): void;
  onRunnerEnded(words: string, runs: RunId[]): void;
  /** Takes something that the user should hear once. */
  remark(message: string): void;
}

const REMARKS = {
  unmatched: 'a task succeeded without making any file that a --return pattern matches',
  discarded: 'a task wrote files in its scratch folder, which are removed with it; --return brings them back',
  missingWorkdir:
    'a worker lacks the working folder, so its tasks run in a scratch folder; ' +
    '--file sends files there, and --return brings them back',
  cutOff:
    'a runner exited with timers or connections still open; ' +
    'await any work that must finish, and close or unref() the rest',
};

/** How many versions of code a worker keeps beside those of its live runs. */
const MAX_SPARE_CODES = 8;

interface Peer {
  pilot: string;
  /** Undefined until it has said hello. */
  worker: string | undefined;
  link: Link<ToWorker>;
  /** Added to a time on the worker's clock, it gives the time here. */
  offsetMs: number;
  /** The scheduler has heard of this link. Until then, its orders are meant for an earlier one. */
  joined: boolean;
  refused: boolean;
  /** Its host and pid. */
  process?: string;
  /** The last of its reports that has been taken in, and not yet acknowledged. */
  unacknowledged?: number;
  sentRuns: Set<RunId>;
  /** The code that its worker has, with what was used longest ago first. */
  codes: Set<string>;
}

export class WorkerLinks {
  readonly #options: WorkerLinksOptions;
  readonly #all = new Set<Peer>();
  /** By worker. */
  readonly #peers = new Map<string, Peer>();
  readonly #limitsTold = new Set<string>();

  constructor(options: WorkerLinksOptions) {
    this.#options = options;
  }

  accept(pilot: string, stream: Duplex): void {
    const link = new Link<ToWorker>(stream, {
      message: (message) => this.#receive(peer, message),
      closed: (reason, silent) => {
        const { worker } = peer;
        this.#all.delete(peer);
        if (worker === undefined) return;
        this.#peers.delete(worker);
        this.#options.inbox.post({ kind: 'workerDisconnected', worker, reason, silent });
      },
    });
    const peer: Peer = {
      pilot,
      worker: undefined,
      link,
      offsetMs: 0,
      joined: false,
      refused: false,
      sentRuns: new Set(),
      codes: new Set(),
    };
    this.#all.add(peer);
  }

  /** An order for a worker that is away is dropped: what it holds is settled when it says hello again. */
  send(worker: string, message: ToWorker): boolean {
    const peer = this.#peers.get(worker);
    if (!peer?.joined) return false;
    if (message.kind === 'assign' || message.kind === 'broadcast') this.#introduce(peer, message.run);
    peer.link.send(message);
    return true;
  }

  assign(worker: string, { run, tasks }: Extract<WorkerOrder, { kind: 'assign' }>): void {
    const checkpoints = this.#options.checkpointsOf(run);
    for (const { attemptId, task } of tasks) {
      const value = checkpoints?.valueFor(task);
      if (value !== undefined) this.send(worker, { kind: 'resume', attemptId, value });
    }
    this.send(worker, {
      kind: 'assign',
      run,
      attemptIds: tasks.map(({ attemptId }) => attemptId),
      tasks: tasks.map(({ task }) => task),
      attempts: tasks.map(({ attempt }) => attempt),
      slots: tasks.map(({ slot }) => slot ?? 0),
      inputs: tasks.map(({ input }) => input),
      resources: tasks.some(({ share }) => share) ? tasks.map(({ share }) => share) : [],
    });
  }

  /** Not while files that it has returned are being put in their places, since their attempts' ends are not stored. */
  acknowledge(worker: string): void {
    const peer = this.#peers.get(worker);
    if (peer?.unacknowledged === undefined || this.#options.isPlacing(worker)) return;
    peer.link.send({ kind: 'ack', sequence: peer.unacknowledged });
    peer.unacknowledged = undefined;
  }

  forget(run: RunId): void {
    for (const { sentRuns, codes, link } of this.#peers.values()) {
      if (!sentRuns.delete(run)) continue;
      const live = new Set([...sentRuns].map((other) => this.#options.workOf(other)?.code?.id));
      const spare = [...codes].filter((id) => !live.has(id));
      for (const id of spare.slice(0, -MAX_SPARE_CODES)) codes.delete(id);
      link.send({ kind: 'forget', run, codes: [...codes] });
    }
  }

  drop(pilot: string, reason: string): void {
    for (const peer of this.#all) if (peer.pilot === pilot) peer.link.close(reason);
  }

  close(): void {
    for (const { link } of this.#all) link.close('the pool closed');
  }

  #introduce({ link, sentRuns, codes }: Peer, run: RunId): void {
    const work = sentRuns.has(run) ? undefined : this.#options.workOf(run);
    if (!work) return;
    if (work.code && !codes.delete(work.code.id)) link.send({ kind: 'code', ...work.code });
    if (work.code) codes.add(work.code.id);
    sentRuns.add(run);
    link.send({ kind: 'executionSpec', run, json: JSON.stringify(work.execution) });
  }

  #receive(peer: Peer, raw: unknown): void {
    if (peer.refused) return;
    const { worker, pilot } = peer;
    const version = worker === undefined ? v.parse(AnyHello, raw).version : WIRE_VERSION;
    if (version !== WIRE_VERSION) {
      const reason = `the worker is Drover ${version}, and the coordinator is ${WIRE_VERSION}`;
      peer.refused = true;
      peer.link.end({ kind: 'refused', reason });
      return this.#options.inbox.post({ kind: 'workerRefused', pilot, reason });
    }
    const message = v.parse(FromWorker, raw);
    if (worker === undefined && message.kind === 'hello') return this.#welcome(peer, message);
    if (worker === undefined || message.kind === 'hello') throw new DroverError('LINK', 'a hello out of turn');
    if (message.kind === 'fileRequest') return void this.#supply(worker, peer, message.id, message);
    for (const news of message.events) this.#hear(worker, peer.offsetMs, news);
    // Nothing waits on such a report, and the next acknowledgement covers it.
    if (message.events.every(({ kind }) => kind === 'started')) return;
    this.#options.inbox.nextBatch().afterCommit.push((stored) => {
      if (stored) peer.unacknowledged = message.sequence;
      this.acknowledge(worker);
    });
  }

  async #supply(worker: string, { link }: Peer, id: number, need: FileRequest): Promise<void> {
    try {
      link.send({ kind: 'fileReply', id, bytes: await this.#options.supply(worker, need), error: null });
    } catch (error) {
      link.send({ kind: 'fileReply', id, bytes: NO_BYTES, error: messageOf(error) });
    }
  }

  #welcome(peer: Peer, hello: Hello): void {
    const { host, pid, slots, cpuLimit, cpus, memoryBytes, gpus, ageMs, leftMs, attemptIds } = hello;
    const { inbox, heartbeatMs } = this.#options;
    if (peer.pilot === MANUAL_IDENTITY) peer.pilot = `${MANUAL_SITE}-${host.split('.')[0]}.${pid}`;
    const { pilot } = peer;
    // The same worker gets the same id from any coordinator.
    const id = hello.isMultiNode ? `${pilot}.${host.split('.')[0]}.${pid}` : pilot;
    const earlier = this.#peers.get(id);
    peer.process = `${host} ${pid}`;
    if (earlier && earlier.process !== peer.process) {
      peer.refused = true;
      return peer.link.end({ kind: 'refused', reason: `pilot ${pilot} has a worker already` });
    }
    earlier?.link.close('it connected again');
    this.#peers.set(id, peer);
    peer.worker = id;
    peer.offsetMs = nowMs() - hello.clockMs;
    peer.link.send({ kind: 'welcome', worker: id, site: this.#options.siteOf(pilot), heartbeatMs });
    peer.link.startHeartbeats(heartbeatMs, true);
    const worker = { id, pilot, host, pid, slots, cpuLimit, cpus, memoryBytes, gpus };
    inbox.post({ kind: 'workerJoined', worker, ageMs, leftMs, attemptIds });
    inbox.nextBatch().afterCommit.push(() => {
      peer.joined = true;
    });
  }

  /** Each limit is mentioned once, however many workers meet it and however often. */
  #tellOfLimit(worker: string, slots: number, cause: string): void {
    if (this.#limitsTold.has(cause)) return;
    this.#limitsTold.add(cause);
    this.#options.remark(`worker ${worker} uses only ${plural(slots, 'slot')}, because of ${cause}`);
  }

  #hear(worker: string, offsetMs: number, news: WorkerEvent): void {
    const { events, outputChunks: chunks, fileChunks: pieces, manifests: listings } = this.#options.inbox.nextBatch();
    switch (news.kind) {
      case 'ended': {
        const { attemptId, slot, startedAtMs, outcome } = news;
        const event: Event = {
          kind: 'attemptEnded',
          worker,
          attemptId,
          slot,
          startedAtMs: startedAtMs + offsetMs,
          outcome,
        };
        if (news.files)
          listings.set(
            event,
            news.files.map((entry) => ({ ...entry, path: String(JSON.parse(entry.path)) })),
          );
        return void events.push(event);
      }
      case 'fileChunk':
        return void pieces.push({ ...news, worker });
      case 'results': {
        let startedAtMs = news.startedAtMs + offsetMs;
        for (const [index, attemptId] of news.attemptIds.entries()) {
          const outcome = emptyOutcome(null, false);
          outcome.result = news.results[index] ?? 'null';
          outcome.seconds = news.seconds[index] ?? 0;
          events.push({ kind: 'attemptEnded', worker, attemptId, slot: news.slot, startedAtMs, outcome });
          startedAtMs += outcome.seconds * SECOND_MS;
        }
        return;
      }
      case 'checkpoint':
        return void events.push({ ...news, kind: 'attemptCheckpointed', worker });
      case 'setupFailed':
        return void events.push({ ...news, worker });
      case 'blocked':
        return void events.push({ ...news, kind: 'workerBlocked', worker });
      case 'resized':
        if (news.cause !== null) this.#tellOfLimit(worker, news.slots, news.cause);
        return void events.push({ kind: 'workerResized', worker, slots: news.slots });
      case 'measured':
        return this.#options.onMeasured(worker, { cpuSeconds: news.cpuSeconds, memoryBytes: news.memoryBytes });
      case 'released':
        return this.#options.onReleased(news.id);
      case 'runnerEnded':
        return this.#options.onRunnerEnded(news.words, news.runs);
      case 'started': {
        const { attemptId, slot, startedAtMs } = news;
        return void events.push({
          kind: 'attemptStarted',
          worker,
          attemptId,
          slot,
          startedAtMs: startedAtMs + offsetMs,
        });
      }
      case 'output':
        return void chunks.push({ ...news, worker });
      case 'returned':
        return void events.push({ kind: 'attemptsReturned', worker, attemptIds: news.attemptIds });
      case 'leaving':
        return void events.push({ kind: 'workerLeaving', worker, reason: news.reason });
      case 'remark':
        return this.#options.remark(REMARKS[news.about]);
      case 'slowSetup': {
        const isOurs = this.#options.workOf(news.run)?.code !== null;
        const what = isOurs ? "the function's setup" : 'the runner to write {"ready": true} to descriptor 4';
        return this.#options.remark(`still waiting for ${what}`);
      }
    }
  }
}
