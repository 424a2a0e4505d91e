/**
 * The dialect of OpenPBS and PBS Pro, which Torque partly shares. A job is `31.server`, or `31[2].server` in an array.
 */

import type { JobState, SubmitResult } from '../../model/pilot.ts';
import type { SiteSpec } from '../../model/site.ts';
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
import type { DirectiveSyntax, MergedRequest, Part } from './directives.ts';
import { findSetting, mergeDirectives, splitList, wholeDirective } from './directives.ts';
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
  options(request: JobRequest, stated: Part[]): string[];
  /** Splits one resource of `-l` into its parts. The result is undefined for one that has only its name to go by. */
  parseResource(name: string, value: string, spec: SiteSpec): Part[] | undefined;
  listOption: string;
  /** An array's first element has the array's name, followed by this suffix. */
  firstElement: string;
  /** Parses each job's attributes, under the names that PBS has for them. */
  attributes(listing: string): Record<string, string | undefined>[];
}

const SETTINGS = {
  queue: '-q',
  account: '-A',
  name: '-N',
  array: '-J -t',
  output: '-o',
  join: '-j',
  mail: '-m',
  shell: '-S',
  requeue: '-r',
  wait: '-I',
};

/** Splits `2:ncpus=8:mem=4gb`, whose first field counts the nodes unless it has a name. */
export function parseChunk(statement: string, chunk: string, settings: Record<string, string>): Part[] {
  if (chunk.includes('+'))
    return [{ statement, text: `${statement}=${chunk}`, obstacle: 'it asks for nodes of several kinds' }];
  return splitList(chunk, ':').map((text, at) => {
    const name = text.replace(/=.*/s, '');
    const setting = at === 0 && name === text ? 'nodes' : (findSetting(settings, name) ?? `${statement} ${name}`);
    return { statement, setting, text: setting === 'nodes' ? `${statement}=${text}` : text };
  });
}

/** Drover leaves the number of nodes to the user's own statement, unless it needs several. */
export function formatChunk(statement: string, { nodes }: SiteSpec, fields: string[], stated: Part[]): string[] {
  if (fields.length === 0 && nodes === 1) return [];
  const count = nodes === 1 && stated.some((part) => part.statement === statement) ? [] : [nodes];
  return ['-l', `${statement}=${[...count, ...fields].join(':')}`];
}

function buildSyntax(variant: PbsVariant): DirectiveSyntax {
  return {
    prefix: /^#PBS\b/,
    attachedValue: /^(-\w)(.+)$/s,
    reserved: ['name', 'array', 'wait'],
    parse({ flag, value, words }, spec) {
      if (flag !== '-l') return [wholeDirective(words, findSetting(SETTINGS, flag))];
      return splitList(value, ',').map((text) => {
        const [, name = '', amount = ''] = /^\s*([^=]*)=?(.*)$/s.exec(text) ?? [];
        const setting = name === 'walltime' ? name : `resource ${name}`;
        return { words: [flag, text], parts: variant.parseResource(name, amount, spec) ?? [{ setting, text }] };
      });
    },
    join(statement, parts) {
      const fields = parts.filter(({ setting }) => setting !== 'nodes').map(({ text }) => text);
      const head = parts.findLast(({ setting }) => setting === 'nodes')?.text ?? `${statement}=1`;
      return ['-l', statement === 'place' ? `place=${fields.join(':')}` : [head, ...fields].join(':')];
    },
  };
}

export function pbsFamily(variant: PbsVariant): Omit<Dialect, 'title' | 'arrayIndex'> {
  const syntax = buildSyntax(variant);
  const merge = (request: JobRequest): MergedRequest => {
    const { spec } = request;
    return mergeDirectives(syntax, spec, ({ file, args }) => [
      ...variant.options(request, [...file, ...args]),
      ...ifSet(spec.walltimeIsStated ? null : spec.walltimeMs, (ms) => ['-l', `walltime=${formatHms(ms)}`]),
      ...ifSet(spec.queue, (queue) => ['-q', queue]),
      ...ifSet(spec.account, (account) => ['-A', account]),
      ...'-S /bin/bash -j oe -o /dev/null -m n'.split(' '),
    ]);
  };
  return {
    programs: ['qsub', 'qstat', 'qdel'],
    directive: syntax.prefix,
    // The system's own output files appear only when the job has ended.
    writesLog: false,
    identify: identifyQstat,
    environment: (inherited) => omitVariables(inherited, /^PBS_(?:O_|JOB|ARRAY|NODE|NUM_|NP$|WALLTIME|DPREFIX)/),
    parseWalltime: (text) => parseHms(lastMatch(text, /\bwalltime=["']?([\d:]+)/g)),

    waitFor: (job) => ['-W', `depend=afterany:${job}`],

    merge,

    submit: (request) => ({
      argv: ['qsub', ...merge(request).args, '-N', request.name, `${request.stem}.sh`],
      parse: (result) => parseSubmission(result, request),
    }),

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

const CHUNK_SETTINGS = { cpus: 'ncpus', memory: 'mem', gpus: 'ngpus' };

/** PBS refuses the older ways to ask for a node's resources beside a select statement, so they become parts of it. */
function parseResource(name: string, value: string, { nodes }: SiteSpec): Part[] | undefined {
  const text = `${name}=${value}`;
  const unjoinable = (obstacle: string): Part[] => [{ statement: 'select', text, obstacle }];
  if (name === 'select') return parseChunk(name, value, CHUNK_SETTINGS);
  if (name === 'place') {
    return splitList(value, ':').map((field) => ({
      statement: name,
      setting: /^(?:free|pack|v?scatter)$/.test(field) ? 'placement' : field.startsWith('group') ? 'group' : 'sharing',
      text: field,
    }));
  }
  if (name === 'nodes') {
    if (!/^1(?::ppn=\d+)?$/.test(value)) return unjoinable('PBS takes no select statement beside it');
    return parseChunk('select', value.replace(/ppn=(\d+)/, 'ncpus=$1:mpiprocs=$1'), CHUNK_SETTINGS);
  }
  if (!/^(?:ncpus|v?mem|ngpus|arch|host)$/.test(name)) return undefined;
  const parts = parseChunk('select', text, CHUNK_SETTINGS);
  const obstacle = nodes > 1 ? 'it is for the whole job, and a select statement is for each node' : undefined;
  return parts.map((part) => ({ ...part, obstacle }));
}

export const pbs: Dialect = {
  title: 'PBS',
  arrayIndex: '$PBS_ARRAY_INDEX',
  setsThreadCounts: true,
  nodes: { hosts: 'cat "$PBS_NODEFILE"', launcher: 'pbs_tmrsh {host}' },
  ...pbsFamily({
    parseResource,
    options({ spec, arraySize }, stated) {
      const chunk = [
        ...ifSet(spec.cpus, (cpus) => [`ncpus=${cpus}`]),
        ...ifSet(spec.memoryBytes, (bytes) => [`mem=${megabytes(bytes)}mb`]),
        ...ifSet(spec.gpus, (gpus) => [`ngpus=${gpus}`]),
      ];
      return [
        // Without -f, a qsub that is killed for taking too long leaves a process that still submits the job.
        '-f',
        // An array must be rerunnable.
        ...(arraySize === null ? ['-r', 'n'] : ['-r', 'y', '-J', `1-${arraySize}`]),
        ...formatChunk('select', spec, chunk, stated),
        ...(spec.nodes > 1 ? ['-l', 'place=scatter'] : []),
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
