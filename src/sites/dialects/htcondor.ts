/** An HTCondor job is `3.0`, or `3.0;SCHEDD;POOL` when it went to another schedd than the local one. */

import * as v from 'valibot';
import type { JobState, SubmitResult } from '../../model/pilot.ts';
import type { SiteSpec } from '../../model/site.ts';
import { SECOND_MS } from '../../model/units.ts';
import { type CommandResult, describeResult } from '../command.ts';
import { groupByServer, ifSet, megabytes, omitVariables, splitJob, withServer } from './arguments.ts';
import type { Inquiry } from './dialect.ts';
import { type Dialect, HELD_HINT, type JobRequest, UNSCHEDULABLE_HINT } from './dialect.ts';
import type { DirectiveSyntax, MergedRequest } from './directives.ts';
import { findSetting, mergeDirectives, wholeDirective } from './directives.ts';
import { acceptJobs, cancelWith, classifyRefusal, lastMatch } from './replies.ts';

const REFUSALS = {
  limit: /MAX_JOBS_(?:PER_OWNER|SUBMITTED|PER_SUBMISSION)|Number of submitted jobs would exceed/i,
  unclear: /Can't find address of local|Failed to connect|timed out|Failed to commit job submission.*errno/i,
  invalid: /Parse error|does not exist|Can't find address of schedd|on Line \d+|Usage:|invalid|not (?:a )?valid/i,
};

/** With `-spool` or `-remote`, every job is held for this reason until its files have arrived. */
const SPOOLING_INPUT = 16;

const ClassAd = v.object({
  ClusterId: v.number(),
  ProcId: v.number(),
  JobStatus: v.number(),
  JobBatchName: v.optional(v.string(), ''),
  HoldReason: v.optional(v.string(), 'no reason is given'),
  HoldReasonCode: v.optional(v.number()),
});
const ClassAds = v.pipe(v.string(), v.parseJson(), v.array(ClassAd));

/** `key = value` belongs in the description, unless it is the value of `-append`. */
const isCommand = (arg: string, at: number, args: string[]): boolean =>
  /^\+?[\w.]+\s*=/.test(arg) && !args[at - 1]?.startsWith('-a');
/** `$(…)` is a macro anywhere in a description. */
const escapeMacros = (text: string): string => text.replaceAll('$', '$(DOLLAR)');

/** Keys are written here without their underscores, and without the `+` or `MY.` of an attribute. */
const SETTINGS = {
  cpus: 'requestcpus',
  memory: 'requestmemory',
  gpus: 'requestgpus',
  account: 'accountinggroup',
  walltime: 'maxruntime allowedjobduration allowedexecuteduration',
  pilot:
    'batchname jobbatchname executable transferexecutable arguments output error shouldtransferfiles ' +
    'whentotransferoutput transferoutputfiles',
};
const QUEUE_STATEMENT = /^[ \t]*queue\b(?!\s*=)(?:[^\n(]*\([^)]*\))?.*$/gim;

const SYNTAX: DirectiveSyntax = {
  reserved: ['pilot'],
  parse({ flag: line, words }) {
    const key = /^\s*(\+?[\w.]+)\s*=/.exec(line)?.[1]?.toLowerCase();
    if (key === undefined) return [wholeDirective(words, /^\s*queue\b/i.test(line) ? 'pilot' : undefined)];
    // A line that names its own key adds to the earlier value.
    if (line.toLowerCase().includes(`$(${key})`)) return [wholeDirective(words, undefined)];
    return [wholeDirective(words, findSetting(SETTINGS, key.replace(/^\+|^my\.|_/g, '')) ?? `key ${key}`)];
  },
};

