/** What every kind of site can do, and what it is told in order to do it. */
import type { Duplex } from 'node:stream';
import { type PilotListing, type PilotRef, type PilotStatus, type Submission } from '../model/pilot.ts';
import type { SiteSpec } from '../model/site.ts';
import { KIB } from '../model/units.ts';
import { ifThere, readPart } from '../system/files.ts';

export interface PilotFiles {
  /** Unique among all pools: the job's name, and the mark on its processes. */
  name: string;
  script: string;
  log: string;
  access: string;
}

export interface Launch {
  spec: SiteSpec;
  /** Where pilots start, and so where `--setup` runs. */
  folder: string;
  workerFile: string;
  filesOf(pilot: string): PilotFiles;
}

export interface SiteContext extends Launch {
  epoch: number;
  /** A site that holds its pilots' links hands them over here, and says when they end. */
  piped(pilot: string, link: Duplex): void;
  ended(status: PilotStatus): void;
}

export interface SiteDriver {
  submit(pilot: string): Promise<Submission>;
  list(pilots: PilotRef[]): Promise<PilotListing>;
  /** Null on success. Otherwise what went wrong, and how to remove the pilots by hand. */
  cancel(pilots: PilotRef[]): Promise<string | null>;
}

const LAST_LINES = 15;

/** The end of a pilot's log, for when it has failed. */
export function lastWords({ log }: PilotFiles): string {
  const text = ifThere(() => readPart(log, -2 * KIB, 2 * KIB).toString()) ?? '';
  return text.trim().split('\n').slice(-LAST_LINES).join('\n');
}
