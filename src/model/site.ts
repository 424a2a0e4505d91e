import { HOUR_MS, MINUTE_MS, SECOND_MS } from './units.ts';

export const SITE_TYPES = ['local', 'slurm'] as const;
export type SiteType = (typeof SITE_TYPES)[number];

/** A worker has `perCpu` slots for each CPU that it was granted, and `plus` more. */
export interface SlotRule {
  perCpu: number;
  plus: number;
}

export function slotsFor({ perCpu, plus }: SlotRule, cpus: number): number {
  return Math.max(1, Math.floor(perCpu * cpus + 1e-9) + plus);
}

/** The Where options as the user gave them, which is how they are stored. */
export interface WhereOptions {
  on?: SiteType[];
  workers?: number;
  slots?: SlotRule;
  walltimeMs?: number;
  queue?: string;
  account?: string;
  submitArgs?: string[];
  setup?: string;
  graceMs?: number;
  /** Local workers start at once and stay, with their caches, while the pool is open. */
  warm?: boolean;
  idleTimeoutMs?: number;
  orphanTimeoutMs?: number;
  heartbeatTimeoutMs?: number;
  bind?: string;
  advertise?: string[];
  ports?: [first: number, last: number];
}

export interface Timeouts {
  idleMs: number;
  orphanMs: number;
  heartbeatMs: number;
}

export interface SiteSpec {
  name: string;
  type: SiteType;
  /** Its workers are on pipes: they cannot dial again, and their end needs no polling. */
  piped: boolean;
  workers: number;
  /** How many of them it keeps without any demand. */
  standing: number;
  slots: SlotRule;
  walltimeMs: number | null;
  /** How long before the walltime tasks are asked to stop. Null leaves that to the scheduler. */
  graceMs: number | null;
  queue: string | null;
  account: string | null;
  submitArgs: string[];
  setup: string | null;
}

export function timeoutsOf(where: WhereOptions): Timeouts {
  return {
    idleMs: where.idleTimeoutMs ?? 30 * SECOND_MS,
    orphanMs: where.orphanTimeoutMs ?? 10 * MINUTE_MS,
    heartbeatMs: where.heartbeatTimeoutMs ?? MINUTE_MS,
  };
}

export function siteOf(type: SiteType, where: WhereOptions): SiteSpec {
  const local = type === 'local';
  const workers = where.workers ?? (local ? 1 : 4);
  return {
    name: type,
    type,
    piped: local,
    workers,
    standing: local && where.warm ? workers : 0,
    graceMs: where.graceMs ?? null,
    // Local workers share one machine's CPUs.
    slots: where.slots ?? (local ? { perCpu: 1 / Math.max(1, workers), plus: 0 } : { perCpu: 0, plus: 1 }),
    walltimeMs: local ? null : (where.walltimeMs ?? HOUR_MS),
    queue: where.queue ?? null,
    account: where.account ?? null,
    submitArgs: where.submitArgs ?? [],
    setup: where.setup ?? null,
  };
}

export function sitesOf(where: WhereOptions): SiteSpec[] {
  return [...new Set<SiteType>(where.on ?? ['local'])].map((type) => siteOf(type, where));
}
