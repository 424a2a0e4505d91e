/**
 * The loop that joins scheduler, store, links and sites. Each turn takes all that has arrived, steps the scheduler,
 * commits in one transaction, and only then tells anyone.
 */
import { outcomeWithout } from '../model/attempt.ts';
import { DroverError, explainError } from '../model/errors.ts';
import type { Activity, Ending, Recipe, RunId, RunSpec } from '../model/run.ts';
import { siteOf, sitesOf, timeoutsOf, type WhereOptions } from '../model/site.ts';
import { SECOND_MS } from '../model/units.ts';
import { activityOf } from '../scheduler/activity.ts';
import type { Effects, Event } from '../scheduler/events.ts';
import { newState, type State } from '../scheduler/state.ts';
import { step, TICK_MS } from '../scheduler/step.ts';
import type { Ledger } from '../store/ledger.ts';
import { pilotsOf, workersOf } from '../store/queries.ts';
import type { Store } from '../store/store.ts';
import { Bell, nowMs } from '../system/clock.ts';
import { Feeder, type TaskStream } from './feeder.ts';
import { Inbox, type Mail } from './inbox.ts';
import { Links } from './links.ts';
import { Pilots } from './pilots.ts';

/** How often a run's activity is stored for `drover status`, when it has changed. */
const ACTIVITY_MS = SECOND_MS / 4;

export interface CoordinatorOptions {
  store: Store;
  where: WhereOptions;
  /** Where pilots start. */
  folder: string;
  notify: (message: string) => void;
}

export interface RunOptions {
  ledger: Ledger;
  spec: RunSpec;
  recipe: Recipe;
  /** Undefined if the run has only the tasks that are stored. */
  input: TaskStream | undefined;
  stopped: AbortController;
}

interface LiveRun extends RunOptions {
  feeder: Feeder;
  savedActivity: string;
  savedAtMs: number;
}

export class Coordinator {
  /** Rings after each turn. */
  readonly turned = new Bell();
  /** The runs that have ended, once that is stored. */
  readonly endings = new Map<RunId, Ending>();
  readonly #store: Store;
  readonly #notify: (message: string) => void;
  readonly #state: State;
  readonly #inbox = new Inbox();
  readonly #links: Links;
  readonly #pilots: Pilots;
  readonly #runs = new Map<RunId, LiveRun>();
  readonly #notified = new Set<string>();

