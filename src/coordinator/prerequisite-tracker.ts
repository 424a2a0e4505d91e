/**
 * The tracker stamps a task's prerequisites just before the task is handed out, and stores the stamps first. When the
 * attempt ends, it looks again at the files that the task may have written, and checks that its outputs are there.
 */
import { dirname } from 'node:path';
import { type AttemptId, type Outcome, succeeded } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import {
  isSamePrerequisite,
  mayBeWritten,
  type Prerequisite,
  type StampedPrerequisite,
  type StampVersion,
} from '../model/prerequisites.ts';
import { SECOND_MS } from '../model/units.ts';
import type { Store } from '../store/store.ts';
import type { StampTables } from '../store/write/stamp-tables.ts';
import { nowMs } from '../system/clock.ts';
import {
  forEachConcurrently,
  isFolderStamp,
  isMissingOnLocalDisk,
  isSameStamp,
  parseModifiedAtMs,
  refreshAttributes,
  statIfExists,
} from '../system/stamps.ts';
import type { Prerequisites, TaskDescription } from './prerequisites.ts';

/** A shared file that changes this often while tasks run is taken to be their log, and not the user's edits. */
const CHANGES_OF_A_LOG = 3;
/**
 * A shared prerequisite is looked at no more often than this, and a folder, which has to be listed, less often still.
 * A task that is handed out meanwhile counts as having had the older version, which errs on the safe side.
 */
const PAUSE_MS = { file: SECOND_MS / 10, folder: 10 * SECOND_MS };
const MIN_SWEPT = 1024;

export interface TrackedAttempt extends TaskDescription {
  /** This is its attempt id in the run's store. */
  attemptId: AttemptId;
  /** Undefined until it has ended. */
  outcome: Outcome | undefined;
}

interface Shared extends Prerequisite {
  version: StampVersion | undefined;
  changes: number;
  lookedAtMs: number;
}

function isDue({ role, version, lookedAtMs }: Shared): boolean {
  if (role === 'variable') return lookedAtMs === -Infinity;
  return nowMs() > lookedAtMs + PAUSE_MS[isFolderStamp(version?.stamp ?? '') ? 'folder' : 'file'];
}

export interface TrackerOptions {
  store: Store;
  /** Undefined for a run that nobody can continue, of which only the outputs are checked. */
  stamps: StampTables | undefined;
  prerequisites: Prerequisites;
  notify: (message: string) => void;
}

