/** The one driver for batch systems. A dialect only translates; running, timing out and explaining are done here. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { UNREACHABLE_HINT, unreachableFile } from '../model/access.ts';
import { bytesFromText } from '../model/bytes.ts';
import {
  type CancelFailure,
  type PilotListing,
  type PilotRef,
  type PilotRequest,
  type PilotStatus,
  parsePilotId,
  type SubmitResult,
} from '../model/pilot.ts';
import { MINUTE_MS, plural, SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { OWNER_ONLY_FOLDER, readIfExists } from '../system/files.ts';
import { Attachment } from './attach.ts';
import { outwaitCommand, wordsOfReply } from './command.ts';
import type { Command, Dialect, JobRef, JobState, ListedJob } from './dialects/dialect.ts';
import { DIALECTS } from './dialects/registry.ts';
import {
  applyPilotRequest,
  type LaunchConfig,
  pilotPath,
  readFailure,
  type SiteContext,
  type SiteDriver,
  uniqueName,
} from './driver.ts';
import type { BatchSystem } from './enclosing-job.ts';
import { PilotFiles } from './pilot-files.ts';
import { pilotScript } from './pilot-script.ts';
import { SubmitHost } from './submit-host.ts';

const SUBMIT_TIMEOUT_MS = MINUTE_MS;
const QUERY_TIMEOUT_MS = 30 * SECOND_MS;
/** A pilot that has been queued this long is asked about, and then not again for much longer. */
const INSPECT_AFTER_MS = 10 * SECOND_MS;
const INSPECT_GAP_MS = 10 * MINUTE_MS;

/** The command that submits these pilots, and the files that it needs, by their endings. */
export function planSubmission(
  launch: LaunchConfig,
  system: BatchSystem,
  pilots: string[],
): { id: string; command: Command<SubmitResult>; files: [kind: 'sh' | 'sub', text: string][] } {
  const dialect = DIALECTS[system];
  const { submission: id, index } = parsePilotId(pilots[0] ?? '');
  const request = {
    spec: launch.spec,
    name: uniqueName(launch, id),
    arraySize: index === null ? null : pilots.length,
    stem: join(launch.pilotsFolder, id),
    avoid: launch.excludedNodes ?? [],
    sent: [launch.worker, launch.node ?? []].flat(),
  };
  const script = pilotScript(launch, { id, isArray: index !== null, system });
  const description = dialect.description?.(request);
  return {
    id,
    command: dialect.submit(request),
    files:
      description === undefined
        ? [['sh', script]]
        : [
            ['sub', description],
            ['sh', script],
          ],
  };
}

export class BatchDriver implements SiteDriver {
  readonly #system: BatchSystem;
  readonly #dialect: Dialect;
  readonly #context: SiteContext;
  readonly #submitHost: SubmitHost;
  readonly #files: PilotFiles;
  /** Jobs that are known to be this pool's. An id that is only in the store may since have been given to another. */
  readonly #ours = new Set<string>();
  readonly #attachments = new Map<string, Attachment[]>();
  /** By the size of pilot: when those that are queued are next asked about, and what was found out last time. */
  readonly #inquiries = new Map<string, { atMs: number; finding?: JobState }>();

  constructor(system: BatchSystem, context: SiteContext) {
    this.#system = system;
    this.#dialect = DIALECTS[system];
    this.#context = context;
    this.#submitHost = new SubmitHost(context.spec, this.#dialect, context.folder);
    this.#files = new PilotFiles(context, this.#submitHost);
  }

