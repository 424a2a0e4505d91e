/**
 * The dialect of IBM LSF and OpenLava. A job is `113`, or `113[2]` in an array. Every failure exits with 255, and so
 * does "no jobs", so only the output tells them apart.
 */
import type { JobState, SubmitResult } from '../../model/pilot.ts';
import type { SiteSpec } from '../../model/site.ts';
import { KIB, MINUTE_MS } from '../../model/units.ts';
import { type CommandResult, describeResult } from '../command.ts';
import { ifSet, megabytes, omitVariables } from './arguments.ts';
import { type Dialect, HELD_HINT, type JobRequest, type ListedJob } from './dialect.ts';
import { acceptJobs, cancelWith, classifyRefusal, lastMatch, parseHms } from './replies.ts';

/** These variables belong to an enclosing job, or change what bsub and bjobs print. */
const NOT_INHERITED =
  /^(?:BSUB_(?:QUIET|STDERR|BLOCK)|LSB_(?:JOB(?:ID|INDEX|NAME)|M?CPU_HOSTS|HOSTS|DJOB_|BJOBS_FORMAT))/;
const REFUSALS = {
  limit: /Pending job threshold|job (?:slot )?limit.*reached/i,
  unclear: /Connection refused|not responding|LIM is down|Cannot connect|timed? ?out|Communication/i,
  invalid: /No such|Cannot exceed|Too many|Bad |Error (?:in|near)|should be|Illegal|Usage:|permission denied/i,
};
const NO_JOBS = /No (?:\w+ )?job found|Job <[^>]+> is not found/;

