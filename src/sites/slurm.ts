/** Slurm. A job is `812`, or `812;blue` when sbatch names a cluster, which later calls must name too. */
import type { Submission } from '../model/pilot.ts';
import { MINUTE_MS, SECOND_MS } from '../model/units.ts';
import type { Dialect, JobState, ListedJob } from './batch.ts';
import { type Reply, wordsOfReply } from './command.ts';

/** An enclosing job's variables, which new jobs would take as options, and those that filter squeue and scancel. */
const NOT_INHERITED = /^(?:SLURMD?_|SRUN_|PMIX?_|SQUEUE_|SCANCEL_|SBATCH_(?:ARRAY_INX|WAIT|ERROR|INPUT)$)/;
const STILL_INHERITED = /^SLURM_(?:CONF|CONF_SERVER|CLUSTERS|JWT)$/;

const JOB_LIMIT = /MaxSubmit|Max\w*Jobs|job submit limit|Resource temporarily unavailable/i;
const NO_ANSWER = /Socket timed out|Unable to contact|Zero Bytes|Connection (?:refused|reset|timed out)|Communication/i;
const NEVER_VALID = /invalid|unrecognized option|not available|can not be satisfied|requires an argument|denied/i;

/** Reasons for which a pending job will not start unless someone changes it or the cluster. */
const HOPELESS: [reason: RegExp, hint: string][] = [
  [/^JobHeld|held/i, 'A held pilot never starts. Check --submit-arg, or ask the administrators why jobs are held.'],
  [/^PartitionTimeLimit$|MaxWallDurationPerJob/, 'Give a shorter --walltime, or another --queue.'],
  [
    /^(?:PartitionConfig|PartitionNodeLimit|BadConstraints)$|(?:Max|Min)\w+Per(?:Job|Node)/,
    'No node or limit there fits the pilot. Check -j, --walltime, --queue and --submit-arg.',
  ],
  [
    /^(?:InvalidAccount|InvalidQOS|AccountNotAllowed|QOSNotAllowed|DependencyNeverSatisfied)$/,
    'Check --account and --submit-arg.',
  ],
];

const WAITING = new Set(['PENDING', 'CONFIGURING', 'REQUEUED', 'REQUEUE_FED']);
const HELD = new Set(['REQUEUE_HOLD', 'RESV_DEL_HOLD', 'SPECIAL_EXIT']);
const ENDED_ON_PURPOSE = new Set(['CANCELLED', 'TIMEOUT', 'PREEMPTED', 'DEADLINE']);
const ENDED_OTHERWISE = new Set(['COMPLETED', 'FAILED', 'NODE_FAIL', 'BOOT_FAIL', 'OUT_OF_MEMORY']);

export const slurm: Dialect = {
  environment: (inherited) =>
    Object.fromEntries(
      Object.entries(inherited).filter(([name]) => !NOT_INHERITED.test(name) || STILL_INHERITED.test(name)),
    ),

  submit: ({ slots, walltimeMs, queue, account, submitArgs }, { name, log, script }) => ({
    argv: [
      'sbatch',
      '--parsable',
      '--nodes=1',
      '--ntasks=1',
      // A requeued job would come back with a void key. Drover submits its own replacement.
      '--no-requeue',
      // A path with a backslash has no % patterns, and loses one backslash of each pair.
      `--output=${log.includes('\\') ? log.replaceAll('\\', '\\\\') : log.replaceAll('%', '%%')}`,
      ...(slots.perCpu === 0 ? [`--cpus-per-task=${slots.plus}`] : []),
      ...(walltimeMs === null ? [] : [`--time=${Math.ceil(walltimeMs / MINUTE_MS)}`]),
      ...(queue === null ? [] : [`--partition=${queue}`]),
      ...(account === null ? [] : [`--account=${account}`]),
      ...submitArgs,
      // Last, so that it holds: a job is found again by its name.
      `--job-name=${name}`,
      script,
    ],
    parse: parseSubmission,
  }),

  // All the user's jobs are asked for, because squeue fails on a single unknown id.
  list: (jobs) =>
    [...(jobs.length > 0 ? byCluster(jobs).keys() : [''])].map((cluster) => ({
      argv: [
        'squeue',
        ...clusterOption(cluster),
        '--noheader',
        '--all',
        '--states=all',
        `--user=${process.getuid?.()}`,
        '--format=%i|%T|%L|%r|%j',
      ],
      parse: ({ status, stdout }) =>
        status === 0 ? stdout.split('\n').flatMap((line) => parseJob(line, cluster)) : null,
    })),

  cancel: (jobs) =>
    [...byCluster(jobs)].map(([cluster, ids]) => ({
      argv: ['scancel', ...clusterOption(cluster), ...ids],
      parse: ({ status, stderr }) =>
        status === 0 ||
        stderr
          .trim()
          .split('\n')
          .every((line) => /already completing or completed|Invalid job id specified/.test(line)),
    })),
};

