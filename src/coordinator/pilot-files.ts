/** A pilot needs these files from the pool's folder: copies of the worker and of Node. */
import { createHash } from 'node:crypto';
import { copyFileSync, existsSync, readFileSync, realpathSync, renameSync, statSync } from 'node:fs';
import { join } from 'node:path';
import type { SiteSpec } from '../model/site.ts';
import type { LaunchConfig } from '../sites/launch-config.ts';
import { pilotsFolder } from '../store/layout.ts';
import { findProgram } from '../system/files.ts';

/** The worker is bundled beside the command. */
export const WORKER_FILE = join(import.meta.dirname, 'worker.cjs');
const LOCAL_WORKER_FILE = join(import.meta.dirname, 'local-worker.cjs');

const digest = (content: Buffer | string): string => createHash('sha256').update(content).digest('hex').slice(0, 12);

/**
 * Other nodes run copies in the pool's folder: they may not see Drover's own files, and an upgrade may replace those.
 * `prepare` writes the copies.
 */
export function buildLaunchConfig(
  spec: SiteSpec,
  poolFolder: string,
  rest: Pick<LaunchConfig, 'folder' | 'token' | 'orphanMs'>,
): LaunchConfig & { prepare(): void } {
  const destination = pilotsFolder(poolFolder);
  const copies = new Map<string, string>();
  // A worker that dials may outlast its coordinator, and so an upgrade.
  const needsCopies = spec.capabilities.workerDelivery === 'copied' || spec.link === 'tcp';
  const planCopy = (file: string, name: () => string): string => {
    if (spec.workers === 0 || !needsCopies) return file;
    const copy = join(destination, name());
    copies.set(copy, file);
    return copy;
  };
  const isLocalChild = spec.capabilities.isLocal && spec.link === 'pipe';
  const worker = isLocalChild
    ? LOCAL_WORKER_FILE
    : planCopy(WORKER_FILE, () => `worker-${digest(readFileSync(WORKER_FILE))}.cjs`);
  const ownNode = spec.sendNode
    ? realpathSync(findProgram(spec.node ?? '', process.env.PATH, '.') ?? process.execPath)
    : undefined;
  const node = ownNode && planCopy(ownNode, () => `node-${digest(`${ownNode} ${statSync(ownNode).mtimeMs}`)}`);
  const prepare = (): void => {
    for (const [copy, file] of copies) {
      if (existsSync(copy)) continue;
      copyFileSync(file, `${copy}.draft`);
      renameSync(`${copy}.draft`, copy);
    }
  };
  return { ...rest, spec, pilotsFolder: destination, worker, node, prepare };
}
