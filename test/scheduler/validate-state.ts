// Recomputes every counter, index and cross-reference that the scheduler keeps by hand, and throws at the first that is off.
// The sources of truth are each worker's `held`, each run's `tasks` and queues, and the pool's `pilots`.
import { isWithin, RESOURCES, SLACK } from '../../src/model/wants.ts';
import { precedes } from '../../src/scheduler/lines.ts';
import { isLight } from '../../src/scheduler/resources.ts';
import { takesTasks } from '../../src/scheduler/state.ts';

export function validateState(state) {
  validatePilots(state);
  for (const [id, worker] of state.workers) validateWorker(state, id, worker);
  validateIndexes(state);
  for (const [id, run] of state.runs) validateRun(state, id, run);
}

function nameOf(subject) {
  if (subject.attemptId !== undefined) return `attempt ${subject.attemptId}`;
  if (subject.task !== undefined) return `task ${subject.task} of run ${subject.run.id}`;
  if (subject.ready) return `a line of run ${subject.run.id}`;
  if (subject.policy) return `run ${subject.id}`;
  return subject.pilot ? `worker ${subject.id}` : `pilot ${subject.record.id}`;
}

function check(holds, subject, fault) {
  if (!holds) throw new Error(`${nameOf(subject)}: ${fault}`);
}

function checkCount(subject, field, kept, actual) {
  if (kept !== actual) check(false, subject, `${field} is ${kept}, but should be ${actual}`);
}

function count(items, matches) {
  let found = 0;
  for (const item of items) if (matches(item)) found++;
  return found;
}

const increment = (counts, key) => counts.set(key, (counts.get(key) ?? 0) + 1);
const hasWorker = (state, worker) => state.workers.get(worker.id) === worker;
const hasPilot = (state, pilot) => state.pilots.get(pilot.record.id) === pilot;

function validatePilots(state) {
  for (const [id, pilot] of state.pilots) {
    const { record, site } = pilot;
    check(record.id === id, pilot, 'state.pilots has it under another id');
    check(record.state !== 'ended', pilot, 'it has ended, but is in state.pilots');
    check(state.sites.get(record.site) === site && site.pilots.has(pilot), pilot, 'its site does not list it');
    check(pilot.place.host === record.host, pilot, 'its place is another host');
    check(record.state !== 'submitting' || site.submitting.includes(id), pilot, 'site.submitting lacks it');
    check(record.state !== 'ending' || pilot.cancelAtMs !== null, pilot, 'it is ending, but will never be cancelled');
    for (const worker of pilot.workers)
      check(worker.pilot === pilot && hasWorker(state, worker), worker, 'pilot.workers has it wrongly');
  }
  for (const site of state.sites.values())
    for (const pilot of site.pilots)
      check(pilot.site === site && hasPilot(state, pilot), pilot, 'site.pilots has it wrongly');
  for (const pilot of state.dismissed)
    check(hasPilot(state, pilot) && pilot.record.state === 'ending', pilot, 'state.dismissed has it wrongly');
}

