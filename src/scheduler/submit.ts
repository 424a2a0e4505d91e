/** Which pilots to submit next, and where. */
import type { PilotRecord } from '../model/pilot.ts';
import type { Turn } from './events.ts';
import { addPilot } from './pilots.ts';
import type { Pilot, Place, Site } from './state.ts';

/** Fewer are submitted singly: that costs the batch system little, and single jobs meet fewer of its limits. */
export const MIN_ARRAY_SIZE = 5;

/** The pilots of one submission, when there is room for `most`. */
export function pilotIds(submission: string, most: number): string[] {
  return most < MIN_ARRAY_SIZE
    ? [submission]
    : Array.from({ length: most }, (_, index) => `${submission}_${index + 1}`);
}

export function submitPilots(turn: Turn, site: Site, active: Pilot[]): void {
  const { state, effects, nowMs } = turn;
  const { spec } = site;
  const room = Math.min(site.wanted - active.length, spec.workers - site.pilots.size);
  if (room <= 0 || site.submitting.length > 0 || nowMs < site.deferredUntilMs) return;
  if (active.some(({ record }) => record.state === 'unconfirmed')) return;
  const place = choosePlace(site, active, nowMs);
  if (!place) return;
  const inDoubt = place.failures > 0 || site.deferredBy !== null;
  const ids = pilotIds(`${spec.name}-${state.nextPilot++}`, inDoubt ? 1 : Math.min(room, site.arraySize));
  for (const id of ids) {
    const record: PilotRecord = {
      id,
      site: spec.name,
      siteType: spec.type,
      host: place.host,
      link: spec.link,
      nodes: spec.nodes,
      state: 'submitting',
      job: null,
      reason: null,
      walltimeMs: spec.walltimeMs,
      submittedAtMs: nowMs,
      endedAtMs: null,
    };
    addPilot(turn, site, record, false);
    effects.changes.pilots.push(record);
  }
  site.submitting = ids;
  effects.calls.push({ kind: 'submit', site: spec.name, pilots: ids, host: place.host });
}

/** The soundest and then the emptiest, of those that have less than their share. */
function choosePlace({ places, pilots, spec }: Site, active: Pilot[], nowMs: number): Place | undefined {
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
    .toSorted((a, b) => a.failures - b.failures || countAt(a) - countAt(b))[0];
}