  constructor({ store, where, folder, notify }: CoordinatorOptions) {
    const timeouts = timeoutsOf(where);
    const inbox = this.#inbox;
    const state = newState(timeouts, store.firstTicket, store.nextPilot);
    const pilots = pilotsOf(store, 'unended');
    const sites = sitesOf(where);
    for (const { site, siteType } of pilots) {
      if (!sites.some(({ name }) => name === site)) sites.push({ ...siteOf(siteType, where), workers: 0 });
    }
    this.#store = store;
    this.#notify = notify;
    this.#state = state;
    this.#links = new Links({
      inbox,
      heartbeatMs: timeouts.heartbeatMs,
      siteOf: (worker) => state.pilots.get(worker)?.record.site ?? '',
      recipeOf: (run) => JSON.stringify(this.#runs.get(run)?.recipe),
      onStrays: () =>
        this.#notifyOnce('a task left processes running in the background; they were killed when it ended'),
    });
    this.#pilots = new Pilots({
      store,
      inbox,
      sites,
      where,
      folder,
      isLive: (pilot) => state.pilots.has(pilot),
      accept: (pilot, link) => this.#links.accept(pilot, link),
    });
    inbox.post({ kind: 'poolOpened', sites, pilots, workers: workersOf(store) });
  }

  /** Stored runs must be started before `serve`, so that their adopted workers' news is not taken for stale. */
  start(options: RunOptions): void {
    const { ledger, spec, input, stopped } = options;
    const feeder = new Feeder(ledger, () => this.#inbox.open(), this.#notify);
    this.#runs.set(ledger.id, { ...options, feeder, savedActivity: '', savedAtMs: 0 });
    this.#inbox.post({ kind: 'runOpened', run: ledger.id, policy: spec, held: ledger.held() });
    if (!input) return;
    feeder.read(input, spec.shuffle, stopped.signal).catch((error: unknown) => {
      if (stopped.signal.aborted || this.#store.failure) return;
      if (!(error instanceof DroverError)) throw error;
      if (this.activity(ledger.id)?.running) this.#notify(`${error.message}; letting the running tasks finish`);
      this.stop(ledger.id, { kind: 'badInput', message: explainError(error) }, 'soon');
    });
  }

  stop(run: RunId, ending: Ending, when: 'now' | 'soon' = 'now'): void {
    this.#runs.get(run)?.stopped.abort();
    this.#inbox.post({ kind: 'runStopped', run, ending, when });
  }

  activity(id: RunId): Activity | undefined {
    const run = this.#state.runs.get(id);
    return run && activityOf(this.#state, run, nowMs());
  }

  /** Works until every run has ended and every pilot is gone. If the store fails, it ends the pilots and rejects. */
  async serve(): Promise<void> {
    const store = this.#store;
    const ticking = setInterval(() => this.#tick(), TICK_MS);
    try {
      await this.#pilots.listen(pilotsOf(store, 'unended'));
      while (!this.#state.closing?.closed) {
        if (!this.#state.closing && (this.#runs.size === 0 || store.failure)) this.#inbox.post({ kind: 'poolClosing' });
        const mail = await this.#inbox.take();
        if (store.superseded) break;
        await this.#turn(mail);
        this.turned.ring();
      }
    } finally {
      clearInterval(ticking);
      for (const { stopped } of this.#runs.values()) stopped.abort();
      this.#links.close();
      this.#pilots.close();
    }
    if (store.failure) throw store.failure;
  }

  async #turn({ events, chunks, receipts }: Mail): Promise<void> {
    const store = this.#store;
    let loads: Event[] = [];
    try {
      if (chunks.length > 0 && !store.failure) await this.#takeOutput(chunks);
      if (!store.failure) loads = this.#load();
      for (const event of events) this.#checkWhole(event);
    } catch (error) {
      store.fail(error);
    }
    // Loads come first: they tell of the store as it was before this turn's outcomes.
    const effects = step(this.#state, loads.length > 0 ? [...loads, ...events] : events, nowMs());
    try {
      store.commit(effects.changes);
    } catch (error) {
      store.fail(error);
    }
    for (const receipt of receipts) receipt(!store.failure);
    this.#act(effects);
  }

  #load(): Event[] {
    return [...this.#runs].flatMap(([id, { feeder }]) => {
      const run = this.#state.runs.get(id);
      if (!run) this.#inbox.open();
      return (run && !run.stopping && feeder.load(run)) || [];
    });
  }

  #takeOutput(chunks: Mail['chunks']): Promise<void> {
    return this.#store.output.add(
      chunks.flatMap((chunk) => {
        const attempt = this.#state.attempts.get(chunk.ticket);
        return attempt?.worker.id === chunk.worker
          ? [{ ...chunk, run: attempt.task.run.id, task: attempt.task.task }]
          : [];
      }),
    );
  }

  #checkWhole(event: Event): void {
    if (event.kind !== 'attemptEnded' || this.#store.output.isWhole(event.ticket, event.outcome)) return;
    event.outcome = outcomeWithout('part of its output was lost', true);
  }

  #act({ changes, orders, calls, notices }: Effects): void {
    const stored = !this.#store.failure;
    for (const { worker, order } of orders) if (stored || order.kind !== 'assign') this.#links.send(worker, order);
    for (const call of calls) {
      if (stored || call.kind !== 'submit') void this.#pilots.perform(call);
      else this.#inbox.post({ kind: 'pilotSubmitted', pilot: call.pilot, submission: { kind: 'refused', words: '' } });
    }
    for (const { id, state } of changes.pilots) {
      if (state !== 'ended') continue;
      this.#links.drop(id, 'its pilot has ended');
      this.#pilots.ended(id);
    }
    for (const notice of notices) this.#notify(notice);
    for (const { run, ending } of changes.endings) {
      this.#runs.get(run)?.stopped.abort();
      this.#runs.delete(run);
      if (stored) this.endings.set(run, ending);
    }
  }

  #tick(): void {
    this.#inbox.post({ kind: 'tick' });
    for (const [id, run] of this.#runs) {
      if (nowMs() < run.savedAtMs + ACTIVITY_MS || this.#store.failure) continue;
      run.savedAtMs = nowMs();
      if (this.#store.cancelRequested) this.stop(id, { kind: 'cancelled' });
      const activity = this.activity(id);
      if (!activity || JSON.stringify(activity) === run.savedActivity) continue;
      run.savedActivity = JSON.stringify(activity);
      try {
        run.ledger.saveActivity(activity);
      } catch (error) {
        this.#store.fail(error);
      }
    }
  }

  #notifyOnce(message: string): void {
    if (!this.#notified.has(message)) this.#notify(message);
    this.#notified.add(message);
  }
}
