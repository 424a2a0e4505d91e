/**
 * The dialect of OpenPBS and PBS Pro, which Torque partly shares. A job is `31.server`, or `31[2].server` in an array.
 */
import type { JobState, SubmitResult } from '../../model/pilot.ts';
import { SECOND_MS } from '../../model/units.ts';
import { type CommandResult, describeResult } from '../command.ts';
import type { BatchSystem } from '../enclosing-job.ts';
import { formatHms, ifSet, megabytes, omitVariables } from './arguments.ts';
import {
  type Command,
  type Dialect,
  HELD_HINT,
  type JobRef,
  type JobRequest,
  type ListedJob,
  UNSCHEDULABLE_HINT,
} from './dialect.ts';
import { acceptJobs, cancelWith, classifyRefusal, countsAsSuccess, lastMatch, parseHms } from './replies.ts';

const JOB_ID = /^\s*(\d+(?:\[\])?(?:\.\S+)?)\s*$/gm;
const ARRAY_ID = /^\s*(\d+\[\](?:\.\S+)?)\s*$/gm;
const REFUSALS = {
  limit: /would exceed .*limit|Maximum number of jobs/i,
  unclear: /cannot connect|Connection refused|Premature end|End of File|Invalid credential|timed out/i,
  invalid: /Unknown (?:queue|resource)|Illegal|violates|exceeds|cannot be used|too long|usage:|Unauthorized|Bad UID/i,
};
/** A job has these exit statuses if it was deleted, or was killed at its walltime on PBS or on Torque. */
const ENDED_ON_PURPOSE = new Set(['271', '-29', '-11']);

/** Grid Engine, PBS and Torque all have a `qsub` and a `qstat`, and take some of each other's options in silence. */
export const identifyQstat: Command<BatchSystem | undefined> = {
  argv: ['qstat', '--version'],
  parse({ stdout, stderr }) {
    const signs = { pbs: /^pbs_version/m, torque: /^Version: \d/im, sge: /^(?:[SUOA]?GE|OGS\/GE|[OG]CS) \d/m };
    return (['pbs', 'torque', 'sge'] as const).find((system) => signs[system].test(`${stdout}\n${stderr}`));
  },
};

export interface PbsVariant {
  /** Builds the options in which the variants differ, which are those for resources and arrays. */
  options(request: JobRequest): string[];
  listOption: string;
  /** An array's first element has the array's name, followed by this suffix. */
  firstElement: string;
  /** Parses each job's attributes, under the names that PBS has for them. */
  attributes(listing: string): Record<string, string | undefined>[];
}

