/** The attempts in each slot over a stretch of time. Where there are more than can be drawn, neighbours are joined. */
import { setImmediate } from 'node:timers/promises';
import type { RunId } from '../model/run.ts';
import type { Span, Timeline, WorkerRow } from '../model/views.ts';
import type { RunningAttempt } from '../scheduler/explain/snapshot.ts';
import { readLastAttemptRow, readTimelineCells } from '../store/read/attempts.ts';
import { ROWS_PER_STEP, type StoreReader } from '../store/read/store-reader.ts';

const LANES_PER_PAGE = 128;
const COLUMNS = 1000;
const MAX_SPANS = 14_000;

/** The workers on each page. */
export function paginateWorkers(workers: WorkerRow[]): string[][] {
  const pages: string[][] = [];
  let lanes = Infinity;
  for (const { id, slots } of workers) {
    if ((lanes += slots || 1) > LANES_PER_PAGE) [lanes] = [slots || 1, pages.push([])];
    pages.at(-1)?.push(id);
  }
  return pages;
}

/** Joins those that start within one column. A run of good ones is kept apart from a bad one for as long as may be. */
function coarsen(spans: Span[], columnMs: number): Span[] {
  const joined: Span[] = [];
  for (const span of spans) {
    const last = joined.at(-1);
    if (!last || Math.floor(last[0] / columnMs) !== Math.floor(span[0] / columnMs) || span[5] === 'running')
      joined.push([...span]);
    else last.splice(1, 3, Math.max(last[1], span[1]), last[2] + span[2], last[3] + span[3]);
  }
  return joined;
}

export async function readLanes(
  pool: StoreReader,
  run: RunId,
  workers: string[],
  running: RunningAttempt[],
  { fromMs, toMs, nowMs }: Record<'fromMs' | 'toMs' | 'nowMs', number>,
): Promise<Timeline['lanes']> {
  const lanes = new Map<string, Timeline['lanes'][number]>();
  const add = (worker: string, slot: number, span: Span): void => {
    const key = `${slot} ${worker}`;
    if (!lanes.get(key)?.spans.push(span)) lanes.set(key, { worker, slot, spans: [span] });
  };
  let columnMs = Math.max(1, toMs - fromMs) / COLUMNS;
  const offsetOf = (ms: number): number => Math.round(10 * (ms - fromMs)) / 10;
  for (let id = 0, last = readLastAttemptRow(pool); id < last; id += ROWS_PER_STEP) {
    for (const cell of readTimelineCells(pool, run, id, workers, [fromMs, toMs, columnMs]))
      add(cell.worker, cell.slot, [
        offsetOf(cell.fromMs),
        offsetOf(cell.toMs),
        cell.count,
        cell.bad,
        cell.task,
        cell.verdict,
        cell.attempt,
      ]);
    await setImmediate();
  }
  for (const { worker, slot, startedAtMs, task, attempt } of running)
    if (slot !== null && startedAtMs !== null && startedAtMs <= toMs)
      add(worker, slot, [offsetOf(startedAtMs), offsetOf(nowMs), 1, 0, task, 'running', attempt]);
  const all = [...lanes.values()].toSorted(
    (a, b) => workers.indexOf(a.worker) - workers.indexOf(b.worker) || a.slot - b.slot,
  );
  for (const { spans } of all) spans.sort((a, b) => a[0] - b[0]);
  do {
    for (const lane of all) lane.spans = coarsen(lane.spans, columnMs);
    columnMs *= 2;
  } while (all.reduce((sum, { spans }) => sum + spans.length, 0) > MAX_SPANS && columnMs < 4 * (toMs - fromMs));
  return all;
}
