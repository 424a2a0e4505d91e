/** Where the time of a run that is over went, and the one change that would have saved the largest share of it. */

import type { Verdict } from '../model/attempt.ts';
import { printable } from '../model/bytes.ts';
import { shellWord } from '../model/quote.ts';
import { HARDWARE, resolveRequest } from '../model/resources.ts';
import type { Ending, RunSpec } from '../model/run.ts';
import { describeQueueRemedy } from '../model/site.ts';
import type { RunStatistics } from '../model/statistics.ts';
import { formatCount, formatDuration, formatSeconds, HOUR_MS, plural, SECOND_MS } from '../model/units.ts';
import { formatPercent, RESOURCE_NAMES } from '../model/use-text.ts';
import { type Overview, PILOT_USES, type PilotHours, totalHours } from '../model/views.ts';
import { getCapabilities } from '../sites/registry.ts';
import type { Proposal } from './sizing/proposal.ts';
import type { UsedPool } from './sizing/waste.ts';
import { findWaste, holdsTasksBack } from './sizing/waste.ts';

/** A change that saves less is not worth naming. */
const MIN_SHARE = 0.1;
const MIN_RUN_MS = 3 * SECOND_MS;
const STOPS_TO_MEND: Ending['kind'][] = ['badInput', 'stuck', 'setupFailed'];
const DOCTOR_ADVICE = '"drover doctor", with the same --on and --setup, names the step that fails';

export interface EndedRun
  extends Pick<
    Overview,
    'status' | 'pilotHours' | 'use' | 'durations' | 'failures' | 'sites' | 'pilotCount' | 'elapsedMs'
  > {
  statistics: RunStatistics;
  spec: RunSpec;
  proposals: Proposal[];
  pool: UsedPool;
  /** True if a coordinator died, and some of its workers were not heard from again. */
  wasOrphaned: boolean;
  /** This share of the pilots' idle time lay in pauses. */
  pausedIdleShare: number;
}

/** A suggestion comes with the share of the run's time that it would save. */
type Suggestion = [share: number, advice: string];

export function describePilotTime({ pilotHours, pilotCount, statistics, status, wasOrphaned }: EndedRun): string {
  const seconds = Object.values(statistics.verdicts).reduce((sum, verdict) => sum + verdict.seconds, 0);
  if (!pilotHours)
    return `Its tasks took ${formatSeconds(seconds)} in all. The pilots were those of ${status.pool ? `pool ${status.pool}` : 'a script'}, so their time is not the run's.`;
  const total = totalHours(pilotHours);
  if (total === 0) return 'No pilot started, so it used no pilot-hours.';
  const amount =
    total >= 0.1
      ? `${formatCount(Number(total.toFixed(total < 10 ? 1 : 0)))} pilot-hours`
      : `${formatDuration(total * HOUR_MS)} of pilot time`;
  return `Its ${plural(pilotCount, 'pilot')} used ${amount}: ${PILOT_USES.map((use) => `${formatPercent(pilotHours[use] / total)} ${use}`).join(', ')}.${wasOrphaned ? ' What they used after their coordinator died is not known.' : ''}`;
}

function suggestForIdleSlots(run: EndedRun, idle: number): Suggestion {
  const { statistics, durations, elapsedMs, spec, status, pool } = run;
  const median = durations?.medianSeconds ?? 0;
  const tailMs = statistics.lastEndMs - statistics.lastStartMs;
  const last = statistics.slowest.find(({ endMs }) => endMs >= statistics.lastEndMs - SECOND_MS / 10);
  if (last && last.seconds > 3 * median && tailMs > MIN_SHARE * elapsedMs) {
    const remedy = spec.speculate
      ? 'Split it up'
      : 'If its worker was slow, --speculate repeats it elsewhere; if it is simply long, split it up';
    return [
      Math.max(idle, tailMs / elapsedMs),
      `The run waited ${formatDuration(tailMs)} for its last tasks: task ${last.task} took ${formatSeconds(last.seconds)}, against a median of ${formatSeconds(median)}. ${remedy}, or start it first with --priority.`,
    ];
  }
  if (durations && median < 0.005)
    return [
      idle,
      `Half the tasks take under ${formatSeconds(Math.max(median, 0.001))}, which is about what it costs to hand one out. Give each more to do, as with -N.`,
    ];
  const request = resolveRequest(spec.wants ?? {}, 0);
  const [named] = Object.keys(spec.wants?.named ?? {});
  if (named !== undefined)
    return [
      idle,
      `Slots stood idle for ${formatPercent(idle)} of the pilots' time. If the count of ${named} held tasks back, raise it, or lower --workers or -j to match.`,
    ];
  const limit = HARDWARE.find((resource) => holdsTasksBack(pool, resource, request[resource]));
  if (limit)
    return [
      idle,
      `Workers stood ${formatPercent(idle)} idle. Each task's --${RESOURCE_NAMES[limit].toLowerCase()} limits how many fit at once: ask for what divides a worker evenly, or use larger workers.`,
    ];
  const useful = Math.max(1, Math.ceil(100 * (1 - idle)));
  const hasWorked = statistics.slowest.length > 0 && status.tasks.total > 0;
  const few = hasWorked ? `${useful}% as many would have done the work` : 'they had nothing to do';
  return [
    idle,
    `Slots stood idle for ${formatPercent(idle)} of the pilots' time: ${few}. Lower --workers or -j, or let --deadline choose.`,
  ];
}

