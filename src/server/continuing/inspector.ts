/** The inspector compares the stamps that a stored task ran with to the files and variables as they are now. */
import { relative } from 'node:path';
import type { Prerequisites, TaskFacts } from '../../coordinator/prerequisites.ts';
import type { Ticket } from '../../model/attempt.ts';
import {
  isSamePrerequisite,
  mayBeWritten,
  type Prerequisite,
  type Stamped,
  type Version,
} from '../../model/prerequisites.ts';
import type { ReviewedTask } from '../../store/review.ts';
import { UNSTAMPED } from '../../store/schema.ts';
import { parseStamps, type Stamps } from '../../store/stamps.ts';
import type { Travelled } from '../../store/travelled.ts';
import { eachAtOnce, isSameStamp, modifiedAtMsOf, statsOf } from '../../system/stamps.ts';
import { type Cause, changed, inputChanged, outputGone, overwritten, returnedGone } from './causes.ts';

/** A version of a shared prerequisite that is not the present one. */
export interface StaleVersion {
  version: Version;
  stamp: string;
  cause: Cause;
  /** It covers the attempts up to this id. */
  lastAttempt: number;
}

export interface Inspection {
  /** A cause that makes the task due comes first, and otherwise one of its data. */
  cause: Cause | undefined;
  /** If its stamps should change, these are they: with the change accepted, and with only new declarations added. */
  restamped?: { ticket: Ticket; accepted: Stamped[]; declared: Stamped[] };
}

/** An attempt's start is known to a few milliseconds. */
const CLOCK_SLACK_MS = 20;
const PRECEDENCE = { due: 0, data: 1, code: 2 };

export function foremost(causes: (Cause | undefined)[]): Cause | undefined {
  return causes.reduce(
    (best, cause) => (cause && (!best || PRECEDENCE[cause.kind] < PRECEDENCE[best.kind]) ? cause : best),
    undefined,
  );
}

/** An input that is declared only now has no earlier stamp. As in make, it has changed if it is newer than the result. */
function newerInput(declaredLate: Stamped[], { startedAtMs, stamps }: ReviewedTask): Cause | undefined {
  if (stamps === UNSTAMPED) return undefined;
  const newer = declaredLate.find(
    ({ role, stamp }) => role === 'input' && modifiedAtMsOf(stamp) > (startedAtMs ?? Infinity) + CLOCK_SLACK_MS,
  );
  return newer && inputChanged(newer.name);
}

export class Inspector {
  readonly stale: StaleVersion[] = [];
  /** The run no longer has these prerequisites. */
  readonly unused: Version[] = [];
  /** Nothing is known of how these stood when the done tasks ran, so they are taken to be unchanged. */
  readonly unstamped: Stamped[] = [];
  readonly #overwritten = new Set<string>();
  readonly #prerequisites: Prerequisites;
  readonly #stamps: Stamps;
  readonly #travelled: Travelled;

  constructor(prerequisites: Prerequisites, stamps: Stamps, travelled: Travelled) {
    this.#prerequisites = prerequisites;
    this.#stamps = stamps;
    this.#travelled = travelled;
  }

