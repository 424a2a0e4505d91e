// The user of one run, who types the line again, or resumes, until the run is complete, and who changes things in between.
import { cancelRun } from '../../src/admin/cancel.ts';
import { submit } from '../../src/client/submit.ts';
import { parseRequest } from '../../src/options/request.ts';
import { writeOutput } from '../../src/output/run-output.ts';
import { SilenceChecker } from './checkers.ts';
import { hasEnded, RunCheckers } from './run-checkers.ts';
import { EDITS, isUnavailable, POOL_NAME } from './scenario.ts';
import { noteClientEnd } from './standing-pool.ts';
import { Steerer } from './steerer.ts';
import { startProcess, world } from './world.ts';

/** Once faults have stopped, what is left of them may still spoil this many commands. */
export const CALM_TRIES = 3;

/** Gives a handle whose outcomes have their stdout as `printed`, since writing them uses it up. */
function keepingStdout(run) {
  async function* pages() {
    for await (const page of run.pages('consume')) {
      for (const item of page) {
        if (item.kind !== 'taskEnded') continue;
        item.printed = Buffer.concat([...item.output('stdout')]);
        item.output = () => [];
      }
      yield page;
    }
  }
  return { name: run.name, definition: run.definition, pages };
}

export class User {
  #run;
  #folder;
  #steerer;
  #detaches;
  #editsLeft;
  #onContent;
  #startsAtMs;
  #typed = 0;
  #calmTries = 0;
  /** A command has seen the run to its end since the last change. */
  #isSettled = false;

  constructor(plan, onContent) {
    this.#folder = `/drover/runs/${plan.name}`;
    this.#run = new RunCheckers(plan, this.#folder);
    this.#steerer = new Steerer(this.#run, plan.steerings);
    this.#run.changes.onMade.push(() => this.#unsettle());
    this.#detaches = plan.detaches;
    this.#editsLeft = plan.edits;
    this.#onContent = onContent;
    this.#startsAtMs = plan.startsAtMs;
  }