function suggestForRequests({ proposals, pool }: EndedRun): Suggestion[] {
  return proposals.flatMap((proposal): Suggestion[] => {
    const { resource, excess, option } = proposal;
    const waste = findWaste(proposal, pool);
    if (!waste || !excess) return [];
    const times = Number((excess.asked / excess.needed).toFixed(1));
    const remedy = option ? `Use ${option}` : 'Ask for fewer';
    return [
      [
        waste.share,
        `Tasks asked for ${times} times the ${RESOURCE_NAMES[resource]} that they needed, which ${waste.effect}. ${remedy}.`,
      ],
    ];
  });
}

/** An attempt that ran out of memory is told apart from other failures, since a larger request prevents it. */
function suggestForRepeats({ statistics, spec, proposals }: EndedRun): Suggestion[] {
  const { verdicts, use } = statistics;
  const failedSeconds = verdicts.failed?.seconds ?? 0;
  const allSeconds = failedSeconds + (verdicts.done?.seconds ?? 0);
  const { count, seconds } = use.outOfMemory;
  const option = proposals.find(({ resource }) => resource === 'memoryBytes')?.option;
  const repeat = spec.wants?.memory === 'auto' ? '--memory auto gave each more' : 'each was run again';
  const remedy = option
    ? `Use ${option}`
    : 'Give each task its own --memory from a column, if its need can be foreseen';
  return [
    [
      seconds / allSeconds || 0,
      `${plural(count, 'attempt')} ran out of memory after ${formatSeconds(seconds)} in all, and ${repeat}. ${remedy}.`,
    ],
    [
      (failedSeconds - seconds) / allSeconds || 0,
      `Attempts that then failed took ${formatSeconds(failedSeconds - seconds)}, and each was run again. "drover logs" has their output.`,
    ],
  ];
}

function adviseOnQueue(siteType: string): string {
  return `Try ${describeQueueRemedy(getCapabilities(siteType))}, or let --fallback work elsewhere meanwhile.`;
}

