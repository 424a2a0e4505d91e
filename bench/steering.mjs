// The case for steering: how long a change to a live run takes, and whether the size of the run matters.
import assert from 'node:assert/strict';
import { median, timed } from './harness.mjs';

const ADDED = 1000;

/** Each time is that of the whole command, which returns once the run has taken the change up. */
async function steerRunOf(count) {
  const name = `steered-${count}`;
  const status = async () => JSON.parse((await timed(`drover status --json ${name}`)).stdout);
  await timed(`drover run --detach --name ${name} -j2 --key '{}' --range 1-${count} 'sleep 600 # {}'`);
  while (!(await status()).inputComplete);
  const times = {};
  for (let round = 0; round < 5; round++) {
    const first = count + round * ADDED + 1;
    const changes = {
      add: `add ${name} --range ${first}-${first + ADDED - 1}`,
      cancel: `cancel ${name} --task ${count - round}`,
      redo: `redo ${name} --task ${count - round}`,
      set: `set ${name} --retries ${round + 1}`,
      pause: `pause ${name}`,
      resume: `resume ${name}`,
    };
    for (const [kind, words] of Object.entries(changes))
      (times[kind] ??= []).push((await timed(`drover ${words}`)).seconds);
  }
  assert.deepEqual((await status()).tasks, {
    total: count + 5 * ADDED,
    running: 2,
    waiting: count + 5 * ADDED - 2,
    done: 0,
    failed: 0,
    cancelled: 0,
    skipped: 0,
  });
  await timed(`drover cancel ${name}; drover clean ${name}`);
  return { add: median(times.add), slowest: Math.max(...Object.values(times).map(median)) };
}

async function steer() {
  const [small, large] = [await steerRunOf(1000), await steerRunOf(1e6)];
  const words = ({ add, slowest }) => `adding 1,000 ${add.toFixed(2)} s, the slowest change ${slowest.toFixed(2)} s`;
  return {
    drover: `a million tasks: ${words(large)}`,
    peer: `a thousand: ${words(small)}`,
    figure: `${(large.add / small.add).toFixed(2)} times as long`,
    target: 'at most 1.5 times, and 2 s',
    met: large.add <= 1.5 * small.add && large.slowest <= 2,
  };
}

export const STEERING_CASES = { steer };
