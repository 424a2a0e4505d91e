/** What tasks ask for: resources, a place in the order, a site, and other tasks to come first. */
import type { Capacity } from './pilot.ts';
import type { Declarations } from './prerequisites.ts';
import { formatBytes, plural } from './units.ts';

/** Those of a run hold for each of its tasks that does not have its own. */
export interface Wants {
  cpus?: number;
  /** In bytes: for the first attempt, and for each retry. The last holds from then on. */
  memory?: number[];
  gpus?: number;
  site?: string;
  /** Higher goes first. A run's ranks it among the runs of a pool, and a task's within its run. */
  priority?: number;
}

/** What one task has of its own. */
export interface Terms extends Wants, Declarations {
  id?: string;
  after?: string[];
}

/** What one attempt takes of a worker. */
export type Needs = Capacity;

/** What a worker is told of an attempt. It leaves alone the variables of whatever is not stated. */
export interface Share extends Partial<Needs> {
  /** Another attempt of its task is running. */
  isCopy?: boolean;
}

export const RESOURCES = ['cpus', 'memoryBytes', 'gpus'] as const;
/** Fractions of CPUs must add up. */
export const SLACK = 1e-6;

export function needsOf({ cpus = 1, memory = [], gpus = 0 }: Wants, level: number): Needs {
  return { cpus, memoryBytes: memory[Math.min(level, memory.length - 1)] ?? 0, gpus };
}

export function isWithin(needs: Needs, most: Capacity): boolean {
  return needs.cpus <= most.cpus + SLACK && needs.memoryBytes <= most.memoryBytes && needs.gpus <= most.gpus;
}

export function largestOf(a: Needs, b: Needs): Needs {
  if (isWithin(b, a)) return a;
  return {
    cpus: Math.max(a.cpus, b.cpus),
    memoryBytes: Math.max(a.memoryBytes, b.memoryBytes),
    gpus: Math.max(a.gpus, b.gpus),
  };
}

export function smallestOf(a: Needs, b: Needs): Needs {
  if (isWithin(a, b)) return a;
  return {
    cpus: Math.min(a.cpus, b.cpus),
    memoryBytes: Math.min(a.memoryBytes, b.memoryBytes),
    gpus: Math.min(a.gpus, b.gpus),
  };
}

/** Four steps to each doubling. */
const stepOf = (amount: number | undefined): number | '' => (amount ? Math.ceil(4 * Math.log2(amount)) : '');

/**
 * Tasks of a kind have about the same size and the same site, and wait in one line. Amounts are rounded for this alone,
 * so that there are few kinds however many tasks there are. It is empty for a task that has no wants of its own.
 */
export function kindOf({ cpus, memory, gpus, site, priority }: Wants): string {
  if (!priority && (cpus ?? memory ?? gpus ?? site) === undefined) return '';
  return `${priority ? '!' : ''}${stepOf(cpus)} ${stepOf(memory?.[0])} ${gpus ?? ''} ${site ?? ''}`;
}

export function hasPriorities(kind: string): boolean {
  return kind.startsWith('!');
}

export function describeNeeds({ cpus, memoryBytes, gpus }: Needs, evenIfNone = false): string {
  return [
    plural(cpus, 'CPU'),
    ...(memoryBytes > 0 ? [formatBytes(memoryBytes)] : []),
    ...(gpus > 0 || evenIfNone ? [plural(gpus, 'GPU')] : []),
  ].join(', ');
}