function byCluster(jobs: string[]): Map<string, string[]> {
  const clusters = new Map<string, string[]>();
  for (const job of jobs) {
    const [id = '', cluster = ''] = job.split(';');
    clusters.set(cluster, [...(clusters.get(cluster) ?? []), id]);
  }
  return clusters;
}

function clusterOption(cluster: string): string[] {
  return cluster ? [`--clusters=${cluster}`] : [];
}

function parseSubmission(reply: Reply): Submission {
  const words = wordsOfReply(reply);
  if (reply.status === 0) {
    // Sites wrap sbatch, and some wrappers print banners or drop --parsable.
    const ids = [...reply.stdout.matchAll(/^\s*(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )([\w.-]+))?\s*$/gm)];
    const [, id, cluster] = ids.at(-1) ?? [];
    return id ? { kind: 'accepted', job: cluster ? `${id};${cluster}` : id } : { kind: 'unclear', words };
  }
  if (NO_ANSWER.test(words)) return { kind: 'unclear', words };
  // The general policy message mentions the submit limit too, so a named reason on an earlier line outranks it.
  const namesAnotherLimit = /^sbatch: error: (?:QOS|Assoc)(?!\w*(?:Submit|Jobs))\w+$/m.test(words);
  if (namesAnotherLimit) return { kind: 'invalid', words };
  if (JOB_LIMIT.test(words)) return { kind: 'limit', words };
  return { kind: NEVER_VALID.test(words) ? 'invalid' : 'refused', words };
}

function parseJob(line: string, cluster: string): ListedJob[] {
  const [, id, state, left = '', reason = '', name = ''] =
    /^\s*(\d+)\|([A-Z_]+)\|([^|]*)\|([^|]*)\|(.*?)\s*$/.exec(line) ?? [];
  return id && state ? [{ job: cluster ? `${id};${cluster}` : id, name, state: stateOf(state, reason, left) }] : [];
}

function stateOf(state: string, reason: string, left: string): JobState {
  if (ENDED_ON_PURPOSE.has(state) || ENDED_OTHERWISE.has(state)) {
    const why = reason === 'None' ? '' : ` (${reason})`;
    return { kind: 'ended', reason: `its job is ${state}${why}`, expected: ENDED_ON_PURPOSE.has(state) };
  }
  if (!WAITING.has(state) && !HELD.has(state))
    return { kind: 'running', leftMs: state === 'RUNNING' ? parseTimeLeft(left) : null };
  const hint = HOPELESS.find(([pattern]) => pattern.test(HELD.has(state) ? 'held' : reason))?.[1];
  if (hint) return { kind: 'hopeless', reason: `cannot start: ${reason}`, hint };
  return { kind: 'queued', reason: reason === 'None' ? 'not yet considered' : reason };
}

/** `9:57`, `23:59:57` or `1-00:00:00`; null for `UNLIMITED` and the like. */
function parseTimeLeft(text: string): number | null {
  const [, days = 0, hours = 0, minutes, seconds] = /^(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)$/.exec(text) ?? [];
  if (minutes === undefined) return null;
  return (((Number(days) * 24 + Number(hours)) * 60 + Number(minutes)) * 60 + Number(seconds)) * SECOND_MS;
}
