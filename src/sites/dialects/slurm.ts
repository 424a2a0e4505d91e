/** A Slurm job is `812`, or `812;blue` when sbatch names a cluster, which later commands must name too. */

import type { JobState, SubmitResult } from '../../model/pilot.ts';
import type { SiteSpec } from '../../model/site.ts';
import { MINUTE_MS } from '../../model/units.ts';
import { type CommandResult, describeResult } from '../command.ts';
import { buildEmptyScript, groupByServer, ifSet, megabytes, omitVariables, splitJob, withServer } from './arguments.ts';
import { type Dialect, HELD_HINT, type JobRequest, type ListedJob, UNSCHEDULABLE_HINT } from './dialect.ts';
import type { DirectiveSyntax, MergedRequest, Part } from './directives.ts';
import { findSetting, mergeDirectives, refuseToMerge, splitList, wholeDirective } from './directives.ts';
import { acceptJobs, cancelWith, classifyRefusal, lastMatch, parseHms } from './replies.ts';

/** New jobs would take an enclosing job's variables as options, and others filter squeue and scancel. */
const NOT_INHERITED =
  /^(?!SLURM_(?:CONF|CONF_SERVER|CLUSTERS|JWT)$)(?:SLURMD?_|SRUN_|PMIX?_|SQUEUE_|SCANCEL_|SBATCH_(?:ARRAY_INX|WAIT|ERROR|INPUT)$)/;

const REFUSALS = {
  limit: /MaxSubmit|Max\w*Jobs|job submit limit|Resource temporarily unavailable/i,
  unclear: /Socket timed out|Unable to contact|Zero Bytes|Connection (?:refused|reset|timed out)|Communication/i,
  invalid: /invalid|unrecognized option|not available|can not be satisfied|requires an argument|denied/i,
};
const WALLTIME_HINT = 'Give a shorter --walltime, or another --queue.';
const UNAVAILABLE_FOR_NOW = /Required (?:partition|node) not available/;

/**
 * With these reasons a pending job will not start in its partition, unless someone changes the job or the cluster. For
 * some, squeue prints a sentence in place of the code.
 */
const STUCK_IN_PARTITION: [reason: RegExp, hint: string][] = [
  [/^PartitionTimeLimit$|MaxWallDurationPerJob/, WALLTIME_HINT],
  [
    /^(?:PartitionConfig|PartitionNodeLimit|BadConstraints|MaxMemPerLimit)$|^QOSMin|Max\w+Per(?:Job|Node)/,
    UNSCHEDULABLE_HINT,
  ],
  [
    /^(?:InvalidAccount|InvalidQOS|AccountNotAllowed|QOSNotAllowed)$|permitted to use this partition/,
    'Check --queue, --account and --submit-arg.',
  ],
];
const STUCK_ANYWHERE: typeof STUCK_IN_PARTITION = [
  [/held/i, HELD_HINT],
  [/^DependencyNeverSatisfied$/, 'Check --submit-arg.'],
];

const WAITING = new Set(['PENDING', 'CONFIGURING', 'REQUEUED', 'REQUEUE_FED', 'EXPEDITING']);
const HELD = new Set(['REQUEUE_HOLD', 'RESV_DEL_HOLD', 'SPECIAL_EXIT']);
const ENDED_ON_PURPOSE = new Set(['CANCELLED', 'TIMEOUT', 'PREEMPTED', 'DEADLINE']);
const ENDED_OTHERWISE = new Set(['COMPLETED', 'FAILED', 'NODE_FAIL', 'BOOT_FAIL', 'OUT_OF_MEMORY']);

/** Without accounting, Slurm 23.11 gives this reason to jobs that its backfill scheduler then starts. */
const PASSING_REASON = 'InvalidAccount';
const PATIENCE_MS = 3 * MINUTE_MS;

