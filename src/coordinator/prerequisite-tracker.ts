/**
 * The tracker stamps a task's prerequisites just before the task is handed out, and stores the stamps first. When the
 * attempt ends, it looks again at the files that the task may have written, and checks that its outputs are there.
 */

import { dirname } from 'node:path';
import { type AttemptId, type Outcome, succeeded } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import { getOrInsert } from '../model/maps.ts';
import {
  isSamePrerequisite,
  mayBeWritten,
  type Prerequisite,
  type StampedPrerequisite,
  type StampVersion,
} from '../model/prerequisites.ts';
import { SECOND_MS } from '../model/units.ts';
import type { Store } from '../store/store.ts';
import type { AttemptStamps, StampTables } from '../store/write/stamp-tables.ts';
import { nowMs } from '../system/clock.ts';
import { andThen, forEachConcurrently, type MaybePromise } from '../system/maybe-promise.ts';
import {
  isFolderStamp,
  isSameStamp,
  parseModifiedAtMs,
  refreshAttributes,
  statIfExists,
  statUncached,
} from '../system/stamps.ts';
import { describePrerequisite, type Prerequisites, type StampRequest, type TaskDescription } from './prerequisites.ts';

/** A shared file that changes this often while tasks run is taken to be their log, and not the user's edits. */
const CHANGES_OF_A_LOG = 3;
/**
 * A shared prerequisite is looked at no more often than this, and a folder, which has to be listed, less often still.
 * A task that is handed out meanwhile counts as having had the older version, which errs on the safe side.
 */
const CHECK_INTERVAL_MS = { file: SECOND_MS / 10, folder: 10 * SECOND_MS };
const MIN_SIZE_TO_SWEEP = 1024;

export interface TrackedAttempt extends TaskDescription {
  /** This is the id that the run's store knows the attempt by. */
  attemptId: AttemptId;
  outcome: Outcome | undefined;
}

type WatchedFile = StampedPrerequisite & { attemptId: AttemptId; task: number };

interface SharedPrerequisite extends Prerequisite {
  version: StampVersion | undefined;
  changes: number;
  checkedAtMs: number;
}

function isDue({ role, version, checkedAtMs }: SharedPrerequisite): boolean {
  if (role === 'variable') return checkedAtMs === -Infinity;
  return nowMs() > checkedAtMs + CHECK_INTERVAL_MS[isFolderStamp(version?.stamp ?? '') ? 'folder' : 'file'];
}

export interface TrackerOptions {
  store: Store;
  /** The tables are undefined for a run that nobody can continue, of which only the outputs are checked. */
  stamps: StampTables | undefined;
  prerequisites: Prerequisites;
  notify: (message: string) => void;
}

export class PrerequisiteTracker {
  readonly #options: TrackerOptions;
  readonly #prerequisites: Prerequisites;
  #shared: SharedPrerequisite[];
  /** These are the stamps of each attempt under way that may write some file which was there at its start. */
  readonly #watched = new Map<AttemptId, StampedPrerequisite[]>();
  readonly #changes = new Map<string, { firstStamp: string; tasks: Set<number> }>();
  #watchedAfterSweep = 0;
  #nextAttemptId: AttemptId;
  #hasWarnedOfMissingInput = false;

  constructor(options: TrackerOptions) {
    const { store, stamps, prerequisites } = options;
    const present = stamps?.readVersions().filter(({ toAttemptId }) => toAttemptId === null) ?? [];
    this.#options = options;
    this.#prerequisites = prerequisites;
    this.#nextAttemptId = store.attemptIdBase + 1;
    this.#shared = (stamps ? prerequisites.shared : [])
      .filter((shared) => !mayBeWritten(shared) || !stamps?.isWritten(shared.name))
      .map((shared) => {
        const version = present.find((candidate) => isSamePrerequisite(candidate, shared));
        return { ...shared, version, changes: 0, checkedAtMs: -Infinity };
      });
  }