  async submit(order: PilotRequest): Promise<SubmitResult> {
    const { pilots } = order;
    const context = this.#context;
    const launch = await this.#files.locate();
    if (typeof launch === 'string') return { kind: 'refused', detail: launch };
    const { id, command, files } = planSubmission(applyPilotRequest(launch, order), this.#system, pilots);
    for (const [kind, text] of files)
      writeFileSync(pilotPath(context, id, kind), bytesFromText(text), { mode: OWNER_ONLY_FOLDER });
    const trouble = await this.#files.deliver([
      ...files.map(([kind]) => pilotPath(context, id, kind)),
      ...(context.spec.link === 'tcp' ? pilots.map((pilot) => pilotPath(context, pilot, 'access')) : []),
    ]);
    if (trouble !== undefined) return { kind: 'refused', detail: trouble };
    const reply = await this.#submitHost.run(command, SUBMIT_TIMEOUT_MS, pilotPath(context, id, 'pid'));
    if (reply.status === 'missing') return { kind: 'invalid', detail: reply.stderr };
    if (reply.status === 'unfinished') return { kind: 'unclear', detail: reply.stderr };
    const submission = command.parse(reply);
    if (submission.kind === 'accepted') for (const job of submission.jobs) this.#ours.add(job);
    return submission;
  }

  async list(pilots: PilotRef[]): Promise<PilotListing> {
    const found = await this.#find(pilots);
    if (typeof found === 'string') return { ok: false, detail: found };
    const sizes = pilots.map(({ size }) => JSON.stringify(size));
    for (const size of this.#inquiries.keys()) if (!sizes.includes(size)) this.#inquiries.delete(size);
    for (const size of new Set(sizes))
      await this.#inspect(
        size,
        found.flatMap((job, at) => (sizes[at] === size && job) || []),
      );
    await this.#files.fetchLogs(
      pilots.filter((_, at) => (found[at]?.state.kind ?? 'ended') === 'ended').map(({ id }) => id),
    );
    return { ok: true, pilots: pilots.map((pilot, at) => this.#statusOf(pilot, found[at])) };
  }

  async cancel(pilots: PilotRef[]): Promise<CancelFailure | null> {
    const unsure = pilots.filter(({ job }) => job === null || !this.#ours.has(job));
    const found = unsure.length > 0 ? await this.#findSurely(unsure) : [];
    const jobs = [
      ...new Set([...pilots, ...(typeof found === 'string' ? [] : found)].flatMap((ref) => ref?.job ?? [])),
    ];
    let trouble = typeof found === 'string' ? found : undefined;
    for (const command of this.#dialect.cancel(jobs.filter((job) => this.#ours.has(job)))) {
      const reply = await this.#submitHost.run(command, QUERY_TIMEOUT_MS);
      if (!command.parse(reply)) trouble = wordsOfReply(reply);
    }
    if (trouble === undefined) return null;
    return {
      message: `could not cancel ${plural(pilots.length, 'pilot')} on ${this.#context.spec.name}`,
      detail: trouble,
      commands: this.#dialect.cancel(jobs).map((command) => this.#submitHost.describe(command)),
    };
  }

  forget(pilot: string): void {
    for (const attachment of this.#attachments.get(pilot) ?? []) attachment.end();
    this.#attachments.delete(pilot);
  }

  async close(isClear: boolean): Promise<void> {
    for (const pilot of this.#attachments.keys()) this.forget(pilot);
    if (isClear) await this.#files.remove();
  }

  /** Each pilot's job if it is listed, or else why nothing is known. */
  async #find(pilots: PilotRef[]): Promise<(ListedJob | undefined)[] | string> {
    for (const { id, job } of pilots) if (job === null) await this.#outwaitSubmission(id);
    const asked = pilots.map(({ id, job }): JobRef<string | null> => {
      const { submission, index } = parsePilotId(id);
      return { job, name: uniqueName(this.#context, submission), index };
    });
    const keyOf = ({ name, index }: JobRef<unknown>): string => `${name} ${index ?? 1}`;
    const byName = new Map<string, ListedJob>();
    const byJob = new Map<string, ListedJob>();
    for (const command of this.#dialect.list(asked, this.#context.spec)) {
      const reply = await this.#submitHost.run(command, QUERY_TIMEOUT_MS);
      const jobs = command.parse(reply);
      if (!jobs) return wordsOfReply(reply);
      for (const job of jobs) {
        byName.set(keyOf(job), job);
        if (this.#ours.has(job.job)) byJob.set(job.job, job);
      }
    }
    const found = asked.map((ref) => byJob.get(ref.job ?? '') ?? byName.get(keyOf(ref)));
    for (const listed of found) if (listed) this.#ours.add(listed.job);
    return found;
  }

  /** A job must be missing twice to be gone. */
  async #findSurely(pilots: PilotRef[]): Promise<(ListedJob | undefined)[] | string> {
    const first = await this.#find(pilots);
    if (typeof first === 'string' || !first.includes(undefined)) return first;
    const second = await this.#find(pilots);
    return typeof second === 'string' ? second : first.map((job, at) => job ?? second[at]);
  }

  /** That of an earlier coordinator may still be on its way, and its job would be taken for gone. */
  #outwaitSubmission(pilot: string): Promise<void> {
    const context = this.#context;
    return outwaitCommand(pilotPath(context, parsePilotId(pilot).submission, 'pid'), SUBMIT_TIMEOUT_MS, (pid) =>
      context.notify(`waiting for an earlier submission to ${context.spec.name} (pid ${pid}) to end`),
    );
  }

  /** Pilots of one size all ask for the same, so what is found out about one is said of all in its state. */
  async #inspect(size: string, jobs: ListedJob[]): Promise<void> {
    const stuck = jobs.find(({ state }) => state.kind === 'stuck');
    const queued = jobs.filter(({ state }) => state.kind === 'queued');
    if (queued.length < jobs.length || jobs.length === 0) this.#inquiries.delete(size);
    else if (!this.#inquiries.has(size)) this.#inquiries.set(size, { atMs: nowMs() + INSPECT_AFTER_MS });
    const inquiry = this.#inquiries.get(size);
    const subject = stuck ?? (nowMs() >= (inquiry?.atMs ?? Infinity) ? queued[0] : undefined);
    const command = subject && this.#dialect.inspect?.(subject);
    const finding = command ? command.parse(await this.#submitHost.run(command, QUERY_TIMEOUT_MS)) : inquiry?.finding;
    if (command && !stuck) this.#inquiries.set(size, { atMs: nowMs() + INSPECT_GAP_MS, finding });
    for (const job of jobs) if (finding && job.state.kind === (stuck ? 'stuck' : 'queued')) job.state = finding;
  }

  #statusOf(pilot: PilotRef, listed: ListedJob | undefined): PilotStatus {
    const context = this.#context;
    if (!listed) return { ...pilot, kind: 'unlisted', ...readFailure(context, pilot.id) };
    const { state, job } = listed;
    const ref = { id: pilot.id, job };
    if (state.kind === 'ended') return { ...ref, ...state, ...readFailure(context, pilot.id) };
    if (state.kind === 'stuck') return { ...ref, ...state, detail: '' };
    if (pilot.link === 'attach') {
      const detail = state.kind === 'running' ? this.#attach(pilot, job) : undefined;
      const hint = 'The cluster may not allow it. Try --connect tcp.';
      return detail === undefined
        ? { ...ref, ...state }
        : { ...ref, kind: 'stuck', reason: 'cannot be attached to', detail, hint, fault: 'connection' };
    }
    const detail = readIfExists(unreachableFile(pilotPath(context, pilot.id, 'access'), context.epoch));
    if (detail === undefined) return { ...ref, ...state };
    return {
      ...ref,
      kind: 'stuck',
      reason: 'cannot reach the coordinator',
      detail,
      hint: UNREACHABLE_HINT,
      fault: 'connection',
    };
  }

  /** Gives what is wrong, if it has been trying in vain. */
  #attach({ id, nodes }: PilotRef, job: string): string | undefined {
    const attachments =
      this.#attachments.get(id) ??
      Array.from(
        { length: nodes },
        (_, node) => new Attachment(this.#context, this.#submitHost, id, this.#dialect.attach?.(job, node) ?? []),
      );
    this.#attachments.set(id, attachments);
    return attachments.find(({ trouble }) => trouble)?.trouble;
  }
}
