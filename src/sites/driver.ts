/** What every kind of site can do, and what it is told in order to do it. */
import { join } from 'node:path';
import type { Duplex } from 'node:stream';
import {
  type CancelFailure,
  FAULT_PREFIX,
  type PilotFailure,
  type PilotListing,
  type PilotRef,
  type PilotRequest,
  type PilotStatus,
  type SubmitResult,
} from '../model/pilot.ts';
import type { Container } from '../model/run.ts';
import type { SiteSpec } from '../model/site.ts';
import { KIB } from '../model/units.ts';
import { readRange, unlessMissing } from '../system/files.ts';

export interface LaunchConfig {
  spec: SiteSpec;
  /** Where pilots start, and so where `--setup` runs. */
  folder: string;
  /** The folder of the pilots' scripts, logs and access files. */
  pilotsFolder: string;
  /** It tells this pool's jobs and processes from all others. */
  token: string;
  /** The paths of the worker, and of the Node to send with it. */
  worker: string;
  node: string | undefined;
  orphanMs: number;
  /** `pilotsFolder` is a copy on another host, which no later coordinator brings up to date. */
  isCopy?: boolean;
  /** The script and the worker go to a shell at the far end of a command, whose stdio is then the link. */
  isRemote?: boolean;
  /** Where the worker runs its commands. */
  container?: Container;
  /** As in its pilots' order. */
  split?: number;
  seat?: number;
  excludedNodes?: string[];
}

export function applyPilotRequest(
  launch: LaunchConfig,
  { size, seat, excludedNodes: avoid }: Pick<PilotRequest, 'size' | 'seat' | 'excludedNodes'>,
): LaunchConfig {
  const { spec } = launch;
  const { cpus = spec.cpus, memoryBytes = spec.memoryBytes, gpus = spec.gpus, slots, split } = size ?? {};
  const rule = slots === undefined ? spec.slots : { perCpu: 0, plus: slots };
  return { ...launch, split, seat, excludedNodes: avoid, spec: { ...spec, cpus, memoryBytes, gpus, slots: rule } };
}

export interface SiteContext extends LaunchConfig {
  epoch: number;
  notify(message: string): void;
  /** A site that holds its pilots' links hands them over here. */
  linked(pilot: string, link: Duplex): void;
  /** A site that needs no polling says here what becomes of its pilots. */
  report(status: PilotStatus): void;
}

export interface SiteDriver {
  submit(order: PilotRequest): Promise<SubmitResult>;
  list(pilots: PilotRef[]): Promise<PilotListing>;
  cancel(pilots: PilotRef[]): Promise<CancelFailure | null>;
  /** The pilot has ended. */
  forget(pilot: string): void;
  /** `isClear` if none of its pilots is left. */
  close(isClear: boolean): Promise<void>;
}

/** Of a pilot, the mark on its processes; of a submission, the name of its job. Unique among all pools. */
export function uniqueName({ token }: LaunchConfig, id: string): string {
  return `drover-${token}-${id}`;
}

export function pilotPath(
  { pilotsFolder }: LaunchConfig,
  id: string,
  kind: 'sh' | 'sub' | 'log' | 'access' | 'pid',
): string {
  return join(pilotsFolder, `${id}.${kind}`);
}

const LAST_LINES = 15;

export function lastLines(text: string): string {
  return text.trim().split('\n').slice(-LAST_LINES).join('\n');
}

const FAULTS_IN_LOG = ['setup', 'node'] as const;

/** Reads the end of a pilot's log, and takes out of it the line that names the fault. */
export function readFailure(launch: LaunchConfig, pilot: string): PilotFailure {
  const tail = unlessMissing(() => readRange(pilotPath(launch, pilot, 'log'), -2 * KIB, 2 * KIB).toString()) ?? '';
  return {
    detail: lastLines(tail.replace(new RegExp(`${FAULT_PREFIX}\\w+\\n`, 'g'), '')),
    fault: FAULTS_IN_LOG.find((fault) => tail.includes(FAULT_PREFIX + fault)),
  };
}
