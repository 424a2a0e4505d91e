/** The events in a worker's reports become events of the scheduler, replies to requests, or notices to the user. */

import { emptyOutcome } from '../model/attempt.ts';
import type { Notify } from '../model/context.ts';
import { toSmallInteger } from '../model/integers.ts';
import { respell, spell } from '../model/option-names.ts';
import type { RunId } from '../model/run.ts';
import { plural, SECOND_MS } from '../model/units.ts';
import type { WorkerEvent } from '../wire/messages.ts';
import type { CoordinatorContext } from './context.ts';
import type { RunnerExits } from './runner-exits.ts';
import type { WorkerRequests } from './worker-requests.ts';

type WorkerEventsOptions = CoordinatorContext & { requests: WorkerRequests; runnerExits: RunnerExits };

/** These are functions, since the spelling of options is chosen after this module has loaded. */
const WARNINGS = {
  unmatchedReturn: () => spell`a task succeeded without making any file that a --return pattern matches`,
  slowPythonEnv: () => 'still waiting for a worker to fetch and unpack the Python environment',
  missingWorkdir: () =>
    spell`a worker lacks the working folder, so its tasks run in a scratch folder; the options --file and --return send files there and bring them back`,
  forcedExit: () =>
    'a runner exited with timers or connections still open; await any work that must finish, and close or unref() the rest',
};

export class WorkerEvents {
  readonly #options: WorkerEventsOptions;
  /** These are the keys of what each client has been told. */
  readonly #notified = new WeakMap<Notify, Set<string>>();

  constructor(options: WorkerEventsOptions) {
    this.#options = options;
  }

  /** Adding `offsetMs` to a time on the worker's clock gives the time here. */
  handle(worker: string, offsetMs: number, event: WorkerEvent): void {
    const { inbox, requests, runs, works } = this.#options;
    switch (event.kind) {
      case 'started': {
        const { attemptId, slot } = event;
        const startedAtMs = event.startedAtMs + offsetMs;
        return inbox.post({ kind: 'attemptStarted', worker, attemptId, slot, startedAtMs });
      }
      case 'ended': {
        const { attemptId, slot, outcome } = event;
        const startedAtMs = event.startedAtMs + offsetMs;
        const ended = { kind: 'attemptEnded' as const, worker, attemptId, slot, startedAtMs, outcome };
        const manifest = event.files?.map((entry) => ({ ...entry, path: String(JSON.parse(entry.path)) }));
        if (manifest) inbox.nextBatch().manifests.set(ended, manifest);
        return inbox.post(ended);
      }
      case 'results': {
        const { events } = inbox.nextBatch();
        let startedAtMs = event.startedAtMs + offsetMs;
        for (let index = 0; index < event.attemptIds.length; index++) {
          const attemptId = toSmallInteger(event.attemptIds[index] ?? 0);
          const outcome = emptyOutcome(null, false);
          outcome.result = event.results[index] ?? 'null';
          outcome.seconds = event.seconds[index] ?? 0;
          events.push({ kind: 'attemptEnded', worker, attemptId, slot: event.slot, startedAtMs, outcome });
          startedAtMs += outcome.seconds * SECOND_MS;
        }
        return;
      }
      case 'output':
        return void inbox.nextBatch().outputChunks.push({ ...event, worker });
      case 'fileChunk':
        return void inbox.nextBatch().fileChunks.push({ ...event, worker });
      case 'checkpoint':
        return inbox.post({ ...event, kind: 'attemptCheckpointed', worker });
      case 'setupFailed': {
        const { hint, message, ...rest } = event;
        if (hint === null) return inbox.post({ ...rest, worker, message });
        return inbox.post({ ...rest, worker, message: `${message}\n${respell(hint)}`, needsOptions: true });
      }
      case 'blocked':
        return inbox.post({ ...event, kind: 'workerBlocked', worker });
      case 'returned':
        return inbox.post({ ...event, kind: 'attemptsReturned', worker });
      case 'ranksEnded':
        return inbox.post({ ...event, worker });
      case 'leaving':
        return inbox.post({ ...event, kind: 'workerLeaving', worker });
      case 'resized': {
        const { slots, cause, cpuLimit } = event;
        // Each limit is mentioned once, however many workers meet it.
        if (cause !== null)
          this.#notifyOnce(
            [...runs.keys()],
            `worker ${worker} uses only ${plural(slots, 'slot')}, because of ${cause}`,
            cause,
          );
        return inbox.post({ kind: 'workerResized', worker, slots, cpuLimit });
      }
      case 'measured':
        return requests.onMeasured(worker, { cpuSeconds: event.cpuSeconds, memoryBytes: event.memoryBytes });
      case 'released':
        return requests.onReleased(event.id);
      case 'runnerEnded':
        this.#options.runnerExits.noteExit(event);
        return this.#options.notify(event.message);
      case 'warning':
        return this.#notifyOnce([event.run], WARNINGS[event.code]());
      case 'slowSetup': {
        const isBuiltInRunner = works.get(event.run)?.code !== null;
        const what = isBuiltInRunner ? "the function's setup" : 'the runner to write {"ready": true} to descriptor 4';
        return this.#notifyOnce([event.run], `still waiting for ${what}`);
      }
    }
  }

  /** Tells the clients of these runs, who on a standing pool do not see the pool's notices. If all have ended, the pool is told. */
  #notifyOnce(ids: RunId[], message: string, key = message): void {
    const { runs, notify } = this.#options;
    const listeners = ids.flatMap((id) => runs.get(id)?.options.notify ?? []);
    for (const listener of listeners.length > 0 ? listeners : [notify]) {
      const told = this.#notified.get(listener) ?? new Set();
      if (!told.has(key)) listener(message);
      this.#notified.set(listener, told.add(key));
    }
  }
}