export class PrerequisiteTracker {
  readonly #options: TrackerOptions;
  readonly #prerequisites: Prerequisites;
  #shared: Shared[];
  /** For each attempt under way, these are the files that were there at its start and that it may write. */
  readonly #watched = new Map<AttemptId, StampedPrerequisite[]>();
  #watchedAfterSweep = 0;
  #nextAttemptId: AttemptId;
  #hasMissedInput = false;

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
        return { ...shared, version, changes: 0, lookedAtMs: -Infinity };
      });
  }

  async beforeAttempts(attempts: TrackedAttempt[]): Promise<void> {
    const { stamps } = this.#options;
    if (!stamps) return;
    const due = this.#shared.filter(isDue);
    if (due.length > 0) await this.#lookAtShared(due);
    for (const { attemptId } of attempts) this.#nextAttemptId = Math.max(this.#nextAttemptId, attemptId + 1);
    const looks: { attemptId: AttemptId; prerequisite: Prerequisite }[] = [];
    // Most words are no paths, and most outputs are not there yet.
    const mayBeThere = (name: string): boolean => !isMissingOnLocalDisk(this.#prerequisites.resolvePath(name));
    for (const attempt of attempts) {
      const { attemptId } = attempt;
      const { reads, writes } = this.#prerequisites.findOwn(attempt);
      for (const prerequisite of reads)
        if (prerequisite.role !== 'file' || mayBeThere(prerequisite.name)) looks.push({ attemptId, prerequisite });
      for (const name of writes)
        if (mayBeThere(name)) looks.push({ attemptId, prerequisite: { role: 'output', name } });
    }
    if (looks.length === 0) return;
    const own = new Map<AttemptId, StampedPrerequisite[]>();
    await forEachConcurrently(looks, async ({ attemptId, prerequisite }) => {
      const stamp = await this.#stampOf(prerequisite, false);
      if (stamp === undefined) return;
      const stamped = { ...prerequisite, stamp };
      if (!own.get(attemptId)?.push(stamped)) own.set(attemptId, [stamped]);
      if (mayBeWritten(stamped) && !this.#watched.get(attemptId)?.push(stamped))
        this.#watched.set(attemptId, [stamped]);
    });
    stamps.saveOwn([...own].map(([attemptId, stamped]) => ({ attemptId, stamps: stamped })));
  }

  /** It gives an error to the outcome of each attempt that has succeeded without making its outputs. */
  async afterAttempts(attempts: TrackedAttempt[]): Promise<void> {
    const { store, stamps } = this.#options;
    const writable = this.#shared.filter((shared) => shared.version && mayBeWritten(shared));
    if (writable.length > 0) await this.#lookAtShared(writable);
    const watched: StampedPrerequisite[] = [];
    const outputs: { attemptId: AttemptId; outcome: Outcome; name: string; before: string | undefined }[] = [];
    for (const attempt of attempts) {
      const { attemptId, outcome } = attempt;
      const isAdopted = attemptId <= store.attemptIdBase;
      const own = (isAdopted ? stamps?.readOwn(attemptId).filter(mayBeWritten) : this.#watched.get(attemptId)) ?? [];
      for (const file of own) watched.push(file);
      this.#watched.delete(attemptId);
      if (!outcome || !succeeded(outcome)) continue;
      for (const name of this.#prerequisites.listDeclared('out', attempt))
        outputs.push({ attemptId, outcome, name, before: own.find((file) => file.name === name)?.stamp });
    }
    if (watched.length + outputs.length === 0) return;
    const written: string[] = [];
    await forEachConcurrently(watched, async (file) => {
      await refreshAttributes(this.#prerequisites.resolvePath(file.name));
      const stamp = await this.#prerequisites.stamp(file, false, file.stamp);
      // A file that the task has used up, as gzip does, is a new input if it comes back.
      if (stamp !== undefined && !isSameStamp(stamp, file.stamp)) written.push(file.name);
    });
    stamps?.noteWritten(written);
    await forEachConcurrently(outputs, async ({ attemptId, outcome, name, before }) => {
      const flaw = await this.#flawOfOutput(attemptId, name, before);
      if (flaw === undefined) return;
      outcome.error ??= `it did not make its output ${printable(name, 200)}${flaw}`;
      outcome.result = null;
    });
  }

  /** An output that was there `before` and has not been touched will do, unless it is older than what it is made from. */
  async #flawOfOutput(attemptId: AttemptId, name: string, before: string | undefined): Promise<string | undefined> {
    if (!(await this.#isThere(this.#prerequisites.resolvePath(name)))) return '';
    if (before === undefined || before !== (await this.#prerequisites.stamp({ role: 'output', name }, false, before)))
      return undefined;
    const sources = [
      ...(this.#options.stamps?.readOwn(attemptId) ?? []),
      ...this.#shared.flatMap(({ version }) => version ?? []),
    ];
    const newer = sources.find(
      ({ role, stamp }) =>
        (role === 'input' || role === 'script') && parseModifiedAtMs(stamp) > parseModifiedAtMs(before),
    );
    return newer && ` anew, and the one that is there is older than ${printable(newer.name, 200)}`;
  }

  /** Forgets the attempts that were lost or given back. */
  sweep(isLive: (attemptId: AttemptId) => boolean): void {
    if (this.#watched.size < 2 * this.#watchedAfterSweep + MIN_SWEPT) return;
    for (const attemptId of this.#watched.keys()) if (!isLive(attemptId)) this.#watched.delete(attemptId);
    this.#watchedAfterSweep = this.#watched.size;
  }

  /** An NFS client remembers that a name was missing until it looks at the folder again. */
  async #isThere(path: string): Promise<boolean> {
    await refreshAttributes(path);
    if (await statIfExists(path)) return true;
    await refreshAttributes(dirname(path));
    return (await statIfExists(path)) !== undefined;
  }

  /** A declared input that is missing gets an empty stamp, so that its coming is a change. */
  async #stampOf(prerequisite: Prerequisite, isShared: boolean, earlier?: string): Promise<string | undefined> {
    const stamp = await this.#prerequisites.stamp(prerequisite, isShared, earlier);
    if (stamp !== undefined || prerequisite.role !== 'input') return stamp;
    const hint = /[*?]/.test(prerequisite.name) ? '; an input is a path, and no pattern' : '';
    if (!this.#hasMissedInput)
      this.#options.notify(`the input ${printable(prerequisite.name, 200)} does not exist here${hint}`);
    this.#hasMissedInput = true;
    return '';
  }

  #lookAtShared(due: Shared[]): Promise<void> {
    return forEachConcurrently(due, async (shared) => {
      if (shared.version && mayBeWritten(shared)) await refreshAttributes(this.#prerequisites.resolvePath(shared.name));
      const stamp = await this.#stampOf(shared, true, shared.version?.stamp);
      const { version } = shared;
      if (version && stamp !== undefined && isSameStamp(stamp, version.stamp)) version.stamp = stamp;
      else if (version || stamp !== undefined) this.#noteChange(shared, stamp);
      shared.lookedAtMs = nowMs();
    });
  }

  #noteChange(shared: Shared, stamp: string | undefined): void {
    const { store, stamps, notify } = this.#options;
    const { role, name, version } = shared;
    const isDuringRun = version !== undefined && shared.lookedAtMs > -Infinity;
    const closed = version && {
      ...version,
      toAttemptId: this.#nextAttemptId,
      lastAttemptRow: mayBeWritten(shared) ? store.lastAttemptRow : null,
    };
    if (closed) stamps?.saveVersion(closed);
    if (isDuringRun) shared.changes++;
    if (closed && isDuringRun && shared.changes === 1 && (!mayBeWritten(shared) || stamps?.hasSuccessWith(closed)))
      notify(`${printable(name, 200)} has changed during the run, so the tasks that began earlier are out of date`);
    if (shared.changes < CHANGES_OF_A_LOG || !mayBeWritten(shared)) {
      shared.version = stamp === undefined ? stamp : stamps?.openVersion({ role, name, stamp }, this.#nextAttemptId);
      return;
    }
    stamps?.noteWritten([name]);
    this.#shared = this.#shared.filter((other) => other !== shared);
  }
}
