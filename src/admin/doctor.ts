/** Tries one pilot on a site from end to end, with the same coordinator as a run has, and says which step fails. */

import { randomUUID } from 'node:crypto';
import { join } from 'node:path';
import { resolveBroadcast } from '../client/resolve-run.ts';
import type { Coordinator } from '../coordinator/coordinator.ts';
import { isWithin } from '../model/amounts.ts';
import type { Context } from '../model/context.ts';
import { DroverError } from '../model/errors.ts';
import type { PilotFault, PilotInfo } from '../model/pilot.ts';
import { resourcesOfRanks } from '../model/ranks.ts';
import type { ResourceRequest, Resources } from '../model/resources.ts';
import { formatResources } from '../model/resources.ts';
import type { SiteSpec, WhereOptions } from '../model/site.ts';
import { countSlots, describeQueueRemedy } from '../model/site.ts';
import { keepAlive } from '../model/timers.ts';
import { formatBytes, formatDuration, plural, SECOND_MS } from '../model/units.ts';
import { parseRequest } from '../options/request.ts';
import { choosePilotSize, describeLimit, resolveFirstRequest } from '../scheduler/autoscale/pilot-size.ts';
import type { WorkerView } from '../scheduler/explain/snapshot.ts';
import { Site, type SiteFailure } from '../scheduler/state.ts';
import { openPoolServer } from '../server/pool-server.ts';
import { resolveSites } from '../server/sites.ts';
import { checkCommands } from '../sites/check.ts';
import { applyPilotSize } from '../sites/launch-config.ts';
import { getSiteType } from '../sites/registry.ts';
import { resolvePoolOptions } from '../sites/specs.ts';
import { pilotFile, scriptPoolsFolder } from '../store/layout.ts';
import { readPilots } from '../store/read/pilots.ts';
import type { Store } from '../store/store.ts';
import { nowMs } from '../system/clock.ts';
import { readIfExists } from '../system/files.ts';

const STEPS = ['scheduler commands', 'request', 'submission', 'start', 'Node', 'connection', 'task', 'cancel'] as const;
type Step = (typeof STEPS)[number];

export interface Finding {
  site: string;
  step: Step;
  ok: boolean;
  message: string;
  /** The detail is another program's output. */
  detail?: string;
  remedy?: string;
}

const TASK_TIMEOUT_MS = 60 * SECOND_MS;
const NOTIFY_AFTER_MS = 15 * SECOND_MS;
const TEST_COMMAND = '"/proc/$DROVER_WORKER_PID/exe" --version 2>/dev/null || echo; pwd';
const REQUEST_REMEDY =
  'Check -j, --cpus, --memory, --gpus, --queue, --account, --walltime, --submit-arg and --submit-file.';
const LINK_DESCRIPTIONS = {
  pipe: "on the pilot's own pipes",
  tcp: 'the worker dialled in',
  attach: "attached through the site's own command",
};

/** The first of these that fits a failed pilot names the step. Only other programs' output is searched for patterns. */
const DIAGNOSES: { fault?: PilotFault; output?: RegExp; step: Step; remedy: string }[] = [
  {
    fault: 'login',
    step: 'submission',
    remedy: 'Check that ssh reaches the host without asking for anything. --ssh-arg passes options to it.',
  },
  { fault: 'submission', step: 'submission', remedy: 'Check --queue, --account, --walltime, -j and --submit-arg.' },
  { fault: 'setup', step: 'start', remedy: 'Mend --setup, which must end with status 0 on the node.' },
  { fault: 'connection', step: 'connection', remedy: 'Check --advertise and --port, or use --connect attach.' },
  {
    output: /Cannot find module|No such file or directory/,
    step: 'start',
    remedy: 'Set DROVER_HOME to a folder that compute nodes can see.',
  },
  {
    fault: 'node',
    output: /SyntaxError|shared libraries|GLIBC|Exec format|cannot execute/,
    step: 'Node',
    remedy: 'Give --node PATH or --send-node, or load Node 20 or later in --setup.',
  },
];

/**
 * Fallback sites are tried too, and each SSH host on its own. A pilot is sized for tasks that each need `task`, and may
 * take `timeoutMs` to connect.
 */
export async function diagnoseSites(
  request: { where: WhereOptions; task: ResourceRequest; timeoutMs: number },
  context: Context,
  tell: (finding: Finding) => void,
): Promise<void> {
  const said = new Set<string>();
  const notify = (message: string): void => {
    if (!said.has(message)) context.notify(message);
    for (const line of message.split('\n')) said.add(line);
  };
  const { where, sites } = resolveSites(request.where, '.', notify);
  for (const site of sites) {
    const onePilot = { ...site, workers: 1, minWorkers: 1, isFallbackOnly: false, fallback: null };
    for (const host of site.hosts ?? [undefined]) {
      const spec = host === undefined ? onePilot : { ...onePilot, hosts: [host] };
      const label = host === undefined ? site.name : `${site.name} on ${host}`;
      const trial = new SiteTrial(spec, request.task, (finding) => tell({ site: label, ...finding }), {
        ...context,
        notify,
      });
      await trial.run(resolvePoolOptions(where, sites), request.timeoutMs);
      context.signal.throwIfAborted();
    }
  }
}

