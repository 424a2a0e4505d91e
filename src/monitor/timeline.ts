/** The attempts in each slot over a stretch of time. Where there are more than can be drawn, neighbours are joined. */
import { setImmediate } from 'node:timers/promises';
import { sumBy } from '../model/sum.ts';
import type { RunEvent, Span, Timeline } from '../model/views.ts';
import { readEvents } from '../store/events.ts';
import { readLastAttemptRow, readTimelineCells } from '../store/read/attempts.ts';
import { ROWS_PER_STEP } from '../store/read/store-reader.ts';
import type { Observation } from './observation.ts';
import { computeEndMs, readPoolHistory } from './pool-history.ts';
import { buildWorkerRows } from './pool-views.ts';

type Lane = Timeline['lanes'][number];

const LANES_PER_PAGE = 128;
const COLUMNS = 1000;
const MAX_SPANS = 14_000;
const MAX_EVENTS = 500;

interface TimelinePlan {
  /** These are the workers on each page. */
  pages: string[][];
  events: RunEvent[];
  /** This window covers the whole run, with its events. */
  whole: [fromMs: number, toMs: number];
}

export function planTimeline(seen: Observation): TimelinePlan {
  const history = readPoolHistory(seen);
  const { workers, series } = history.statistics;
  const pages: string[][] = [];
  let lanes = Infinity;
  for (const { id, slots, running } of buildWorkerRows(history)) {
    if (running === 0 && !workers[id] && !workers['']) continue;
    lanes += slots || 1;
    if (lanes > LANES_PER_PAGE) {
      lanes = slots || 1;
      pages.push([]);
    }
    pages.at(-1)?.push(id);
  }
  const events = readEvents(seen.store, seen.run.id, MAX_EVENTS);
  const times = events.map(({ atMs }) => atMs);
  return { pages, events, whole: [Math.min(series.fromMs, ...times), Math.max(computeEndMs(history), ...times)] };
}

/** Joins the spans that start within one column. A running attempt is never joined to an earlier span. */
function coarsen(spans: Span[], columnMs: number): Span[] {
  const joined: Span[] = [];
  for (const span of spans) {
    const [fromMs, toMs, count, bad, , verdict] = span;
    const last = joined.at(-1);
    if (!last || Math.floor(last[0] / columnMs) !== Math.floor(fromMs / columnMs) || verdict === 'running')
      joined.push([...span]);
    else last.splice(1, 3, Math.max(last[1], toMs), last[2] + count, last[3] + bad);
  }
  return joined;
}

export async function readLanes(seen: Observation, workers: string[], fromMs: number, toMs: number): Promise<Lane[]> {
  const { store, run, answer } = seen;
  const nowMs = Date.now();
  const lanes = new Map<string, Lane>();
  const add = (worker: string, slot: number, span: Span): void => {
    const lane = lanes.get(`${slot} ${worker}`);
    if (lane) lane.spans.push(span);
    else lanes.set(`${slot} ${worker}`, { worker, slot, spans: [span] });
  };
  let columnMs = Math.max(1, toMs - fromMs) / COLUMNS;
  const offset = (ms: number): number => Math.round(10 * (ms - fromMs)) / 10;
  for (let id = 0, last = readLastAttemptRow(store); id < last; id += ROWS_PER_STEP) {
    for (const cell of readTimelineCells(store, run.id, id, workers, [fromMs, toMs, columnMs])) {
      const { worker, slot, count, bad, task, verdict, attempt } = cell;
      add(worker, slot, [offset(cell.fromMs), offset(cell.toMs), count, bad, task, verdict, attempt]);
    }
    await setImmediate();
  }
  for (const { worker, slot, startedAtMs, task, attempt } of answer?.running ?? [])
    if (slot !== null && startedAtMs !== null && startedAtMs <= toMs)
      add(worker, slot, [offset(startedAtMs), offset(nowMs), 1, 0, task, 'running', attempt]);
  const rank = ({ worker }: Lane): number => workers.indexOf(worker);
  const all = [...lanes.values()].toSorted((a, b) => rank(a) - rank(b) || a.slot - b.slot);
  for (const { spans } of all) spans.sort((a, b) => a[0] - b[0]);
  do {
    for (const lane of all) lane.spans = coarsen(lane.spans, columnMs);
    columnMs *= 2;
  } while (sumBy(all, ({ spans }) => spans.length) > MAX_SPANS && columnMs < 4 * (toMs - fromMs));
  return all;
}