  async beforeAttempts(attempts: TrackedAttempt[]): Promise<void> {
    const { stamps } = this.#options;
    if (!stamps) return;
    const due = this.#shared.filter(isDue);
    if (due.length > 0) await this.#checkShared(due);
    const stamped: AttemptStamps[] = [];
    const unstamped: { attempt: AttemptStamps; prerequisite: Prerequisite }[] = [];
    for (const tracked of attempts) {
      const attempt = { attemptId: tracked.attemptId, stamps: [] };
      const { reads, writes } = this.#prerequisites.findOwn(tracked);
      for (const prerequisite of reads) unstamped.push({ attempt, prerequisite });
      for (const name of writes) unstamped.push({ attempt, prerequisite: { role: 'output', name } });
      this.#nextAttemptId = Math.max(this.#nextAttemptId, attempt.attemptId + 1);
    }
    await forEachConcurrently(unstamped, ({ attempt, prerequisite }) =>
      andThen(this.#stamp(prerequisite), (stamp) => {
        if (stamp === undefined) return;
        const { role, name, except } = prerequisite;
        if (attempt.stamps.length === 0) stamped.push(attempt);
        attempt.stamps.push({ role, name, except, stamp });
        if (mayBeWritten(prerequisite)) this.#watched.set(attempt.attemptId, attempt.stamps);
      }),
    );
    stamps.saveOwn(stamped);
  }

  /** Notes the files that attempts have written, and fails those that succeeded without making their outputs. */
  async afterAttempts(attempts: TrackedAttempt[]): Promise<void> {
    const { store, stamps } = this.#options;
    const writable = this.#shared.filter((shared) => shared.version && mayBeWritten(shared));
    if (writable.length > 0) await this.#checkShared(writable);
    const watched: WatchedFile[] = [];
    const outputs: { attemptId: AttemptId; outcome: Outcome; name: string; before: string | undefined }[] = [];
    for (const attempt of attempts) {
      const { attemptId, outcome } = attempt;
      const isAdopted = attemptId <= store.attemptIdBase;
      const own = (isAdopted ? stamps?.readOwn(attemptId) : this.#watched.get(attemptId))?.filter(mayBeWritten) ?? [];
      for (const file of own) watched.push({ ...file, attemptId, task: attempt.task });
      this.#watched.delete(attemptId);
      if (!outcome || !succeeded(outcome)) continue;
      for (const name of this.#prerequisites.listDeclared('out', attempt))
        outputs.push({ attemptId, outcome, name, before: own.find((file) => file.name === name)?.stamp });
    }
    if (watched.length + outputs.length === 0) return;
    const written: WatchedFile[] = [];
    await forEachConcurrently(watched, (file) =>
      andThen(this.#prerequisites.stamp(file, { earlier: file.stamp, bypassesCache: true }), (stamp) => {
        // A file that the task has used up, as gzip does, is a new input if it comes back.
        if (stamp !== undefined && !isSameStamp(stamp, file.stamp)) written.push({ ...file, stamp });
      }),
    );
    if (this.#prerequisites.listsOwnPaths) this.#noteWrittenByCalls(written);
    else stamps?.noteWritten(written.map(({ name }) => name));
    await forEachConcurrently(outputs, async ({ attemptId, outcome, name, before }) => {
      const problem = await this.#checkOutput(attemptId, name, before);
      if (problem === undefined) return;
      outcome.error ??= `it did not make its output ${printable(name, 200)}${problem}`;
      outcome.result = null;
    });
  }

  /** A file that a call has written counts from then on, for that call and for those that read it, unless it is a log. */
  #noteWrittenByCalls(written: WatchedFile[]): void {
    const { stamps } = this.#options;
    for (const { attemptId, task, name, stamp } of written) {
      stamps?.saveOwn([
        {
          attemptId,
          stamps: stamps.readOwn(attemptId).map((file) => (file.name === name ? { ...file, stamp } : file)),
        },
      ]);
      const changes = getOrInsert(this.#changes, name, () => ({ firstStamp: stamp, tasks: new Set<number>() }));
      if (changes.tasks.size < CHANGES_OF_A_LOG) changes.tasks.add(task);
      // One edit by the user shows to every call that is running, but always with the same stamp.
      if (changes.tasks.size === CHANGES_OF_A_LOG && stamp !== changes.firstStamp) stamps?.noteWritten([name]);
    }
  }

  /**
   * Gives the end of the error message, or undefined for a good output. One that was there `before` and has not been
   * touched will do, unless it is older than what it is made from.
   */
  async #checkOutput(attemptId: AttemptId, name: string, before: string | undefined): Promise<string | undefined> {
    if (!(await this.#exists(this.#prerequisites.resolvePath(name)))) return '';
    if (before === undefined) return undefined;
    if (before !== (await this.#prerequisites.stamp({ role: 'output', name }, { earlier: before }))) return undefined;
    const own = this.#options.stamps?.readOwn(attemptId) ?? [];
    const newer = [...own, ...this.#shared.flatMap(({ version }) => version ?? [])]
      .filter(({ role }) => ['input', 'script', 'imports'].includes(role))
      .find(({ stamp }) => parseModifiedAtMs(stamp) > parseModifiedAtMs(before));
    return newer && ` anew, and the one that is there is older than ${describePrerequisite(newer)}`;
  }

  /** Forgets the attempts that were lost or given back. */
  sweep(isLive: (attemptId: AttemptId) => boolean): void {
    if (this.#watched.size < 2 * this.#watchedAfterSweep + MIN_SIZE_TO_SWEEP) return;
    for (const attemptId of this.#watched.keys()) if (!isLive(attemptId)) this.#watched.delete(attemptId);
    this.#watchedAfterSweep = this.#watched.size;
  }

  /** An NFS client remembers that a name was missing until it looks at the folder again. */
  async #exists(path: string): Promise<boolean> {
    if (await statUncached(path)) return true;
    await refreshAttributes(dirname(path));
    return (await statIfExists(path)) !== undefined;
  }

  /** A declared input that is missing gets an empty stamp, so that its coming is a change. */
  #stamp(prerequisite: Prerequisite, request?: StampRequest): MaybePromise<string | undefined> {
    return andThen(this.#prerequisites.stamp(prerequisite, request), (stamp) => {
      if (stamp !== undefined || prerequisite.role !== 'input') return stamp;
      const hint = /[*?]/.test(prerequisite.name) ? '; an input is a path, and no pattern' : '';
      if (!this.#hasWarnedOfMissingInput)
        this.#options.notify(`the input ${printable(prerequisite.name, 200)} does not exist here${hint}`);
      this.#hasWarnedOfMissingInput = true;
      return '';
    });
  }

  #checkShared(due: SharedPrerequisite[]): Promise<void> {
    return forEachConcurrently(due, async (shared) => {
      const { version } = shared;
      const bypassesCache = version !== undefined && mayBeWritten(shared);
      const stamp = await this.#stamp(shared, { isShared: true, earlier: version?.stamp, bypassesCache });
      if (version && stamp !== undefined && isSameStamp(stamp, version.stamp)) version.stamp = stamp;
      else if (version || stamp !== undefined) this.#noteChange(shared, stamp);
      shared.checkedAtMs = nowMs();
    });
  }

  #noteChange(shared: SharedPrerequisite, stamp: string | undefined): void {
    const { store, stamps, notify } = this.#options;
    const { role, name, version } = shared;
    const isDuringRun = version !== undefined && shared.checkedAtMs > -Infinity;
    const lastAttemptRow = mayBeWritten(shared) ? store.lastAttemptRow : null;
    const closed = version && { ...version, toAttemptId: this.#nextAttemptId, lastAttemptRow };
    if (closed) stamps?.saveVersion(closed);
    if (isDuringRun) shared.changes++;
    if (closed && isDuringRun && shared.changes === 1 && (!mayBeWritten(shared) || stamps?.hasSuccessWith(closed)))
      notify(
        `${describePrerequisite({ role, name, stamp })} has changed during the run, so the tasks that began earlier are out of date`,
      );
    if (shared.changes < CHANGES_OF_A_LOG || !mayBeWritten(shared)) {
      shared.version = stamp === undefined ? stamp : stamps?.openVersion({ role, name, stamp }, this.#nextAttemptId);
      return;
    }
    stamps?.noteWritten([name]);
    this.#shared = this.#shared.filter((other) => other !== shared);
  }
}
