/** Why tasks wait, in sentences. It asks the rules that dispatch goes by, and has none of its own. */
import { printable } from '../model/bytes.ts';
import { formatCount, plural } from '../model/units.ts';
import { describeNeeds, kindOf, type Terms } from '../model/wants.ts';
import { inSeconds, siteReason } from './activity.ts';
import { objectionOf, reserveForLoners } from './dispatch.ts';
import { isDoubted, isPaused } from './doubt.ts';
import type { Turn } from './events.ts';
import { LOSSES_BEFORE_ALONE } from './holding.ts';
import { taskAt, waitingIn } from './lines.ts';
import { canHold, hasRoomFor } from './resources.ts';
import { isPlain, sizeFor } from './sizing.ts';
import { isActive, type Line, type Run, type Site, type Task, takesTasks, type Worker } from './state.ts';
import { fitsRun, fitsTask } from './walltime.ts';

const SHOWN = 3;
const OBJECTIONS = {
  notEmpty: '[is|are] not empty yet',
  reserved: '[is|are] kept for a task that must run alone',
  failedThere: '[has|have] failed it, so that another is to try',
};

/** What keeps the worker from the task, as it would end "2 workers …". */
function obstacleOf(turn: Turn, worker: Worker, task: Task, isReserved: boolean): string | undefined {
  const { run, line } = task;
  const has = (what: string): string => `[has|have] ${what}`;
  if (worker.lost || (run.policy.worker ?? worker.id) !== worker.id) return undefined;
  if ((line.site ?? worker.pilot.record.site) !== worker.pilot.record.site) return '[is|are] on another site';
  if (!worker.connected) return '[is|are] not connected';
  if (!takesTasks(worker)) return '[is|are] draining';
  if (!canHold(worker, task)) return `[is|are] too small (${describeNeeds(worker.widest, true)})`;
  if (run.blocked.has(worker)) return `[is|are] held up (${run.blocked.get(worker)})`;
  if (!fitsRun(turn, worker, run) || !fitsTask(turn, worker, task)) return has('too little walltime left');
  if (isPaused(turn, worker)) return '[is|are] paused while others retry what failed there';
  if (worker.held.size >= worker.slots || worker.alone)
    return worker.heldOf.has(run)
      ? has(`no free slot${worker.heldOf.size > 1 ? ', with other runs there too' : ''}`)
      : '[is|are] busy with other runs';
  const objection = objectionOf(task, worker, isReserved, task.failedOn.includes(worker) && isDoubted(turn, worker));
  if (objection) return OBJECTIONS[objection];
  if (!hasRoomFor(worker, task.needs)) return has('too little room beside the running tasks');
  if (worker.keptFor && worker.keptFor !== line) return '[is|are] making room for a larger task';
  return task.affinity === null ? undefined : '[is|are] leaving it for a moment to the slot that last had its key';
}

function obstaclesFor(turn: Turn, task: Task): string {
  const reserved = new Set(
    [...turn.state.runs.values()].flatMap(({ lines }) =>
      [...lines.values()].flatMap((line) => [...reserveForLoners(turn, line)]),
    ),
  );
  const counts = new Map<string, number>();
  for (const worker of turn.state.workers.values()) {
    const obstacle = obstacleOf(turn, worker, task, reserved.has(worker));
    if (obstacle) counts.set(obstacle, (counts.get(obstacle) ?? 0) + 1);
  }
  const parts = [...counts]
    .toSorted(([, a], [, b]) => b - a)
    .slice(0, SHOWN)
    .map(
      ([obstacle, count]) =>
        `${plural(count, 'worker')} ${obstacle.replace(/^\[(\w+)\|(\w+)\]/, count === 1 ? '$1' : '$2')}`,
    );
  return (
    parts.join(', and ') || (turn.state.workers.size === 0 ? 'there is no worker yet' : 'the next free slot will do')
  );
}

/** What the site is waiting for, or why it asks for no more. */
export function outlookOf({ nowMs }: Turn, site: Site): string | null {
  const { name, workers, isFallbackOnly: standby } = site.spec;
  const trouble = site.places.find((place) => place.trouble)?.trouble?.message;
  const waiting = siteReason(site, nowMs);
  if (site.givenUp) return `${name} has been given up for now: ${trouble}`;
  if (waiting !== null) return `waiting for ${waiting}`;
  if (workers === 0) return null;
  const active = [...site.pilots].filter(isActive).length;
  if (site.heldBackBy === 'cap') return `${name} has the ${plural(active, 'pilot')} that --workers allows`;
  if (site.heldBackBy === 'deadline')
    return `${name} keeps to ${plural(active, 'pilot')}, which is enough for the deadline`;
  return standby && site.heldBackBy === 'standby' ? `${name} is a fallback, and is not called on yet` : null;
}

const sentence = (text: string): string => `${text.replace(/^waiting/, 'Drover is waiting')}.`;

