/** What a pilot needs from the pool's folder: its names, its key, and a copy of the worker. */
import { createHash, createHmac } from 'node:crypto';
import { existsSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import type { Access } from '../model/pilot.ts';
import type { PilotFiles } from '../sites/driver.ts';
import { pilotFile, pilotsFolder } from '../store/layout.ts';
import { replaceFile } from '../system/files.ts';

/** The bundled worker, which is built beside the bundled command. */
export const WORKER_FILE = join(import.meta.dirname, 'worker.cjs');

export function pilotFiles(folder: string, token: string, pilot: string): PilotFiles {
  return {
    name: `drover-${token}-${pilot}`,
    script: pilotFile(folder, pilot, 'sh'),
    log: pilotFile(folder, pilot, 'log'),
    access: pilotFile(folder, pilot, 'access'),
  };
}

export function pilotKey(secret: string, pilot: string): Buffer {
  return createHmac('sha256', secret).update(pilot).digest();
}

export function grantAccess(folder: string, access: Access): void {
  replaceFile(pilotFile(folder, access.name, 'access'), JSON.stringify(access));
}

/** A worker that finds its access file gone stops dialling. */
export function revokeAccess(folder: string, pilot: string): void {
  rmSync(pilotFile(folder, pilot, 'access'), { force: true });
}

/** Batch pilots run a copy in the pool's folder: nodes may not see Drover's own, and an upgrade may replace that. */
export function workerCopy(folder: string): { file: string; write(): void } {
  const code = readFileSync(WORKER_FILE);
  const file = join(pilotsFolder(folder), `worker-${createHash('sha256').update(code).digest('hex').slice(0, 12)}.cjs`);
  return {
    file,
    write() {
      if (!existsSync(file)) replaceFile(file, code);
    },
  };
}
