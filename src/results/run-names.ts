/** Finds stored runs by their names, and makes up names for new ones. */
import { randomInt } from 'node:crypto';
import { existsSync } from 'node:fs';
import { closest } from 'fastest-levenshtein';
import { printable } from '../model/bytes.ts';
import { type DroverError, usageError } from '../model/errors.ts';
import { isStoreName } from '../options/values.ts';
import { findDatabase, folderOfRun, listStoredRuns, runsFolder } from '../store/layout.ts';
import { findRun, type StoredRun } from '../store/read/runs.ts';
import type { StoreReader } from '../store/read/store-reader.ts';

/** Joins the command's program and a few random characters, such as `gzip-k3x9q2`. */
export function generateRunName(command: string | null): string {
  const program = /^\s*(?:\S*\/)?(\w[\w-]{0,19})/.exec(command ?? '')?.[1] ?? 'run';
  const name = `${program}-${randomInt(36 ** 5, 36 ** 6).toString(36)}`;
  return existsSync(folderOfRun(name)) ? generateRunName(command) : name;
}

export function findLatestRunName(): string | undefined {
  return listStoredRuns().find(({ folder }) => folder === process.cwd())?.name;
}

/** Checks that a run of that name is stored. With no name, it returns the latest that was started from this folder. */
export function resolveRunName(name: string | undefined): string {
  if (name !== undefined) {
    if (isStoreName(name) && findDatabase(folderOfRun(name))) return name;
    throw noSuchRun(name);
  }
  const latest = findLatestRunName();
  if (latest !== undefined) return latest;
  throw usageError('no run has been started from this folder', 'Name one; "drover runs" lists them all.');
}

export function requireRun(store: StoreReader, name: string): StoredRun {
  const run = findRun(store, name);
  if (!run) throw noSuchRun(name);
  return run;
}

export function noSuchRun(name: string): DroverError {
  const others = listStoredRuns().flatMap((run) => (run.name === name ? [] : [run.name]));
  const hint = others.length > 0 ? `The nearest is ${closest(name, others)}; "drover runs" lists them all.` : undefined;
  return usageError(`there is no run named "${printable(name)}" in ${runsFolder()}`, hint);
}

export function noSuchTask(run: string, task: number | string): DroverError {
  const hint = '"drover results --format jsonl" shows the number of each.';
  return usageError(`run ${run} has no task ${printable(String(task))}`, hint);
}
