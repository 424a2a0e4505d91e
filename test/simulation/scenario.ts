// What a seed stands for: tasks, options, sites, and which faults there are.
import { world } from './world.ts';

/** The most that each fault's chance can be: for each message, call or pilot or, from `workerDeath` on, each second. */
export const FAULTS = {
  lostMessage: 0.03,
  lateMessage: 0.05,
  repeatedMessage: 0.2,
  refusedSubmission: 0.5,
  unclearSubmission: 0.5,
  slowSubmission: 0.5,
  vanishedJob: 0.4,
  longQueue: 0.5,
  failedStart: 0.3,
  failedListing: 0.5,
  wrongListing: 0.4,
  failedCancel: 0.5,
  clockSkew: 1,
  workerDeath: 0.15,
  workerStall: 0.15,
  preemption: 0.15,
  coordinatorCrash: 0.4,
  coordinatorStall: 0.08,
  interrupt: 0.08,
  stranger: 0.3,
};

/** What the user may change between two commands. */
export const EDITS = ['editedInput', 'deletedOutput', 'changedCommand', 'addedParent', 'redo'];

const ODD_TEXTS = ['plain', "it's $(odd) `so`", 'two\nlines', '"{}" {1} \\', 'é 漢 🙂', '-n', ' '];

function partsOf(retries, hasReturns) {
  const { random } = world;
  const typicalMs = random.pick([3, 40, 600, 4000]);
  const [afterShare, sizedShare, longShare] = [0.3, 0.25, 0.15].map((share) => (random.chance(0.5) ? share : 0));
  const count = Math.round(random.between(2, typicalMs < 100 ? 90 : 40));
  return Array.from({ length: count }, (_, index) => {
    const id = `t${index + 1}`;
    const line = { id, command: ['echo', random.pick(ODD_TEXTS), `data/${id}`] };
    if (random.chance(0.5)) Object.assign(line, { in: `data/${id}` }, hasReturns && { out: `out/${id}` });
    if (index > 0 && random.chance(afterShare))
      line.after = [...new Set([1, 2].map(() => `t${random.whole(1, index)}`))];
    if (random.chance(sizedShare))
      Object.assign(line, random.pick([{ cpus: 2 }, { gpus: 1 }, { gpus: 2 }, { priority: 1 }]));
    const steps = random.chance(longShare) ? random.whole(2, 8) : 1;
    return {
      line,
      steps,
      stepMs: Math.min(2500, steps > 1 ? random.between(200, 2500) : typicalMs * random.logNormal(1)),
      suspendsAt: random.chance(0.3) ? random.whole(1, steps) : 0,
      failuresLeft: random.chance(0.015) ? Infinity : random.chance(0.15) ? random.whole(0, retries) : 0,
      padding: random.chance(0.1) ? random.pick([200, 40_000]) : 0,
    };
  });
}

function whereOf() {
  const { random } = world;
  const site = (type) => ({
    type,
    source: 'drover.toml',
    workers: type === 'local' ? 1 : random.whole(1, 4),
    ...(type !== 'local' && { walltimeMs: random.pick([30_000, 60_000, 3_600_000]) }),
    ...(random.chance(0.5) && { slots: { perCpu: 0, plus: random.whole(2, 4) } }),
  });
  const sites = { first: site(random.chance(0.85) ? 'slurm' : 'local'), second: site(random.pick(['lsf', 'local'])) };
  return {
    sites,
    ...random.pick([{ on: ['first'] }, { on: ['first', 'second'] }, { on: ['first'], fallback: ['second'] }]),
    fallbackAfterMs: 8000,
    heartbeatTimeoutMs: random.pick([5000, 15_000]),
    orphanTimeoutMs: random.pick([20_000, 90_000]),
    idleTimeoutMs: random.pick([2000, 30_000]),
  };
}

export function newScenario() {
  const { random } = world;
  const retries = random.whole(0, 2);
  const hasReturns = random.chance(0.15);
  const parts = partsOf(retries, hasReturns);
  const waitMs = random.between(10, 5000);
  const faultShare = random.pick([0.3, 0.6, 0.9]);
  const faults = Object.entries(FAULTS).map(([name, most]) => [
    name,
    random.chance(faultShare) ? random.between(most / 5, most) : 0,
  ]);
  return {
    parts: new Map(parts.map((part) => [part.line.id, part])),
    where: whereOf(),
    limits: { retries, retryDelayMs: random.pick([0, 0, 1500]), speculate: random.chance(0.4) },
    deadline: random.chance(0.15) ? { ms: random.between(20_000, 200_000) } : {},
    reduce: random.chance(0.4) ? { command: 'cat {inputs} > {output}', to: '/work/all' } : {},
    returns: hasReturns ? ['out/{}'] : [],
    edits: random.pick([0, 0, 1, 3]),
    keepOrder: random.chance(0.5),
    machine: { cpus: 4, gpus: 2 },
    slowShare: random.pick([0, 0.3]),
    faults: Object.fromEntries(faults),
    calmAtMs: random.between(15_000, 150_000),
    queueWaitMs: () => waitMs * random.logNormal(1),
    /** Each attempt prints something of its own, with bytes that are no text. */
    outputOf: ({ line, padding }, attemptId) =>
      Buffer.concat([
        Buffer.from(`${line.id} ${attemptId} ${line.command[1]}`),
        Buffer.alloc(padding + 2, 'ff00c3', 'hex'),
      ]),
  };
}

/** How each task must end once faults have stopped, by its id. */
export function expectedStates({ parts }) {
  const states = new Map();
  for (const [id, { line, failuresLeft }] of parts) {
    const isBlocked = line.after?.some((parent) => states.get(parent) !== 'done');
    states.set(id, isBlocked ? 'skipped' : failuresLeft === Infinity ? 'failed' : 'done');
  }
  return states;
}
