/** A run or a task makes a resource request. An attempt is assigned resources, out of its worker's capacity. */
import type { Declarations } from './prerequisites.ts';
import { formatBytes, plural } from './units.ts';

/** A run's request holds for each of its tasks, except in the fields that the task sets itself. */
export interface ResourceRequest {
  cpus?: number;
  /** These are the bytes for the first attempt and for each retry. The last size holds from then on. */
  memory?: number[];
  gpus?: number;
  site?: string;
  /** A higher priority goes first. A run's ranks it among the runs of a pool, and a task's within its run. */
  priority?: number;
}

/** These are the options that one task has of its own. */
export interface TaskOptions extends ResourceRequest, Declarations {
  id?: string;
  after?: string[];
  timeoutMs?: number;
  retries?: number;
  /** These variables are set on top of the run's. A null value leaves the run's in force. */
  env?: Record<string, string | null>;
  affinity?: string;
}

/** A worker is told the options that it applies itself, and whether the task comes after any other. */
export type WorkerTaskOptions = Omit<TaskOptions, keyof ResourceRequest | keyof Declarations | 'after'> & {
  hasParents?: true;
};

/** Gives JSON text, which unlike MessagePack can hold bytes that are not UTF-8, or null if there is nothing to tell. */
export function encodeWorkerOptions(options: TaskOptions | undefined): string | null {
  if (!options) return null;
  const own = Object.entries(options).filter(([key]) => ![...ORDERING_OPTIONS, 'in', 'out', 'retries'].includes(key));
  if (options.after) own.push(['hasParents', true]);
  return own.length > 0 ? JSON.stringify(Object.fromEntries(own)) : null;
}

/** With one of these, the rest of the input may change when a task should start, or what it is counted against. */
export const ORDERING_OPTIONS = ['cpus', 'memory', 'gpus', 'site', 'priority', 'after'];

export function ordersTasks(options: TaskOptions | null): boolean {
  return options !== null && ORDERING_OPTIONS.some((key) => key in options);
}

/** These amounts may be what an attempt takes, what a worker has, or what a pilot asks for. */
export interface Resources {
  cpus: number;
  memoryBytes: number;
  gpus: number;
}

/** A worker is told these with an attempt. It leaves alone the variables of any resource that is not stated. */
export interface AssignedResources extends Partial<Resources> {
  /** Another attempt of the same task is running. */
  isCopy?: boolean;
  /** The run has only this many tasks, which is fewer than the worker's slots, so they share its CPUs. */
  sharers?: number;
}

export const RESOURCES = ['cpus', 'memoryBytes', 'gpus'] as const;
/** Fractions of CPUs add up with rounding errors, which comparisons allow for. */
export const CPU_TOLERANCE = 1e-6;

export const noResources = (): Resources => ({ cpus: 0, memoryBytes: 0, gpus: 0 });

export function resolveRequest({ cpus = 1, memory = [], gpus = 0 }: ResourceRequest, level: number): Resources {
  return { cpus, memoryBytes: memory[Math.min(level, memory.length - 1)] ?? 0, gpus };
}

export function isWithin(amount: Resources, most: Resources): boolean {
  return amount.cpus <= most.cpus + CPU_TOLERANCE && amount.memoryBytes <= most.memoryBytes && amount.gpus <= most.gpus;
}

export function maxOfEach(a: Resources, b: Resources): Resources {
  if (isWithin(b, a)) return a;
  return {
    cpus: Math.max(a.cpus, b.cpus),
    memoryBytes: Math.max(a.memoryBytes, b.memoryBytes),
    gpus: Math.max(a.gpus, b.gpus),
  };
}

export function minOfEach(a: Resources, b: Resources): Resources {
  if (isWithin(a, b)) return a;
  return {
    cpus: Math.min(a.cpus, b.cpus),
    memoryBytes: Math.min(a.memoryBytes, b.memoryBytes),
    gpus: Math.min(a.gpus, b.gpus),
  };
}

/** There are four steps to each doubling. */
const sizeStep = (amount: number | undefined): number | '' => (amount ? Math.ceil(4 * Math.log2(amount)) : '');

/**
 * Tasks of one resource class have about the same size and the same site, and wait in one queue. Amounts are rounded
 * for this alone, so that there are few classes however many tasks there are. A task with no request of its own has the
 * default class, which is the empty string.
 */
export function classifyRequest({ cpus, memory, gpus, site, priority }: ResourceRequest): string {
  if (!priority && (cpus ?? memory ?? gpus ?? site) === undefined) return '';
  return `${priority ? '!' : ''}${sizeStep(cpus)} ${sizeStep(memory?.[0])} ${gpus ?? ''} ${site ?? ''}`;
}

export function hasPriorities(resourceClass: string): boolean {
  return resourceClass.startsWith('!');
}

export function formatResources({ cpus, memoryBytes, gpus }: Resources, evenIfNone = false): string {
  return [
    plural(cpus, 'CPU'),
    ...(memoryBytes > 0 ? [formatBytes(memoryBytes)] : []),
    ...(gpus > 0 || evenIfNone ? [plural(gpus, 'GPU')] : []),
  ].join(', ');
}
