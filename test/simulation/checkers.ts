// One checker for each promise, and the limits. They look at the store, the wire and the sites, never into the scheduler.
import { expectedStates } from './scenario.ts';
import { fs } from './stand-ins/disk.ts';
import { select } from './stand-ins/libsql.ts';
import { world } from './world.ts';

const NOTHING_LOST = 'nothing finished is lost';
const ONE_OUTCOME = 'one outcome per task';
const NOTHING_LEFT = 'nothing is left behind';
const NO_SILENCE = 'no silent wait and no false success';
const DATA = 'input is data';
const ONLY_OWNER = 'only the owner gets in';
const NOT_OVERBOOKED = 'no slot or GPU is overbooked';
const CAP = 'no cap is exceeded';
const UP_TO_DATE = 'no result is out of date';
const COMPLETION = 'it completes once faults stop';

const SILENCE_MS = 3000;
/** The failures that are Drover's verdict on a task that faults have kept hitting. */
const BAD_LUCK = /its worker vanished|was signalled to stop|does not fit the walltime/;

const taskOf = (id) =>
  select(
    `SELECT t.state, a.ticket AS attemptId, a.error FROM tasks t LEFT JOIN attempts a ON a.id = t.last_attempt
     WHERE t.run = 1 AND t.id = ?`,
    id,
  )[0];
const attemptIdsOf = ({ name }) =>
  select('SELECT ticket AS attemptId FROM assignments WHERE worker = ?', name).map(({ attemptId }) => attemptId);
const attemptIdOf = (id) => taskOf(id).attemptId;
const idIn = (input) => JSON.parse(input).id;
const sum = (amounts) => amounts.reduce((total, amount) => total + amount, 0);

export class Checkers {
  /** The attempt id of each task that the user has been shown as done. */
  #printed = new Map();
  #running = new Set();
  #submitted = [];
  #silentSinceMs;

  sent(end, message) {
    const { line } = end;
    const { kind, attemptIds = [], events = [] } = message;
    const gist = events.map(
      (item) => `${item.kind} ${item.attemptId ?? item.attemptIds ?? ''} ${item.outcome?.error ?? ''}`,
    );
    const about = message.inputs?.map((input, at) => `${idIn(input) ?? 'merge'}=${attemptIds[at]}`) ?? attemptIds;
    world.note(`${end.process.name} > ${end.other.process.name}: ${kind} ${about}${gist} ${message.reason ?? ''}`);
    if (kind === 'report') (line.reports ??= []).push(message);
    if (events.some((item) => item.kind === 'leaving')) end.process.hasSignedOff = true;
    if (kind === 'hello')
      line.missing = attemptIdsOf(line.worker).filter((attemptId) => !attemptIds.includes(attemptId));
    if (kind === 'ack') this.#acknowledges(line, message.sequence);
    if (kind === 'assign') this.#assigns(line, message);
  }

