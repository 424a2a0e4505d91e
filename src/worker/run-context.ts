import { createHash } from 'node:crypto';
import { existsSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import type { AttemptId } from '../model/attempt.ts';
import type { AssignedResources } from '../model/resources.ts';
import type { ExecutionSpec, RunId } from '../model/run.ts';
import type { FileEntry } from '../model/staging.ts';
import { unlessMissing } from '../system/files.ts';
import { LaunchPlanner } from './commands/launch-strategy.ts';
import type { ContainerSupervisor } from './containers/supervisor.ts';
import type { Host } from './host.ts';

/** A batch of calls is meant to last about this long. */
const BATCH_MS = 5;
const MAX_BATCH_CALLS = 1024;

const shortHash = (value: unknown): string =>
  createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 16);

let lastSerial = 0;

/** What a worker knows of one run. */
export class RunContext {
  readonly id: RunId;
  /** Unlike the id, which another coordinator may give to another run, this is its own. */
  readonly serial = ++lastSerial;
  readonly spec: ExecutionSpec;
  /** Where its tasks run, unless they have files. */
  readonly workdir: string;
  /** The worker lacks the working folder, so each slot runs tasks in a scratch folder under `workdir`. */
  readonly lacksWorkdir: boolean;
  /** Followed by a task's number, it is `$DROVER_CHECKPOINT`. */
  readonly checkpointPrefix: string;
  /** The worker cannot see the store, so checkpoints travel. */
  readonly stagesCheckpoints: boolean;
  /** The variables that the run adds to the worker's. */
  readonly addedEnv: NodeJS.ProcessEnv;
  readonly env: NodeJS.ProcessEnv;
  readonly launchPlanner: LaunchPlanner;
  /** Runs for which this is the same share a runner, and with it the cache. */
  readonly runnerKey: string;
  /** Runs for which this is the same too share what `setup` returned. */
  readonly functionKey: string;
  /** How many calls go to a runner at once. */
  batchSize = 1;
  /** Measuring what a call used would take a noticeable share of a very short one's time. */
  measuresUsage = true;
  /** Its calls write to their descriptors unseen by the runner, as native code does, so they are never batched. */
  hasNativeOutput = false;
  /** Its setup has failed here, so its tasks are handed back. */
  hasFailedSetup = false;
  /** The coordinator has said that the run has ended. */
  isOver = false;
  supervisor: ContainerSupervisor | undefined;
  readonly #host: Host;
  commonFiles: Promise<FileEntry[]> | undefined;

  constructor(id: RunId, spec: ExecutionSpec, identity: NodeJS.ProcessEnv, host: Host) {
    const { work, staging } = spec;
    this.lacksWorkdir = host.mayLackSharedFiles && spec.workdirIsDefault && !staging && !existsSync(spec.workdir);
    const workdir = this.lacksWorkdir ? host.file('work') : spec.workdir;
    const stored = work.kind === 'command' ? work.checkpoints : '';
    this.workdir = workdir;
    // A container is shared by runs, and so cannot be given each one's folder in the store.
    const usesImage = (spec.container ?? host.container)?.kind === 'image';
    this.stagesCheckpoints = stored !== '' && (usesImage || !existsSync(dirname(stored)));
    this.checkpointPrefix = this.stagesCheckpoints ? host.file(`checkpoint-${this.serial}-`) : stored;
    this.id = id;
    this.spec = spec;
    this.#host = host;
    this.addedEnv = { ...spec.env, ...identity, DROVER_RUN: spec.name };
    this.env = { ...process.env, ...this.addedEnv };
    this.launchPlanner = new LaunchPlanner(this.env, host.shells.dash !== undefined);
    const call = work.kind === 'function' ? work : undefined;
    this.functionKey = shortHash([
      call?.code,
      call?.hash,
      call?.member,
      call?.setupArgs,
      call?.cacheBytes,
      call?.isTable,
      staging?.hash,
    ]);
    this.runnerKey = shortHash([
      call?.runner,
      call?.program,
      spec.env,
      // A folder that was moved and made anew is another folder, in which `setup` has not run.
      staging ? null : [workdir, unlessMissing(() => statSync(workdir).ino)],
      call?.runner === 'other' && [this.serial, this.functionKey],
    ]);
  }

  /** Two attempts must not write one checkpoint, so a copy has its own, which goes no further. */
  checkpointPrefixFor({ resources }: Assignment): string {
    return resources?.isCopy ? this.#host.file(`copy-${this.serial}-`) : this.checkpointPrefix;
  }

  /** What a container of Drover's own must see. */
  foldersToMount(): string[] {
    const { scratch } = this.#host;
    return this.spec.staging || this.workdir.startsWith(scratch)
      ? [scratch]
      : [scratch, this.spec.mounted ?? this.workdir];
  }

  /** Calls that print go one at a time, so that each gets its own output. */
  adaptBatchSize(calls: number, elapsedMs: number, printed: boolean): void {
    this.measuresUsage = elapsedMs / calls >= 1;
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
  /** A function's checkpoint. */
  checkpoint: string | undefined;
  /** The slot that it is meant for, until it has waited long enough. */
  preferredSlot: number | undefined;
  preferredUntilMs: number;
}
