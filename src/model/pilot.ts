import type { SiteType } from './site.ts';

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

export interface PilotRecord {
  id: string;
  site: string;
  siteType: SiteType;
  state: PilotState;
  /** The site's own id for it. */
  job: string | null;
  /** Why it waits, or why it ended. */
  reason: string | null;
  walltimeMs: number | null;
  submittedAtMs: number;
  endedAtMs: number | null;
}

export interface WorkerRecord {
  id: string;
  pilot: string;
  host: string;
  pid: number;
  slots: number;
  joinedAtMs: number;
}

export type PilotRef = Pick<PilotRecord, 'id' | 'job'>;

export type Submission =
  | { kind: 'accepted'; job: string }
  | {
      /** `invalid` can never succeed, `limit` is the user's quota of jobs, and `unclear` may have gone through. */
      kind: 'refused' | 'invalid' | 'limit' | 'unclear';
      words: string;
    };

export type PilotStatus = { id: string; job: string | null } & (
  | { kind: 'queued'; reason: string }
  | { kind: 'running'; leftMs: number | null }
  /** Held, unable ever to run, or running but unable to reach the coordinator. */
  | { kind: 'hopeless'; reason: string; words: string; hint: string }
  /** `expected` if the site ended it on purpose: walltime, pre-emption or cancellation. */
  | { kind: 'ended'; reason: string; words: string; expected: boolean }
  | { kind: 'unlisted'; words: string }
);

/** A failed query means unknown, never gone. */
export type PilotListing = { ok: true; pilots: PilotStatus[] } | { ok: false; words: string };

/** What a pilot is given in order to become a worker. It holds a key, so it comes in an owner-only file. */
export interface Access {
  /** Tells apart the coordinators that have owned the pool. */
  epoch: number;
  name: string;
  key: string;
  addresses: string[];
  port: number;
  orphanMs: number;
}

/** The variable that marks every process of a pilot, so that they can be found when it ends. */
export const PILOT_MARK = 'DROVER_PILOT';

/** Holds NODE_EXTRA_CA_CERTS while a worker starts: Node is slow to load them, and only tasks may need them. */
export const PUT_ASIDE = 'DROVER_CA_CERTS';

/** A worker leaves this file beside its access file when it can reach none of that coordinator's addresses. */
export function unreachableFile(accessFile: string, epoch: number): string {
  return `${accessFile}.unreachable.${epoch}`;
}
