/** The coordinator's side of its workers' links: their messages become mail, and the scheduler's orders messages. */
import type { Duplex } from 'node:stream';
import * as v from 'valibot';
import type { RunId } from '../model/run.ts';
import type { Order } from '../scheduler/events.ts';
import { nowMs } from '../system/clock.ts';
import { Link } from '../wire/link.ts';
import { AnyHello, FromWorker, type Hello, type News, type ToWorker, WIRE_VERSION } from '../wire/messages.ts';
import type { Inbox } from './inbox.ts';

export interface LinksOptions {
  inbox: Inbox;
  heartbeatMs: number;
  siteOf(worker: string): string;
  recipeOf(run: RunId): string;
  onStrays(): void;
}

interface Peer {
  link: Link<ToWorker>;
  /** Added to a time on the worker's clock, it gives the time here. Undefined until it has been welcomed. */
  offsetMs: number | undefined;
  /** The scheduler has heard of this link. Until then, its orders are meant for an earlier one. */
  joined: boolean;
  refused: boolean;
  recipes: Set<RunId>;
}

export class Links {
  readonly #options: LinksOptions;
  readonly #peers = new Map<string, Peer>();

  constructor(options: LinksOptions) {
    this.#options = options;
  }

  accept(worker: string, stream: Duplex): void {
    this.drop(worker, 'it dialled again');
    const link = new Link<ToWorker>(stream, {
      message: (message) => this.#receive(worker, peer, message),
      closed: (reason, silent) => {
        this.#peers.delete(worker);
        this.#options.inbox.post({ kind: 'workerDisconnected', worker, reason, silent });
      },
    });
    const peer: Peer = { link, offsetMs: undefined, joined: false, refused: false, recipes: new Set() };
    this.#peers.set(worker, peer);
  }

  /** An order for a worker that is away is dropped: what it holds is settled when it says hello again. */
  send(worker: string, order: Order): void {
    const peer = this.#peers.get(worker);
    if (!peer?.joined) return;
    if (order.kind === 'assign' && !peer.recipes.has(order.run)) {
      peer.recipes.add(order.run);
      peer.link.send({ kind: 'recipe', run: order.run, recipe: this.#options.recipeOf(order.run) });
    }
    peer.link.send(order);
  }

  drop(worker: string, reason: string): void {
    this.#peers.get(worker)?.link.close(reason);
  }

  close(): void {
    for (const worker of this.#peers.keys()) this.drop(worker, 'the pool closed');
  }

  #receive(worker: string, peer: Peer, raw: unknown): void {
    if (peer.refused) return;
    const version = peer.offsetMs === undefined ? v.parse(AnyHello, raw).version : WIRE_VERSION;
    if (version !== WIRE_VERSION) {
      const reason = `the worker is Drover ${version}, and the coordinator is ${WIRE_VERSION}`;
      peer.refused = true;
      peer.link.end({ kind: 'refused', reason });
      return this.#options.inbox.post({ kind: 'workerRefused', worker, reason });
    }
    const message = v.parse(FromWorker, raw);
    if (message.kind === 'hello') return this.#welcome(worker, peer, message);
    for (const news of message.news) this.#hear(worker, peer.offsetMs ?? 0, news);
    this.#options.inbox.open().receipts.push((stored) => {
      if (stored) peer.link.send({ kind: 'ack', sequence: message.sequence });
    });
  }

  #welcome(worker: string, peer: Peer, { host, pid, slots, ageMs, clockMs, tickets }: Hello): void {
    const { inbox, heartbeatMs } = this.#options;
    peer.offsetMs = nowMs() - clockMs;
    peer.link.send({ kind: 'welcome', worker, site: this.#options.siteOf(worker), heartbeatMs });
    peer.link.beat(heartbeatMs, true);
    inbox.post({ kind: 'workerJoined', worker, host, pid, slots, ageMs, tickets });
    inbox.open().receipts.push(() => {
      peer.joined = true;
    });
  }

  #hear(worker: string, offsetMs: number, news: News): void {
    const { events, chunks } = this.#options.inbox.open();
    switch (news.kind) {
      case 'ended':
        return void events.push({ ...news, kind: 'attemptEnded', worker, startedAtMs: news.startedAtMs + offsetMs });
      case 'started':
        return void events.push({ ...news, kind: 'attemptStarted', worker, startedAtMs: news.startedAtMs + offsetMs });
      case 'output':
        return void chunks.push({ ...news, worker });
      case 'returned':
        return void events.push({ kind: 'attemptsReturned', worker, tickets: news.tickets });
      case 'leaving':
        return void events.push({ kind: 'workerLeaving', worker, reason: news.reason });
      case 'strays':
        return this.#options.onStrays();
    }
  }
}
