/**
 * The driver of sites whose pilots are the coordinator's child processes: a local shell, an ssh, a container, or the
 * launcher of the job that Drover runs in. Each pilot has its own session, so Ctrl-C reaches only Drover.
 */
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, writeFileSync } from 'node:fs';
import { Socket } from 'node:net';
import { hostname } from 'node:os';
import { bytesFromText } from '../model/bytes.ts';
import { errorMessage } from '../model/errors.ts';
import type { PilotRef, PilotRequest, SubmitResult } from '../model/pilot.ts';
import { PILOT_VARIABLE } from '../model/pilot-variables.ts';
import type { Container } from '../model/run.ts';
import type { SiteCapabilities } from '../model/site.ts';
import { withTimeout } from '../model/timers.ts';
import { plural, SECOND_MS } from '../model/units.ts';
import { OWNER_ONLY_FILE, OWNER_ONLY_FOLDER, readIfExists, unlessFailing, withFile } from '../system/files.ts';
import { formatProcessShortage, type Headroom, NODE_THREADS, processHeadroom } from '../system/limits.ts';
import { killTrees } from '../system/process-tree.ts';
import { takeSpareWorker } from '../system/spare-worker.ts';
import { unrefChild } from './command.ts';
import type { BatchSystem } from './enclosing-job.ts';
import { applyPilotRequest, type LaunchConfig, pilotPath, readFailure, uniqueName } from './launch-config.ts';
import { buildPilotScript, capacityArguments, LINK_FDS, onlyStartsWorker } from './pilot-script.ts';
import { RemoteShell, type ShellEvents } from './remote-shell.ts';
import type { SiteContext, SiteDriver } from './site-type.ts';

const EXIT_WAIT_MS = 50;
/** This count covers a worker, its reaper and the smallest task. */
const MIN_PROCESSES = NODE_THREADS + 4;
/** This count covers a worker, its reaper and a task that runs in Node. */
const PROCESSES_PER_WORKER = 2 * (NODE_THREADS + 2);

export const CHILD_CAPABILITIES: SiteCapabilities = {
  startsPilots: true,
  hasQueue: false,
  backfills: false,
  isPolled: false,
  outlivesCoordinator: false,
  endsWithEnclosingJob: false,
  sizesPilots: false,
  placement: 'fixed',
  isLocal: false,
  workerDelivery: 'installed',
};

/** With an empty plan, a pilot's script runs in a shell on this host. */
interface StartPlan {
  /** The script runs at the far end of this command, such as `ssh HOST`. */
  command?: string[];
  /** If the command logs in to another host, this status means that the login failed, and not the script. */
  login?: { program: string; failureStatus: number };
  /** The worker runs its commands in this container. */
  container?: Container;
  /** The pilot runs under this batch system. */
  system?: BatchSystem;
}

/** A type of site adds these steps to the starting and ending of its pilots. */
export interface ChildHooks {
  /** Gives the plan, or else the reason why no pilot can ever start. */
  prepare?(request: PilotRequest): Promise<StartPlan | string> | StartPlan;
  /** Removes what outlasts the processes of cancelled pilots. */
  cleanUp?(pilots: string[]): Promise<void>;
}

export class ChildDriver implements SiteDriver {
  readonly #context: SiteContext;
  readonly #hooks: ChildHooks;
  readonly #children = new Map<string, ChildProcess>();
  /** The headroom is measured while no pilot runs. */
  #headroom: Headroom | undefined;
  #hasToldOfLimit = false;

  constructor(context: SiteContext, hooks: ChildHooks = {}) {
    this.#context = context;
    this.#hooks = hooks;
  }

