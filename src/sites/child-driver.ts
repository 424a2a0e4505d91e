/**
 * Sites whose pilots are the coordinator's own child processes: a local shell, an ssh, a container, or the launcher of the job
 * that Drover runs in. Each has its own session, so Ctrl-C reaches only Drover.
 */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, writeFileSync } from 'node:fs';
import { Socket } from 'node:net';
import { hostname } from 'node:os';
import { bytesFromText } from '../model/bytes.ts';
import { messageOf } from '../model/errors.ts';
import type { PilotListing, PilotRef, PilotRequest, SubmitResult } from '../model/pilot.ts';
import { PILOT_VARIABLE } from '../model/pilot-variables.ts';
import type { Container } from '../model/run.ts';
import type { SiteCapabilities } from '../model/site.ts';
import { plural, SECOND_MS } from '../model/units.ts';
import { OWNER_ONLY_FILE, OWNER_ONLY_FOLDER, withFile } from '../system/files.ts';
import { formatProcessShortage, type Headroom, NODE_THREADS, processHeadroom } from '../system/limits.ts';
import { killTrees } from '../system/process-tree.ts';
import { applyPilotRequest, pilotPath, readFailure, type SiteContext, type SiteDriver, uniqueName } from './driver.ts';
import type { BatchSystem } from './enclosing-job.ts';
import { LINK_FDS, pilotScript } from './pilot-script.ts';
import { RemoteShell } from './remote-shell.ts';

/** With this status ssh reports its own failures, and with any other those of its command. */
const SSH_FAILED = 255;
const EXIT_PATIENCE_MS = 50;
/** A worker, its reaper and the least that a task takes. */
const LEAST_PROCESSES = NODE_THREADS + 4;
/** The same with a task that runs in Node. */
const PROCESSES_PER_WORKER = 2 * (NODE_THREADS + 2);

/** The capabilities from which each site of this driver starts out. */
export const CHILD_PROCESSES: SiteCapabilities = {
  startsPilots: true,
  hasQueue: false,
  isPolled: false,
  outlivesCoordinator: false,
  endsWithEnclosingJob: false,
  sizesPilots: false,
  placement: 'fixed',
  isLocal: false,
  workerDelivery: 'installed',
};

/** How one pilot starts. With nothing set, its script runs in a shell on this host. */
export interface StartPlan {
  /** The command at whose far end the script runs, such as `ssh HOST`. */
  command?: string[];
  /** The container in which the worker runs its commands. */
  container?: Container;
  /** The batch system under which the pilot runs. */
  system?: BatchSystem;
}

/** What a type of site adds to the starting and ending of its pilots. */
export interface ChildHooks {
  /** Gives the plan, or else the reason why no pilot can ever start. */
  prepare?(order: PilotRequest): Promise<StartPlan | string> | StartPlan;
  /** Removes what outlasts the processes of cancelled pilots. */
  cleanUp?(pilots: string[]): Promise<void>;
}

export class ChildDriver implements SiteDriver {
  readonly #context: SiteContext;
  readonly #hooks: ChildHooks;
  readonly #children = new Map<string, ChildProcess>();
  /** As it was when no pilot was running. */
  #processes: Headroom | undefined;
  #hasToldOfLimit = false;

  constructor(context: SiteContext, hooks: ChildHooks = {}) {
    this.#context = context;
    this.#hooks = hooks;
  }

