/** A worker's side of its link: the handshake, and what it does when the coordinator is gone. */
import { readFileSync, writeFileSync } from 'node:fs';
import { hostname } from 'node:os';
import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import * as v from 'valibot';
import { codeOf, DroverError, explainError, messageOf } from '../model/errors.ts';
import { type Access, unreachableFile } from '../model/pilot.ts';
import { formatDuration, SECOND_MS } from '../model/units.ts';
import { nowMs } from '../system/clock.ts';
import { Link } from '../wire/link.ts';
import { type FromWorker, ToWorker, WIRE_VERSION } from '../wire/messages.ts';
import type { Worker } from './worker.ts';

const DIAL_TIMEOUT_MS = 5 * SECOND_MS;
const MAX_REDIAL_MS = SECOND_MS;
const WELCOME_TIMEOUT_MS = 60 * SECOND_MS;
/** A coordinator that is merely starting or busy is not reported as unreachable. */
const FAILURES_BEFORE_REPORT = 3;

export function log(message: string): void {
  console.error(`drover worker: ${message}`);
}

/** Serves one link until it closes, or until the worker has stopped and all it reported is stored. */
async function serve(worker: Worker, stream: Duplex, piped: boolean, pilotStartMs: number): Promise<string | null> {
  let lost: string | undefined;
  let refusal: string | undefined;
  const link: Link<FromWorker> = new Link(stream, {
    message(raw) {
      const message = v.parse(ToWorker, raw);
      if (message.kind === 'refused') {
        refusal = message.reason;
        return link.close('refused');
      }
      worker.handle(message);
      if (message.kind !== 'welcome') return;
      // A pipe says for itself when its other end has gone.
      link.beat(message.heartbeatMs, !piped);
      worker.outbox.connect((frame) => link.sendFrame(frame));
    },
    closed(reason) {
      lost = reason;
      worker.outbox.connect(undefined);
      worker.changed.ring();
    },
  });
  link.send({
    kind: 'hello',
    version: WIRE_VERSION,
    host: hostname(),
    pid: process.pid,
    slots: worker.slots,
    clockMs: nowMs(),
    ageMs: nowMs() - pilotStartMs,
    tickets: worker.tickets(),
  });
  link.beat(WELCOME_TIMEOUT_MS, !piped);
  await worker.changed.until(() => lost !== undefined || (worker.stopped && worker.outbox.isEmpty));
  if (refusal !== undefined) throw new DroverError('LINK', `refused by the coordinator: ${refusal}`);
  return lost ?? null;
}

export async function serveOnPipe(worker: Worker, pipe: Duplex, pilotStartMs: number): Promise<void> {
  const lost = await serve(worker, pipe, true, pilotStartMs);
  if (lost !== null && !worker.stopped) log(`stopping, because the coordinator is gone: ${lost}`);
}

/** Dials until the worker has stopped, or has been without a coordinator for the orphan timeout. */
export async function serveByDialling(worker: Worker, accessFile: string, pilotStartMs: number): Promise<void> {
  const { dial } = await import('../wire/tcp.ts');
  let access = rereadAccess(accessFile, undefined);
  let aloneSinceMs = nowMs();
  let failures = 0;
  while (access) {
    try {
      const socket = await dial({ ...access, key: Buffer.from(access.key, 'hex'), timeoutMs: DIAL_TIMEOUT_MS });
      const lost = await serve(worker, socket, false, pilotStartMs);
      if (lost === null) return;
      log(`lost the coordinator (${lost}); waiting ${formatDuration(access.orphanMs)} for it`);
      aloneSinceMs = nowMs();
      failures = 0;
    } catch (error) {
      if (!(error instanceof DroverError) || error.detail === undefined) throw error;
      if (++failures === FAILURES_BEFORE_REPORT) reportUnreachable(unreachableFile(accessFile, access.epoch), error);
    }
    if (worker.stopped) return;
    if (nowMs() - aloneSinceMs >= access.orphanMs) {
      throw new DroverError('LINK', `giving up after ${formatDuration(access.orphanMs)} without a coordinator`);
    }
    await sleep(Math.min(MAX_REDIAL_MS, 100 * 2 ** failures));
    // A coordinator that resumes the run, perhaps on another host, writes its addresses here.
    const { epoch } = access;
    access = rereadAccess(accessFile, access);
    if (access?.epoch !== epoch) failures = 0;
  }
  throw new DroverError('LINK', `stopping: ${accessFile} is gone, so this pilot is no longer wanted`);
}

/** Undefined only if the file is known to be gone: on NFS, one that has just been replaced may fail to be read. */
function rereadAccess(file: string, last: Access | undefined): Access | undefined {
  try {
    return JSON.parse(readFileSync(file, 'utf8'));
  } catch (error) {
    if (codeOf(error) === 'ENOENT') return undefined;
    if (last) return last;
    throw new DroverError('LINK', `cannot read ${file}: ${messageOf(error)}`);
  }
}

function reportUnreachable(file: string, error: DroverError): void {
  log(explainError(error));
  try {
    writeFileSync(file, error.detail ?? '');
  } catch {
    // The log has it too.
  }
}
