// The cases for very many tasks, and very many workers.
import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { allDone, folder, program, timed } from './harness.mjs';

const NO_PROC = { skipped: 'it needs /proc' };
const coordinatorOf = async (run) => JSON.parse((await timed(`drover status --json ${run}`)).stdout).coordinator.pid;

function cpuSecondsOf(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, 'latin1').split(') ')[1].split(' ');
  return (Number(fields[11]) + Number(fields[12])) / 100;
}

/** The coordinator's own peak, which it writes as it exits. */
async function callsOf(count) {
  const peak = `data:text/javascript,import fs from 'fs'; process.on('exit', () => fs.writeFileSync('peak', String(process.resourceUsage().maxRSS)))`;
  const { seconds, stdout } = await timed(`node --import "${peak}" "$DROVER" run -j2 --name calls --range 1-${count} \\
    --function ${program('identity.mjs')} | awk '{ sum += $1 } END { printf "%.0f", sum }'`);
  assert.equal(Number(stdout), (count * (count + 1)) / 2);
  await allDone(count)();
  const facts = {
    microseconds: (1e6 * seconds) / count,
    megabytes: (1024 * Number(readFileSync(join(folder, 'peak'), 'utf8'))) / 1e6,
    files: Number((await timed('find home/runs/calls -type f | wc -l')).stdout),
    status: (await timed('drover status calls')).seconds,
    resume: (await timed('drover resume calls 2>/dev/null | head -n 1 || :')).seconds,
  };
  await timed('drover clean calls');
  return facts;
}

async function scale() {
  const [one, ten] = [await callsOf(1e6), await callsOf(1e7)];
  const words = ({ microseconds, megabytes, files, status, resume }) =>
    `${microseconds.toFixed(1)} µs a task, ${Math.round(megabytes)} MB, ${files} files; status ${status.toFixed(2)} s, resume ${resume.toFixed(2)} s`;
  const [time, memory] = [ten.microseconds / one.microseconds, ten.megabytes / one.megabytes];
  return {
    drover: `ten million: ${words(ten)}`,
    peer: `one million: ${words(one)}`,
    figure: `${time.toFixed(2)} times the time, ${memory.toFixed(2)} times the memory`,
    target: 'at most 1.2 times; 250 MB, 100 files and 1 s',
    met:
      Math.max(time, memory) <= 1.2 && one.megabytes < 250 && one.files < 100 && Math.max(ten.status, ten.resume) <= 1,
  };
}

/** The first tasks all start together, so it is measured once they have spread out. */
async function crowd() {
  if (process.platform !== 'linux') return NO_PROC;
  const [players, workers, slots, settlingMs, measuredMs] = [2, 1000, 64, 30_000, 40_000];
  await timed(`drover run --name crowd --workers 0 --detach --range 1-1000000 'sleep 10; : {}' 2>/dev/null
    drover access --run crowd > crowd.key`);
  const pid = await coordinatorOf('crowd');
  const each = workers / players;
  const tsx = `node --import '${import.meta.resolve('tsx')}' ${program('crowd.mts')}`;
  const playing = Array.from({ length: players }, (_, index) =>
    timed(`${tsx} crowd.key ${1 + index * each} ${each} ${slots} 10000`),
  );
  let [fromMs, cores, joined] = [];
  try {
    await sleep(settlingMs);
    const before = cpuSecondsOf(pid);
    fromMs = Date.now();
    await sleep(measuredMs);
    cores = (1000 * (cpuSecondsOf(pid) - before)) / (Date.now() - fromMs);
    joined = JSON.parse((await timed('drover status --json crowd')).stdout).pilots.length;
  } finally {
    await timed('drover cancel crowd || :');
  }
  assert.equal(joined, workers);
  const busySlots = (await Promise.all(playing)).map(({ stdout }) => {
    const samples = stdout
      .trim()
      .split('\n')
      .map((line) => line.split(' ').map(Number));
    const [start, ...rest] = samples.filter(([atMs]) => atMs >= fromMs && atMs <= fromMs + measuredMs);
    return (rest.at(-1)[1] - start[1]) / (rest.at(-1)[0] - start[0]);
  });
  const busy = busySlots.reduce((sum, count) => sum + count) / (workers * slots);
  return {
    drover: `${(100 * busy).toFixed(1)}% of the slots busy`,
    peer: '',
    figure: `${cores.toFixed(2)} of a core`,
    target: 'at least 98%, under one core',
    met: busy >= 0.98 && cores < 1,
  };
}

export const SCALE_CASES = { scale, crowd };