  async submit(order: PilotRequest): Promise<SubmitResult> {
    const {
      host,
      pilots: [id = ''],
    } = order;
    const context = this.#context;
    const plan = (await this.#hooks.prepare?.(order)) ?? {};
    if (typeof plan === 'string') return { kind: 'invalid', detail: plan };
    const { command, container, system } = plan;
    const refusal = command ? undefined : this.#checkProcesses();
    if (refusal) return refusal;
    const launch = { ...applyPilotRequest(context, order), isRemote: command !== undefined, container };
    const script = pilotScript(launch, { id, isArray: false, system });
    writeFileSync(pilotPath(context, id, 'sh'), bytesFromText(script), { mode: OWNER_ONLY_FOLDER });
    const child = command ? this.#startBy(command, id, script) : this.#startHere(id);
    try {
      await once(child, 'spawn');
    } catch (error) {
      return { kind: 'refused', detail: `cannot start ${child.spawnfile} in ${context.folder}: ${messageOf(error)}` };
    }
    const job = String(child.pid);
    this.#children.set(id, child);
    child.on('exit', (code, signal) => {
      // A worker that exits cleanly has ended its own tasks.
      if (code !== 0) this.#kill([id]);
      this.#children.delete(id);
      const reason = signal
        ? `it was killed by ${signal}`
        : `${host === null ? 'it' : 'ssh'} exited with status ${code}`;
      void lastOutputOf(child).then(() => {
        const failure = readFailure(context, id);
        if (host !== null && code === SSH_FAILED) failure.fault = 'login';
        context.report({ id, job, kind: 'ended', reason, expected: false, ...failure });
      });
    });
    // An idle pool must not keep a script from ending.
    child.unref();
    for (const stream of child.stdio) if (stream instanceof Socket) stream.unref();
    const link = child.stdio[LINK_FDS[0]];
    if (link instanceof Socket) context.linked(id, link);
    return { kind: 'accepted', jobs: [job] };
  }

  list(pilots: PilotRef[]): Promise<PilotListing> {
    return Promise.resolve({
      ok: true,
      pilots: pilots.map((pilot) =>
        this.#children.has(pilot.id)
          ? { ...pilot, kind: 'running', leftMs: null }
          : { ...pilot, kind: 'unlisted', detail: '' },
      ),
    });
  }

  async cancel(pilots: PilotRef[]): Promise<null> {
    const isClean = await Promise.all(pilots.map(({ id }) => this.#exitsCleanly(id)));
    this.#kill(pilots.flatMap(({ id }, index) => (isClean[index] ? [] : id)));
    await this.#hooks.cleanUp?.(pilots.map(({ id }) => id));
    return null;
  }

  forget(): void {}

  async close(): Promise<void> {}

  /** A Node that cannot start its threads aborts, or hangs for good. So only as many workers are started as fit. */
  #checkProcesses(): SubmitResult | undefined {
    const running = this.#children.size;
    if (running === 0 || !this.#processes)
      this.#processes = processHeadroom(this.#context.spec.workers * PROCESSES_PER_WORKER);
    const { left, limitName: limit } = this.#processes;
    if (left < LEAST_PROCESSES)
      return { kind: 'invalid', detail: formatProcessShortage(this.#processes, 'start a worker') };
    if (running === 0 || (running + 1) * PROCESSES_PER_WORKER <= left) return undefined;
    const detail = `only ${plural(running, 'worker')} can run on ${hostname()}, because of ${limit}`;
    if (!this.#hasToldOfLimit) this.#context.notify(detail);
    this.#hasToldOfLimit = true;
    return { kind: 'limit', detail };
  }

  /** A worker that has hung up is about to exit. A moment's wait may spare a search of every process on the machine. */
  #exitsCleanly(id: string): Promise<boolean> {
    const child = this.#children.get(id);
    const link = child?.stdio[LINK_FDS[0]];
    if (!child || !link?.destroyed) return Promise.resolve(false);
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, EXIT_PATIENCE_MS, false);
      child.once('exit', (code) => {
        clearTimeout(timer);
        resolve(code === 0);
      });
    });
  }

  #startHere(id: string): ChildProcess {
    const context = this.#context;
    const link = context.spec.link === 'pipe' ? 'pipe' : 'ignore';
    return withFile(pilotPath(context, id, 'log'), 'a', (output) =>
      spawn('bash', [pilotPath(context, id, 'sh')], {
        cwd: context.folder,
        detached: true,
        stdio: ['ignore', output, output, link],
      }),
    );
  }

  #startBy(argv: string[], id: string, script: string): ChildProcess {
    const context = this.#context;
    const shell = new RemoteShell();
    const [input, output] = LINK_FDS;
    const lines = [
      'drover_files=$(mktemp -d "${TMPDIR:-/tmp}/.drover-XXXXXX" 2>/dev/null || mktemp -d /tmp/.drover-XXXXXX) || exit',
      `trap 'rm -rf "$drover_files"' EXIT`,
      ...[context.worker, context.node ?? []].flat().map((file) => shell.receive(file, '"$drover_files"')),
      shell.beginLink,
      `exec ${input}<&0 ${output}>&1 </dev/null >&2`,
      script,
    ];
    return shell.start(
      argv,
      lines,
      { cwd: context.folder },
      {
        printed: (bytes) => log(pilotPath(context, id, 'log'), bytes),
        linked: (link) => context.linked(id, link),
      },
    );
  }

  /** An earlier coordinator's pilots are found by their mark alone, since their pids may have been reused. */
  #kill(ids: string[]): void {
    const { startsPilots, placement } = this.#context.spec.capabilities;
    if (ids.length === 0 || !startsPilots) return;
    killTrees(
      ...ids.map((id) => ({
        leaders: [this.#children.get(id)?.pid ?? []].flat(),
        envMarks: placement === 'namedHost' ? [] : [`${PILOT_VARIABLE}=${uniqueName(this.#context, id)}`],
      })),
    );
  }
}

function log(file: string, bytes: Buffer): void {
  try {
    appendFileSync(file, bytes, { mode: OWNER_ONLY_FILE });
  } catch {
    // A full disk is reported by the store.
  }
}

/** A process that ssh left behind, such as a shared connection, may keep its stderr open for good. */
async function lastOutputOf({ stderr }: ChildProcess): Promise<void> {
  if (stderr && !stderr.closed)
    await once(stderr, 'close', { signal: AbortSignal.timeout(SECOND_MS / 4) }).catch(() => {});
}