export const lsf: Dialect = {
  title: 'LSF',
  programs: ['bsub', 'bjobs', 'bkill'],
  directive: /^#\s*BSUB\b/,
  arrayIndex: '$LSB_JOBINDEX',
  // LSF's own output file comes at the end, with a report that quotes the whole script.
  writesLog: false,
  nodes: { hosts: `printf '%s %.0s' $LSB_MCPU_HOSTS`, launcher: 'blaunch {host}' },
  // Without LSB_NTRIES, LSF's commands wait for ever for a server that is down.
  environment: (inherited) => ({ ...omitVariables(inherited, NOT_INHERITED), LSB_NTRIES: '1' }),

  parseWalltime(text) {
    const limit = lastMatch(text, /(?:^|\s)-W\s*["']?([\d:]+)/g);
    return limit === undefined ? undefined : parseHms(`${limit}:00`);
  },

  waitFor: (job) => ['-w', `ended(${job})`],

  submit(request) {
    const { spec, name, arraySize, stem } = request;
    const byPath = spec.scriptBy === 'path';
    const options = [
      ...buildResourceOptions(spec),
      ...ifSet(spec.walltimeIsStated ? null : spec.walltimeMs, (ms) => ['-W', String(Math.ceil(ms / MINUTE_MS))]),
      ...ifSet(spec.queue, (queue) => ['-q', queue]),
      ...ifSet(spec.account, (project) => ['-P', project]),
      '-o',
      '/dev/null',
      ...(spec.submitArgs ?? []),
      '-J',
      arraySize === null ? name : `${name}[1-${arraySize}]`,
    ];
    return {
      // bsub reads no directives from a script that is given by its path.
      argv: byPath
        ? ['bsub', ...parseDirectives(spec.submitBase ?? '', options), ...options, `${stem}.sh`]
        : ['bsub', ...options],
      input: byPath ? undefined : `${stem}.sh`,
      parse: (result) => parseSubmission(result, request),
    };
  },

  // The wide table is the one form that every version has.
  list(jobs) {
    const ids = new Set(jobs.map(({ job }) => job?.replace(/\[.*/, '')));
    return [
      {
        argv: ['bjobs', '-a', '-w', ...(ids.has(undefined) ? [] : [...ids].flatMap((id) => id ?? []))],
        parse({ status, stdout, stderr }) {
          const found = stdout.split('\n').flatMap(parseJob);
          const said = stderr + stdout;
          // bjobs has been known to leave a live job out, so a job is gone only if bjobs says so.
          const isOmitted = (id: string | undefined): boolean =>
            id !== undefined &&
            found.length > 0 &&
            !found.some(({ job }) => job.replace(/\[.*/, '') === id) &&
            !said.includes(`<${id}>`);
          if (typeof status !== 'number' || (!ids.has(undefined) && [...ids].some(isOmitted))) return null;
          return found.length > 0 || NO_JOBS.test(said) ? found : null;
        },
      },
    ];
  },

  inspect({ job, state }) {
    if (state.kind !== 'queued') return undefined;
    return { argv: ['bjobs', '-p', job], parse: parsePendingReasons };
  },

  cancel(jobs) {
    // `bkill 0` kills all of the user's jobs.
    const ids = jobs.filter((job) => Number.parseInt(job, 10) > 0);
    return cancelWith(['bkill'], ids, /already finished|No matching job|in progress/);
  },
};

/** Options that `overruling` has are left out, since bsub does not always keep the later of two. */
function parseDirectives(script: string, overruling: string[]): string[] {
  const words = [...script.matchAll(/^#\s*BSUB\s(.*)/gm)].flatMap(([, line = '']) =>
    [...line.matchAll(/"([^"]*)"|'([^']*)'|#.*|(\S+)/g)].flatMap(
      ([, double, single, bare]) => double ?? single ?? bare ?? [],
    ),
  );
  return words.filter((_, at) => {
    const option = words.slice(0, at + 1).findLast((word) => word.startsWith('-'));
    return option === undefined || option === '-R' || !overruling.includes(option);
  });
}

function buildResourceOptions({ cpus, nodes, memoryBytes, memoryUnit, gpus }: SiteSpec): string[] {
  const span = nodes > 1 ? `span[ptile=${cpus ?? 1}]` : 'span[hosts=1]';
  // A bare number is in a unit that each site chooses, and versions before 10 take nothing else.
  const formatMemory = (bytes: number): string =>
    memoryUnit === undefined
      ? `${megabytes(bytes)}MB`
      : String(Math.ceil(bytes / KIB ** (1 + ['kb', 'mb', 'gb'].indexOf(memoryUnit))));
  const slots = nodes * (cpus ?? 1);
  const needs = [
    ...(slots > 1 ? [span] : []),
    ...ifSet(memoryBytes, (bytes) => [`rusage[mem=${formatMemory(bytes)}]`]),
  ];
  return [
    ...(cpus !== undefined || nodes > 1 ? ['-n', String(slots)] : []),
    ...(needs.length > 0 ? ['-R', needs.join(' ')] : []),
    ...ifSet(gpus, (count) => ['-gpu', `num=${count}`]),
  ];
}

function parseSubmission(result: CommandResult, request: JobRequest): SubmitResult {
  const all = `${result.stdout}\n${result.stderr}`;
  const job = lastMatch(all, /Job <(\d+)> is submitted/g);
  if (job !== undefined) return acceptJobs(request, (index) => (index === null ? job : `${job}[${index}]`));
  const detail = describeResult(result);
  const refusal = classifyRefusal(detail, REFUSALS, all);
  if (refusal.kind === 'limit') return refusal;
  if (request.spec.scriptBy !== 'path' && /stdin|standard input/i.test(all)) {
    return { kind: 'invalid', detail: `${detail}\nTo give bsub the script's path, add --script-by path.` };
  }
  return result.status === 0 && !/not submitted/i.test(all) ? { kind: 'unclear', detail } : refusal;
}

function parsePendingReasons({ stdout }: CommandResult): JobState | undefined {
  const reasons = [...stdout.matchAll(/^ (\S.*);\s*$/gm)].map(([, reason]) => reason);
  return reasons.length > 0 ? { kind: 'queued', reason: reasons.join('; ') } : undefined;
}

function parseJob(line: string): ListedJob[] {
  const [, id, state, rest = ''] = /^(\d+)\s+\S+\s+([A-Z]{3,5})\s(.*)$/.exec(line) ?? [];
  if (!id || !state) return [];
  const name = /(?:^|\s)(drover-[\w-]+)/.exec(rest)?.[1] ?? '';
  const index = /\[(\d+)\]\s/.exec(rest)?.[1];
  return [{ job: index ? `${id}[${index}]` : id, name, index: index ? Number(index) : null, state: parseState(state) }];
}

function parseState(state: string): JobState {
  if (['PEND', 'PROV', 'WAIT'].includes(state)) return { kind: 'queued', reason: 'pending' };
  if (state === 'PSUSP') return { kind: 'stuck', reason: 'is held (PSUSP)', hint: HELD_HINT };
  if (['DONE', 'PDONE', 'EXIT', 'PERR', 'ZOMBI'].includes(state))
    return { kind: 'ended', reason: `its job is ${state}`, expected: false };
  return { kind: 'running', leftMs: null };
}
