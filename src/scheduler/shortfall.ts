/** Which of a site's pilots the waiting tasks have a use for, and which more they need. */
import type { Capacity, PilotSize } from '../model/pilot.ts';
import { countSlots } from '../model/site.ts';
import { MINUTE_MS } from '../model/units.ts';
import { isWithin, RESOURCES, SLACK } from '../model/wants.ts';
import { CHOOSY_DEPTH } from './dispatch.ts';
import type { Turn } from './events.ts';
import { taskAt, waitingIn } from './lines.ts';
import { askedBy, countIn, sizeFor } from './sizing.ts';
import { repeatable } from './speculation.ts';
import type { Line, Pilot, Place, Run, Site, Task, Worker } from './state.ts';
import { fitsTask, suitsSite } from './walltime.ts';

/** A pilot is not kept idle for a retry that is further off than this. */
const RETRY_HORIZON_MS = 10 * MINUTE_MS;
/** For this many tasks that may fall behind, one idle slot is kept. */
const TASKS_PER_SPARE = 10;
const BOUNDLESS: Capacity = { cpus: Infinity, memoryBytes: Infinity, gpus: Infinity };

/** So many tasks like this one. A spare keeps a running pilot, but asks for no new one. */
export interface Want {
  task: Task;
  count: number;
  isSpare?: boolean;
}

export interface Shortfall {
  task: Task;
  size: PilotSize | null;
  pilots: number;
  /** No pilot that the site has, or that is wanted for a larger task, could run it. */
  isHomeless: boolean;
}

interface Room {
  pilot: Pilot | undefined;
  worker: Worker | undefined;
  slots: number;
  free: Capacity;
  widest: Capacity;
  isEmpty: boolean;
}

/** The largest first, so that smaller tasks fill what they leave. */
export function wantsOf(turn: Turn, runs: Run[]): Want[] {
  const prefetched = new Map<Line | undefined, number>();
  for (const { held, slots, lastLine } of turn.state.stocked)
    prefetched.set(lastLine, (prefetched.get(lastLine) ?? 0) + Math.max(0, held.size - slots));
  const wants: Want[] = [];
  for (const run of runs.filter(({ policy }) => policy.worker === undefined)) {
    const isNear = (run.delayed.at(0)?.dueAtMs ?? 0) <= turn.nowMs + RETRY_HORIZON_MS;
    for (const line of run.lines.values()) {
      // Tasks for which no present worker has the time left need pilots of their own.
      const long = line.choosy.peek(CHOOSY_DEPTH, ({ needsMs }) => needsMs > 0);
      const task = taskAt(line, long.length) ?? line.latest;
      const count =
        waitingIn(line) - long.length + line.backlog + (isNear ? line.delayed : 0) + (prefetched.get(line) ?? 0);
      wants.push(...long.map((one) => ({ task: one, count: 1 })));
      if (task && count > 0) wants.push({ task: task.needsMs > 0 ? { ...task, needsMs: 0 } : task, count });
    }
  }
  const spares = repeatable(turn).filter((_, index) => index % TASKS_PER_SPARE === 0);
  return [
    ...wants.toSorted(
      ({ task: { needs: a } }, { task: { needs: b } }) =>
        b.gpus - a.gpus || b.memoryBytes - a.memoryBytes || b.cpus - a.cpus,
    ),
    ...spares.map((task) => ({ task, count: 1, isSpare: true })),
  ];
}

function usualWorkerOf({ pilots, spec }: Site): Worker | undefined {
  for (const { record, workers } of pilots)
    if (workers[0] && !(record.size && spec.capabilities.sizesPilots)) return workers[0];
  return undefined;
}

/** What each worker of a pilot that has yet to start is expected to have. */
function expectedRoom(site: Site, size: PilotSize | null, place?: Place): Room {
  const { spec } = site;
  const { sizesPilots } = spec.capabilities;
  const like = sizesPilots && size ? undefined : usualWorkerOf(site);
  const asked = askedBy(spec, size);
  const base = size?.slots ?? countSlots(spec.slots, asked.cpus);
  const slots = like?.slots ?? Math.floor(base * (size?.split ?? 1));
  const free = sizesPilots ? { ...asked, cpus: Math.max(asked.cpus, base) } : { ...(like?.capacity ?? BOUNDLESS) };
  const widest = sizesPilots ? { ...free } : (place?.widest ?? BOUNDLESS);
  return {
    pilot: undefined,
    worker: undefined,
    slots: Math.min(slots, spec.tasksPerWorker ?? Infinity),
    free,
    widest,
    isEmpty: true,
  };
}

