import { createHash } from 'node:crypto';
import type { Ticket } from '../model/attempt.ts';
import type { Recipe, RunId } from '../model/run.ts';
import { Roads } from './roads.ts';

/** A batch of calls is meant to last about this long. */
const BATCH_MS = 5;
const MAX_BATCH_CALLS = 1024;

const digest = (value: unknown): string =>
  createHash('sha256').update(JSON.stringify(value)).digest('hex').slice(0, 16);

/** What a worker knows of one run. */
export class RunContext {
  readonly id: RunId;
  readonly recipe: Recipe;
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

  constructor(id: RunId, recipe: Recipe, identity: NodeJS.ProcessEnv, hasDash: boolean) {
    const { work, workdir } = recipe;
    this.id = id;
    this.recipe = recipe;
    this.env = { ...process.env, ...recipe.env, ...identity, DROVER_RUN: recipe.name, PWD: workdir };
    this.roads = new Roads(this.env, workdir, hasDash);
    const call = work.kind === 'function' ? work : undefined;
    this.functionKey = digest([call?.code, call?.hash, call?.member, call?.setupArgs, call?.cacheBytes]);
    this.runnerKey = digest([
      call?.runner,
      call?.program,
      recipe.env,
      workdir,
      call?.runner === 'other' && [id, this.functionKey],
    ]);
  }

  /** Calls that print go one at a time, so that each gets its own output. */
  notePace(calls: number, elapsedMs: number, printed: boolean): void {
    this.worthMeasuring = elapsedMs / calls >= 1;
    const fitting = Math.floor((BATCH_MS * calls) / elapsedMs);
    this.batchSize =
      printed || this.printsUnseen ? 1 : Math.max(1, Math.min(fitting, 2 * this.batchSize, MAX_BATCH_CALLS));
  }
}

export interface HeldTask {
  context: RunContext;
  ticket: Ticket;
  task: number;
  attempt: number;
  input: string;
  /** A function's checkpoint. */
  resumed: string | undefined;
  /** The slot that it is meant for, until it has waited long enough. */
  slot: number | undefined;
  waitsUntilMs: number;
}
