/**
 * What a site can hold, and what its pilots ask for. Where the site sizes pilots, each asks for as many times a task's
 * needs as it has slots, and for half as many each time that the site says no node is that large. Any other site has
 * the machines that it has, which are known once a worker has started on each.
 */
import type { Capacity, PilotSize } from '../model/pilot.ts';
import { countSlots, type SiteSpec } from '../model/site.ts';
import { describeNeeds, isWithin, largestOf, type Needs, RESOURCES, SLACK } from '../model/wants.ts';
import type { Pilot, Place, Site, Task, Worker } from './state.ts';

const MAX_SPLIT = 16;
const ABOUT_SIZE =
  /node configuration|memory|\bmem|cpu|gres|gpu|resource|processor|slot|can never run|PartitionConfig/i;
const ABOUT_ELSE = /time|h_rt|account|invalid partition|unknown queue/i;

export const isPlain = ({ cpus, memoryBytes, gpus }: Needs): boolean => cpus === 1 && memoryBytes + gpus === 0;

/** How many such tasks fit at once. */
export function countIn(room: Capacity, { cpus, memoryBytes, gpus }: Needs): number {
  const most = Math.min(
    room.cpus / cpus,
    memoryBytes ? room.memoryBytes / memoryBytes : Infinity,
    gpus ? room.gpus / gpus : Infinity,
  );
  return Math.floor(most + SLACK);
}

/** What a sized pilot is sure to have. */
export function askedBy(spec: Pick<SiteSpec, keyof Capacity>, size: Partial<Capacity> | null): Capacity {
  return {
    cpus: size?.cpus ?? spec.cpus ?? 1,
    memoryBytes: size?.memoryBytes ?? spec.memoryBytes ?? 0,
    gpus: size?.gpus ?? spec.gpus ?? 0,
  };
}

export function placeHolds({ widest }: Place, needs: Needs): boolean {
  return !widest || isWithin(needs, widest);
}

function tableLimit({ fixedCapacity: fixed, slots }: SiteSpec): Capacity {
  const cpus = fixed.cpus === undefined ? Infinity : Math.max(fixed.cpus, countSlots(slots, fixed.cpus));
  return { cpus, memoryBytes: fixed.memoryBytes ?? Infinity, gpus: fixed.gpus ?? Infinity };
}

/** Null for the site's usual pilot, and undefined if none there could hold such a task. */
export function sizeOf(
  { spec, places, refused }: Pick<Site, 'spec' | 'places' | 'refused'>,
  each: Needs,
): PilotSize | null | undefined {
  if (isPlain(each)) return null;
  const { fixedCapacity: fixed, slotsAreGiven } = spec;
  const { sizesPilots } = spec.capabilities;
  const followsCpus = !slotsAreGiven && (!sizesPilots || fixed.cpus !== undefined);
  const split = followsCpus && each.cpus < 1 ? Math.min(MAX_SPLIT, 1 / each.cpus) : undefined;
  if (!sizesPilots)
    return places.some((place) => placeHolds(place, each)) ? (split ? { each, split } : null) : undefined;

  const slots = countSlots(spec.slots, spec.cpus ?? 1);
  const most = Math.min(Math.floor(slots * (split ?? 1) + SLACK), countIn(tableLimit(spec), each));
  for (let count = most; count >= 1; count = Math.floor(count / 2)) {
    const size: PilotSize = { each, split };
    const keepsCpus = fixed.cpus !== undefined || (each.cpus === 1 && count === slots);
    if (!keepsCpus) Object.assign(size, { cpus: Math.ceil(count * each.cpus - SLACK), slots: count });
    for (const what of ['memoryBytes', 'gpus'] as const) size[what] = fixed[what] ?? (count * each[what] || undefined);
    if (!refused.some((earlier) => isWithin(earlier.size, askedBy(spec, size)))) return size;
  }
  return undefined;
}

/** Large enough for any task of its line, if that can be had. */
export function sizeFor(site: Site, { line, needs }: Task): PilotSize | null | undefined {
  const { name, workers } = site.spec;
  if (workers === 0 || (line.site ?? name) !== name) return undefined;
  const size = sizeOf(site, largestOf(line.widest, needs));
  return size === undefined ? sizeOf(site, needs) : size;
}

/** Whether a pilot was turned down for a size that its tasks gave it. That is then no fault of the site. */
export function noteRefusal({ site, capabilities, record: { size } }: Pilot, words: string): boolean {
  if (!size || !capabilities.sizesPilots || !ABOUT_SIZE.test(words) || ABOUT_ELSE.test(words)) return false;
  const asked = askedBy(site.spec, size);
  if (isWithin(asked, askedBy(site.spec, null))) return false;
  site.refused.push({ size: asked, words });
  return true;
}

export function noteGrant({ pilot: { site, place, record, capabilities }, widest }: Worker): void {
  // Of the workers that share a machine, the first has the most.
  if (!capabilities.sizesPilots && record.seat === 0) place.widest = widest;
  if (!capabilities.sizesPilots || !record.size || isWithin(record.size.each, widest)) return;
  const words = `a pilot that asked for ${describeNeeds(askedBy(site.spec, record.size))} got ${describeNeeds(widest, true)}`;
  if (site.refused.at(-1)?.size !== record.size.each) site.refused.push({ size: record.size.each, words });
}

/** For a site that cannot hold such a task. */
export function describeLimit({ spec, places, refused }: Site, needs: Needs): string {
  const { name, capabilities, workersPerHost: sharing } = spec;
  if (!capabilities.sizesPilots) {
    const sizes = new Set(places.flatMap(({ widest }) => (widest ? describeNeeds(widest, true) : [])));
    return `a worker on ${name} has ${[...sizes].join(' or ')}${sharing > 1 ? `, since ${sharing} share a machine` : ''}`;
  }
  const limit = tableLimit(spec);
  const short = RESOURCES.find((what) => needs[what] > limit[what]);
  if (short) return `the ${short === 'memoryBytes' ? 'memory' : short} of ${name} in drover.toml is less`;
  return `${name} said: ${refused.at(-1)?.words.trim().split('\n').join('; ')}`;
}
