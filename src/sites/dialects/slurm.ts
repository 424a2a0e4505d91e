/** A Slurm job is `812`, or `812;blue` when sbatch names a cluster, which later commands must name too. */
import type { JobState, SubmitResult } from '../../model/pilot.ts';
import type { SiteSpec } from '../../model/site.ts';
import { MINUTE_MS } from '../../model/units.ts';
import { type CommandResult, describeResult } from '../command.ts';
import { groupByServer, ifSet, megabytes, omitVariables, splitJob, withServer } from './arguments.ts';
import { type Dialect, HELD_HINT, type JobRequest, type ListedJob, UNSCHEDULABLE_HINT } from './dialect.ts';
import { acceptJobs, cancelWith, classifyRefusal, lastMatch, parseHms } from './replies.ts';

/** New jobs would take an enclosing job's variables as options, and others filter squeue and scancel. */
const NOT_INHERITED =
  /^(?!SLURM_(?:CONF|CONF_SERVER|CLUSTERS|JWT)$)(?:SLURMD?_|SRUN_|PMIX?_|SQUEUE_|SCANCEL_|SBATCH_(?:ARRAY_INX|WAIT|ERROR|INPUT)$)/;

const REFUSALS = {
  limit: /MaxSubmit|Max\w*Jobs|job submit limit|Resource temporarily unavailable/i,
  unclear: /Socket timed out|Unable to contact|Zero Bytes|Connection (?:refused|reset|timed out)|Communication/i,
  invalid: /invalid|unrecognized option|not available|can not be satisfied|requires an argument|denied/i,
};
const UNAVAILABLE_FOR_NOW = /Required (?:partition|node) not available/;

/**
 * With these reasons a pending job will not start in its partition, unless someone changes the job or the cluster. For
 * some, squeue prints a sentence in place of the code.
 */
const STUCK_IN_PARTITION: [reason: RegExp, hint: string][] = [
  [/^PartitionTimeLimit$|MaxWallDurationPerJob/, 'Give a shorter --walltime, or another --queue.'],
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

export const slurm: Dialect = {
  title: 'Slurm',
  programs: ['sbatch', 'squeue', 'scancel'],
  directive: /^#SBATCH\b/,
  arrayOption: /(?:^|\s)(?:--array[=\s]|-a)\s*\S+/,
  arrayIndex: '$SLURM_ARRAY_TASK_ID',
  writesLog: true,
  environment: (inherited) => omitVariables(inherited, NOT_INHERITED),

  parseWalltime: (text) => parseLimit(lastMatch(text, /(?:^|\s)(?:--time[=\s]|-t)\s*["']?([\d:-]+)/g) ?? ''),

  submit(request) {
    const { spec, name, arraySize, stem } = request;
    // A path with a backslash has no % patterns, and loses one backslash of each pair.
    const log = stem.includes('\\') ? stem.replaceAll('\\', '\\\\') : stem.replaceAll('%', '%%');
    return {
      argv: [
        'sbatch',
        '--parsable',
        ...(spec.submitBase !== undefined && spec.nodes === 1
          ? []
          : [`--nodes=${spec.nodes}`, `--ntasks=${spec.nodes}`]),
        // A requeued job would come back with a void key. Drover submits its own replacement.
        '--no-requeue',
        ...['output', ...(spec.submitBase === undefined ? [] : ['error'])].map(
          (stream) => `--${stream}=${log}${arraySize === null ? '' : '_%a'}.log`,
        ),
        ...ifSet(arraySize, (size) => [`--array=1-${size}`]),
        ...ifSet(spec.cpus, (cpus) => [`--cpus-per-task=${cpus}`]),
        ...ifSet(spec.memoryBytes, (bytes) => [`--mem=${megabytes(bytes)}M`]),
        ...ifSet(spec.gpus, (gpus) => [`--gres=gpu:${gpus}`]),
        ...ifSet(spec.walltimeIsStated ? null : spec.walltimeMs, (ms) => [`--time=${Math.ceil(ms / MINUTE_MS)}`]),
        ...ifSet(spec.queue, (queue) => [`--partition=${queue}`]),
        ...ifSet(spec.account, (account) => [`--account=${account}`]),
        ...ifSet(formatExcludedNodes(request), (hosts) => [`--exclude=${hosts}`]),
        ...(spec.submitArgs ?? []),
        // The name comes last so that nothing overrides it, since a job is found again by its name.
        `--job-name=${name}`,
        `${stem}.sh`,
      ],
      parse: (result) => parseSubmission(result, request),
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
        ...clusterOption(cluster),
        '--noheader',
        '--all',
        '--array',
        '--states=all',
        '--me',
        '--format=%i|%T|%L|%r|%j',
      ],
      parse: ({ status, stdout }) =>
        status === 0 ? stdout.split('\n').flatMap((line) => parseJob(line, cluster, stuckReasons)) : null,
    }));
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
    launcher:
      'srun --nodes="$SLURM_JOB_NUM_NODES" --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --whole --overlap ' +
      '--cpu-bind=none --kill-on-bad-exit=0 --wait=0 --export=ALL',
  },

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
  return refusal.kind === 'invalid' && UNAVAILABLE_FOR_NOW.test(detail) ? { kind: 'refused', detail } : refusal;
}

function parseJob(line: string, cluster: string, stuckReasons: typeof STUCK_IN_PARTITION): ListedJob[] {
  const [, id, index, state, left = '', reason = '', name = ''] =
    /^\s*(\d+(?:_(\d+))?)\|([A-Z_]+)\|([^|]*)\|([^|]*)\|(.*?)\s*$/.exec(line) ?? [];
  if (!id || !state) return [];
  const job = withServer(id, cluster);
  return [{ job, name, index: index ? Number(index) : null, state: parseState(state, reason, left, stuckReasons) }];
}

function parseState(state: string, reason: string, left: string, stuckReasons: typeof STUCK_IN_PARTITION): JobState {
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
