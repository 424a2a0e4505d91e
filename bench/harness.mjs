// Times whole processes, in interleaved rounds, and checks what each one printed.
import assert from 'node:assert/strict';
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';

const ROUNDS = Number(process.env.BENCH_ROUNDS ?? 3);

export const folder = mkdtempSync(join(tmpdir(), 'drover-bench-'));
process.on('exit', () => rmSync(folder, { recursive: true, force: true }));

const env = {
  ...process.env,
  DROVER: fileURLToPath(new URL('../dist/drover.cjs', import.meta.url)),
  DROVER_HOME: join(folder, 'home'),
  DROVER_BIND: '127.0.0.1',
  PARALLEL_HOME: join(folder, 'parallel'),
};

/** A word of shell text. */
export const program = (name) => `'${fileURLToPath(new URL(`programs/${name}`, import.meta.url))}'`;

export function works(script) {
  return spawnSync('bash', ['-c', script], { env, stdio: 'ignore' }).status === 0;
}

/** Runs bash text in which `drover` is the built command. `watch` is called with the process as it starts. */
export async function timed(script, watch) {
  const startedAt = performance.now();
  const child = spawn('bash', ['-eo', 'pipefail', '-c', `drover() { "$DROVER" "$@"; }; ${script}`], {
    cwd: folder,
    env,
    stdio: ['ignore', 'pipe', 'inherit'],
  });
  watch?.(child);
  const chunks = [];
  child.stdout.on('data', (chunk) => chunks.push(chunk));
  const [status] = await once(child, 'close');
  if (status !== 0) throw new Error(`status ${status} from: ${script}`);
  return { seconds: (performance.now() - startedAt) / 1000, stdout: Buffer.concat(chunks).toString() };
}

/** The median seconds of each contender, which is `{ script, check(stdout) }`. */
export async function race(contenders, rounds = ROUNDS) {
  const times = contenders.map(() => []);
  for (let round = 0; round < rounds; round++) {
    for (const [index, { script, check }] of contenders.entries()) {
      const { seconds, stdout } = await timed(script);
      await check?.(stdout);
      times[index].push(seconds);
    }
  }
  return times.map(median);
}

export const median = (numbers) => numbers.toSorted((a, b) => a - b)[Math.floor(numbers.length / 2)];

const rate = (count, seconds) => `${Math.round(count / seconds).toLocaleString('en')}/s`;

/** What a case returns: what Drover and its peer did, the figure that the target is about, and whether it is met. */
export function ratio(name, [count, seconds], [peerCount, peerSeconds], target) {
  const times = count / seconds / (peerCount / peerSeconds);
  return {
    drover: rate(count, seconds),
    peer: `${name} ${rate(peerCount, peerSeconds)}`,
    figure: `${times.toFixed(2)} times`,
    target: `at least ${target}`,
    met: times >= target,
  };
}

export const allDone = (count) => async () => {
  const { tasks } = JSON.parse((await timed('drover status --json')).stdout);
  assert.equal(tasks.done, count);
};

/** The highest peak of resident memory, in MB, among all processes that the script starts. */
export async function peakMemory(script, check) {
  const mark = `BENCH_MARK=${folder}`;
  let peak = 0;
  const polling = setInterval(() => {
    for (const pid of readdirSync('/proc').filter((name) => /^\d+$/.test(name))) {
      try {
        if (!readFileSync(`/proc/${pid}/environ`, 'latin1').includes(mark)) continue;
        const kib = /VmHWM:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'latin1'))?.[1] ?? 0;
        peak = Math.max(peak, (Number(kib) * 1024) / 1e6);
      } catch {
        // It has just ended.
      }
    }
  }, 100);
  const { seconds, stdout } = await timed(`export ${mark}; ${script}`).finally(() => clearInterval(polling));
  check(stdout);
  return { peak, text: `${Math.round(peak)} MB in ${seconds.toFixed(0)} s` };
}