function validateWorker(state, id, worker) {
  const { held, pilot, slots, keptFor, record } = worker;
  check(worker.id === id, worker, 'state.workers has it under another id');
  check(hasPilot(state, pilot) && pilot.workers.includes(worker), worker, 'its pilot is gone, or does not list it');
  check(!worker.lost || held.size === 0, worker, 'it is lost, but holds attempts');
  check(!worker.alone || held.size > 0, worker, 'alone is set, but it holds nothing');
  check(held.size <= slots || state.stocked.has(worker), worker, 'it has a queue, but state.stocked lacks it');
  const hasFreeSlot = held.size < slots && takesTasks(worker);
  check(!hasFreeSlot || state.roomy.has(worker), worker, 'it has a free slot, but state.roomy lacks it');
  check(!keptFor || keptFor.keepers.has(worker), worker, 'the line that it is kept for does not list it');
  check(record.disproved <= record.streak, worker, 'more of its failures are disproved than it had');

  const used = { cpus: 0, memoryBytes: 0, gpus: 0 };
  const byRun = new Map();
  for (const [attemptId, attempt] of held) {
    validateHeldAttempt(state, worker, attemptId, attempt);
    for (const what of RESOURCES) used[what] += attempt.needs[what];
    increment(byRun, attempt.task.run);
  }
  // Fractions of a CPU add up with rounding errors.
  for (const what of RESOURCES)
    if (!(Math.abs(worker.used[what] - used[what]) <= SLACK))
      checkCount(worker, `used.${what}`, worker.used[what], used[what]);
  const heavy = count(held.values(), ({ needs }) => !isLight(worker, needs));
  checkCount(worker, 'heavy', worker.heavy, heavy);
  for (const [run, attempts] of byRun) checkCount(worker, 'a count in heldOf', worker.heldOf.get(run), attempts);
  checkCount(worker, 'heldOf.size', worker.heldOf.size, byRun.size);
  for (const [index, lane] of worker.lanes.entries()) {
    check(lane.worker === worker && lane.slot === index + 1, worker, 'one of its lanes is out of place');
    const inLane = count(held.values(), (attempt) => attempt.lane === lane);
    checkCount(worker, "a lane's held", lane.held, inLane);
  }
}

function validateHeldAttempt(state, worker, attemptId, attempt) {
  const { task, lane } = attempt;
  check(attempt.attemptId === attemptId && attempt.worker === worker, attempt, 'worker.held has it wrongly');
  check(state.attempts.get(attemptId) === attempt, attempt, 'it is held, but state.attempts lacks it');
  check(!attempt.givenUp, attempt, 'it was given up, but is still held');
  check(!lane || worker.lanes.includes(lane), attempt, "its lane is another worker's");
  check(attempt.number <= task.attempts, attempt, 'its task has not counted it');
  check(count(task.live, (other) => other === attempt) === 1, attempt, 'task.live does not have it exactly once');
  check(state.runs.get(task.run.id) === task.run, attempt, 'it is held, but its run has ended');
  check(task.settled || task.run.tasks.get(task.task) === task, task, 'it is handed out, but run.tasks lacks it');
  // A task that has its outcome is in no run's `tasks`, and can be reached only from here.
  validateLiveAttempts(state, task);
}

function validateLiveAttempts(state, task) {
  for (const attempt of task.live) {
    const isHeld = hasWorker(state, attempt.worker) && attempt.worker.held.get(attempt.attemptId) === attempt;
    check(attempt.task === task && isHeld, attempt, 'task.live has it, but no worker holds it for that task');
  }
}

function validateIndexes(state) {
  for (const [attemptId, attempt] of state.attempts) {
    const { worker, givenUp } = attempt;
    check(attempt.attemptId === attemptId, attempt, 'state.attempts has it under another id');
    check(attemptId < state.nextAttemptId, attempt, 'its id will be given out again');
    check(hasWorker(state, worker), attempt, 'its worker is gone, but state.attempts has it');
    const isListed = givenUp ? worker.late.includes(attemptId) : worker.held.get(attemptId) === attempt;
    check(isListed, attempt, 'state.attempts has it, but its worker does not');
  }
  for (const worker of state.roomy)
    check(hasWorker(state, worker) && !worker.lost, worker, 'it is gone or lost, but state.roomy has it');
  for (const worker of state.stocked) check(hasWorker(state, worker), worker, 'it is gone, but state.stocked has it');
  // A key's home may be on a worker that is gone.
  for (const homes of Object.values(state.homes))
    for (const lane of homes.values())
      check(lane.worker.lanes[lane.slot - 1] === lane, lane.worker, 'state.homes has a lane that it lacks');
}

