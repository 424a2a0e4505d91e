/** The worker's entry point. It is bundled into one file with no native code, and started by a pilot's script. */
import { Socket } from 'node:net';
import { parseArgs } from 'node:util';
import { DroverError, explainError } from '../model/errors.ts';
import { PUT_ASIDE } from '../model/pilot.ts';
import { slotsFor } from '../model/site.ts';
import { SECOND_MS } from '../model/units.ts';
import { grantedCpus } from '../system/cpus.ts';
import { log, serveByDialling, serveOnPipe } from './connection.ts';
import { Host, reap } from './host.ts';
import { PATIENT_GRACE_MS, Worker } from './worker.ts';

/** What batch systems send at walltime, on pre-emption and on cancellation. */
const LEAVING_SIGNALS = ['SIGTERM', 'SIGINT', 'SIGHUP', 'SIGUSR1', 'SIGUSR2', 'SIGXCPU'] as const;

async function main(): Promise<void> {
  const { values, positionals } = parseArgs({
    allowPositionals: true,
    options: {
      reap: { type: 'string' },
      access: { type: 'string' },
      pipe: { type: 'string' },
      'slots-per-cpu': { type: 'string', default: '1' },
      'slots-plus': { type: 'string', default: '0' },
      'pilot-seconds': { type: 'string', default: '0' },
    },
  });
  if (values.reap !== undefined) {
    const [scratch = '', ...leaders] = positionals;
    return reap(values.reap, scratch, leaders.map(Number));
  }

  const { [PUT_ASIDE]: certificates } = process.env;
  if (certificates) process.env.NODE_EXTRA_CA_CERTS = certificates;
  delete process.env[PUT_ASIDE];
  const pilotStartMs = performance.timeOrigin - Number(values['pilot-seconds']) * SECOND_MS;
  const rule = { perCpu: Number(values['slots-per-cpu']), plus: Number(values['slots-plus']) };
  const host = new Host(process.argv[1] ?? '');
  process.on('exit', () => host.clear());
  const worker = new Worker(host, slotsFor(rule, grantedCpus()));
  for (const name of LEAVING_SIGNALS) {
    process.on(name, () => {
      log(`stopping on ${name}`);
      worker.leave(`its pilot was sent ${name}`, PATIENT_GRACE_MS, name);
    });
  }
  try {
    if (values.access === undefined) await serveOnPipe(worker, new Socket({ fd: Number(values.pipe) }), pilotStartMs);
    else await serveByDialling(worker, values.access, pilotStartMs);
  } finally {
    worker.leave('the coordinator is gone');
    await worker.changed.until(() => worker.stopped);
  }
}

// A log that cannot be written, as on a full disk, must not end the tasks.
process.stderr.on('error', () => {});
main().then(
  () => process.exit(0),
  (error: unknown) => {
    if (error instanceof DroverError) log(explainError(error));
    else console.error(error);
    process.exit(1);
  },
);