  /** This comes before any task is inspected. */
  async inspectShared(): Promise<void> {
    const { shared } = this.#prerequisites;
    const versions = this.#stamps.versions();
    this.unused.push(...versions.filter((version) => !shared.some((other) => isSamePrerequisite(version, other))));
    await eachAtOnce(shared, async (prerequisite) => {
      const own = versions.filter((version) => isSamePrerequisite(version, prerequisite));
      const stamp = await this.#prerequisites.stampOf(prerequisite, true, own.at(-1)?.stamp);
      if (stamp === undefined || (mayBeWritten(prerequisite) && this.#stamps.isWritten(prerequisite.name))) return;
      if (own.length === 0 && !mayBeWritten(prerequisite)) this.unstamped.push({ ...prerequisite, stamp });
      const cause = prerequisite.role === 'input' ? inputChanged(prerequisite.name) : changed(prerequisite, true);
      const others = own.filter((version) => !isSameStamp(stamp, version.stamp));
      // If some task has left the file alone, it is no log, and those that were running did not change it either.
      const isRead =
        others.some(({ lastAttempt }) => lastAttempt !== null) &&
        own.some((version) => this.#stamps.hasServed(version));
      for (const version of others)
        this.stale.push({ version, stamp, cause, lastAttempt: isRead ? Infinity : (version.lastAttempt ?? Infinity) });
    });
  }

  /** Finds the files that were changed by the attempts of a restart that is being given up. */
  async inspectRestart(stamps: Stamps): Promise<void> {
    for (const page of stamps.allOwn()) {
      await eachAtOnce(page.filter(mayBeWritten), async (earlier) => {
        if (await this.hasAnyChanged([earlier])) this.#overwritten.add(earlier.name);
      });
    }
  }

  sharedCauseOf(stored: ReviewedTask): Cause | undefined {
    const { ticket, attemptId } = stored;
    if (this.stale.length + this.unstamped.length === 0) return undefined;
    const covering = this.stale.filter(
      ({ version: { fromTicket, toTicket }, lastAttempt }) =>
        ticket >= fromTicket && ticket < (toTicket ?? Infinity) && attemptId <= lastAttempt,
    );
    return newerInput(this.unstamped, stored) ?? foremost(covering.map(({ cause }) => cause));
  }

  /** `facts` are the task's as it is listed now. A file that is gone has not changed, since nothing could be run with it. */
  async inspect(stored: ReviewedTask, facts: TaskFacts): Promise<Inspection> {
    const { ticket, stamps: json } = stored;
    const stamps = parseStamps(json);
    const inputs = this.#prerequisites.ownInputsOf(facts);
    const causes: Cause[] = [];
    const accepted: Stamped[] = [];
    for (const name of this.#prerequisites.declared('out', facts))
      if (!(await statsOf(this.#prerequisites.pathOf(name)))) return { cause: outputGone(name) };
    if (this.#overwritten.size > 0) {
      const { reads, writes } = this.#prerequisites.ownOf(facts);
      const name = [...writes, ...reads.map((read) => read.name)].find((path) => this.#overwritten.has(path));
      if (name !== undefined) return { cause: overwritten(name) };
    }
    for (const earlier of stamps.filter(({ role }) => role !== 'output')) {
      if (earlier.role === 'returned') {
        const gone = await this.#firstGone(facts.task);
        if (gone === undefined) accepted.push(earlier);
        else causes.push(returnedGone(gone));
        continue;
      }
      const stamp = (await this.#prerequisites.stampOf(earlier, false, earlier.stamp)) ?? earlier.stamp;
      accepted.push({ ...earlier, stamp });
      if (isSameStamp(stamp, earlier.stamp)) continue;
      if (earlier.role !== 'program' && inputs.includes(earlier.name)) return { cause: inputChanged(earlier.name) };
      if (!mayBeWritten(earlier) || !this.#stamps.isWritten(earlier.name)) causes.push(changed(earlier, false));
    }
    const isUnstamped = json === UNSTAMPED;
    const isNew = (name: string): boolean => inputs.includes(name) && !stamps.some((earlier) => earlier.name === name);
    const reads = isUnstamped || inputs.some(isNew) ? this.#prerequisites.ownOf(facts).reads : [];
    const added = await this.#stampLate(
      facts.task,
      reads.filter(({ role, name }) => isUnstamped || (role === 'input' && isNew(name))),
    );
    const newer = newerInput(added, stored);
    if (newer) return { cause: newer };
    if (causes.length + added.length === 0 && !isUnstamped) return { cause: undefined };
    return {
      cause: foremost(causes),
      restamped: { ticket, accepted: [...accepted, ...added], declared: [...stamps, ...added] },
    };
  }

  async hasAnyChanged(stamps: Stamped[]): Promise<boolean> {
    for (const earlier of stamps) {
      const stamp = await this.#prerequisites.stampOf(earlier, false, earlier.stamp);
      if (stamp !== undefined && !isSameStamp(stamp, earlier.stamp)) return true;
    }
    return false;
  }

  /** Nothing is known of how these stood when the task ran, so their present state is taken for that. */
  async #stampLate(task: number, reads: Prerequisite[]): Promise<Stamped[]> {
    const stamps: Stamped[] = [];
    for (const read of reads) {
      if (read.role === 'returned' && (await this.#firstGone(task)) !== undefined) continue;
      const stamp = await this.#prerequisites.stampOf(read, false);
      if (stamp !== undefined || read.role === 'input') stamps.push({ ...read, stamp: stamp ?? '' });
    }
    return stamps;
  }

  async #firstGone(task: number): Promise<string | undefined> {
    for (const path of this.#travelled.returnedBy(task))
      if (!(await statsOf(path))) return relative(this.#prerequisites.pathOf(''), path);
    return undefined;
  }
}
