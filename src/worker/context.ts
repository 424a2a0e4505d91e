import { createHash } from 'node:crypto';
import { existsSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import type { Ticket } from '../model/attempt.ts';
import type { Recipe, RunId } from '../model/run.ts';
import type { FileEntry } from '../model/staging.ts';
import type { Share } from '../model/wants.ts';
import { ifThere } from '../system/files.ts';
import type { Berth } from './containers.ts';
import type { Host } from './host.ts';
import { Roads } from './roads.ts';

/** A batch of calls is meant to last about this long. */
const BATCH_MS = 5;
const MAX_BATCH_CALLS = 1024;

const digest = (value: unknown): string =>
  createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 16);

let contexts = 0;

/** What a worker knows of one run. */
export class RunContext {
  readonly id: RunId;
  /** Unlike the id, which another coordinator may give to another run, this is its own. */
  readonly serial = ++contexts;
  readonly recipe: Recipe;
  /** Where its tasks run, unless they have files. */
  readonly workdir: string;
  /** The worker lacks the working folder, so each slot runs tasks in a scratch folder under `workdir`. */
  readonly isHomeless: boolean;
  /** Followed by a task's number, it is `$DROVER_CHECKPOINT`. */
  readonly checkpoints: string;
  /** The worker cannot see the store, so checkpoints travel. */
  readonly shipsCheckpoints: boolean;
  /** The variables that the run adds to the worker's. */
  readonly ownEnv: NodeJS.ProcessEnv;
  readonly env: NodeJS.ProcessEnv;
  readonly roads: Roads;
  /** Runs for which this is the same share a runner, and with it the cache. */
  readonly runnerKey: string;
  /** Runs for which this is the same too share what `setup` returned. */
  readonly functionKey: string;
  /** How many calls go to a runner at once. */
  batchSize = 1;
  /** Measuring what a call used would take a noticeable share of a very short one's time. */
  worthMeasuring = true;
  /** Its calls write to their descriptors unseen by the runner, as native code does, so they are never batched. */
  printsUnseen = false;
  /** Its setup has failed here, so its tasks are handed back. */
  broken = false;
  /** The coordinator has said that the run has ended. */
  isOver = false;
  berth: Berth | undefined;
  readonly #host: Host;
  commonFiles: Promise<FileEntry[]> | undefined;

  constructor(id: RunId, recipe: Recipe, identity: NodeJS.ProcessEnv, host: Host) {
    const { work, staging } = recipe;
    this.isHomeless = host.isAway && recipe.workdirIsDefault && !staging && !existsSync(recipe.workdir);
    const workdir = this.isHomeless ? host.file('work') : recipe.workdir;
    const stored = work.kind === 'command' ? work.checkpoints : '';
    this.workdir = workdir;
    // A container is shared by runs, and so cannot be given each one's folder in the store.
    const isContained = (recipe.container ?? host.container)?.kind === 'image';
    this.shipsCheckpoints = stored !== '' && (isContained || !existsSync(dirname(stored)));
    this.checkpoints = this.shipsCheckpoints ? host.file(`checkpoint-${this.serial}-`) : stored;
    this.id = id;
    this.recipe = recipe;
    this.#host = host;
    this.ownEnv = { ...recipe.env, ...identity, DROVER_RUN: recipe.name };
    this.env = { ...process.env, ...this.ownEnv };
    this.roads = new Roads(this.env, host.shells.dash !== undefined);
    const call = work.kind === 'function' ? work : undefined;
    this.functionKey = digest([
      call?.code,
      call?.hash,
      call?.member,
      call?.setupArgs,
      call?.cacheBytes,
      call?.isTable,
      staging?.hash,
    ]);
    this.runnerKey = digest([
      call?.runner,
      call?.program,
      recipe.env,
      // A folder that was moved and made anew is another folder, in which `setup` has not run.
      staging ? null : [workdir, ifThere(() => statSync(workdir).ino)],
      call?.runner === 'other' && [this.serial, this.functionKey],
    ]);
  }

  /** Two attempts must not write one checkpoint, so a copy has its own, which goes no further. */
  checkpointsOf({ share }: HeldTask): string {
    return share?.isCopy ? this.#host.file(`copy-${this.serial}-`) : this.checkpoints;
  }

  /** What a container of Drover's own must see. */
  foldersToShare(): string[] {
    const { scratch } = this.#host;
    return this.recipe.staging || this.workdir.startsWith(scratch)
      ? [scratch]
      : [scratch, this.recipe.mounted ?? this.workdir];
  }

  /** Calls that print go one at a time, so that each gets its own output. */
  notePace(calls: number, elapsedMs: number, printed: boolean): void {
    this.worthMeasuring = elapsedMs / calls >= 1;
    const fitting = Math.floor((BATCH_MS * calls) / elapsedMs);
    this.batchSize =
      printed || this.printsUnseen || this.recipe.staging || this.recipe.ownWorkdir
        ? 1
        : Math.max(1, Math.min(fitting, 2 * this.batchSize, MAX_BATCH_CALLS));
  }
}

export interface HeldTask {
  context: RunContext;
  ticket: Ticket;
  task: number;
  attempt: number;
  input: string;
  share: Share | null;
  /** A function's checkpoint. */
  resumed: string | undefined;
  /** The slot that it is meant for, until it has waited long enough. */
  slot: number | undefined;
  waitsUntilMs: number;
}