export function pbsFamily(variant: PbsVariant): Omit<Dialect, 'title' | 'arrayIndex'> {
  return {
    programs: ['qsub', 'qstat', 'qdel'],
    directive: /^#PBS\b/,
    arrayOption: /(?:^|\s)-[Jt]\s*\d\S*/,
    // The system's own output files appear only when the job has ended.
    writesLog: false,
    identify: identifyQstat,
    environment: (inherited) => omitVariables(inherited, /^PBS_(?:O_|JOB|ARRAY|NODE|NUM_|NP$|WALLTIME|DPREFIX)/),
    parseWalltime: (text) => parseHms(lastMatch(text, /\bwalltime=["']?([\d:]+)/g)),

    waitFor: (job) => ['-W', `depend=afterany:${job}`],

    submit(request) {
      const { spec, name, stem } = request;
      return {
        argv: [
          'qsub',
          ...variant.options(request),
          ...ifSet(spec.walltimeIsStated ? null : spec.walltimeMs, (ms) => ['-l', `walltime=${formatHms(ms)}`]),
          ...ifSet(spec.queue, (queue) => ['-q', queue]),
          ...ifSet(spec.account, (account) => ['-A', account]),
          ...'-S /bin/bash -j oe -o /dev/null -m n'.split(' '),
          ...(spec.submitArgs ?? []),
          '-N',
          name,
          `${stem}.sh`,
        ],
        parse: (result) => parseSubmission(result, request),
      };
    },

    list(jobs) {
      const ids = new Set(jobs.flatMap(({ job }) => job?.replace(/\[\d+\]/, '[]') ?? []));
      const names = new Set(jobs.flatMap(({ job, name }) => (job === null ? name : [])));
      const status: Command<ListedJob[] | null> = {
        argv: ['qstat', variant.listOption, '-t', ...ids],
        // qstat exits with the status of the last id that it did not know, and prints the same with the server down.
        parse: (result) =>
          result.status === 0 || countsAsSuccess(result, /Unknown Job Id|Job has finished/i)
            ? parseJobs(variant.attributes(result.stdout))
            : null,
      };
      return [
        ...(ids.size > 0 ? [status] : []),
        ...[...names].map((name) => findByName(name, jobs, variant.firstElement)),
      ];
    },

    cancel: (jobs) =>
      cancelWith(['qdel'], jobs, /Job has finished|Unknown Job Id|nonexistent job id|invalid for state of job/i),
  };
}

const arrayElement = (job: string, index: number | null): string =>
  index === null ? job : job.replace('[]', `[${index}]`);

function parseSubmission(result: CommandResult, request: JobRequest): SubmitResult {
  const detail = describeResult(result);
  if (result.status !== 0) return classifyRefusal(detail, REFUSALS);
  const job = lastMatch(result.stdout, request.arraySize === null ? JOB_ID : ARRAY_ID);
  return job === undefined ? { kind: 'unclear', detail } : acceptJobs(request, (index) => arrayElement(job, index));
}

function findByName(name: string, asked: JobRef<string | null>[], firstElement: string): Command<ListedJob[] | null> {
  const isArray = asked.some((ref) => ref.name === name && ref.index !== null);
  return {
    argv: ['qselect', '-N', isArray ? name + firstElement : name],
    parse({ status, stdout }) {
      if (status !== 0) return null;
      const job = lastMatch(stdout.replace(/\[\d+\]/g, '[]'), JOB_ID);
      if (job === undefined) return [];
      const state = { kind: 'queued', reason: 'not yet considered' } as const;
      return asked
        .filter((ref) => ref.name === name)
        .map(({ index }) => ({ job: arrayElement(job, index), name, index, state }));
    },
  };
}

function parseJobs(all: Record<string, string | undefined>[]): ListedJob[] {
  const byId = new Map(all.map((attributes) => [attributes.id, attributes]));
  return all.flatMap((attributes) => {
    const { id = '', Job_Name: name = '' } = attributes;
    if (id.includes('[]')) return [];
    const index = /\[(\d+)\]/.exec(id)?.[1];
    // PBS says why an array's elements wait only in the comment of the array.
    const comment = attributes.comment ?? byId.get(id.replace(/\[\d+\]/, '[]'))?.comment;
    return { job: id, name, index: index ? Number(index) : null, state: parseState({ ...attributes, comment }) };
  });
}

function parseState(attributes: Record<string, string | undefined>): JobState {
  const { job_state: state = '', comment, Exit_status: exit } = attributes;
  if ('FCX'.includes(state)) {
    const reason = `its job ended${exit === undefined ? '' : ` with status ${exit}`}`;
    return { kind: 'ended', reason, expected: exit === undefined ? state !== 'X' : ENDED_ON_PURPOSE.has(exit) };
  }
  if (state === 'H') return { kind: 'stuck', reason: `is held${comment ? `: ${comment}` : ''}`, hint: HELD_HINT };
  if ('QWTM'.includes(state)) {
    if (comment?.startsWith('Can Never Run'))
      return { kind: 'stuck', reason: `cannot start: ${comment}`, hint: UNSCHEDULABLE_HINT };
    return { kind: 'queued', reason: comment ?? 'not yet considered' };
  }
  const limit = parseHms(attributes['Resource_List.walltime']);
  // The time used is brought up to date only now and then. The start has no time zone, unless it is Torque's.
  const usedMs = attributes.start_time
    ? Date.now() - Number(attributes.start_time) * SECOND_MS
    : parseHms(attributes['resources_used.walltime']);
  return { kind: 'running', leftMs: limit === undefined ? null : limit - (usedMs ?? 0), isRough: true };
}

export const pbs: Dialect = {
  title: 'PBS',
  arrayIndex: '$PBS_ARRAY_INDEX',
  setsThreadCounts: true,
  nodes: { hosts: 'cat "$PBS_NODEFILE"', launcher: 'pbs_tmrsh {host}' },
  ...pbsFamily({
    options({ spec, arraySize }) {
      const chunk = [
        ...ifSet(spec.cpus, (cpus) => [`ncpus=${cpus}`]),
        ...ifSet(spec.memoryBytes, (bytes) => [`mem=${megabytes(bytes)}mb`]),
        ...ifSet(spec.gpus, (gpus) => [`ngpus=${gpus}`]),
      ];
      // A second request for resources is refused.
      const isStated = /\b(?:select|nodes|ncpus|mem)=/.test(spec.submitArgs?.join(' ') ?? '');
      const isAsked = !isStated && (chunk.length > 0 || spec.nodes > 1);
      return [
        // Without -f, a qsub that is killed for taking too long leaves a process that still submits the job.
        '-f',
        // An array must be rerunnable.
        ...(arraySize === null ? ['-r', 'n'] : ['-r', 'y', '-J', `1-${arraySize}`]),
        ...(isAsked ? ['-l', [`select=${spec.nodes}`, ...chunk].join(':')] : []),
        ...(isAsked && spec.nodes > 1 ? ['-l', 'place=scatter'] : []),
      ];
    },
    // The JSON of qstat is invalid for some names and variables, and one such job spoils the whole listing.
    listOption: '-f',
    firstElement: '',
    attributes: (listing) =>
      listing
        .replaceAll('\n\t', '')
        .split(/^Job Id: /m)
        .slice(1)
        .map((text) => ({
          ...Object.fromEntries([...text.matchAll(/^ +([\w.]+) = (.*)$/gm)].map(([, name, value]) => [name, value])),
          id: /^\S+/.exec(text)?.[0],
        })),
  }),
};