/** srun would take these from the job as options, and give each worker only the share of one of the job's tasks. */
const PER_TASK_VARIABLES = [
  'SRUN_CPUS_PER_TASK',
  'SLURM_CPUS_PER_TASK',
  'SLURM_TRES_PER_TASK',
  'SLURM_GPUS_PER_TASK',
  'SLURM_CPUS_PER_GPU',
  'SLURM_NTASKS_PER_GPU',
  'SLURM_NTASKS_PER_TRES',
];

/** A step that is started so has all of its nodes' share of the job, and is no MPI program itself. */
const SRUN = `env ${PER_TASK_VARIABLES.map((name) => `-u ${name}`).join(' ')} srun --whole --overlap --cpu-bind=none --mpi=none --export=ALL`;

const SETTINGS = {
  cpus: '-c --cpus-per-task --cpus-per-gpu',
  memory: '--mem --mem-per-cpu --mem-per-gpu',
  gpus: '-G --gpus --gpus-per-node --gpus-per-task --gpus-per-socket',
  nodes: '-N --nodes',
  tasks: '-n --ntasks --ntasks-per-node --tasks-per-node --ntasks-per-gpu',
  walltime: '-t --time',
  queue: '-p --partition',
  account: '-A --account',
  name: '-J --job-name',
  array: '-a --array',
  output: '-o --output',
  error: '-e --error',
  requeue: '--requeue --no-requeue',
  wait: '-W --wait',
  qos: '-q --qos',
  constraint: '-C --constraint',
  dependency: '-d --dependency',
};

const SYNTAX: DirectiveSyntax = {
  prefix: /^#SBATCH\b/,
  attachedValue: /^(--[\w-]+(?==)|-\w)=?(.+)$/s,
  end: /^#SBATCH\s+(?:hetjob|packjob)\b/i,
  reserved: ['name', 'array', 'wait'],
  parse({ flag, value, words }) {
    // Of any option that is given twice, sbatch keeps the later.
    if (flag !== '--gres') return [wholeDirective(words, findSetting(SETTINGS, flag) ?? flag)];
    const parts = splitList(value, ',').map((text) => {
      const name = text.replace(/^gres[:/]/, '').replace(/:.*/, '');
      return { setting: name === 'gpu' ? 'gpus' : `gres ${name}`, statement: flag, text };
    });
    return [{ words, parts }];
  },
  join: (flag, parts) => [`${flag}=${parts.map(({ text }) => text).join()}`],
};

