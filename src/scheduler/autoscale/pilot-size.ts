/**
 * These rules say what a site can hold, and what its pilots ask for. Where the site sizes pilots, each asks for a
 * task's resources times its slots, and for half as much each time that the site says no node is that large. Any other
 * site has the machines that it has, which are known once a worker has started on each.
 */
import type { PilotSize } from '../../model/pilot.ts';
import {
  CPU_TOLERANCE,
  formatResources,
  isWithin,
  maxOfEach,
  RESOURCES,
  type Resources,
} from '../../model/resources.ts';
import { countSlots, type SiteSpec } from '../../model/site.ts';
import { MAX_SITE_FAILURES } from '../site-failures.ts';
import type { Pilot, Site, SubmitTarget, Task, Worker } from '../state.ts';
import { allowsSite } from '../state-queries.ts';

const MAX_SPLIT = 16;
/** These patterns sort a batch system's own words for a refusal. */
const ABOUT_SIZE =
  /node configuration|memory|\bmem|cpu|gres|gpu|resource|processor|slot|can never run|PartitionConfig/i;
const ABOUT_ELSE = /time|h_rt|account|invalid partition|unknown queue/i;

export const isDefaultSize = ({ cpus, memoryBytes, gpus }: Resources): boolean =>
  cpus === 1 && memoryBytes + gpus === 0;

export function countFitting(room: Resources, { cpus, memoryBytes, gpus }: Resources): number {
  const most = Math.min(
    room.cpus / cpus,
    memoryBytes ? room.memoryBytes / memoryBytes : Infinity,
    gpus ? room.gpus / gpus : Infinity,
  );
  return Math.floor(most + CPU_TOLERANCE);
}

/** A sized pilot is sure to have these resources. */
export function requestedResources(spec: Pick<SiteSpec, keyof Resources>, size: Partial<Resources> | null): Resources {
  return {
    cpus: size?.cpus ?? spec.cpus ?? 1,
    memoryBytes: size?.memoryBytes ?? spec.memoryBytes ?? 0,
    gpus: size?.gpus ?? spec.gpus ?? 0,
  };
}

export function isUsableFor(target: SubmitTarget, resources: Resources): boolean {
  return target.failures < MAX_SITE_FAILURES && targetCanHold(target, resources);
}

export function targetCanHold({ taskLimit }: SubmitTarget, resources: Resources): boolean {
  return !taskLimit || isWithin(resources, taskLimit);
}

function configuredLimit({ fixedCapacity, slots }: SiteSpec): Resources {
  const cpus =
    fixedCapacity.cpus === undefined ? Infinity : Math.max(fixedCapacity.cpus, countSlots(slots, fixedCapacity.cpus));
  return { cpus, memoryBytes: fixedCapacity.memoryBytes ?? Infinity, gpus: fixedCapacity.gpus ?? Infinity };
}

/** The result is null for the site's usual pilot, and undefined if no pilot there could hold such a task. */
export function choosePilotSize({ spec, targets, refused }: Site, each: Resources): PilotSize | null | undefined {
  if (isDefaultSize(each)) return null;
  const { fixedCapacity, slotsAreGiven } = spec;
  const { sizesPilots } = spec.capabilities;
  const followsCpus = !slotsAreGiven && (!sizesPilots || fixedCapacity.cpus !== undefined);
  const split = followsCpus && each.cpus < 1 ? Math.min(MAX_SPLIT, 1 / each.cpus) : undefined;
  if (!sizesPilots)
    return targets.some((target) => targetCanHold(target, each)) ? (split ? { each, split } : null) : undefined;

  const slots = countSlots(spec.slots, spec.cpus ?? 1);
  const most = Math.min(Math.floor(slots * (split ?? 1) + CPU_TOLERANCE), countFitting(configuredLimit(spec), each));
  for (let count = most; count >= 1; count = Math.floor(count / 2)) {
    const size: PilotSize = { each, split };
    const keepsCpus = fixedCapacity.cpus !== undefined || (each.cpus === 1 && count === slots);
    if (!keepsCpus) Object.assign(size, { cpus: Math.ceil(count * each.cpus - CPU_TOLERANCE), slots: count });
    for (const what of ['memoryBytes', 'gpus'] as const)
      size[what] = fixedCapacity[what] ?? (count * each[what] || undefined);
    if (!refused.some((earlier) => isWithin(earlier.size, requestedResources(spec, size)))) return size;
  }
  return undefined;
}

/** The size is large enough for any task of the queue, if that can be had. */
export function pilotSizeFor(site: Site, { queue, resources }: Task): PilotSize | null | undefined {
  if (site.spec.workers === 0 || !allowsSite(queue, site)) return undefined;
  const size = choosePilotSize(site, maxOfEach(queue.maxResources, resources));
  return size === undefined ? choosePilotSize(site, resources) : size;
}

/** A pilot that is refused for a size that its tasks gave it is no failure of the site. */
export function isRefusedForSize({ site, capabilities, info: { size } }: Pilot, detail: string): boolean {
  if (!size || !capabilities.sizesPilots || !ABOUT_SIZE.test(detail) || ABOUT_ELSE.test(detail)) return false;
  return !isWithin(requestedResources(site.spec, size), requestedResources(site.spec, null));
}

export function noteRefusedSize({ site, info }: Pilot, detail: string): void {
  site.refused.push({ size: requestedResources(site.spec, info.size), detail });
}

export function noteGrantedSize({ pilot: { site, target, info, capabilities }, taskLimit }: Worker): void {
  // Of the workers that share a machine, the first has the most.
  if (!capabilities.sizesPilots && info.seat === 0) target.taskLimit = taskLimit;
  if (!capabilities.sizesPilots || !info.size || isWithin(info.size.each, taskLimit)) return;
  const detail = `a pilot that asked for ${formatResources(requestedResources(site.spec, info.size))} got ${formatResources(taskLimit, true)}`;
  if (site.refused.at(-1)?.size !== info.size.each) site.refused.push({ size: info.size.each, detail });
}

/** This says why the site cannot hold such a task. */
export function describeLimit({ spec, targets, refused }: Site, resources: Resources): string {
  const { name, capabilities, workersPerHost } = spec;
  if (!capabilities.sizesPilots) {
    const sizes = new Set(targets.flatMap(({ taskLimit }) => (taskLimit ? formatResources(taskLimit, true) : [])));
    return `a worker on ${name} has ${[...sizes].join(' or ')}${workersPerHost > 1 ? `, since ${workersPerHost} share a machine` : ''}`;
  }
  const limit = configuredLimit(spec);
  const lacking = RESOURCES.find((what) => resources[what] > limit[what]);
  if (lacking) return `the ${lacking === 'memoryBytes' ? 'memory' : lacking} of ${name} in drover.toml is less`;
  return `${name} said: ${refused.at(-1)?.detail.trim().split('\n').join('; ')}`;
}