/** What Drover leaves to the submit file or to the site is not named. */
function describeRequest({ nodes, cpus, memoryBytes, gpus, walltimeMs }: SiteSpec): string {
  const amounts = [cpus && plural(cpus, 'CPU'), memoryBytes && formatBytes(memoryBytes), gpus && plural(gpus, 'GPU')];
  const each = amounts.filter(Boolean).join(', ');
  return `${plural(nodes, 'node')}${each && ` with ${each}`}${walltimeMs === null ? '' : `, for ${formatDuration(walltimeMs)}`}`;
}

class SiteTrial {
  readonly #spec: SiteSpec;
  readonly #task: Resources;
  readonly #ranks: number;
  readonly #tell: (finding: Omit<Finding, 'site'>) => void;
  readonly #context: Context;
  #reportedSteps = 0;

  constructor(spec: SiteSpec, task: ResourceRequest, tell: (finding: Omit<Finding, 'site'>) => void, context: Context) {
    this.#spec = spec;
    this.#task = resolveFirstRequest(spec, task);
    this.#ranks = task.ranks ?? 1;
    this.#tell = tell;
    this.#context = context;
  }

  async run(where: WhereOptions, timeoutMs: number): Promise<void> {
    try {
      await checkCommands(this.#spec, process.cwd());
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      return this.#fail('scheduler commands', error);
    }
    const programs = getSiteType(this.#spec.type).commands?.(this.#spec) ?? [];
    this.#pass('scheduler commands', programs.join(', ') || 'none are needed');
    const sized = await this.#tryRequest();
    if (!sized) return;
    const pool = await openPoolServer({
      folder: join(scriptPoolsFolder(), randomUUID()),
      signal: this.#context.signal,
      notify: () => {},
      disposable: true,
      isShared: true,
      chooseSites: () => ({ where, only: [sized], workdir: process.cwd() }),
    });
    const { store, coordinator } = pool.start().serve();
    const served = keepAlive(pool.served);
    try {
      const joining = this.#awaitWorker(coordinator, store, timeoutMs);
      const worker = await Promise.race([joining, served.then(() => undefined)]);
      if (worker) await this.#tryTask(coordinator, worker);
    } finally {
      const { hasSubmittedPilot } = pool;
      await Promise.allSettled([pool.close(), served]);
      const { message = '', detail, commands = [] } = coordinator.view.cancelFailures[0] ?? {};
      const remedy = commands.length > 0 ? ['To remove it:', ...commands].join('\n  ') : undefined;
      if (pool.hasLeftPilots) this.#tell({ step: 'cancel', ok: false, message, detail, remedy });
      else if (hasSubmittedPilot) this.#tell({ step: 'cancel', ok: true, message: 'the pilot is gone' });
    }
  }

  /** Gives the site with its pilot sized as a run's would be, unless that pilot could never run. */
  async #tryRequest(): Promise<SiteSpec | undefined> {
    const site = new Site(this.#spec);
    const siteType = getSiteType(this.#spec.type);
    if (!siteType.tryRequest) {
      this.#pass('request', 'a worker takes what its machine has');
      return this.#spec;
    }
    const size = choosePilotSize(site, this.#task, this.#ranks);
    if (size === undefined) {
      const message = `no pilot can hold a task of ${formatResources(this.#task)}: ${describeLimit(site, this.#task)}`;
      this.#fail('request', { message });
      return undefined;
    }
    const spec = applyPilotSize(this.#spec, size);
    try {
      const { request, notices, refusal, hint = REQUEST_REMEDY } = await siteType.tryRequest(spec, process.cwd());
      for (const notice of notices) this.#context.notify(notice);
      if (refusal === undefined) {
        this.#report({ step: 'request', ok: true, message: describeRequest(spec), detail: request.join('\n') });
        return spec;
      }
      const shrinks = size && countSlots(spec.slots, spec.cpus ?? 1) > 1;
      this.#fail('request', {
        message: `${spec.name} can never run a pilot of ${describeRequest(spec)}`,
        detail: [...request, refusal].join('\n'),
        hint: `${hint}${shrinks ? ' If the size is the cause, a run goes on to try pilots of fewer slots.' : ''}`,
      });
    } catch (error) {
      if (!(error instanceof DroverError)) throw error;
      this.#fail('request', error);
    }
    return undefined;
  }

  async #awaitWorker(coordinator: Coordinator, store: Store, timeoutMs: number): Promise<WorkerView | undefined> {
    const sinceMs = nowMs();
    let hasToldOfWait = false;
    while (!this.#context.signal.aborted) {
      await coordinator.turned.wait();
      const { workers, siteFailures } = coordinator.view;
      const [pilot] = readPilots(store, 'all');
      const [worker] = workers;
      const [failure] = siteFailures;
      const waitedMs = nowMs() - sinceMs;
      if (pilot?.job && this.#spec.capabilities.hasQueue) this.#pass('submission', `job ${pilot.job}`);
      if (worker && workers.length >= this.#spec.nodes) {
        this.#pass('submission', 'started');
        this.#pass('start', `on ${workers.map(({ host }) => host).join(', ')}, after ${formatDuration(waitedMs)}`);
        return worker;
      }
      if (failure || waitedMs > timeoutMs) {
        const log = pilot && readIfExists(pilotFile(store.folder, pilot.id, 'log'));
        if (failure) this.#diagnose(failure);
        else this.#explainTimeout(pilot, workers.length, timeoutMs, log);
        break;
      }
      if (hasToldOfWait || waitedMs < NOTIFY_AFTER_MS) continue;
      hasToldOfWait = true;
      const reason = pilot?.reason ? ` (${pilot.reason})` : '';
      this.#context.notify(`the pilot is ${pilot?.state}${reason}; waiting up to ${formatDuration(timeoutMs)}`);
    }
    return undefined;
  }

  #diagnose(failure: SiteFailure): void {
    const { fault, detail = '' } = failure;
    const found = DIAGNOSES.find((entry) => (fault && entry.fault === fault) || entry.output?.test(detail));
    const hint = failure.hint ?? found?.remedy ?? 'Look at the job script with "drover run --dry-run".';
    this.#fail(found?.step ?? 'start', { ...failure, hint });
  }

  #explainTimeout(pilot: PilotInfo | undefined, workers: number, timeoutMs: number, detail: string | undefined): void {
    const after = `after ${formatDuration(timeoutMs)}`;
    if (workers > 0) {
      const message = `only ${workers} of ${this.#spec.nodes} workers had come ${after}`;
      this.#fail('start', { message, detail, hint: 'Check --launcher.' });
    } else if (pilot?.state === 'queued') {
      this.#fail('start', {
        message: `the pilot was still queued ${after}${pilot.reason ? ` (${pilot.reason})` : ''}`,
        hint: `Try ${describeQueueRemedy(this.#spec.capabilities)}, or give a longer --timeout. In a run, --fallback uses another site meanwhile.`,
      });
    } else if (pilot?.state === 'starting') {
      const message = `the pilot runs, but its worker had not connected ${after}`;
      this.#fail('start', { message, detail, hint: 'Check that --setup ends, or give a longer --timeout.' });
    } else this.#fail('submission', { message: `no pilot had been taken ${after}`, detail: pilot?.reason ?? '' });
  }

  async #tryTask(coordinator: Coordinator, worker: WorkerView): Promise<void> {
    const { work } = await resolveBroadcast(parseRequest({ command: TEST_COMMAND }, 'broadcast'), 'runner', () => {});
    const [outcome] = await coordinator.broadcast(work, [{ worker: worker.id, slot: 1 }], TASK_TIMEOUT_MS);
    const [version, folder] = String(Buffer.from(outcome?.stdoutTail ?? [])).split('\n');
    const { cpus, memoryBytes, gpus } = worker.granted;
    const capacity = [plural(worker.slots, 'slot'), plural(cpus, 'CPU'), formatBytes(memoryBytes), plural(gpus, 'GPU')];
    this.#pass('Node', version || 'it runs the worker');
    this.#pass('connection', `${LINK_DESCRIPTIONS[this.#spec.link]}; ${capacity.join(', ')}`);
    if (outcome?.error !== null) {
      const hint = 'Work in a folder that the node can see, or send files with --file.';
      return this.#fail('task', { message: outcome?.error ?? 'it did not run', hint });
    }
    const task = { resources: this.#task, ranks: this.#ranks };
    const onOneNode = this.#ranks > 1 ? resourcesOfRanks(task, Math.ceil(this.#ranks / this.#spec.nodes)) : this.#task;
    if (!isWithin({ ...onOneNode, cpus: 0 }, worker.granted)) {
      const message = `the worker has too little for a task of ${formatResources(this.#task)}`;
      return this.#fail('task', { message, hint: 'Check --memory, --gpus and --submit-arg.' });
    }
    const inScratch = 'ran in a scratch folder, since the node lacks this one: use --file and --return';
    this.#pass('task', folder === process.cwd() ? `ran in ${folder}` : inScratch);
  }

  #pass(step: Step, message: string): void {
    if (STEPS.indexOf(step) >= this.#reportedSteps) this.#report({ step, ok: true, message });
  }

  #fail(step: Step, { message, detail, hint }: SiteFailure): void {
    this.#report({ step, ok: false, message, detail: detail || undefined, remedy: hint });
  }

  /** Earlier steps that went by unseen are reported first, as passed. */
  #report(finding: Omit<Finding, 'site'>): void {
    const index = STEPS.indexOf(finding.step);
    for (const step of STEPS.slice(this.#reportedSteps, index)) this.#tell({ step, ok: true, message: '' });
    this.#reportedSteps = index + 1;
    this.#tell(finding);
  }
}
