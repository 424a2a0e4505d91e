/** What a batch system's dialect translates. It runs nothing itself. */
import type { SubmitResult } from '../../model/pilot.ts';
import type { SiteSpec } from '../../model/site.ts';
import { MIB, SECOND_MS } from '../../model/units.ts';
import type { Reply } from '../command.ts';
import type { BatchSystem } from '../enclosing-job.ts';

export type JobState =
  | { kind: 'queued'; reason: string }
  | { kind: 'running'; leftMs: number | null; isRough?: true }
  | { kind: 'stuck'; reason: string; hint: string }
  | { kind: 'ended'; reason: string; expected: boolean };

/** A job as a listing has it, or as it is asked for. `index` is its place in an array, from 1. */
export interface JobRef<Id = string> {
  job: Id;
  name: string;
  index: number | null;
}

export type ListedJob = JobRef & { state: JobState };

export interface Command<T> {
  argv: string[];
  /** The file to give it as stdin. */
  input?: string;
  parse(reply: Reply): T;
}

/** One submission. Paths are as the submitting host sees them. */
export interface JobRequest {
  spec: SiteSpec;
  name: string;
  /** Null for a single job. */
  arraySize: number | null;
  /** With `.sh` the script, with `.sub` the description, and with `.log` or `_INDEX.log` a pilot's log. */
  stem: string;
  /** What the script needs beside it, for a system that sends files to its nodes. */
  sent: string[];
  /** Hosts that it should not start on. */
  avoid?: string[];
}

export interface Dialect {
  title: string;
  /** Those that submit, list and cancel. */
  programs: string[];
  /** What its commands, and through them its pilots, may inherit. */
  environment(inherited: NodeJS.ProcessEnv): NodeJS.ProcessEnv;
  /** For systems whose commands have the same names: gives the type of site that they really belong to. */
  identify?: Command<BatchSystem | undefined>;
  /** The time limit that directives or arguments state, if they do. */
  walltimeIn: (text: string) => number | undefined;
  /** Matches the lines of a job script that are addressed to it. */
  directive?: RegExp;
  /** Its option that asks for an array, with the value. Each element would take itself for the same pilot. */
  arrayOption?: RegExp;
  /** Shell text for a job's place in its array. */
  arrayIndex: string;
  /** It puts the script's output in the pilot's log. Otherwise the script does. */
  writesLog: boolean;
  /** The system sends a job's files to a scratch folder on its node, and starts the job there with few variables. */
  transfersFiles?: boolean;
  /** The system sets OMP_NUM_THREADS and its like to all of a job's CPUs. */
  setsThreadCounts?: boolean;
  /** The system takes some exit statuses for requests to run the job again. */
  requeuesOnExitStatus?: boolean;
  /** The file that is submitted in place of the script. */
  description?(request: JobRequest): string;
  submit(request: JobRequest): Command<SubmitResult>;
  /** Each gives the jobs that it found, or null if it failed. A job of which only the name is known may not exist. */
  list(jobs: JobRef<string | null>[], spec?: SiteSpec): Command<ListedJob[] | null>[];
  /** Says more about a job that does not start than a listing can. */
  inspect?(job: ListedJob): Command<JobState | undefined> | undefined;
  /** Each gives whether the jobs are gone or going. */
  cancel(jobs: string[]): Command<boolean>[];
  /** Shell text that prints a job's hosts, and the default for `--launcher`. */
  nodes?: { hosts: string; launcher: string };
  /** What runs the words after it on a node of a running job, with stdin and stdout connected. */
  attach?(job: string, node: number): string[];
  attachProgram?: string;
}

export const HELD_HINT = 'A held pilot never starts. Check --submit-arg, or ask the administrators why jobs are held.';
export const UNFIT_HINT =
  'No node or limit there fits the pilot. Check -j, --nodes, --walltime, --queue and --submit-arg.';

/** The arguments for a value, if there is one. */
export function when<Value>(value: Value | undefined | null, args: (value: Value) => string[]): string[] {
  return value === undefined || value === null ? [] : args(value);
}

export function megabytes(bytes: number): number {
  return Math.ceil(bytes / MIB);
}

export function without(inherited: NodeJS.ProcessEnv, names: RegExp): NodeJS.ProcessEnv {
  return Object.fromEntries(Object.entries(inherited).filter(([name]) => !names.test(name)));
}

/** The jobs of a submission that was accepted. */
export function accepted({ arraySize }: JobRequest, jobOf: (index: number | null) => string): SubmitResult {
  const indexes = arraySize === null ? [null] : Array.from({ length: arraySize }, (_, index) => index + 1);
  return { kind: 'accepted', jobs: indexes.map(jobOf) };
}

/** Whether a command that cancels succeeded, or else said nothing but `harmless` things. */
export function allGone({ status, stdout, stderr }: Reply, harmless: RegExp): boolean {
  if (typeof status !== 'number') return false;
  const lines = (stderr.trim() || stdout.trim()).split('\n');
  return status === 0 || lines.every((line) => harmless.test(line));
}

/** Jobs are `ID`, or `ID;SERVER` when later calls must name the server too. This groups them by it. */
export function byServer(jobs: string[]): Map<string, string[]> {
  const servers = new Map<string, string[]>();
  for (const job of jobs) {
    const [, id = '', server = ''] = /^([^;]*);?(.*)$/.exec(job) ?? [];
    servers.set(server, [...(servers.get(server) ?? []), id]);
  }
  return servers;
}

export function onServer(id: string, server: string | undefined): string {
  return server ? `${id};${server}` : id;
}

/** `HH:MM:SS`, with as many hours as it takes. */
export function clockOf(ms: number): string {
  const seconds = Math.ceil(ms / SECOND_MS);
  const parts = [Math.floor(seconds / 3600), Math.floor(seconds / 60) % 60, seconds % 60];
  return parts.map((part) => String(part).padStart(2, '0')).join(':');
}

/** Reads `[[[days:]hours:]minutes:]seconds`. Only Torque takes days. */
export function parseClock(text: string | undefined): number | undefined {
  if (!text || !/^[\d:]+$/.test(text)) return undefined;
  const [seconds = 0, minutes = 0, hours = 0, days = 0] = text.split(':').map(Number).toReversed();
  return (((days * 24 + hours) * 60 + minutes) * 60 + seconds) * SECOND_MS;
}

/** What the last match captures first. */
export function lastMatch(text: string, pattern: RegExp): string | undefined {
  return [...text.matchAll(pattern)].at(-1)?.[1];
}

/** The text of the first element of that name. The listings in XML are flat, and may come among other text. */
export function elementOf(xml: string, name: string): string | undefined {
  return new RegExp(`<${name}>([^<]*)</${name}>`).exec(xml)?.[1];
}