/** How many such tasks a new pilot would run at once. */
export function tasksPerPilot(site: Site, size: PilotSize | null, { needs }: Task): number {
  const { slots, free } = expectedRoom(site, size);
  return site.spec.nodes * Math.max(1, Math.min(slots, countIn(free, needs)));
}

function roomsOf(site: Site, active: Pilot[]): Room[] {
  const expected = new Map<unknown, Room>();
  const load = ({ workers }: Pilot): number => workers.reduce((sum, { held }) => sum + 1 + held.size, 0);
  return active
    .toSorted((a, b) => load(b) - load(a))
    .flatMap((pilot) => {
      const { record, workers, place } = pilot;
      const rooms = workers.flatMap((worker) => (worker.draining || worker.lost ? [] : roomOf(worker)));
      for (let node = workers.length; node < record.nodes; node++) {
        const room = expected.get(record.size ?? place) ?? expectedRoom(site, record.size, place);
        expected.set(record.size ?? place, room);
        rooms.push({ ...room, free: { ...room.free }, pilot });
      }
      return rooms;
    });
}

function roomOf(worker: Worker): Room {
  const { pilot, slots, held, quota, capacity, used, widest } = worker;
  const free = { ...capacity };
  for (const what of RESOURCES) free[what] = Math.max(0, free[what] - used[what]);
  return { pilot, worker, slots: Math.min(quota, slots - held.size), free, widest, isEmpty: held.size === 0 };
}

/** Puts in as many of the tasks as fit, and gives how many that is. */
function fill(room: Room, { needs }: Task, most: number): number {
  const count = Math.max(0, Math.min(most, room.slots, Math.max(room.isEmpty ? 1 : 0, countIn(room.free, needs))));
  if (count === 0) return 0;
  for (const what of RESOURCES) room.free[what] = Math.max(0, room.free[what] - count * needs[what]);
  room.slots -= count;
  room.isEmpty = false;
  return count;
}

/** Between them, the `essential` pilots can run all the waiting tasks that any can. */
export function shortfallOf(
  turn: Turn,
  site: Site,
  active: Pilot[],
  wants: Want[],
): { used: Set<Pilot>; essential: Set<Pilot>; short: Shortfall[] } {
  const rooms = roomsOf(site, active);
  const open = new Set(rooms.filter(({ slots }) => slots > 0));
  const short: Shortfall[] = [];
  const homes: Room[] = [];
  for (const { task, count, isSpare } of wants) {
    const { name } = site.spec;
    if ((task.line.site ?? name) !== name) continue;
    const isNewOneFit = !isSpare && suitsSite(turn, site, task);
    const suits = ({ widest, worker }: Room): boolean =>
      isWithin(task.needs, widest) && (worker ? fitsTask(turn, worker, task) : isNewOneFit);
    const home = homes.find(suits) ?? rooms.find(suits);
    const isHomeless = !home;
    if (home?.pilot && !isSpare && !homes.includes(home)) homes.push(home);
    let left = count;
    for (const room of open) {
      if (suits(room)) left -= fill(room, task, left);
      if (room.slots === 0 || room.free.cpus < SLACK) open.delete(room);
      if (left === 0) break;
    }
    const size = left > 0 && isNewOneFit ? sizeFor(site, task) : undefined;
    if (size === undefined) continue;
    const each = tasksPerPilot(site, size, task);
    short.push({ task, size, pilots: Math.ceil(left / each), isHomeless });
    left = left % each || each;
    for (let node = 0; node < site.spec.nodes; node++) {
      const last = expectedRoom(site, size);
      left -= fill(last, task, left);
      rooms.push(last);
      open.add(last);
    }
  }
  const isBusy = ({ workers }: Pilot): boolean => workers.some(({ held }) => held.size > 0);
  const used = new Set([
    ...active.filter(isBusy),
    ...rooms.flatMap(({ pilot, isEmpty }) => (isEmpty ? [] : (pilot ?? []))),
  ]);
  return { used, essential: new Set(homes.flatMap(({ pilot }) => pilot ?? [])), short };
}
