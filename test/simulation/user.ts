// A user who types the line again, or resumes, until the run is complete.
import { cancelRun } from '../../src/client/cancel.ts';
import { resumeRun, startRun } from '../../src/client/start.ts';
import { select } from './stand-ins/libsql.ts';
import { Process, world } from './world.ts';

/** Once faults have stopped, what is left of them may still spoil this many commands. */
const CALM_TRIES = 3;

function open(context) {
  const { where, limits, deadline, reduce, keepOrder } = world.scenario;
  const common = { name: 'n', isDetached: false, wants: {}, env: {}, output: { keepOrder } };
  const [run] = select("SELECT input_complete FROM runs WHERE name = 'n'");
  if (run?.input_complete && world.random.chance(0.5)) {
    const failed = world.nowMs >= world.scenario.calmAtMs || world.random.chance(0.5);
    return resumeRun({ ...common, where: {}, limits: {}, deadline: {}, reduce: {}, failed, verify: false }, context);
  }
  const sources = [{ kind: 'tasks', path: '/work/tasks.jsonl' }];
  const inputs = { sources, command: null, key: null, affinity: null, colsep: null, perTask: null };
  const staging = { files: [], returns: world.scenario.returns };
  const rest = { shuffle: false, workdir: '/work', container: null, function: null, onChange: 'refuse' };
  return startRun({ ...common, where, limits, deadline, reduce, inputs, staging, ...rest }, context);
}

async function attend(process, context) {
  const session = await open(context);
  const seen = new Set();
  process.interrupt = () => process.after(0, () => session.interrupt('interrupted by SIGINT'));
  process.ticks = 0;
  setInterval(() => {
    process.ticks++;
    world.checkers.shows(session.progress.activity);
  }, 1000);
  for await (const page of session.reports(true))
    for (const report of page) if (report.kind === 'outcome' && process.mayAct()) world.checkers.prints(report, seen);
  const status = await session.close();
  if (process.isAlive) world.checkers.exits(status, seen);
  return status;
}

async function cancel(process, context) {
  const status = await cancelRun('n', context);
  if (process.isAlive) world.checkers.exits(status);
  return status;
}

export class User {
  /** The command that is running. */
  command;
  #typed = 0;
  #calmTries = 0;

  constructor(onContent) {
    this.onContent = onContent;
    this.#type(attend);
  }

  #type(work) {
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
      status = await work(process, { notify, signal: new AbortController().signal });
      process.end(`exits: ${status.state} ${status.ending?.message ?? ''}`);
    });
  }

  #consider(status) {
    const { checkers, random, outside } = world;
    checkers.stored();
    const hasEnded = (status?.state === 'done' || status?.state === 'failed') && status.merge?.state !== 'failed';
    const isOver = hasEnded && checkers.isComplete;
    if (isOver && status.pilots.length === 0) return this.onContent();
    const cancels = isOver || (select('SELECT 1 FROM tasks').length > 0 && world.strikes('interrupt', 3));
    return outside.after(random.between(10, random.pick([3000, 120_000])), () => this.#type(cancels ? cancel : attend));
  }
}
