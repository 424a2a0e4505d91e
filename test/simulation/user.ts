// A user who types the line again, or resumes, until the run is complete, and who changes things in between.
import { cancelRun } from '../../src/admin/cancel.ts';
import { submit } from '../../src/client/submit.ts';
import { parseRequest } from '../../src/options/request.ts';
import { EDITS } from './scenario.ts';
import { select } from './stand-ins/libsql.ts';
import { Process, world } from './world.ts';

/** Once faults have stopped, what is left of them may still spoil this many commands. */
const CALM_TRIES = 3;

/** `wish` has `update` after a refusal, and `redo` for tasks that are to run again. */
function buildRequest({ update, redo }) {
  const { sites, options, calmAtMs } = world.scenario;
  const [run] = select("SELECT input_complete FROM runs WHERE name = 'n'");
  if (redo || (run?.input_complete && !world.edits.needsInput && world.random.chance(0.5))) {
    const failed = world.nowMs >= calmAtMs || world.random.chance(0.5);
    // Without `update`, rerunning failures would keep the results of a command that has changed.
    return parseRequest({
      resume: { name: 'n', failed, redo },
      options: { update: update || failed || Boolean(redo) },
    });
  }
  const sources = [{ kind: 'tasks', path: '/work/tasks.jsonl' }];
  return parseRequest({ sources, sites, options: { ...options, name: 'n', workdir: '/work', update } });
}

async function attend(process, context, wish) {
  const { run, pool } =
    (await submit(buildRequest(wish), context).catch((error) => {
      if (!error.message.startsWith('run n is out of date')) throw error;
    })) ?? {};
  if (!run) return { state: 'refused' };
  const seen = new Set();
  process.interrupt = () => process.after(0, () => run.stop({ kind: 'interrupted' }));
  process.ticks = 0;
  setInterval(() => {
    process.ticks++;
    world.checkers.shows(run.progress.activity);
  }, 1000);
  for await (const page of run.pages('consume'))
    for (const report of page) if (report.kind === 'taskEnded' && process.mayAct()) world.checkers.prints(report, seen);
  const status = await run.close().finally(() => pool.close());
  if (process.isAlive) world.checkers.exits(status, seen);
  return status;
}

async function cancel(process, context) {
  const status = await cancelRun('n', context);
  if (process.isAlive) world.checkers.cancels(status);
  return status;
}

export class User {
  /** The command that is running. */
  command;
  #typed = 0;
  #calmTries = 0;
  #wasAttending = true;
  /** A command has seen the run to its end since the last change. */
  #isSettled = false;

  constructor(onContent) {
    this.onContent = onContent;
    this.#type(attend);
  }

  #type(work, wish = {}) {
    const offsetMs = world.strikes('clockSkew') ? world.random.whole(-30_000, 30_000) : 0;
    const process = (this.command = new Process(`drover-${++this.#typed}`, { offsetMs }));
    const notify = (message) => {
      if (message.startsWith('falling back')) world.count('fallback');
      world.note(`${process.name}: ${message}`);
    };
    let status;
    if (world.nowMs >= world.scenario.calmAtMs)
      world.checkers.isLate(++this.#calmTries > CALM_TRIES, `${CALM_TRIES} commands have not been enough`);
    if (world.strikes('coordinatorCrash')) process.fuse = world.random.whole(0, 80);
    process.onEnd.add(() => world.outside.after(0, () => this.#consider(status)));
    process.after(0, async () => {
      status = await work(process, { notify, signal: new AbortController().signal }, wish);
      process.end(`exits: ${status.state} ${status.ending?.message ?? ''}`);
    });
  }

  #consider(status) {
    const { checkers, random, outside, edits } = world;
    checkers.stored();
    const hasEnded = (status?.state === 'done' || status?.state === 'failed') && status.merge?.state !== 'failed';
    // What a cancel says of the run is not the result of looking at its files.
    if (hasEnded && this.#wasAttending) this.#isSettled = true;
    if (this.#isSettled) edits.needsInput = false;
    const isOver = hasEnded && this.#isSettled && checkers.isComplete;
    if (isOver && status.pilots.length === 0 && !edits.areLeft) return this.onContent();
    const hasTasks = select('SELECT 1 FROM tasks').length > 0;
    const cancels = (isOver && !edits.areLeft) || (hasTasks && world.strikes('interrupt', 3));
    const wish = status?.state === 'refused' ? { update: true } : {};
    if (wish.update) world.count('refusal');
    return outside.after(random.between(10, random.pick([3000, 120_000])), () => {
      if (!cancels && edits.areLeft && (isOver || (hasTasks && random.chance(0.2)))) this.#edit(wish);
      this.#wasAttending = !cancels;
      this.#type(cancels ? cancel : attend, wish);
    });
  }

  #edit(wish) {
    const kind = world.random.pick(EDITS.filter((edit) => edit !== 'redo' || this.#isSettled));
    const touched = world.edits.make(kind);
    world.checkers.excuses(touched);
    if (kind === 'redo') wish.redo = { tasks: touched.slice(0, 1), where: [], states: [] };
    this.#isSettled = false;
    this.#calmTries = Math.min(this.#calmTries, 0) - 1;
  }
}
