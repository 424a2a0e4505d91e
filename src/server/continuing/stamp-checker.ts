/** The checker compares the stamps that a stored task ran with to the files and variables as they are now. */
import { relative } from 'node:path';
import type { Prerequisites, TaskDescription } from '../../coordinator/prerequisites.ts';
import type { AttemptId } from '../../model/attempt.ts';
import {
  isSamePrerequisite,
  mayBeWritten,
  type Prerequisite,
  type StampedPrerequisite,
  type StampVersion,
} from '../../model/prerequisites.ts';
import type { TransferLog } from '../../staging/transfer-log.ts';
import { UNSTAMPED } from '../../store/engine/schema.ts';
import type { StoredTask } from '../../store/read/continuation.ts';
import { parseStamps, type StampTables } from '../../store/write/stamp-tables.ts';
import { forEachConcurrently } from '../../system/maybe-promise.ts';
import { isSameStamp, parseModifiedAtMs, statIfExists } from '../../system/stamps.ts';
import { type Cause, inputChanged, outputGone, overwritten, prerequisiteChanged, returnedGone } from './causes.ts';

/** A stale version of a shared prerequisite differs from its present `stamp`. */
export interface StaleVersion {
  version: StampVersion;
  stamp: string;
  cause: Cause;
  /** The version covers the attempts up to this row. */
  lastAttemptRow: number;
}

export interface CheckResult {
  /** A cause that makes the task due comes first, and otherwise one of its data. */
  cause: Cause | undefined;
  /**
   * These are the task's new stamps, if they should change: with the change accepted, and with only new declarations
   * added.
   */
  restamped?: { attemptId: AttemptId; accepted: StampedPrerequisite[]; declared: StampedPrerequisite[] };
}

/** An attempt's start is known to a few milliseconds. */
const CLOCK_SLACK_MS = 20;
const PRECEDENCE = { due: 0, data: 1, code: 2 };

export function mostPressing(causes: (Cause | undefined)[]): Cause | undefined {
  return causes.reduce(
    (best, cause) => (cause && (!best || PRECEDENCE[cause.kind] < PRECEDENCE[best.kind]) ? cause : best),
    undefined,
  );
}

/** An input that is declared only now has no earlier stamp. As in make, it has changed if it is newer than the result. */
function findNewerInput(declaredLate: StampedPrerequisite[], { startedAtMs, stamps }: StoredTask): Cause | undefined {
  if (stamps === UNSTAMPED) return undefined;
  const newer = declaredLate.find(
    ({ role, stamp }) => role === 'input' && parseModifiedAtMs(stamp) > (startedAtMs ?? Infinity) + CLOCK_SLACK_MS,
  );
  return newer && inputChanged(newer.name);
}

export class StampChecker {
  readonly stale: StaleVersion[] = [];
  /** The run no longer has these prerequisites. */
  readonly unused: StampVersion[] = [];
  /** Nothing is known of how these stood when the done tasks ran, so they are taken to be unchanged. */
  readonly unstamped: StampedPrerequisite[] = [];
  readonly #overwritten = new Set<string>();
  readonly #prerequisites: Prerequisites;
  readonly #stamps: StampTables;
  readonly #transferLog: TransferLog;

  constructor(prerequisites: Prerequisites, stamps: StampTables, transferLog: TransferLog) {
    this.#prerequisites = prerequisites;
    this.#stamps = stamps;
    this.#transferLog = transferLog;
  }

