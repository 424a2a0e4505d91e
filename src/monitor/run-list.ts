/** The list of runs, for a client that polls it. A store that has not changed is not opened. */
import { statSync } from 'node:fs';
import { catchDroverError, DroverError } from '../model/errors.ts';
import { isAttended, isUnderWay, type RunRow } from '../model/views.ts';
import { readRunStatus } from '../results/status.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { folderOfRun, listStoredRuns } from '../store/layout.ts';

const MAX_RUNS = 100;

interface Entry {
  row: RunRow;
  isUnderWay: boolean;
  isAttended: boolean;
}

export class RunList {
  #cached = new Map<string, { mtimeMs: number; entry: Entry }>();

  /** Live runs come first, and then the latest. */
  rows(): RunRow[] {
    const earlier = this.#cached;
    this.#cached = new Map();
    return listStoredRuns()
      .slice(0, MAX_RUNS)
      .flatMap(({ name }) => {
        // Each owner adds a file to the folder, and so may a reader for a moment.
        const readMtimeMs = (): number => statSync(folderOfRun(name), { throwIfNoEntry: false })?.mtimeMs ?? 0;
        const cached = earlier.get(name);
        const entry = cached?.mtimeMs === readMtimeMs() ? cached.entry : readEntry(name);
        if (entry && !entry.isAttended && !findLiveOwner(folderOfRun(name)))
          this.#cached.set(name, { mtimeMs: readMtimeMs(), entry });
        return entry ?? [];
      })
      .toSorted((a, b) => Number(b.isUnderWay) - Number(a.isUnderWay))
      .map(({ row }) => row);
  }
}

function readEntry(name: string): Entry | undefined {
  const status = catchDroverError(() => readRunStatus(name));
  if (status instanceof DroverError) return undefined;
  const { run, state, tasks, inputComplete, command, updatedAt, leftMs } = status;
  const row = { run, state, tasks, inputComplete, command: command && command.slice(0, 200), updatedAt, leftMs };
  return { row, isUnderWay: isUnderWay(status), isAttended: isAttended(status) };
}