  async submit(request: PilotRequest): Promise<SubmitResult> {
    const [id = ''] = request.pilots;
    const context = this.#context;
    const plan = (await this.#hooks.prepare?.(request)) ?? {};
    if (typeof plan === 'string') return { kind: 'invalid', detail: plan };
    const { command, login, container, system } = plan;
    const refusal = command ? undefined : this.#checkProcesses();
    if (refusal) return refusal;
    const launch = { ...applyPilotRequest(context, request), isStreamed: command !== undefined, container };
    const script = buildPilotScript(launch, { id, system });
    writeFileSync(pilotPath(context, id, 'sh'), bytesFromText(script), { mode: OWNER_ONLY_FOLDER });
    const spare = onlyStartsWorker(launch) ? takeSpare(launch, id) : undefined;
    const child = spare ?? (command ? this.#startStreamed(command, id, script) : this.#startHere(id));
    try {
      if (!spare) await once(child, 'spawn');
    } catch (error) {
      const detail = `cannot start ${child.spawnfile} in ${context.folder}: ${errorMessage(error)}`;
      return { kind: 'refused', detail };
    }
    const job = String(child.pid);
    this.#children.set(id, child);
    child.on('exit', (code, signal) => {
      // A worker that exits cleanly has ended its own tasks.
      if (code !== 0) this.#kill([id]);
      this.#children.delete(id);
      const reason = signal ? `it was killed by ${signal}` : `${login?.program ?? 'it'} exited with status ${code}`;
      void drainStderr(child).then(() => {
        const failure = readFailure(context, id);
        if (code === login?.failureStatus) failure.fault = 'login';
        context.report({ id, job, kind: 'ended', reason, expected: false, ...failure });
      });
    });
    unrefChild(child);
    const link = child.stdio[LINK_FDS[0]];
    if (link instanceof Socket) context.acceptLink(id, link);
    return { kind: 'accepted', jobs: [job] };
  }

  async cancel(pilots: PilotRef[]): Promise<null> {
    const isClean = await Promise.all(pilots.map(({ id }) => this.#exitsCleanly(id)));
    this.#kill(pilots.flatMap(({ id }, index) => (isClean[index] ? [] : id)));
    await this.#hooks.cleanUp?.(pilots.map(({ id }) => id));
    return null;
  }

  /** A Node that cannot start its threads aborts, or hangs for good. So only as many workers are started as fit. */
  #checkProcesses(): SubmitResult | undefined {
    const running = this.#children.size;
    if (running === 0 || !this.#headroom)
      this.#headroom = processHeadroom(this.#context.spec.workers * PROCESSES_PER_WORKER);
    const { left, limitName } = this.#headroom;
    if (left < MIN_PROCESSES)
      return { kind: 'invalid', detail: formatProcessShortage(this.#headroom, 'start a worker') };
    if (running === 0 || (running + 1) * PROCESSES_PER_WORKER <= left) return undefined;
    const detail = `only ${plural(running, 'worker')} can run on ${hostname()}, because of ${limitName}`;
    if (!this.#hasToldOfLimit) this.#context.notify(detail);
    this.#hasToldOfLimit = true;
    return { kind: 'limit', detail };
  }

  /** A worker that has hung up is about to exit. A moment's wait may spare a search of every process on the machine. */
  async #exitsCleanly(id: string): Promise<boolean> {
    const child = this.#children.get(id);
    if (!child?.stdio[LINK_FDS[0]]?.destroyed) return false;
    const exit = await withTimeout(once(child, 'exit'), EXIT_WAIT_MS);
    return exit?.[0] === 0;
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

  #startStreamed(argv: string[], id: string, script: string): ChildProcess {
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
    const log = pilotPath(context, id, 'log');
    const events: ShellEvents = {
      // A full disk is reported by the store.
      onOutput: (bytes) => unlessFailing(() => appendFileSync(log, bytes, { mode: OWNER_ONLY_FILE })),
      onLink: (link) => context.acceptLink(id, link),
    };
    return shell.start(argv, lines, { cwd: context.folder }, events);
  }

  /** An earlier coordinator's pilots are found by their variable alone, since their pids may have been reused. */
  #kill(ids: string[]): void {
    const { startsPilots, placement } = this.#context.spec.capabilities;
    if (ids.length === 0 || !startsPilots) return;
    const spareMarks = ids.flatMap((id) => readIfExists(pilotPath(this.#context, id, 'mark')) || []);
    killTrees(
      ...ids.map((id) => ({
        leaders: [this.#children.get(id)?.pid ?? []].flat(),
        envMarks: placement === 'namedHost' ? [] : [`${PILOT_VARIABLE}=${uniqueName(this.#context, id)}`],
      })),
      ...spareMarks.map((mark) => ({ leaders: [], envMarks: [`${PILOT_VARIABLE}=${mark}`] })),
    );
  }
}

/** A spare worker has a mark of its own, which is kept for the sake of a later coordinator. */
function takeSpare(launch: LaunchConfig, id: string): ChildProcess | undefined {
  const orders = { args: capacityArguments(launch), mark: uniqueName(launch, id), log: pilotPath(launch, id, 'log') };
  return takeSpareWorker(orders, (mark) =>
    writeFileSync(pilotPath(launch, id, 'mark'), mark, { mode: OWNER_ONLY_FILE }),
  );
}

/** A process that ssh left behind, such as a shared connection, may keep its stderr open for good. */
async function drainStderr({ stderr }: ChildProcess): Promise<void> {
  if (stderr && !stderr.closed)
    await once(stderr, 'close', { signal: AbortSignal.timeout(SECOND_MS / 4) }).catch(() => {});
}