function validateRun(state, id, run) {
  check(run.id === id, run, 'state.runs has it under another id');
  check(run.lastAttemptId < state.nextAttemptId, run, 'lastAttemptId has not been given out');
  check(!run.exhausted || !run.inputOpen, run, 'it is exhausted, but its input is open');
  const live = count(state.attempts.values(), ({ task, givenUp }) => task.run === run && !givenUp);
  checkCount(run, 'liveAttempts', run.liveAttempts, live);
  for (const worker of run.workedOn) check(hasWorker(state, worker), worker, 'it is gone, but run.workedOn has it');
  for (const worker of run.blocked.keys())
    check(hasWorker(state, worker), worker, 'it is gone, but run.blocked has it');

  const waiting = new Set();
  const noteWaiting = (task) => {
    check(run.tasks.get(task.task) === task, task, 'it waits, but run.tasks lacks it');
    check(!waiting.has(task), task, 'it waits in two places');
    waiting.add(task);
  };
  const delayed = new Map();
  let lastDueAtMs = -Infinity;
  for (const { task, dueAtMs } of itemsOf(run.delayed)) {
    noteWaiting(task);
    check(dueAtMs >= lastDueAtMs, task, 'it is out of order in run.delayed');
    lastDueAtMs = dueAtMs;
    increment(delayed, task.line);
  }
  const lines = new Set(run.lines.values());
  for (const line of lines) {
    check(line.run === run, line, "it is among another run's lines");
    checkCount(line, 'delayed', line.delayed, delayed.get(line) ?? 0);
    validateLine(state, line, noteWaiting);
  }

  // A task that was skipped stays among the dependants of its other parents.
  const parents = new Map();
  for (const { tasks } of run.dependants?.values() ?? []) {
    for (const task of tasks) {
      check(task.settled || run.tasks.get(task.task) === task, task, 'it is blocked, but run.tasks lacks it');
      increment(parents, task);
    }
  }
  let blocked = 0;
  for (const [number, task] of run.tasks) {
    check(task.task === number && task.run === run, task, 'run.tasks has it wrongly');
    check(!task.settled, task, 'it has its outcome, but run.tasks has it');
    check(lines.has(task.line), task, "its line is not one of its run's");
    check(task.confirmed || task.live.length > 0, task, 'it is unconfirmed, but no worker holds it');
    checkCount(task, 'unmet', task.unmet, parents.get(task) ?? 0);
    validateLiveAttempts(state, task);
    const places = Number(task.unmet > 0) + Number(waiting.has(task)) + Number(task.live.length > 0);
    check(places > 0, task, 'it is not blocked, waiting or handed out, and so will never run');
    check(places < 2, task, 'it is more than one of blocked, waiting and handed out');
    if (task.unmet > 0) blocked++;
  }
  checkCount(run, 'blockedCount', run.blockedCount, blocked);
}

function validateLine(state, line, noteWaiting) {
  const { ready, choosy, homed } = line;
  const validateQueue = (queue) => {
    const tasks = itemsOf(queue);
    for (const task of tasks) {
      noteWaiting(task);
      check(task.line === line, task, 'it waits in another line than its own');
      check(line.latest?.run === line.run, line, 'it has tasks, but no latest');
      check(isWithin(task.needs, line.widest), task, 'it needs more than line.widest');
      check(isWithin(line.narrowest, task.needs), task, 'it needs less than line.narrowest');
      const hasConditions = task.losses > 0 || task.needsMs > 0 || task.failedOn.length > 0;
      check(hasConditions === (queue === choosy), task, 'it is in the wrong queue of its line');
    }
    return tasks;
  };
  validateQueue(choosy);
  const tasks = validateQueue(ready);
  // Only a line of tasks with priorities is kept in order.
  if (tasks[0]?.terms?.priority)
    for (const task of tasks) check(!precedes(task, tasks[0]), task, 'it should be at the head of its line');
  let homedCount = 0;
  for (const queue of homed.values()) homedCount += validateQueue(queue).length;
  checkCount(line, 'homedCount', line.homedCount, homedCount);
  check(homedCount === 0 || line.run.hasAffinity, line, 'tasks wait for their slots, but hasAffinity is not set');
  for (const worker of line.keepers)
    check(hasWorker(state, worker) && worker.keptFor === line, worker, 'line.keepers has it wrongly');
}

function itemsOf(queue) {
  const items = [];
  for (let index = 0; index < queue.length; index++) items.push(queue.at(index));
  return items;
}
