// crowd.mts ACCESS-FILE FIRST COUNT SLOTS TASK-MS. Plays that many workers, each on its own TLS link and with the real
// outbox. Their tasks only wait. Each second it prints the time, and the milliseconds that its slots have been busy.
import { readFileSync } from 'node:fs';
import { emptyOutcome } from '../../src/model/attempt.ts';
import { nowMs } from '../../src/system/clock.ts';
import { dial } from '../../src/wire/dial.ts';
import { Link } from '../../src/wire/link.ts';
import { WIRE_VERSION } from '../../src/wire/messages.ts';
import { SHORT_TASK_MS } from '../../src/worker/exec/attempt-output.ts';
import { Outbox } from '../../src/worker/link/outbox.ts';
import { randomOf } from '../../test/support/random.ts';

const access = JSON.parse(readFileSync(process.argv[2], 'utf8'));
const [first, count, slots, taskMs] = process.argv.slice(3).map(Number);
const random = randomOf(first);
const busy = { slots: 0, ms: 0, sinceMs: nowMs() };

function changeBusy(by) {
  const atMs = nowMs();
  Object.assign(busy, { ms: busy.ms + busy.slots * (atMs - busy.sinceMs), slots: busy.slots + by, sinceMs: atMs });
}

async function play(pid) {
  const outbox = new Outbox('', () => {});
  const free = Array.from({ length: slots }, (_, index) => index + 1);
  const execute = (attemptId) => {
    const start = { attemptId, slot: free.pop(), startedAtMs: nowMs() };
    if (start.slot === undefined) throw new Error('a worker was given more tasks than it has slots');
    changeBusy(1);
    setTimeout(() => outbox.add({ kind: 'started', ...start }), SHORT_TASK_MS);
    const end = () => {
      const seconds = (nowMs() - start.startedAtMs) / 1000;
      const usage = { exitCode: 0, seconds, cpuSeconds: seconds, readBytes: 1000, writeBytes: 1000 };
      changeBusy(-1);
      free.push(start.slot);
      outbox.add({ kind: 'ended', ...start, outcome: { ...emptyOutcome(null, false), ...usage } });
      outbox.flush();
    };
    // Whole tenths of a second, since Node keeps a list of timers for each length.
    setTimeout(end, taskMs + 100 * random.whole(-20, 20));
  };
  const link = new Link(await dial(access, 60_000), {
    message(message) {
      if (message.kind === 'assign') message.attemptIds.forEach(execute);
      if (message.kind === 'kill') process.exit();
      if (message.kind === 'ack') outbox.acknowledge(message.sequence);
      if (message.kind !== 'welcome') return;
      link.startHeartbeats(message.heartbeatMs, true);
      outbox.connect((frame) => link.sendFrame(frame));
    },
    closed: () => process.exit(),
  });
  const size = { slots, cpus: slots, cpuLimit: slots, memoryBytes: 2 ** 38, gpus: 0 };
  const times = { clockMs: nowMs(), ageMs: 0, leftMs: null };
  link.send({
    kind: 'hello',
    version: WIRE_VERSION,
    host: `node${pid}`,
    pid,
    isMultiNode: false,
    ...size,
    ...times,
    attemptIds: [],
  });
}

setInterval(() => {
  changeBusy(0);
  console.log(busy.sinceMs, busy.ms);
}, 1000);
for (let pid = first; pid < first + count; pid++) await play(pid);
