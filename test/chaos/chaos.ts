// Real processes under real faults. The coordinator and the workers are in network namespaces, and meet at a Redis.
import { spawnSync } from 'node:child_process';
import { statSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { lines, until } from '../support/box.ts';
import { hubWithRedis } from '../support/pools.ts';
import { randomOf } from '../support/random.ts';

const [COORDINATOR, WORKERS] = [1, 2];
/** Each execution adds a line of this length to `began`. */
const LINE_BYTES = 16;
const PATTERNS = {
  runner: /^\S*node .*runner/,
  worker: /^\S*node \S*worker\S*\.cjs (?!--reap)/,
  coordinator: /^node \S*drover run/,
};

function signal(pid, name) {
  return spawnSync('kill', ['-s', name, String(pid)]).status === 0;
}

export const markOf = (epoch) => (9000 + epoch) / 10_000;

export class Chaos {
  /** What each coordinator printed, as whole lines. */
  printed = [];
  counts = {};
  #healed = Promise.resolve();
  #isOver = false;

  static async prepare(box, seed) {
    for (const need of ['slurm', 'nftables']) box.needs(need);
    const { inside, redis } = await hubWithRedis(box, 2);
    box.write('node', `#!/bin/sh\nexec ${inside(WORKERS)} ${process.execPath} "$@"\n`, 0o755);
    for (const name of ['sbatch', 'squeue', 'scancel', 'scontrol', 'sacct'])
      box.standIn(name, `PATH=\${PATH#*:} exec nsenter --net=/proc/${process.pid}/ns/net ${name} "$@"`);
    return Object.assign(new Chaos(), { box, inside, redis, random: randomOf(seed) });
  }

  /** Repeats the line until it succeeds. Its last task must wait for the file `calm`. */
  async run(words, { tasks, kills, victims }) {
    const { box, inside, redis } = this;
    const where = `--on slurm,local --workers 1 -j2 --node ${box.path('node')} --connect ${redis.url}`;
    const patience = '--retries 100 --heartbeat-timeout 3s --orphan-timeout 30s';
    // Each coordinator marks the tasks that it hands out by their CPUs, since a changed variable would run them all again.
    const line = `exec ${inside(COORDINATOR)} drover run --name n --cpus $MARK ${where} ${patience} --range 1-${tasks} ${words}`;
    const faults = this.#strike(tasks, kills, victims);
    faults.catch(() => {}); // It is awaited below.
    try {
      for (let status; status !== 0; ) {
        if (this.printed.length > 2 * kills + 10) throw new Error('it has been started too often');
        const ended = await box.sh(`MARK=${markOf(this.printed.length)}; ${line}`);
        this.printed.push(lines(ended.stdout.replace(/[^\n]*$/, '')));
        ({ status } = ended);
        if (status === 2 || /a bug in Drover|^ {4}at .*cli\.cjs/m.test(ended.stderr)) throw new Error(ended.stderr);
        if (status !== null) this.#count(`exit ${status}`);
      }
    } finally {
      this.#isOver = true;
    }
    await faults;
  }

  #count(what) {
    this.counts[what] = (this.counts[what] ?? 0) + 1;
  }

  /** Only a process that came from this box. `which` is drawn beforehand, so that waiting draws nothing. */
  #find(kind, which) {
    return until(() => {
      const all = this.box.processes().filter(({ command }) => PATTERNS[kind].test(command));
      return this.#isOver || all[Math.floor(which * all.length)];
    });
  }

  /** The faults are spread over the work, and not over time, so that all of them land on any machine. */
  async #strike(tasks, kills, victims) {
    const { box, random } = this;
    const began = () => (statSync(box.path('began'), { throwIfNoEntry: false })?.size ?? 0) / LINE_BYTES;
    const others = [() => this.#stall(), () => this.#partition(), () => this.#restartRedis()];
    for (let kill = 0; kill < kills && !this.#isOver; kill++) {
      const due = (0.95 * tasks * (kill + random.uniform())) / kills;
      await until(() => this.#isOver || began() >= due);
      if (kill % 4 === 1) await others[(kill >> 2) % 3]();
      const [kind, which] = [random.pick(victims), random.uniform()];
      while (!this.#isOver && !signal((await this.#find(kind, which)).pid, 'KILL'));
      this.#count(`${kind} killed`);
    }
    await this.#healed;
    box.write('calm');
  }

  /** Other faults strike meanwhile. */
  #healLater(what, heal) {
    this.#count(what);
    const healing = sleep(this.random.between(300, 8000)).then(heal);
    this.#healed = this.#healed.then(() => healing);
  }

  async #stall() {
    const { pid } = await this.#find(this.random.pick(['worker', 'coordinator']), this.random.uniform());
    const isStillOurs = () => this.box.processes().some((other) => other.pid === pid);
    signal(pid, 'STOP');
    this.#healLater('stall', () => isStillOurs() && signal(pid, 'CONT'));
  }

  async #partition() {
    const nft = (script) => this.box.out(`${this.inside(0)} nft -f -`, script);
    const [table, party] = [`ip cut${this.counts.partition ?? 0}`, this.random.pick([COORDINATOR, WORKERS])];
    // One way or both.
    const outward = this.random.chance(0.5) ? `ip daddr 10.99.${party}.2 drop;` : '';
    await nft(`table ${table} {
      chain in { type filter hook input priority 0; ip saddr 10.99.${party}.2 drop; }
      chain out { type filter hook output priority 0; ${outward} }
    }`);
    this.#healLater('partition', () => nft(`delete table ${table}`));
  }

  async #restartRedis() {
    await this.redis.stop();
    await sleep(this.random.between(100, 3000));
    await this.redis.start();
    this.#count('Redis restart');
  }
}
