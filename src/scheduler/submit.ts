/** Which pilots to submit next, and where. */
import type { PilotInfo } from '../model/pilot.ts';
import { isWithin } from '../model/wants.ts';
import type { Turn } from './events.ts';
import { addPilot } from './pilots.ts';
import type { Shortfall } from './shortfall.ts';
import { placeHolds } from './sizing.ts';
import type { Pilot, Place, Site } from './state.ts';

/** Fewer are submitted singly: that costs the batch system little, and single jobs meet fewer of its limits. */
export const MIN_ARRAY_SIZE = 5;

/** The pilots of one submission, when there is room for `most`. */
export function pilotIds(submission: string, most: number): string[] {
  return most < MIN_ARRAY_SIZE
    ? [submission]
    : Array.from({ length: most }, (_, index) => `${submission}_${index + 1}`);
}

/** Tasks that no pilot could run get one first. Then the sizes take turns, by how many pilots each lacks. */
function chooseSize(short: Shortfall[], active: Pilot[], room: number): { next: Shortfall | undefined; count: number } {
  if (short.length <= 1) return { next: short[0], count: room };
  const homeless = short.find(({ isHomeless }) => isHomeless);
  if (homeless) return { next: homeless, count: 1 };
  const claimOf = ({ pilots, size }: Shortfall): number =>
    pilots /
    (1 +
      active.filter(({ record: { size: own } }) => (own && size ? isWithin(size.each, own.each) : own === size))
        .length);
  const [next] = short.toSorted((a, b) => claimOf(b) - claimOf(a));
  const all = short.reduce((sum, { pilots }) => sum + pilots, 0);
  return { next, count: Math.ceil((room * (next?.pilots ?? 0)) / all) };
}

export function submitPilots(turn: Turn, site: Site, active: Pilot[], short: Shortfall[], wanted: number): void {
  const { state, effects, nowMs } = turn;
  const { spec } = site;
  const room = Math.min(wanted, spec.workers - site.pilots.size);
  if (room <= 0 || site.submitting.length > 0 || nowMs < site.deferredUntilMs) return;
  if (active.some(({ record }) => record.state === 'unconfirmed')) return;
  const { next, count } = chooseSize(short, active, room);
  const size = next?.size ?? null;
  const places = choosePlaces(site, active, nowMs);
  const place =
    places.find((candidate) => !next || placeHolds(candidate, next.task.needs)) ??
    (short.length > 1 || spec.minWorkers > active.length ? places[0] : undefined);
  if (!place) return;
  const taken = new Set([...site.pilots].flatMap((pilot) => (pilot.place === place ? pilot.record.seat : [])));
  let seat = 0;
  while (seat < spec.workersPerHost - 1 && taken.has(seat)) seat++;
  const inDoubt = place.failures > 0 || site.deferredBy !== null;
  const ids = pilotIds(`${spec.name}-${state.nextPilot++}`, inDoubt ? 1 : Math.min(count, site.arraySize));
  for (const id of ids) {
    const record: PilotInfo = {
      id,
      site: spec.name,
      siteType: spec.type,
      host: place.host,
      link: spec.link,
      nodes: spec.nodes,
      size,
      seat,
      state: 'submitting',
      job: null,
      reason: null,
      walltimeMs: spec.walltimeMs,
      submittedAtMs: nowMs,
      startedAtMs: null,
      endedAtMs: null,
    };
    addPilot(turn, site, record, false);
    effects.changes.pilots.push(record);
  }
  site.submitting = ids;
  const avoid = [...state.shunned].flatMap(([host, shun]) =>
    site.avoids && shun.site === site && nowMs < shun.untilMs ? host : [],
  );
  effects.calls.push({
    kind: 'submit',
    site: spec.name,
    pilots: ids,
    host: place.host,
    size,
    seat,
    excludedNodes: avoid,
  });
}

/** The soundest and then the emptiest first, of those that have less than their share. */
function choosePlaces({ places, pilots, spec }: Site, active: Pilot[], nowMs: number): Place[] {
  const counts = new Map<Place, number>();
  for (const { place } of pilots) counts.set(place, (counts.get(place) ?? 0) + 1);
  const countAt = (place: Place): number => counts.get(place) ?? 0;
  // After a failure, one pilot at a time finds out whether the place works.
  const probed = new Set(
    active.flatMap(({ place, workers }) => (place.failures > 0 && workers.length === 0 ? place : [])),
  );
  const share = Math.ceil(spec.workers / places.length);
  return places
    .filter((place) => nowMs >= place.submitAtMs && countAt(place) < share && !probed.has(place))
    .toSorted((a, b) => a.failures - b.failures || countAt(a) - countAt(b));
}