function listSuggestions(run: EndedRun): Suggestion[] {
  const { pilotHours, statistics, sites, elapsedMs, spec, status, wasOrphaned, pausedIdleShare } = run;
  const total = pilotHours ? totalHours(pilotHours) : 0;
  const share = (use: keyof PilotHours): number => (pilotHours && total > 0 ? pilotHours[use] / total : 0);
  const secondsIn = (verdict: Verdict): number => statistics.verdicts[verdict]?.seconds ?? 0;
  const [worst = 'lost'] = (['interrupted', 'lost', 'superseded'] as const).toSorted(
    (a, b) => secondsIn(b) - secondsIn(a),
  );
  const remedies = {
    interrupted: `attempts that were stopped part of the way. ${status.state !== 'cancelled' && sites.some(({ type }) => getCapabilities(type).hasQueue) ? 'Give a longer --walltime, or have tasks checkpoint' : 'A task that checkpoints keeps its progress'}`,
    lost: 'workers that vanished. "drover logs --pilot ID" may say why; if it was memory, ask for it with --memory',
    superseded: 'attempts that another overtook. Without --speculate, the run would cost less and take longer',
  };
  const [slowSite] = sites.toSorted((a, b) => (b.waitMs ?? 0) - (a.waitMs ?? 0));
  const firstWaitMs = Math.min(...sites.map(({ waitMs }) => waitMs ?? Infinity));
  const { cpuSeconds, seconds } = statistics.measured;
  const isWaiting = seconds > 10 && cpuSeconds < 0.3 * seconds && !spec.wants?.gpus && !spec.wants?.memory;
  const pausedShare = share('idle') * pausedIdleShare;
  const suggestions: (Suggestion | false | undefined)[] = [
    ...suggestForRequests(run),
    pilotHours !== null && suggestForIdleSlots(run, share('idle') - pausedShare),
    [
      pausedShare,
      `Slots stood idle for ${formatPercent(pausedShare)} of the pilots' time because the run was paused. A shorter --idle-timeout releases pilots sooner.`,
    ],
    [
      share('starting'),
      `Starting took ${formatPercent(share('starting'))} of the pilots' time. Make --setup faster, or have fewer pilots each do more, with a lower --workers or a longer --walltime.`,
    ],
    [
      share('lost'),
      `${formatPercent(share('lost'))} of the pilots' time went to ${secondsIn(worst) > 0 ? remedies[worst] : wasOrphaned ? 'tasks whose coordinator died. With --detach, it outlasts the terminal' : `pilots that never became workers. ${DOCTOR_ADVICE}`}.`,
    ],
    ...suggestForRepeats(run),
    slowSite &&
      firstWaitMs < Infinity && [
        Math.min(0.99, firstWaitMs / elapsedMs),
        `Pilots waited ${formatDuration(slowSite.waitMs ?? 0)} in the queue of ${slowSite.name}, in a run of ${formatDuration(elapsedMs)}. ${adviseOnQueue(slowSite.type)}`,
      ],
    // It ranks low, since the tasks may be waiting for something that more of them would only share.
    isWaiting && [
      MIN_SHARE + 0.1 * share('working'),
      `Tasks used ${formatPercent(cpuSeconds / seconds)} of a CPU each. If they wait for a disk or the network, run more at once, as with -j 300%${status.pool ? ' on "drover serve"' : ''}.`,
    ],
  ];
  return suggestions.flatMap((suggestion) => (suggestion ? [suggestion] : []));
}

/** A stop and failures come before anything that is only slow. */
export function chooseAdvice(run: EndedRun): string {
  const { failures, status, elapsedMs, pilotHours, sites, spec, use } = run;
  const [common] = failures;
  if (status.ending && STOPS_TO_MEND.includes(status.ending.kind))
    return 'Mend what stopped the run, and then go on with it.';
  if (common) {
    const count =
      common.count === status.tasks.failed
        ? plural(common.count, 'task')
        : `${formatCount(common.count)} of the ${formatCount(status.tasks.failed)} that failed`;
    if (status.needsScript)
      return `Mend what stopped ${count} (${printable(common.message, 160)}), and then run the script again.`;
    const rerun = `drover resume ${shellWord(status.run)} --failed`;
    if (common.key === 'outOfMemory') {
      return spec.wants?.memory === 'auto'
        ? `No worker had enough memory for ${count}. Use "${rerun}" with a site that has more, by --on or --queue, or have them use less.`
        : `Give more memory to ${count}, with "${rerun} --memory auto" or a larger --memory.`;
    }
    return `Mend what stopped ${count} (${printable(common.message, 160)}), and then use "${rerun}".`;
  }
  if (status.merge?.state === 'failed')
    return `Mend the merge (${printable(status.merge.message ?? '', 160)}), and then use "drover resume ${shellWord(status.run)}".`;
  const resize =
    use?.options && `Ask for what the tasks use, which matters wherever they share a node: ${use.options}.`;
  if (elapsedMs < MIN_RUN_MS) return resize ?? 'None: it was over in moments.';
  if (pilotHours && totalHours(pilotHours) === 0) {
    const queued = sites.find(({ type }) => getCapabilities(type).hasQueue);
    return queued
      ? `No pilot left the queue in ${formatDuration(elapsedMs)}. ${adviseOnQueue(queued.type)}`
      : `No pilot started in ${formatDuration(elapsedMs)}. ${DOCTOR_ADVICE}.`;
  }
  const [[share, advice] = [0, '']] = listSuggestions(run).toSorted(([a], [b]) => b - a);
  if (share >= MIN_SHARE) return advice;
  if (resize) return resize;
  return pilotHours
    ? 'Nothing was wasted that is worth a change. Only more pilots, by --workers, or faster tasks would end it sooner.'
    : 'None that shows in its tasks.';
}