export const htcondor: Dialect = {
  title: 'HTCondor',
  programs: ['condor_submit', 'condor_q', 'condor_rm'],
  arrayIndex: '$1',
  writesLog: true,
  transfersFiles: true,
  setsThreadCounts: true,
  environment: (inherited) => omitVariables(inherited, /^_CONDOR_(?:JOB_|MACHINE_AD|SCRATCH_DIR|SLOT)/),

  parseWalltime(text) {
    const seconds = lastMatch(
      text,
      /^\s*(?:\+MaxRuntime|MY\.MaxRuntime|allowed_(?:job|execute)_duration)\s*=\s*\(?(\d+(?: *\* *\d+)*)\)?\s*$/gim,
    );
    return seconds?.split('*').reduce((product, factor) => product * Number(factor), SECOND_MS);
  },

  merge,
  buildDescription,

  submit(request) {
    const { spec, stem } = request;
    return {
      argv: ['condor_submit', '-terse', ...listFlags(spec), `${stem}.sub`],
      parse: (result) => parseSubmission(result, request),
    };
  },

  trial(request) {
    const { spec } = request;
    // None of the pilot's files exists yet.
    const description = buildDescription({ ...request, spec: { ...spec, link: 'pipe' }, inputFiles: [] });
    return {
      argv: ['condor_submit', ...listFlags(spec), '-dry-run', '-', 'executable=/bin/sh', 'output=/dev/null', '-'],
      text: description.replace(/^(?:executable|output) = .*\n/gm, ''),
      parse(result) {
        if (result.status === 0) return compareWithMachines(result.stdout, findServer(spec), (reason) => reason);
        const reply = parseSubmission(result, request);
        return { answer: reply.kind === 'invalid' ? reply.detail : undefined };
      },
    };
  },

  // HTCondor has no dependencies between jobs, short of a DAG.
  waitFor: (_job, untilMs) => [`requirements = time() >= ${Math.ceil(untilMs / SECOND_MS)}`],
  // The nodes share no files with the submit host, and cannot submit.
  coordinatorArgs: ['universe = local'],

  list(jobs, spec) {
    const servers = groupByServer(jobs.map(({ job }) => job ?? withServer('', spec && findServer(spec))));
    return servers.map(([server]) => ({
      argv: ['condor_q', ...serverOptions(server), '-json', '-attributes', Object.keys(ClassAd.entries).join(',')],
      parse({ status, stdout }) {
        // With no jobs, condor_q prints nothing at all.
        const ads = v.safeParse(ClassAds, /^\[[^]*\]/m.exec(stdout)?.[0] ?? '[]');
        if (status !== 0 || !ads.success) return null;
        return ads.output.map((ad) => ({
          job: withServer(`${ad.ClusterId}.${ad.ProcId}`, server),
          name: ad.JobBatchName,
          index: ad.ProcId + 1,
          state: parseState(ad),
        }));
      },
    }));
  },

  // A pool may yet get slots that meet the user's own requirements, but hardly larger ones.
  inspect({ job, state }) {
    const { id, server } = splitJob(job);
    if (state.kind !== 'queued') return undefined;
    return {
      argv: ['condor_q', ...serverOptions(server), '-better-analyze', id],
      parse({ stdout }) {
        if (!/No machines matched the jobs?'s constraints/i.test(stdout)) return { answer: undefined };
        return compareWithMachines<JobState>(stdout, server, (reason) =>
          reason === undefined
            ? { kind: 'queued', reason: 'no machine in the pool matches its requirements' }
            : { kind: 'stuck', reason: `cannot start: ${reason}`, hint: UNSCHEDULABLE_HINT },
        );
      },
    };
  },

  cancel: (jobs) =>
    groupByServer(jobs).flatMap(([server, ids]) =>
      cancelWith(['condor_rm', ...serverOptions(server)], ids, /not found|already marked|^\s*$/),
    ),

  attachProgram: 'condor_ssh_to_job',
  attach(job) {
    const { id, server } = splitJob(job);
    return ['condor_ssh_to_job', ...serverOptions(server), id];
  },
};

function merge({ spec }: JobRequest): MergedRequest {
  // Each statement is put on one line, without the comments that may stand among its lines.
  // One that queues a single job says nothing that a pilot's own does not.
  const submitBase = spec.submitBase
    ?.replace(/^[ \t]*#.*(?:\r?\n|$)/gm, '')
    .replace(/\\\r?\n/g, '')
    .replace(QUEUE_STATEMENT, (text) => (/^\s*queue\s*1?\s*$/i.test(text) ? '' : text.replace(/\s+/g, ' ')))
    .trim();
  return mergeDirectives(SYNTAX, { ...spec, submitBase, submitArgs: spec.submitArgs?.filter(isCommand) }, () => [
    ...ifSet(spec.cpus, (cpus) => [`request_cpus = ${cpus}`]),
    ...ifSet(spec.memoryBytes, (bytes) => [`request_memory = ${megabytes(bytes)}`]),
    ...ifSet(spec.gpus, (gpus) => [`request_gpus = ${gpus}`]),
    ...ifSet(spec.account, (account) => [`accounting_group = ${escapeMacros(account)}`]),
    ...ifSet(spec.walltimeIsStated ? null : spec.walltimeMs, (ms) => [`+MaxRuntime = ${Math.ceil(ms / SECOND_MS)}`]),
  ]);
}

function buildDescription(request: JobRequest): string {
  const { spec, name, arraySize, stem, inputFiles } = request;
  const pilotStem = `${escapeMacros(stem)}${arraySize === null ? '' : '_$(drover_index)'}`;
  const { lines, args } = merge(request);
  const merged = [...lines, ...args];
  const extended = (key: string, value: string, join: (earlier: string) => string): string =>
    `${key} = ${new RegExp(`^\\s*${key}\\s*=[ \\t]*\\S`, 'im').test(merged.join('\n')) ? join(`$(${key})`) : ''}${value}`;
  // A job that is evicted would start again with a void key. Drover submits its own replacement.
  const removeWhen = [
    '(JobStatus == 1 && NumJobStarts > 0)',
    ...ifSet(spec.walltimeMs, (ms) => [
      `(JobStatus == 2 && time() - EnteredCurrentStatus > ${Math.ceil(ms / SECOND_MS)})`,
    ]),
  ];
  const files = [...inputFiles.map(escapeMacros), ...(spec.link === 'tcp' ? [`${pilotStem}.access`] : [])];
  return [
    ...merged,
    `batch_name = ${name}`,
    `executable = ${escapeMacros(stem)}.sh`,
    'transfer_executable = true',
    `arguments = ${arraySize === null ? '1' : '$(drover_index)'}`,
    `output = ${pilotStem}.log`,
    'error = /dev/null',
    'should_transfer_files = YES',
    'when_to_transfer_output = ON_EXIT',
    extended('transfer_input_files', files.join(', '), (earlier) => `${earlier}, `),
    'transfer_output_files = ""',
    extended('periodic_remove', removeWhen.join(' || '), (earlier) => `(${earlier}) || `),
    arraySize === null
      ? 'queue'
      : `queue drover_index in (${Array.from({ length: arraySize }, (_, at) => at + 1).join(' ')})`,
    '',
  ].join('\n');
}

function listFlags({ queue, submitArgs = [] }: SiteSpec): string[] {
  return [
    ...ifSet(queue, (schedd) => ['-name', schedd]),
    ...submitArgs.filter((arg, at, args) => !isCommand(arg, at, args)),
  ];
}

/**
 * Compares the requests in a job's ad with the whole of each slot. An analysis goes by what is free at the moment, and
 * so would take a busy pool for one that is too small.
 */
function compareWithMachines<T>(ad: string, server: string, conclude: (reason: string | undefined) => T): Inquiry<T> {
  const resources = ['Cpus', 'Memory', 'GPUs', 'Disk'];
  const requests = resources.map((name) =>
    Number(new RegExp(`^\\s*Request${name} ?= ?(\\d+)\\b`, 'im').exec(ad)?.[1] ?? 0),
  );
  const [, pool] = server.split(';');
  return {
    argv: ['condor_status', ...(pool ? ['-pool', pool] : []), '-af', ...resources.map((name) => `TotalSlot${name}`)],
    parse({ status, stdout }) {
      const slots = (status === 0 ? (stdout.match(/^\d.*/gm) ?? []) : []).map((line) => line.split(' ').map(Number));
      const lacking = resources.find((_, at) => slots.every((slot) => (slot[at] || 0) < (requests[at] ?? 0)));
      const isTooSmall = slots.length > 0 && lacking !== undefined;
      return {
        answer: conclude(isTooSmall ? `no machine in the pool has the ${lacking} that it requests` : undefined),
      };
    },
  };
}

function findServer({ queue, submitArgs = [] }: SiteSpec): string {
  const after = (flag: RegExp): string | undefined => submitArgs.find((_, at) => flag.test(submitArgs[at - 1] ?? ''));
  return [after(/^-(?:n|name|r|remote)$/) ?? queue, after(/^-pool$/)].join(';').replace(/;$/, '');
}

function serverOptions(server: string): string[] {
  const [schedd, pool] = server.split(';');
  return [...(schedd ? ['-name', schedd] : []), ...(pool ? ['-pool', pool] : [])];
}

function parseSubmission(result: CommandResult, request: JobRequest): SubmitResult {
  const detail = describeResult(result);
  const cluster = lastMatch(result.stdout, /(?:^\s*|submitted to cluster )(\d+)\.(?:0 - \d+\.\d+)?\s*$/gm);
  if (result.status !== 0) return classifyRefusal(detail, REFUSALS);
  if (cluster === undefined) return { kind: 'unclear', detail };
  return acceptJobs(request, (index) => withServer(`${cluster}.${(index ?? 1) - 1}`, findServer(request.spec)));
}

function parseState({ JobStatus, HoldReason, HoldReasonCode }: v.InferOutput<typeof ClassAd>): JobState {
  switch (JobStatus) {
    case 1:
      return { kind: 'queued', reason: 'idle' };
    case 3:
      return { kind: 'ended', reason: 'its job was removed', expected: true };
    case 4:
      return { kind: 'ended', reason: 'its job completed', expected: false };
    case 5:
      if (HoldReasonCode === SPOOLING_INPUT) return { kind: 'queued', reason: HoldReason };
      return { kind: 'stuck', reason: `is held: ${HoldReason}`, hint: HELD_HINT };
    default:
      return { kind: 'running', leftMs: null };
  }
}