function outlooksFor(turn: Turn, tasks: Task[]): string[] {
  const sites = [...turn.state.sites.values()].filter((site) =>
    tasks.some((task) => sizeFor(site, task) !== undefined),
  );
  if (turn.state.dismissed.size > 0)
    return [`Nothing starts until ${plural(turn.state.dismissed.size, 'earlier pilot')} has ended.`];
  if (sites.length === 0) return ['No site starts pilots for that, so it takes a worker that is started by hand.'];
  return sites.flatMap((site) => outlookOf(turn, site) ?? []).map(sentence);
}

function wantOf({ needs, line, losses }: Task): string {
  const where = line.site === undefined ? '' : ` on ${line.site}`;
  if (losses >= LOSSES_BEFORE_ALONE) return `an empty worker${where}, after vanishing with ${plural(losses, 'other')}`;
  return `${isPlain(needs) ? 'a slot' : describeNeeds(needs)}${where}`;
}

const waits = (count: number): string => `${plural(count, 'task')} ${count === 1 ? 'waits' : 'wait'}`;

export function explainRun(turn: Turn, run: Run): string[] {
  if (run.stopping) return ['It is being stopped.'];
  const sizeOf = (line: Line): number => waitingIn(line) + line.backlog;
  const lines = [...run.lines.values()].filter((line) => taskAt(line, 0)).toSorted((a, b) => sizeOf(b) - sizeOf(a));
  const heads = lines.slice(0, SHOWN).flatMap((line) => taskAt(line, 0) ?? []);
  const sentences = heads.map(
    (task) => `${waits(sizeOf(task.line))} for ${wantOf(task)}: ${obstaclesFor(turn, task)}.`,
  );
  const others = lines.slice(SHOWN).reduce((sum, line) => sum + sizeOf(line), 0);
  if (others > 0) sentences.push(`${formatCount(others)} more have other sizes.`);
  if (heads.length > 0) sentences.push(...outlooksFor(turn, heads));
  if (run.blockedCount > 0) sentences.push(`${waits(run.blockedCount)} for others that must be done first.`);
  const retry = run.delayed.at(0);
  if (retry)
    sentences.push(
      `${waits(run.delayed.length)} out the retry delay; the next is due in ${inSeconds(retry.dueAtMs - turn.nowMs)}.`,
    );
  const away = [...turn.state.workers.values()].filter(({ connected, heldOf }) => !connected && heldOf.has(run));
  if (away.length > 0) sentences.push(`Tasks are held for ${plural(away.length, 'worker')} that may yet reconnect.`);
  if (run.inputOpen)
    sentences.push(
      run.tasks.size === 0 && run.backlog > 0
        ? 'The rest of the input decides the order, and is still being read.'
        : 'The input is still being read.',
    );
  return sentences;
}

/** `terms` say which line a task is in that is not in memory yet. */
export function explainTask(turn: Turn, run: Run, number: number, terms: Terms | undefined): string[] {
  const { nowMs } = turn;
  const task = run.tasks.get(number);
  if (!task) {
    const line = run.lines.get(terms ? kindOf(terms) : '');
    const head = line && taskAt(line, 0);
    if (!head) return explainRun(turn, run);
    return [
      `It is behind at least ${plural(waitingIn(line), 'task')} that wait for ${wantOf(head)}: ${obstaclesFor(turn, head)}.`,
      ...outlooksFor(turn, [head]),
    ];
  }
  if (task.live.length > 0) {
    return task.live.map(({ worker, startedAtMs, number: attempt }) => {
      const place = `worker ${worker.id} on ${worker.host}${worker.connected ? '' : ', which is not connected and may yet come back'}`;
      return startedAtMs === null
        ? `Attempt ${attempt} has been handed to ${place}.`
        : `Attempt ${attempt} has been running for ${inSeconds(nowMs - startedAtMs)} on ${place}.`;
    });
  }
  if (task.unmet > 0) {
    const ids = [...(run.dependants?.values() ?? [])].flatMap(({ id, tasks }) =>
      tasks.includes(task) ? `"${printable(id)}"` : [],
    );
    const more = ids.length > SHOWN ? ` and ${formatCount(ids.length - SHOWN)} more` : '';
    return [
      `It comes after ${ids.slice(0, SHOWN).join(', ')}${more}, which ${ids.length === 1 ? 'is' : 'are'} not done.`,
    ];
  }
  const [retry] = run.delayed.peek(Infinity, (entry) => entry.task === task);
  if (retry)
    return [`It has failed ${plural(task.failures, 'time')}, and is retried in ${inSeconds(retry.dueAtMs - nowMs)}.`];
  let ahead = 0;
  while (ahead < waitingIn(task.line) && taskAt(task.line, ahead) !== task) ahead++;
  const place = ahead === 0 ? 'It is next' : `It is behind about ${plural(ahead, 'other')}`;
  return [`${place}, and waits for ${wantOf(task)}: ${obstaclesFor(turn, task)}.`, ...outlooksFor(turn, [task])];
}