export const slurm: Dialect = {
  title: 'Slurm',
  programs: ['sbatch', 'squeue', 'scancel'],
  directive: SYNTAX.prefix,
  arrayIndex: '$SLURM_ARRAY_TASK_ID',
  writesLog: true,
  environment: (inherited) => omitVariables(inherited, NOT_INHERITED),

  parseWalltime: (text) => parseLimit(lastMatch(text, /(?:^|\s)(?:--time[=\s]|-t)\s*["']?([\d:-]+)/g) ?? ''),

  merge,

  submit: (request) => ({
    // The name comes last so that nothing overrides it, since a job is found again by its name.
    argv: ['sbatch', '--parsable', ...merge(request).args, `--job-name=${request.name}`, `${request.stem}.sh`],
    parse: (result) => parseSubmission(result, request),
  }),

  trial(request) {
    const { lines, args } = merge(request);
    return {
      argv: ['sbatch', '--test-only', ...args],
      text: buildEmptyScript(lines),
      parse(result) {
        const reply = parseSubmission(result, request);
        return { answer: reply.kind === 'invalid' ? reply.detail : undefined };
      },
    };
  },

  // Sites that require an account give the default one a limit of no jobs.
  checkLimit(detail, { submitArgs = [], submitBase = '' }) {
    const namesCluster = /(?:^|\s)(?:-M|--clusters?\b)/.test([submitBase, ...submitArgs].join(' '));
    if (!detail.includes('AssocMaxSubmitJobLimit') || namesCluster) return undefined;
    const remedy = 'You have no job in the queue, so this account may submit none. Name another with --account.';
    return {
      argv: ['squeue', '--noheader', '--all', '--me', '--format=%i'],
      parse: ({ status, stdout }) => ({ answer: status === 0 && !/^\s*\d/m.test(stdout) ? remedy : undefined }),
    };
  },

  waitFor: (job) => [`--dependency=afterany:${splitJob(job).id}`],

  // All the user's jobs are asked for, because squeue fails on a single unknown id.
  list(jobs, spec) {
    // A job that may run in several partitions shows the reason of any one of them.
    const stuckReasons = [...STUCK_ANYWHERE, ...(spec && hasSeveralPartitions(spec) ? [] : STUCK_IN_PARTITION)];
    const clusters = groupByServer(jobs.flatMap(({ job }) => job ?? [])).map(([cluster]) => cluster);
    return (clusters.length > 0 ? clusters : ['']).map((cluster) => ({
      argv: [
        'squeue',
        ...(cluster ? clusterOption(cluster) : ['--federation']),
        '--noheader',
        '--all',
        '--array',
        '--states=all',
        '--me',
        '--format=%i|%T|%L|%r|%j',
      ],
      parse: ({ status, stdout }) => (status === 0 ? parseJobs(stdout, cluster, stuckReasons) : null),
    }));
  },

  // Until Slurm's scheduler has seen it, a job that is too long has the same reason as one that is too large.
  inspect({ job, state }) {
    if (state.kind !== 'stuck' || !state.reason.endsWith('PartitionConfig')) return undefined;
    const { id, server: cluster } = splitJob(job);
    const options = [...clusterOption(cluster), '--noheader'];
    return {
      argv: ['squeue', ...options, '--all', `--jobs=${id}`, '--format=%P|%l'],
      parse(listed) {
        const [, partition, asked = ''] = /^(\S+)\|([\d:-]+)\s*$/m.exec(listed.stdout) ?? [];
        if (partition === undefined) return { answer: undefined };
        return {
          argv: ['sinfo', ...options, `--partition=${partition}`, '--format=%l'],
          parse({ stdout }) {
            const allowedMs = parseLimit(lastMatch(stdout, /^([\d:-]+)\s*$/gm) ?? '') ?? Infinity;
            const tooLong = { ...state, reason: 'cannot start: PartitionTimeLimit', hint: WALLTIME_HINT };
            return { answer: (parseLimit(asked) ?? 0) > allowedMs ? tooLong : undefined };
          },
        };
      },
    };
  },

  cancel: (jobs) =>
    groupByServer(jobs).flatMap(([cluster, ids]) =>
      cancelWith(
        ['scancel', ...clusterOption(cluster)],
        ids,
        /already completing or completed|Invalid job id specified/,
      ),
    ),

  nodes: {
    hosts: 'scontrol show hostnames "$SLURM_JOB_NODELIST"',
    // One worker that ends must not end the others.
    launcher: `${SRUN} --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --kill-on-bad-exit=0 --wait=0`,
    remoteShell: `${SRUN} --nodes=1 --ntasks=1 --nodelist={host} --input=none`,
    overwrittenVariables: ['SLURM_MPI_TYPE', 'SLURM_CPU_BIND'],
  },
  sharesNode: 'export SLURM_OVERLAP=${SLURM_OVERLAP-1}',

  attachProgram: 'srun',
  attach(job, node) {
    const { id, server: cluster } = splitJob(job);
    // srun takes an array's element only by its own number.
    const number = id.includes('_')
      ? `"$(squeue ${clusterOption(cluster).join('')} --noheader --jobs=${id} --format=%A | tail -n 1)"`
      : id;
    const srun = [
      'exec srun',
      ...clusterOption(cluster),
      `--jobid=${number} --overlap --nodes=1 --ntasks=1 --relative=${node}`,
    ];
    // Without --unbuffered, srun holds output back until a newline.
    return ['bash', '-c', `${srun.join(' ')} --unbuffered --quiet --chdir=/ "$@"`, 'attach'];
  },
};

function merge(request: JobRequest): MergedRequest {
  const { spec, arraySize, stem } = request;
  // A path with a backslash has no % patterns, and loses one backslash of each pair.
  const log = stem.includes('\\') ? stem.replaceAll('\\', '\\\\') : stem.replaceAll('%', '%%');
  return mergeDirectives(SYNTAX, spec, ({ file }) => [
    ...(spec.submitBase !== undefined && spec.nodes === 1 ? [] : [`--nodes=${spec.nodes}`, `--ntasks=${spec.nodes}`]),
    // A requeued job would come back with a void key. Drover submits its own replacement.
    '--no-requeue',
    ...['output', ...(spec.submitBase === undefined ? [] : ['error'])].map(
      (stream) => `--${stream}=${log}${arraySize === null ? '' : '_%a'}.log`,
    ),
    ...ifSet(arraySize, (size) => [`--array=1-${size}`]),
    ...ifSet(spec.cpus, (cpus) => [`--cpus-per-task=${cpus}`]),
    ...ifSet(spec.memoryBytes, (bytes) => [`--mem=${megabytes(bytes)}M`]),
    ...ifSet(spec.gpus, (gpus) => [`--gres=${['gpu', ...findGpuType(file, spec), gpus].join(':')}`]),
    ...ifSet(spec.walltimeIsStated ? null : spec.walltimeMs, (ms) => [`--time=${Math.ceil(ms / MINUTE_MS)}`]),
    ...ifSet(spec.queue, (queue) => [`--partition=${queue}`]),
    ...ifSet(spec.account, (account) => [`--account=${account}`]),
    ...ifSet(formatExcludedNodes(request), (hosts) => [`--exclude=${hosts}`]),
  ]);
}

/** The result is empty if the file names no type, as in `gpu:2` and `--gpus=2`. */
function findGpuType(file: Part[], spec: SiteSpec): string[] {
  const requests = file.filter(({ setting }) => setting === 'gpus').map(({ text }) => text);
  const amounts = requests.flatMap((text) => text.replace(/^(?:--[\w-]+[= ]|-G ?|(?:gres[:/])?gpu:?)/, '').split(','));
  const types = [...new Set(amounts.map((amount) => amount.replace(/(?:^|:)\d+$/, '')).filter(Boolean))];
  if (types.length > 1) refuseToMerge(spec, requests.join(), 'it asks for GPUs of several types');
  return types;
}

/** The user's own list of nodes stands. Slurm knows a node by its short name, if by its host name at all. */
function formatExcludedNodes({ excludedNodes = [], spec }: JobRequest): string | undefined {
  const own = `${spec.submitArgs?.join(' ')} ${spec.submitBase}`;
  const names = excludedNodes.flatMap((host) => /^\w[\w-]*/.exec(host)?.[0] ?? []);
  return names.length === 0 || /--exclude|--nodelist|(?:^|\s)-[xw]/.test(own) ? undefined : names.join();
}

function hasSeveralPartitions({ queue = '', submitArgs = [], submitBase = '' }: SiteSpec): boolean {
  const options = `${submitBase.match(/^#SBATCH.*/gm)?.join(' ')} ${submitArgs.join(' ')}`;
  return queue.includes(',') || /\s(?:--partition[=\s]|-p)\s*[^\s,]+,/.test(options);
}

function clusterOption(cluster: string): string[] {
  return cluster ? [`--clusters=${cluster}`] : [];
}

function parseSubmission(result: CommandResult, request: JobRequest): SubmitResult {
  const detail = describeResult(result);
  if (result.status === 0) {
    // Sites wrap sbatch, and some wrappers print banners or drop --parsable.
    const ids = [...result.stdout.matchAll(/^\s*(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )([\w.-]+))?\s*$/gm)];
    const [, id, cluster] = ids.at(-1) ?? [];
    if (!id) return { kind: 'unclear', detail };
    return acceptJobs(request, (index) => withServer(index === null ? id : `${id}_${index}`, cluster));
  }
  if (REFUSALS.unclear.test(detail)) return { kind: 'unclear', detail };
  // The general policy message mentions the submit limit too, so a named reason on an earlier line outranks it.
  const namesAnotherLimit = /^sbatch: error: (?:QOS|Assoc|Max)(?!\w*(?:Submit|Jobs))\w+$/m.test(detail);
  if (namesAnotherLimit) return { kind: 'invalid', detail };
  const refusal = classifyRefusal(detail, REFUSALS);
  // Only the last line of a limit is shown as the reason for waiting, and the first one names it.
  if (refusal.kind === 'limit') return { kind: 'limit', detail: detail.replaceAll('\nsbatch: error:', ';') };
  return refusal.kind === 'invalid' && UNAVAILABLE_FOR_NOW.test(detail) ? { kind: 'refused', detail } : refusal;
}

/** In a federation, each cluster that did not start a job may keep a revoked record of it. Any other record outranks that. */
function parseJobs(listing: string, cluster: string, stuckReasons: typeof STUCK_IN_PARTITION): ListedJob[] {
  const jobs = new Map<string, ListedJob>();
  for (const line of listing.split('\n')) {
    // The components of a heterogeneous job are `812+0`, `812+1` and so on. The first runs the script.
    const [, id, index, state, left = '', reason = '', name = ''] =
      /^\s*(\d+(?:_(\d+))?)(?:\+0)?\|([A-Z_]+)\|([^|]*)\|([^|]*)\|(.*?)\s*$/.exec(line) ?? [];
    if (!id || !state || (state === 'REVOKED' && jobs.has(id))) continue;
    jobs.set(id, {
      job: withServer(id, cluster),
      name,
      index: index ? Number(index) : null,
      state: parseState(state, reason, left, stuckReasons),
      ...(reason === PASSING_REASON && { patienceMs: PATIENCE_MS }),
    });
  }
  return [...jobs.values()];
}

function parseState(state: string, reason: string, left: string, stuckReasons: typeof STUCK_IN_PARTITION): JobState {
  if (state === 'REVOKED') return { kind: 'queued', reason: 'taken by another cluster of the federation' };
  if (ENDED_ON_PURPOSE.has(state) || ENDED_OTHERWISE.has(state)) {
    const why = reason === 'None' ? '' : ` (${reason})`;
    return { kind: 'ended', reason: `its job is ${state}${why}`, expected: ENDED_ON_PURPOSE.has(state) };
  }
  if (!WAITING.has(state) && !HELD.has(state)) {
    // The time left is `9:57`, `23:59:57` or `1-00:00:00`, or else a word such as `UNLIMITED`.
    return { kind: 'running', leftMs: state === 'RUNNING' ? (parseHms(left.replace('-', ':')) ?? null) : null };
  }
  const hint = stuckReasons.find(([pattern]) => pattern.test(HELD.has(state) ? 'held' : reason))?.[1];
  if (hint) return { kind: 'stuck', reason: `cannot start: ${reason}`, hint };
  return { kind: 'queued', reason: reason === 'None' ? 'not yet considered' : reason };
}

/** sbatch reads minutes, `minutes:seconds` or `hours:minutes:seconds`. After `days-`, hours come first. */
function parseLimit(text: string): number | undefined {
  const [, days, clock] = /^(?:(\d+)-)?([\d:]+)$/.exec(text) ?? [];
  const parts = clock?.split(':').map(Number) ?? [];
  const [hours = 0, minutes = 0, seconds = 0] = days !== undefined || parts.length === 3 ? parts : [0, ...parts];
  return parseHms([days ?? 0, hours, minutes, seconds].join(':')) || undefined;
}
