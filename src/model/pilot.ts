import type { Resources } from './resources.ts';
import type { LinkKind, SiteCapabilities } from './site.ts';

export type PilotState =
  /** Recorded, and its submission under way. */
  | 'submitting'
  /** Its submission had no clear answer, so only a listing can tell whether it exists. */
  | 'unconfirmed'
  | 'queued'
  /** The site runs it, but its worker has not connected. */
  | 'starting'
  | 'running'
  /** Left by an earlier coordinator with other options. It finishes what it holds. */
  | 'draining'
  /** Told to stop, or about to be cancelled. */
  | 'ending'
  | 'ended';

/** How a pilot that was asked for with some tasks in mind differs from its site's usual one. */
export interface PilotSize extends Partial<Resources> {
  slots?: number;
  /** Each slot becomes this many, for tasks that need a part of a CPU. */
  split?: number;
  /** What one of those tasks needs. */
  each: Resources;
}

/** One submission. More pilots than one go as a job array. */
export interface PilotRequest extends Pick<PilotInfo, 'host' | 'size' | 'seat'> {
  pilots: string[];
  /** Nodes that have been set aside. */
  excludedNodes: string[];
}

export interface PilotInfo {
  id: string;
  site: string;
  /** The type that its site had when it was submitted. A site of that name may have another today. */
  siteType: string;
  /** The SSH host that it runs on, or that it was submitted through. */
  host: string | null;
  link: LinkKind;
  nodes: number;
  size: PilotSize | null;
  /** Which of the workers on its machine it is, from 0, where the site itself puts several on one. */
  seat: number;
  state: PilotState;
  /** The site's own id for it. */
  job: string | null;
  /** Why it waits, or why it ended. */
  reason: string | null;
  walltimeMs: number | null;
  submittedAtMs: number;
  startedAtMs: number | null;
  /** Null for one that ended while no coordinator was watching. */
  endedAtMs: number | null;
}

/** A pilot that an earlier coordinator left, with the capabilities of the site type in its record. */
export interface StoredPilot {
  record: PilotInfo;
  capabilities: SiteCapabilities;
}

export interface WorkerRegistration extends Resources {
  id: string;
  pilot: string;
  host: string;
  pid: number;
  slots: number;
  /** What the CPUs of its running tasks may add up to. Null if its slots alone decide. */
  cpuLimit: number | null;
  joinedAtMs: number;
}

export type PilotRef = Pick<PilotInfo, 'id' | 'job' | 'link' | 'nodes' | 'size'>;

/** The pilots of a job array are `slurm-5_1`, `slurm-5_2` and so on. They share a script and a job name. */
export function parsePilotId(pilot: string): { submission: string; index: number | null } {
  const [, submission = pilot, index] = /^(.*-\d+)_(\d+)$/.exec(pilot) ?? [];
  return { submission, index: index === undefined ? null : Number(index) };
}

export type SubmitResult =
  /** A job for each pilot, in order. */
  | { kind: 'accepted'; jobs: string[] }
  | {
      /** `invalid` can never succeed, `limit` is the user's quota of jobs, and `unclear` may have gone through. */
      kind: 'refused' | 'invalid' | 'limit' | 'unclear';
      detail: string;
    };

/** What kept a pilot from becoming a worker. `login` is the connection to the host that it was to run on. */
export type PilotFault = 'login' | 'submission' | 'setup' | 'node' | 'connection';

/** A pilot that fails logs a line of this prefix and a `PilotFault`, since not every site reports exit statuses. */
export const FAULT_PREFIX = 'drover-fault=';

/** What is known of why a pilot has failed. */
export interface PilotFailure {
  /** The end of the pilot's log, or the output of the command that failed. */
  detail: string;
  fault?: PilotFault;
}

export type PilotStatus = { id: string; job: string | null } & (
  | { kind: 'queued'; reason: string }
  /** If `isRough` is set, less time may be left than `leftMs` says. */
  | { kind: 'running'; leftMs: number | null; isRough?: true }
  /** The pilot is held, can never be scheduled, or runs but cannot reach the coordinator. */
  | ({ kind: 'stuck'; reason: string; hint: string } & PilotFailure)
  /** `expected` is true if the site ended the pilot on purpose: at its walltime, by pre-emption or by cancellation. */
  | ({ kind: 'ended'; reason: string; expected: boolean } & PilotFailure)
  | ({ kind: 'unlisted' } & PilotFailure)
);

export interface CancelFailure {
  message: string;
  /** The output of the site's command. */
  detail: string;
  /** The commands by which the user can remove the pilots. */
  commands: string[];
}

/** A failed query means unknown, never gone. */
export type PilotListing = { ok: true; pilots: PilotStatus[] } | { ok: false; detail: string };

/** The site of those workers. Each is its own pilot. */
export const MANUAL_SITE = 'manual';

/** Whether a pilot's worker can wait for, and be adopted by, another coordinator. */
export function isAdoptable(link: LinkKind, capabilities: SiteCapabilities): boolean {
  return link !== 'pipe' && !capabilities.endsWithEnclosingJob;
}
