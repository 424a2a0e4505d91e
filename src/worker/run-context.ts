import { createHash } from 'node:crypto';
import { existsSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import type { AttemptId } from '../model/attempt.ts';
import type { AssignedResources, WorkerTaskOptions } from '../model/resources.ts';
import type { Container, ExecutionSpec, RunId } from '../model/run.ts';
import type { FileEntry } from '../model/staging.ts';
import { unlessFailing } from '../system/files.ts';
import type { WorkerEvent } from '../wire/messages.ts';
import { BatchSizer } from './commands/batch-sizer.ts';
import { LaunchPlanner } from './commands/launch-strategy.ts';
import type { Host } from './host.ts';

/** A batch of calls is meant to last about this long. */
const BATCH_MS = 5;
const MAX_BATCH_CALLS = 1024;

const shortHash = (value: unknown): string =>
  createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 16);

let lastSerial = 0;

export type CommandWork = Extract<ExecutionSpec['work'], { kind: 'command' }>;
export type FunctionWork = Extract<ExecutionSpec['work'], { kind: 'function' }>;

/** Holds what a worker knows of one run. */
interface FailureDetails {
  thrown?: string | null;
  hint?: string;
  isGeneral?: boolean;
}

export class RunContext {
  readonly id: RunId;
  /** Another coordinator may give the same id to another run, but no two contexts have the same serial. */
  readonly serial: number;
  readonly spec: ExecutionSpec;
  /** The coordinator has the run's value files in these folders, which the worker may not see. */
  readonly valueFolders: string[];
  readonly container: Container | undefined;
  /** Tasks run in this folder, unless they have files. */
  readonly workdir: string;
  /** The worker lacks the working folder, so each slot runs tasks in a scratch folder under `workdir`. */
  readonly lacksWorkdir: boolean;
  /** `$DROVER_CHECKPOINT` is this prefix followed by the task's number. */
  readonly checkpointPrefix: string;
  /** The worker cannot see the store, so checkpoints are staged in and out. */
  readonly stagesCheckpoints: boolean;
  readonly addedEnv: NodeJS.ProcessEnv;
  readonly env: NodeJS.ProcessEnv;
  readonly launchPlanner: LaunchPlanner;
  /** Runs with the same runner key share a runner, and with it the cache. */
  readonly runnerKey: string;
  /** Runs that also have the same function key share what `setup` returned. */
  readonly functionKey: string;
  /** The contexts of one run share this, so that a new timeout reaches the attempts that began under an earlier link. */
  timeout: { ms: number | null };
  /** This many calls go to a runner at once, or this many commands to a shell. */
  batchSize = 1;
  readonly batchSizer = new BatchSizer();
  /** Measuring what a call used would take a noticeable share of a very short call's time. */
  measuresUsage = true;
  /** Calls write to their descriptors unseen by the runner, as native code does, so they are never batched. */
  hasNativeOutput = false;
  hasFailedSetup = false;
  /** The coordinator has said that the run has ended. */
  isOver = false;
  commonFiles: Promise<FileEntry[]> | undefined;
  readonly #host: Host;

  constructor(id: RunId, spec: ExecutionSpec, valueFolders: string[], workerEnv: NodeJS.ProcessEnv, host: Host) {
    const { work, staging } = spec;
    lastSerial++;
    this.serial = lastSerial;
    this.lacksWorkdir =
      host.options.mayLackSharedFiles && spec.workdirIsDefault && !staging && !host.hasLastingFolder(spec.workdir);
    const workdir = this.lacksWorkdir ? host.file('work') : spec.workdir;
    const stored = work.kind === 'command' ? work.checkpoints : '';
    this.workdir = workdir;
    this.container = spec.container ?? host.options.container;
    // A container is shared by runs, and so cannot be given each one's folder in the store.
    const usesImage = this.container?.kind === 'image';
    this.stagesCheckpoints = stored !== '' && (usesImage || !existsSync(dirname(stored)));
    this.checkpointPrefix = this.stagesCheckpoints ? host.file(`checkpoint-${this.serial}-`) : stored;
    this.id = id;
    this.spec = spec;
    this.timeout = { ms: spec.timeoutMs };
    this.valueFolders = valueFolders;
    this.#host = host;
    this.addedEnv = { ...spec.env, ...workerEnv, DROVER_RUN: spec.name };
    this.env = { ...process.env, ...this.addedEnv };
    this.launchPlanner = new LaunchPlanner(this.env, host.shells.dash !== undefined);
    const call = work.kind === 'function' ? work : undefined;
    const setup = call && [
      call.code,
      call.hash,
      call.member,
      call.setupArgs,
      call.cacheBytes,
      call.isTable,
      call.isCombiner,
      call.isDual,
    ];
    this.functionKey = shortHash([setup, staging?.hash]);
    this.runnerKey = shortHash([
      call?.runner,
      call?.pythonEnv?.hash ?? call?.program,
      spec.env,
      // A folder that was moved and made anew is another folder, in which `setup` has not run.
      staging ? null : [workdir, unlessFailing(() => statSync(workdir).ino)],
      call?.runner === 'other' && [this.serial, this.functionKey],
    ]);
  }

  /** From now on, the run's tasks are handed back. Gives the event that tells the coordinator why. */
  failSetup(message: string, { thrown = null, hint, isGeneral = false }: FailureDetails = {}): WorkerEvent {
    this.hasFailedSetup = true;
    return { kind: 'setupFailed', run: this.id, message, thrown, hint: hint ?? null, isGeneral };
  }

  /** Two attempts must not write one checkpoint, so a speculative copy has its own, which is never stored. */
  checkpointPrefixFor({ resources }: Assignment): string {
    return resources?.isCopy ? this.#host.file(`copy-${this.serial}-`) : this.checkpointPrefix;
  }

  foldersToMount(): string[] {
    const { scratch } = this.#host;
    return this.spec.staging || this.workdir.startsWith(scratch)
      ? [scratch]
      : [scratch, this.spec.mounted ?? this.workdir];
  }

  /** Calls that print go one at a time, so that each gets its own output. */
  adaptBatchSize(calls: number, elapsedMs: number, printed: boolean): void {
    const fitting = Math.floor((BATCH_MS * calls) / elapsedMs);
    this.batchSize =
      printed || this.hasNativeOutput || this.spec.staging || this.spec.ownWorkdir
        ? 1
        : Math.max(1, Math.min(fitting, 2 * this.batchSize, MAX_BATCH_CALLS));
  }
}

export interface Assignment {
  context: RunContext;
  attemptId: AttemptId;
  task: number;
  attempt: number;
  input: string;
  resources: AssignedResources | null;
  options?: WorkerTaskOptions;
  /** Only a function's checkpoint comes with its assignment. */
  checkpoint?: string;
  /** The task waits for this slot until `preferredUntilMs`, and then takes any. */
  preferredSlot: number | undefined;
  preferredUntilMs: number;
}