  /** This must be called before any task is checked. */
  async checkShared(): Promise<void> {
    const { shared } = this.#prerequisites;
    const versions = this.#stamps.readVersions();
    this.unused.push(...versions.filter((version) => !shared.some((other) => isSamePrerequisite(version, other))));
    await forEachConcurrently(shared, async (prerequisite) => {
      const own = versions.filter((version) => isSamePrerequisite(version, prerequisite));
      const stamp = await this.#prerequisites.stamp(prerequisite, { isShared: true, earlier: own.at(-1)?.stamp });
      if (stamp === undefined || (mayBeWritten(prerequisite) && this.#stamps.isWritten(prerequisite.name))) return;
      if (own.length === 0 && !mayBeWritten(prerequisite)) this.unstamped.push({ ...prerequisite, stamp });
      const cause =
        prerequisite.role === 'input'
          ? inputChanged(prerequisite.name)
          : prerequisiteChanged({ ...prerequisite, stamp }, true);
      const others = own.filter((version) => !isSameStamp(stamp, version.stamp));
      // If some task has left the file alone, it is no log, and those that were running did not change it either.
      const isOnlyRead =
        others.some(({ lastAttemptRow }) => lastAttemptRow !== null) &&
        own.some((version) => this.#stamps.hasSuccessWith(version));
      for (const version of others) {
        const lastAttemptRow = isOnlyRead ? Infinity : (version.lastAttemptRow ?? Infinity);
        this.stale.push({ version, stamp, cause, lastAttemptRow });
      }
    });
  }

  /** Finds the files that were changed by the attempts of a restart that is being given up. */
  async findOverwritten(stamps: StampTables): Promise<void> {
    for (const page of stamps.readAllOwn()) {
      await forEachConcurrently(page.filter(mayBeWritten), async (earlier) => {
        if (await this.hasAnyChanged([earlier])) this.#overwritten.add(earlier.name);
      });
    }
  }

  /** True if the tasks have only shared prerequisites, none of which has changed. A task's own options may add others. */
  get isAllUnchanged(): boolean {
    const changeCount = this.stale.length + this.unstamped.length + this.#overwritten.size;
    return changeCount === 0 && !this.#prerequisites.hasDeclarations && !this.#stamps.hasAnyOwn();
  }

  findSharedCause(stored: StoredTask): Cause | undefined {
    const { attemptId, attemptRow } = stored;
    if (this.stale.length + this.unstamped.length === 0) return undefined;
    const covering = this.stale.filter(
      ({ version: { fromAttemptId, toAttemptId }, lastAttemptRow }) =>
        attemptId >= fromAttemptId && attemptId < (toAttemptId ?? Infinity) && attemptRow <= lastAttemptRow,
    );
    return findNewerInput(this.unstamped, stored) ?? mostPressing(covering.map(({ cause }) => cause));
  }

  /**
   * `description` is the task as the input now has it. A file that is gone has not changed, since nothing could be run
   * with it.
   */
  async checkTask(stored: StoredTask, description: TaskDescription): Promise<CheckResult> {
    const { attemptId, stamps: json } = stored;
    const stamps = parseStamps(json);
    const inputs = this.#prerequisites.listOwnInputs(description);
    const causes: Cause[] = [];
    const accepted: StampedPrerequisite[] = [];
    for (const name of this.#prerequisites.listDeclared('out', description))
      if (!(await statIfExists(this.#prerequisites.resolvePath(name)))) return { cause: outputGone(name) };
    if (this.#overwritten.size > 0) {
      const { reads, writes } = this.#prerequisites.findOwn(description);
      const name = [...writes, ...reads.map((read) => read.name)].find((path) => this.#overwritten.has(path));
      if (name !== undefined) return { cause: overwritten(name) };
    }
    for (const earlier of stamps.filter(({ role }) => role !== 'output')) {
      if (earlier.role === 'returned') {
        const gone = await this.#findMissingReturned(description.task);
        if (gone === undefined) accepted.push(earlier);
        else causes.push(returnedGone(gone));
        continue;
      }
      const stamp = (await this.#prerequisites.stamp(earlier, { earlier: earlier.stamp })) ?? earlier.stamp;
      accepted.push({ ...earlier, stamp });
      if (isSameStamp(stamp, earlier.stamp)) continue;
      if (earlier.role !== 'program' && inputs.includes(earlier.name)) return { cause: inputChanged(earlier.name) };
      if (!mayBeWritten(earlier) || !this.#stamps.isWritten(earlier.name))
        causes.push(prerequisiteChanged({ ...earlier, stamp }, false));
    }
    const isUnstamped = json === UNSTAMPED;
    const isNew = (name: string): boolean => inputs.includes(name) && !stamps.some((earlier) => earlier.name === name);
    const reads = isUnstamped || inputs.some(isNew) ? this.#prerequisites.findOwn(description).reads : [];
    const added = await this.#stampLate(
      description.task,
      reads.filter(({ role, name }) => isUnstamped || (role === 'input' && isNew(name))),
    );
    const newer = findNewerInput(added, stored);
    if (newer) return { cause: newer };
    if (causes.length + added.length === 0 && !isUnstamped) return { cause: undefined };
    return {
      cause: mostPressing(causes),
      restamped: { attemptId, accepted: [...accepted, ...added], declared: [...stamps, ...added] },
    };
  }

  async hasAnyChanged(stamps: StampedPrerequisite[]): Promise<boolean> {
    for (const earlier of stamps) {
      const stamp = await this.#prerequisites.stamp(earlier, { earlier: earlier.stamp });
      if (stamp !== undefined && !isSameStamp(stamp, earlier.stamp)) return true;
    }
    return false;
  }

  /** Nothing is known of how these stood when the task ran, so their present state is taken for that. */
  async #stampLate(task: number, reads: Prerequisite[]): Promise<StampedPrerequisite[]> {
    const stamps: StampedPrerequisite[] = [];
    for (const read of reads) {
      if (read.role === 'returned' && (await this.#findMissingReturned(task)) !== undefined) continue;
      const stamp = await this.#prerequisites.stamp(read);
      if (stamp !== undefined || read.role === 'input') stamps.push({ ...read, stamp: stamp ?? '' });
    }
    return stamps;
  }

  async #findMissingReturned(task: number): Promise<string | undefined> {
    for (const path of this.#transferLog.listReturnedBy(task))
      if (!(await statIfExists(path))) return relative(this.#prerequisites.resolvePath(''), path);
    return undefined;
  }
}
