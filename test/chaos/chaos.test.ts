// `npm run chaos` runs these at full size. CHAOS_SEED chooses other faults; their timing is the machine's.
import Libsql from 'libsql';
import { expect } from 'vitest';
import { gate, numbers, test } from '../support/box.ts';
import { Chaos, markOf } from './chaos.ts';

const { CHAOS_SEED = 1, CHAOS_TASKS = 3000, CHAOS_KILLS = 10 } = process.env;
const [SEED, TASKS, KILLS] = [CHAOS_SEED, CHAOS_TASKS, CHAOS_KILLS].map(Number);
const OPTIONS = { timeout: 600_000 + 15_000 * KILLS };

/** Each task prints its number, its square, and something that no other execution prints. */
async function expectPromisesKept(box, { printed, counts }, tasks) {
  const firsts = new Map();
  for (const [epoch, results] of printed.entries()) {
    const own = results.map((result) => /\d+/.exec(result)[0]);
    expect(new Set(own).size, 'a task was printed twice').toBe(own.length);
    for (const [at, task] of own.entries()) if (!firsts.has(task)) firsts.set(task, { epoch, result: results[at] });
    expect(
      results.filter((result, at) => result !== firsts.get(own[at]).result),
      'an outcome changed',
    ).toEqual([]);
  }
  expect(printed.at(-1)).toHaveLength(tasks);
  expect(numbers(tasks).filter((task) => !firsts.get(task).result.includes(`${task} ${task * task} `))).toEqual([]);
  const began = box.lines('began').map((line) => line.trim().split(/ +/));
  expect(
    began.filter(([task, mark]) => !(Number(mark) <= markOf(firsts.get(task).epoch))),
    'handed out after it was stored',
  ).toEqual([]);

  await box.untilNoProcesses();
  expect(await box.jobs('PD,R,CF')).toEqual([]);
  await box.out('cp home/runs/n/pool.*.db copy.db');
  const successes = "SELECT count(*) AS count FROM attempts WHERE verdict = 'done'";
  expect(new Libsql(box.path('copy.db')).prepare(successes).get().count).toBe(tasks);
  console.log(JSON.stringify({ tasks, executions: began.length, coordinators: printed.length, ...counts }));
}

test('calls of a function, through kills, stalls, partitions and restarts of Redis', OPTIONS, async ({ box }) => {
  box.write(
    'square.mjs',
    `import { appendFileSync, existsSync } from 'node:fs';
    import { setTimeout as sleep } from 'node:timers/promises';
    export default async (n) => {
      appendFileSync('began', String(n).padEnd(9) + process.env.DROVER_CPUS.padEnd(6) + '\\n');
      do await sleep(3);
      while (n == ${TASKS} && !existsSync('calm'));
      return [n, n * n, process.pid, Date.now()].join(' ');
    };`,
  );
  const chaos = await Chaos.prepare(box, SEED);
  await chaos.run('--function square.mjs', {
    tasks: TASKS,
    kills: KILLS,
    victims: ['runner', 'worker', 'coordinator'],
  });
  await expectPromisesKept(box, chaos, TASKS);
});

test('commands in containers, through the same', OPTIONS, async ({ box }) => {
  box.needs('docker');
  const [tasks, kills] = [TASKS / 20, Math.max(3, KILLS / 10)];
  const command = `printf "%-9s%-6s\\n" {} $DROVER_CPUS >> began; sleep 0.03; [ {} != ${tasks} ] || ${gate('calm')}
    echo {} $(({} * {})) $(cat /proc/sys/kernel/random/uuid)`;
  const chaos = await Chaos.prepare(box, SEED);
  const container = '--container "$TESTBED_DOCKER_IMAGE" --container-arg=--label=box=$TEST_BOX';
  await chaos.run(`${container} '${command}'`, { tasks, kills, victims: ['worker', 'coordinator'] });
  await expectPromisesKept(box, chaos, tasks);
  expect(await box.out('docker ps -aq --filter label=box=$TEST_BOX')).toBe('');
});