  start() {
    world.outside.after(this.#startsAtMs, () => this.#type({}));
  }

  /** `wish` has `cancels`, or else `update` after a refusal, `follows` after a hand-over, and `redo` for tasks that are to run again. */
  #type(wish) {
    const { scenario, nowMs, outside } = world;
    const run = this.#run;
    const isCalm = nowMs >= scenario.calmAtMs;
    const role = scenario.hasStandingPool ? 'client' : 'coordinator';
    let status = { state: 'crashed' };
    run.abandonedOn = undefined;
    const process = startProcess(`drover-${run.name}-${++this.#typed}`, role, async () => {
      status = await (wish.cancels ? this.#cancel(process) : this.#submit(process, wish)).catch((error) => {
        // A change to a run that is not live holds its store for a moment, or for as long as its process stalls.
        const isHeld = error.code === 'LIVE' && this.#steerer.wasBusySince(nowMs);
        return isHeld || isUnavailable(error) ? { state: 'unavailable', ending: error } : Promise.reject(error);
      });
      return `${status.state} ${status.ending?.message ?? ''}`;
    });
    process.onEnd.add(() => {
      const typed = this.#typed;
      if (!this.#detaches)
        noteClientEnd(process, (pool) => (run.abandonedOn = typed === this.#typed ? pool : undefined));
      if (isCalm && status.state !== 'unavailable' && status.state !== 'detached') this.#calmTries++;
      world.checkers.isLate(this.#calmTries > CALM_TRIES, `${CALM_TRIES} commands have not been enough`);
      outside.after(0, () => (status.state === 'detached' ? this.#awaitEnding() : this.#consider(status, wish)));
    });
  }

  #buildRequest({ update, redo, follows }) {
    const { random, nowMs, scenario } = world;
    const { name, options, stored, edits } = this.#run;
    // A run that is not meant to be detached is never resumed so, and the checkers know what must end with its client.
    const detach = this.#detaches && !follows && random.chance(0.7);
    const standing = scenario.hasStandingPool && { pool: POOL_NAME, detach };
    if (redo || (stored?.input_complete && !edits.needsInput && (follows || random.chance(0.5)))) {
      const failed = (nowMs >= scenario.calmAtMs && (!standing || stored.failed > 0)) || random.chance(0.3);
      // Without `update`, rerunning failures would keep the results of a command that has changed.
      const updates = update || failed || Boolean(redo);
      return parseRequest({ resume: { name, failed, redo }, options: { ...standing, update: updates } });
    }
    return parseRequest({
      sources: [{ kind: 'tasks', path: edits.taskFile }],
      sites: standing ? {} : scenario.sites,
      options: { ...options, ...standing, name, workdir: '/work', update },
    });
  }

  /** Does as the command line does. */
  async #submit(process, wish) {
    const request = this.#buildRequest(wish);
    const { signal } = process.context;
    const { changes } = this.#run;
    try {
      changes.opens({ isLine: !request.resume, redo: wish.redo });
      const { run, pool } = await submit(request, process.context);
      if (process.isAlive) changes.opened();
      const isHandedOver = request.options.detach && (await run.inputStored);
      if (!isHandedOver) return await this.#follow(process, run, pool);
      await pool.close();
      world.count('detachedRun');
      return { state: 'detached' };
    } catch (error) {
      if (signal.aborted && error.name === 'AbortError') return { state: 'interrupted' };
      if (error.message.startsWith(`run ${this.#run.name} is out of date`)) return { state: 'refused' };
      throw error;
    }
  }

  async #follow(process, run, pool) {
    const { signal, notify } = process.context;
    const stop = () => run.stop({ kind: 'interrupted' });
    if (signal.aborted) stop();
    signal.addEventListener('abort', stop);
    const [seen, silence] = [new Map(), new SilenceChecker()];
    // A standing pool's progress is checked on the wire, since its client may be left with an old one.
    if (process.role === 'coordinator') setInterval(() => silence.shows(run.progress.activity), 1000);
    let firstLine;
    for await (const page of writeOutput(keepingStdout(run), { notify })) {
      firstLine ??= process.followsOn;
      if (firstLine !== process.followsOn) world.count('pageAfterReconnect');
      for (const { kind, row, printed } of page) {
        if (kind !== 'taskEnded' || !process.mayAct()) continue;
        this.#run.prints({ ...row, id: JSON.parse(row.input).id, row: row.id, output: printed }, seen);
      }
    }
    const { storedCount } = this.#run.changes;
    const status = await run.close().finally(() => pool.close());
    if (!status) return { state: 'unavailable' };
    if (!process.isAlive) return status;
    world.checkers.poolEnds(this.#folder, status.pilots);
    // Once the run has let go of its store, another process may change that before this one has ended.
    if (storedCount !== this.#run.changes.storedCount) return { ...status, state: 'changed' };
    this.#run.exits(status, seen);
    this.#isSettled ||= hasEnded(status) && status.merge?.state !== 'failed';
    return status;
  }

  async #cancel(process) {
    process.interrupt = undefined;
    try {
      const status = await cancelRun(this.#run.name, process.context);
      if (process.isAlive) world.checkers.poolEnds(this.#folder, status.pilots);
      return status;
    } catch (error) {
      if (/has not stopped the run/.test(error.message)) return { state: 'unavailable' };
      throw error;
    }
  }

  /** A run that has been handed over must come to its end with no further command, whatever happens to the pool. */
  #awaitEnding() {
    const { random, outside } = world;
    const { kind = 'interrupted' } = JSON.parse(this.#run.stored.ending) ?? {};
    world.waits.delete(this);
    if (kind !== 'interrupted') world.count('detachedRunEnded');
    if (kind !== 'interrupted' || world.strikes('interrupt', 3)) return this.#consider({ state: 'detached' }, {});
    world.waits.set(this, `the detached run ${this.#run.name} has not ended`);
    return outside.after(random.between(1000, 10_000), () => this.#awaitEnding());
  }

  #consider(status, last) {
    const { state, merge, pilots } = status;
    const { random, outside, scenario } = world;
    const run = this.#run;
    run.checkStore();
    if (this.#isSettled) run.edits.needsInput = false;
    const isOver = hasEnded(status) && merge?.state !== 'failed' && this.#isSettled && run.isComplete;
    if (isOver && this.#steerer.isBusy) return outside.after(1000, () => this.#consider(status, last));
    if (isOver && pilots.length === 0 && this.#editsLeft === 0) {
      this.#steerer.stop();
      return this.#onContent();
    }
    const hasTasks = run.store.select('SELECT 1 FROM tasks').length > 0;
    const cancels = (isOver && this.#editsLeft === 0) || (hasTasks && world.strikes('interrupt', 3));
    const wish = {
      cancels,
      follows: state === 'detached',
      update: state === 'refused' || (state === 'unavailable' && last.update),
    };
    if (state === 'refused') world.count('refusal');
    return outside.after(random.between(state === 'unavailable' ? 3000 : 10, random.pick([3000, 120_000])), () => {
      // On a standing pool, a run that is not over may be at work between two commands.
      const isBetweenCommands = hasTasks && !scenario.hasStandingPool && random.chance(0.2);
      if (!cancels && this.#editsLeft > 0 && (isOver || isBetweenCommands)) this.#edit(wish);
      this.#type(wish);
    });
  }

  #edit(wish) {
    const kind = world.random.pick(EDITS.filter((edit) => edit !== 'redo' || this.#isSettled));
    const touched = this.#run.edits.make(kind);
    this.#run.excuses(touched);
    if (kind === 'redo') wish.redo = { tasks: touched.slice(0, 1), where: [], states: [] };
    this.#editsLeft--;
    this.#unsettle();
  }

  #unsettle() {
    this.#isSettled = false;
    this.#calmTries = Math.min(this.#calmTries, 0) - 1;
  }
}