  /** `missing` has the attempt ids that were stored for the worker, and that it lacked, when it joined. */
  #acknowledges({ reports, missing, worker }, sequence) {
    const awaited = missing.splice(0).filter((attemptId) => attemptIdsOf(worker).includes(attemptId));
    world.check(awaited.length === 0, NO_SILENCE, () => `${worker.name} never got ${awaited}, and is still waited for`);
    while (reports[0]?.sequence <= sequence) {
      for (const { kind, attemptId } of reports.shift().events) {
        const isUnderWay =
          kind === 'ended' && select('SELECT 1 FROM assignments WHERE ticket = ?', attemptId).length > 0;
        world.check(!isUnderWay, NOTHING_LOST, () => `the end of ${attemptId} was acknowledged before it was stored`);
      }
    }
  }

  #assigns({ worker }, { inputs }) {
    for (const id of inputs.flatMap((input) => idIn(input) ?? [])) {
      world.check(taskOf(id).state !== 'done', NOTHING_LOST, () => `${id} is stored as done, and was handed out again`);
      for (const parent of world.scenario.parts.get(id).line.after ?? [])
        world.check(
          taskOf(parent).state === 'done',
          NO_SILENCE,
          () => `${id} was handed out before ${parent} was done`,
        );
    }
    const held = select(
      'SELECT t.terms AS taskOptions FROM assignments s JOIN tasks t USING (run, task) WHERE s.worker = ? AND t.terms IS NOT NULL',
      worker.name,
    );
    for (const what of ['cpus', 'gpus']) {
      // Those beyond its slots are queued.
      const sizes = held.map(({ taskOptions }) => JSON.parse(taskOptions)[what] ?? 0).toSorted((a, b) => b - a);
      const booked = sum(sizes.slice(0, worker.capacity.slots));
      world.check(
        booked <= worker.capacity[what],
        NOT_OVERBOOKED,
        () => `${worker.name} holds tasks of ${booked} ${what}`,
      );
    }
  }

  /** Gives what to call when the attempt is over. */
  executes({ input, attemptId, resumed }, variables) {
    const { current: worker, scenario } = world;
    const part = scenario.parts.get(idIn(input));
    const devices = variables?.CUDA_VISIBLE_DEVICES?.split(',').filter(Boolean) ?? [];
    const others = [...this.#running].filter((other) => other.worker === worker);
    const isShared = others.some((other) => other.devices.some((device) => devices.includes(device)));
    world.check(
      others.length < worker.capacity.slots && !isShared && devices.length === (part?.line.gpus ?? 0),
      NOT_OVERBOOKED,
      () => `${attemptId} runs on ${worker.name} beside ${others.length}, on GPUs ${devices}`,
    );
    if (part) world.check(world.edits.wasEverListed(JSON.parse(input)), DATA, () => `a task came as ${input}`);
    if (part) world.edits.noteAttempt(attemptId, JSON.parse(input), attemptIdOf);
    if (resumed) world.check(resumed < part?.steps, DATA, () => `${input} got another's checkpoint, ${resumed}`);
    if (resumed) world.count('checkpointResumed');
    if (!part) world.count('merge');
    const running = { worker, devices };
    this.#running.add(running);
    return () => this.#running.delete(running);
  }

  admitted(name, caller) {
    const [pilot] = select('SELECT state FROM pilots WHERE id = ?', name);
    world.check(caller.name === name, ONLY_OWNER, () => `${caller.name} got in as ${name}`);
    world.check(pilot && pilot.state !== 'ended', ONLY_OWNER, () => `${name} got in, though its pilot has ended`);
  }

  /** A job that has been cancelled, or that the site has twice in a row denied having, is not Drover's to count.
   * Once is enough after its worker has said that it is leaving. */
  #answerable() {
    return world.jobs.filter(
      ({ state, isCancelled, pilot, process }) =>
        state !== 'ended' && !isCancelled && (world.denials.get(pilot) ?? 0) < (process?.hasSignedOff ? 1 : 2),
    );
  }

  submits({ name, workers }, pilots) {
    const count = this.#answerable().filter(({ site }) => site === name).length + pilots.length;
    world.check(count <= workers, CAP, () => `${pilots} make ${count} pilots on ${name}, whose cap is ${workers}`);
    for (const pilot of pilots) {
      const isStored = select('SELECT 1 FROM pilots WHERE id = ?', pilot).length > 0;
      const isNew = !this.#submitted.includes(pilot);
      world.check(isStored && isNew, NOTHING_LEFT, () => `${pilot} is submitted twice, or before it is stored`);
      this.#submitted.push(pilot);
    }
  }

  /** `seen` has the tasks that this command has printed. */
  prints({ row: { input, state, attemptId, error }, output }, seen) {
    const id = idIn(input);
    const part = world.scenario.parts.get(id);
    world.check(!seen.has(id), ONE_OUTCOME, () => `${id} is printed twice`);
    seen.add(id);
    if (state === 'failed')
      world.check(part.failuresLeft === Infinity || BAD_LUCK.test(error), NO_SILENCE, () => `${id} failed: ${error}`);
    const earlier = this.#printed.get(id);
    world.check(
      !earlier || (state === 'done' && earlier === attemptId),
      ONE_OUTCOME,
      () => `${id} has another outcome now`,
    );
    if (state !== 'done') return;
    this.#printed.set(id, attemptId);
    world.check(taskOf(id).attemptId === attemptId, NOTHING_LOST, () => `${id} is printed before it is stored`);
    const isIntact = Buffer.concat([...output('stdout')]).equals(world.scenario.outputOf(part, attemptId));
    world.check(isIntact, DATA, () => `the output of ${id} is not what attempt ${attemptId} printed`);
  }

  /** A coordinator's progress, now and then. */
  shows(activity) {
    const isSilent = activity?.running === 0 && activity.waitingFor === null;
    this.#silentSinceMs = isSilent ? (this.#silentSinceMs ?? world.current.ticks) : undefined;
    const silentMs = 1000 * (world.current.ticks - this.#silentSinceMs);
    world.check(!(silentMs > SILENCE_MS), NO_SILENCE, () => 'nothing runs, and no reason is given');
  }

  cancels(status) {
    const left = this.#answerable().filter(({ pilot }) => !status.pilots.some(({ id }) => id === pilot));
    world.check(left.length === 0, NOTHING_LEFT, () => `nothing is said of ${left.map(({ pilot }) => pilot)}`);
  }

  /** A command that followed the run has ended by itself, with this status. */
  exits(status, seen) {
    const { parts, options } = world.scenario;
    this.cancels(status);
    if (status.merge?.state === 'failed')
      return world.check(
        BAD_LUCK.test(status.merge.message),
        NO_SILENCE,
        () => `a merge failed: ${status.merge.message}`,
      );
    if (status.state !== 'done' && status.state !== 'failed') return;
    const done = [...parts.keys()].filter((id) => taskOf(id)?.state === 'done');
    const isSuccess = done.length === parts.size;
    world.check(
      (status.state === 'done') === isSuccess,
      NO_SILENCE,
      () => `it is ${status.state} with ${done.length} done`,
    );
    for (const id of done)
      world.check(
        world.edits.isUpToDate(attemptIdOf(id), id, attemptIdOf),
        UP_TO_DATE,
        () => `${id} is stale, and done`,
      );
    for (const id of world.scenario.options.return ? done : []) {
      const file = fs.existsSync(`/work/out/${id}`) ? fs.readFileSync(`/work/out/${id}`) : Buffer.of();
      const isWinners = file.equals(world.scenario.outputOf(parts.get(id), taskOf(id).attemptId));
      world.check(isWinners, ONE_OUTCOME, () => `out/${id} is not what attempt ${taskOf(id).attemptId} returned`);
      world.count('returnedFile');
    }
    world.check(seen.size === parts.size, ONE_OUTCOME, () => `${seen.size} of ${parts.size} were printed`);
    if (!options.reduceTo || done.length === 0) return;
    const file = done.length === parts.size ? options.reduceTo : `${options.reduceTo}.incomplete`;
    const whole = Buffer.concat(done.map((id) => world.scenario.outputOf(parts.get(id), taskOf(id).attemptId)));
    const merged = fs.existsSync(file) ? fs.readFileSync(file) : Buffer.of();
    world.check(whole.equals(merged), ONE_OUTCOME, () => `${file} has ${merged.toString().match(/t\d+ \d+/g)}`);
  }

  /** The user has changed something, for which these tasks may get another outcome. */
  excuses(ids) {
    for (const id of ids) this.#printed.delete(id);
  }

  /** After each coordinator. */
  stored() {
    for (const [id, attemptId] of this.#printed)
      world.check(
        taskOf(id)?.state === 'done' && taskOf(id).attemptId === attemptId,
        NOTHING_LOST,
        () => `${id} was done`,
      );
    const twice = select(`SELECT t.id, count(*) AS count FROM attempts a JOIN tasks t USING (run, task)
      WHERE verdict = 'done' GROUP BY run, task HAVING count > 1`);
    for (const { id, count } of twice)
      world.check(count <= 1 + world.edits.excusesOf(id), ONE_OUTCOME, () => `${id} has succeeded ${count} times`);
    const [{ off } = {}] = select(`SELECT done != (SELECT count(*) FROM tasks WHERE run = 1 AND state = 'done')
      OR failed != (SELECT count(*) FROM tasks WHERE run = 1 AND state = 'failed') AS off FROM runs WHERE id = 1`);
    world.check(!off, NO_SILENCE, () => "the run's totals are not those of its tasks");
    this.#silentSinceMs = undefined;
  }

  get isComplete() {
    return [...expectedStates(world.scenario)].every(([id, state]) => taskOf(id)?.state === state);
  }

  isLate(isSo, what) {
    world.check(!isSo, COMPLETION, () => what);
  }

  /** Long after the last command. */
  settled() {
    const left = world.jobs.filter(({ state }) => state !== 'ended');
    world.check(left.length === 0, NOTHING_LEFT, () => `${left.map(({ pilot }) => pilot)} never ended`);
    const litter = ['/work', '/work/out']
      .flatMap((folder) => (fs.existsSync(folder) ? fs.readdirSync(folder) : []))
      .filter((name) => !/^(?:tasks.jsonl|data|all(?:.incomplete)?|out|t\d+)$/.test(name));
    world.check(litter.length === 0, NOTHING_LEFT, () => `the working folder has ${litter.join()}`);
    for (const { verdict, count } of select('SELECT verdict, count(*) AS count FROM attempts GROUP BY verdict'))
      world.counts[`${verdict}Attempt`] = count;
  }
}
