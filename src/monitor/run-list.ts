/** The list of runs, for a watcher that asks again and again. A store that has not changed is not opened. */
import { statSync } from 'node:fs';
import { DroverError } from '../model/errors.ts';
import type { RunRow } from '../model/views.ts';
import { buildRunStatus } from '../results/status.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { folderOfRun, listStoredRuns } from '../store/layout.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';

const MAX_RUNS = 100;

export class RunList {
  #known = new Map<string, { stamp: number; row: RunRow }>();

  /** The live ones first, and then the latest. */
  rows(): RunRow[] {
    const earlier = this.#known;
    this.#known = new Map();
    return listStoredRuns()
      .slice(0, MAX_RUNS)
      .flatMap(({ name }) => {
        // Each owner adds a file to the folder, and so may a reader for a moment.
        const stampOf = (): number => statSync(folderOfRun(name), { throwIfNoEntry: false })?.mtimeMs ?? 0;
        const known = earlier.get(name);
        const row = known?.stamp === stampOf() && known.row.state !== 'running' ? known.row : rowOf(name);
        if (row && !findLiveOwner(folderOfRun(name))) this.#known.set(name, { stamp: stampOf(), row });
        return row ?? [];
      })
      .toSorted((a, b) => Number(b.state === 'running') - Number(a.state === 'running'));
  }
}

function rowOf(name: string): RunRow | undefined {
  const reader = new ReadOnlyStore(folderOfRun(name));
  try {
    const status = buildRunStatus(reader, name, findLiveOwner(reader.folder));
    const { run, state, tasks, inputComplete, command, updatedAt, leftMs } = status;
    return { run, state, tasks, inputComplete, command: command && command.slice(0, 200), updatedAt, leftMs };
  } catch (error) {
    if (error instanceof DroverError) return undefined;
    throw error;
  } finally {
    reader.refresh();
  }
}
