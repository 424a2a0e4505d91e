/** OpenPBS and PBS Pro, and what Torque has in common with them. A job is `31.server`, or `31[2].server` in an array. */
import type { SubmitResult } from '../../model/pilot.ts';
import { SECOND_MS } from '../../model/units.ts';
import { type Reply, wordsOfReply } from '../command.ts';
import type { BatchSystem } from '../enclosing-job.ts';
import {
  accepted,
  allGone,
  type Command,
  clockOf,
  type Dialect,
  HELD_HINT,
  type JobRef,
  type JobRequest,
  type JobState,
  type ListedJob,
  lastMatch,
  megabytes,
  parseClock,
  UNFIT_HINT,
  when,
  without,
} from './dialect.ts';

const JOB_ID = /^\s*(\d+(?:\[\])?(?:\.\S+)?)\s*$/gm;
const ARRAY_ID = /^\s*(\d+\[\](?:\.\S+)?)\s*$/gm;
const JOB_LIMIT = /would exceed .*limit|Maximum number of jobs/i;
const NO_ANSWER = /cannot connect|Connection refused|Premature end|End of File|Invalid credential|timed out/i;
const NEVER_VALID =
  /Unknown (?:queue|resource)|Illegal|violates|exceeds|cannot be used|too long|usage:|Unauthorized|Bad UID/i;
/** The exit statuses of a job that was deleted, or killed at its walltime on PBS and on Torque. */
const ENDED_ON_PURPOSE = new Set(['271', '-29', '-11']);

/** Grid Engine, PBS and Torque all have a `qsub` and a `qstat`, and take some of each other's options in silence. */
export const identifyQstat: Command<BatchSystem | undefined> = {
  argv: ['qstat', '--version'],
  parse({ stdout, stderr }) {
    const signs = { pbs: /^pbs_version/m, torque: /^Version: \d/im, sge: /^(?:[SUOA]?GE|OGS\/GE|[OG]CS) \d/m };
    return (['pbs', 'torque', 'sge'] as const).find((system) => signs[system].test(`${stdout}\n${stderr}`));
  },
};

export interface Flavour {
  /** The options that differ: resources and arrays. */
  options(request: JobRequest): string[];
  listOption: string;
  /** What the name of an array's first element has added to the array's. */
  firstElement: string;
  /** Each job's attributes, under the names that PBS has for them. */
  attributes(listing: string): Record<string, string | undefined>[];
}

