// One seed, from the first command until long after the last. `bundle.mjs` puts the stand-ins under the real code.
import { Checkers } from './checkers.ts';
import { Edits } from './edits.ts';
import { newScenario } from './scenario.ts';
import { emptyDisk } from './stand-ins/disk.ts';
import { emptyStore, select } from './stand-ins/libsql.ts';
import { dial } from './stand-ins/network.ts';
import { User } from './user.ts';
import { Process, world } from './world.ts';

const PATIENCE_MS = 3_600_000;
/** Longer than any job is queued, and any worker waits for a coordinator. */
const SETTLING_MS = 600_000;

/** As a pilot, with a key of its own making, with another's, or with that pilot's own once it has ended. */
function intrude() {
  const { random, jobs, ports, keys } = world;
  const [{ pilot: name }, { pilot: other }] = [random.pick(jobs), random.pick(jobs)];
  const hasEnded = select("SELECT 1 FROM pilots WHERE id = ? AND state = 'ended'", name).length > 0;
  const key = (hasEnded ? keys.get(name) : other !== name && keys.get(other)) || '00';
  new Process('a stranger').after(0, () => dial({ name, key, port: ports.length }, 1000).catch(() => {}));
}

function misbehave({ command }) {
  const { random, nowMs } = world;
  const job = random.pick(world.jobs.filter(({ state }) => state === 'running'));
  const stall = (process) => {
    process.stalledUntilMs = Math.max(process.stalledUntilMs, nowMs + random.between(500, 40_000));
    world.note(`${process.name} stalls until ${process.stalledUntilMs / 1000}`);
  };
  if (job && world.strikes('workerDeath')) job.process.end('dies');
  if (job && world.strikes('workerStall')) stall(job.process);
  if (job && world.strikes('preemption')) job.stop();
  if (job && world.strikes('stranger')) intrude();
  if (!command.isAlive) return;
  if (world.strikes('coordinatorCrash')) command.fuse = Math.floor(random.between(1, 60)) - 1;
  if (world.strikes('coordinatorStall')) stall(command);
  if (world.strikes('interrupt')) command.interrupt?.();
}

function begin() {
  const { outside, random } = world;
  const scenario = newScenario();
  const [checkers, disk] = [new Checkers(), emptyDisk()];
  const { faults, parts, calmAtMs } = scenario;
  Object.assign(world, { scenario, checkers, faults, jobs: [], ports: [], denials: new Map(), keys: new Map() });
  world.tickMs = random.chance(0.1) ? 100 : 500;
  world.print?.(JSON.stringify({ ...scenario, parts: [...parts.values()] }));
  emptyStore();
  disk.mkdirSync('/work');
  disk.mkdirSync('/config/drover', { recursive: true });
  disk.writeFileSync('/config/drover/drover.toml', scenario.config);
  disk.mkdirSync('/dist');
  disk.writeFileSync('/dist/worker.cjs', '');
  world.edits = new Edits();
  const impatience = outside.after(calmAtMs + PATIENCE_MS, () =>
    checkers.isLate(true, 'it still goes on after an hour'),
  );
  const user = new User(() => {
    impatience.action = undefined;
    outside.after(SETTLING_MS, () => {
      checkers.settled();
      world.isOver = true;
    });
  });
  for (let atMs = 0; atMs < calmAtMs; atMs += 1000)
    outside.after(Math.min(calmAtMs, atMs + 1000 * random.uniform()), () => misbehave(user));
  outside.after(calmAtMs, () => {
    world.note('faults stop');
    world.faults = {};
    user.command.fuse = Infinity;
  });
}

/** `trace` is a hash of all that happened. */
export async function simulate(seed, print) {
  const blame = (error) => world.blame(error);
  Object.assign(process.env, { DROVER_HOME: '/drover', XDG_CONFIG_HOME: '/config' });
  process.on('unhandledRejection', blame).on('uncaughtException', blame);
  world.reset(seed);
  world.print = print;
  begin();
  await world.run();
  process.off('unhandledRejection', blame).off('uncaughtException', blame);
  const { violation, counts, events, trace } = world;
  return { seed, checker: violation?.checker, message: violation?.message, counts, events, trace: trace.digest('hex') };
}
