/** The list of runs, for a client that polls it. A store that has not changed is not opened. */
import { statSync } from 'node:fs';
import { catchDroverError, DroverError } from '../model/errors.ts';
import type { RunRow } from '../model/views.ts';
import { readRunStatus } from '../results/status.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { folderOfRun, listStoredRuns } from '../store/layout.ts';

const MAX_RUNS = 100;

export class RunList {
  #cached = new Map<string, { mtimeMs: number; row: RunRow }>();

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
        const row = cached?.mtimeMs === readMtimeMs() && cached.row.state !== 'running' ? cached.row : readRow(name);
        if (row && !findLiveOwner(folderOfRun(name))) this.#cached.set(name, { mtimeMs: readMtimeMs(), row });
        return row ?? [];
      })
      .toSorted((a, b) => Number(b.state === 'running') - Number(a.state === 'running'));
  }
}

function readRow(name: string): RunRow | undefined {
  const status = catchDroverError(() => readRunStatus(name));
  if (status instanceof DroverError) return undefined;
  const { run, state, tasks, inputComplete, command, updatedAt, leftMs } = status;
  return { run, state, tasks, inputComplete, command: command && command.slice(0, 200), updatedAt, leftMs };
}