export function pbsFamily(flavour: Flavour): Omit<Dialect, 'title' | 'arrayIndex'> {
  return {
    programs: ['qsub', 'qstat', 'qdel'],
    directive: /^#PBS\b/,
    arrayOption: /(?:^|\s)-[Jt]\s*\d\S*/,
    // Their own output files appear only when the job has ended.
    writesLog: false,
    identify: identifyQstat,
    environment: (inherited) => without(inherited, /^PBS_(?:O_|JOB|ARRAY|NODE|NUM_|NP$|WALLTIME|DPREFIX)/),
    walltimeIn: (text) => parseClock(lastMatch(text, /\bwalltime=["']?([\d:]+)/g)),

    submit(request) {
      const { spec, name, stem } = request;
      return {
        argv: [
          'qsub',
          ...flavour.options(request),
          ...when(spec.walltimeIsStated ? null : spec.walltimeMs, (ms) => ['-l', `walltime=${clockOf(ms)}`]),
          ...when(spec.queue, (queue) => ['-q', queue]),
          ...when(spec.account, (account) => ['-A', account]),
          ...'-S /bin/bash -j oe -o /dev/null -m n'.split(' '),
          ...(spec.submitArgs ?? []),
          '-N',
          name,
          `${stem}.sh`,
        ],
        parse: (reply) => parseSubmission(reply, request),
      };
    },

    list(jobs) {
      const ids = new Set(jobs.flatMap(({ job }) => job?.replace(/\[\d+\]/, '[]') ?? []));
      const names = new Set(jobs.flatMap(({ job, name }) => (job === null ? name : [])));
      const status: Command<ListedJob[] | null> = {
        argv: ['qstat', flavour.listOption, '-t', ...ids],
        // Its status is that of the last id that it did not know, and its stdout the same with the server down.
        parse: (reply) =>
          reply.status === 0 || allGone(reply, /Unknown Job Id|Job has finished/i)
            ? jobsOf(flavour.attributes(reply.stdout))
            : null,
      };
      return [...(ids.size > 0 ? [status] : []), ...[...names].map((name) => search(name, jobs, flavour.firstElement))];
    },

    cancel: (jobs) =>
      jobs.length === 0
        ? []
        : [
            {
              argv: ['qdel', ...jobs],
              parse: (reply) =>
                allGone(reply, /Job has finished|Unknown Job Id|nonexistent job id|invalid for state of job/i),
            },
          ],
  };
}

const elementOf = (job: string, index: number | null): string =>
  index === null ? job : job.replace('[]', `[${index}]`);

function parseSubmission(reply: Reply, request: JobRequest): SubmitResult {
  const detail = wordsOfReply(reply);
  if (reply.status === 0) {
    const job = lastMatch(reply.stdout, request.arraySize === null ? JOB_ID : ARRAY_ID);
    return job === undefined ? { kind: 'unclear', detail } : accepted(request, (index) => elementOf(job, index));
  }
  if (JOB_LIMIT.test(detail)) return { kind: 'limit', detail };
  if (NO_ANSWER.test(detail)) return { kind: 'unclear', detail };
  return { kind: NEVER_VALID.test(detail) ? 'invalid' : 'refused', detail };
}

function search(name: string, asked: JobRef<string | null>[], firstElement: string): Command<ListedJob[] | null> {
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
        .map(({ index }) => ({ job: elementOf(job, index), name, index, state }));
    },
  };
}

function jobsOf(all: Record<string, string | undefined>[]): ListedJob[] {
  const byId = new Map(all.map((attributes) => [attributes.id, attributes]));
  return all.flatMap((attributes) => {
    const { id = '', Job_Name: name = '' } = attributes;
    if (id.includes('[]')) return [];
    const index = /\[(\d+)\]/.exec(id)?.[1];
    // Why an array's elements wait is said of the array.
    const comment = attributes.comment ?? byId.get(id.replace(/\[\d+\]/, '[]'))?.comment;
    return { job: id, name, index: index ? Number(index) : null, state: stateOf({ ...attributes, comment }) };
  });
}

function stateOf(attributes: Record<string, string | undefined>): JobState {
  const { job_state: state = '', comment, Exit_status: exit } = attributes;
  if ('FCX'.includes(state)) {
    const reason = `its job ended${exit === undefined ? '' : ` with status ${exit}`}`;
    return { kind: 'ended', reason, expected: exit === undefined ? state !== 'X' : ENDED_ON_PURPOSE.has(exit) };
  }
  if (state === 'H') return { kind: 'stuck', reason: `is held${comment ? `: ${comment}` : ''}`, hint: HELD_HINT };
  if ('QWTM'.includes(state)) {
    if (comment?.startsWith('Can Never Run'))
      return { kind: 'stuck', reason: `cannot start: ${comment}`, hint: UNFIT_HINT };
    return { kind: 'queued', reason: comment ?? 'not yet considered' };
  }
  const limit = parseClock(attributes['Resource_List.walltime']);
  // The time used is brought up to date only now and then. The start has no time zone, unless it is Torque's.
  const usedMs = attributes.start_time
    ? Date.now() - Number(attributes.start_time) * SECOND_MS
    : parseClock(attributes['resources_used.walltime']);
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
        ...when(spec.cpus, (cpus) => [`ncpus=${cpus}`]),
        ...when(spec.memoryBytes, (bytes) => [`mem=${megabytes(bytes)}mb`]),
        ...when(spec.gpus, (gpus) => [`ngpus=${gpus}`]),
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
    // Its JSON is invalid for some names and variables, and one such job spoils the whole listing.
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
