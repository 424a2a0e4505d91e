/** Finds the access file of a live pool, which has its addresses and a key. */
import { existsSync } from 'node:fs';
import * as v from 'valibot';
import { type Access, CLIENT_IDENTITY, type MANUAL_IDENTITY } from '../model/access.ts';
import { printable } from '../model/bytes.ts';
import { DroverError, errorMessage, usageError } from '../model/errors.ts';
import { resolveRunName } from '../results/run-names.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import {
  clientAccessFile,
  findDatabase,
  folderOfPool,
  folderOfRun,
  hostPoolFile,
  listScriptPools,
  listStoredRuns,
} from '../store/layout.ts';
import { readConfigFile, readIfExists } from '../system/files.ts';
import { poolNames } from './known-names.ts';

const AccessFile = v.pipe(
  v.string(),
  v.parseJson(),
  v.object({
    epoch: v.number(),
    name: v.string(),
    key: v.string(),
    addresses: v.array(v.string()),
    port: v.number(),
    here: v.optional(v.object({ host: v.string(), path: v.string() })),
    redis: v.optional(v.object({ url: v.string(), login: v.string(), prefix: v.string(), ca: v.optional(v.string()) })),
    orphanMs: v.number(),
  }),
);

export function readAccess(file: string, wanted: typeof CLIENT_IDENTITY | typeof MANUAL_IDENTITY): Access {
  const shown = printable(file, 300);
  let text: string;
  try {
    text = readConfigFile(file).toString();
  } catch (error) {
    throw usageError(`cannot read ${shown}: ${errorMessage(error)}`);
  }
  const { success, output } = v.safeParse(AccessFile, text);
  const hint = `"drover access --pool NAME${wanted === CLIENT_IDENTITY ? ' --client' : ''}" prints the right file.`;
  if (!success) throw usageError(`${shown} is not an access file`, hint);
  if (output.name === wanted) return output;
  if (output.name === CLIENT_IDENTITY) throw usageError(`${shown} has a client's key, which is not for workers`, hint);
  throw usageError(`${shown} has a worker's key, which cannot submit tasks or read results`, hint);
}

/** A standing pool is named by its name or a client's access file, and any other by a run that it is working on. */
export type PoolTarget = { pool: string } | { run: string | undefined };

export function findAccess(target: PoolTarget): Access {
  return readAccess('pool' in target ? findStandingPool(target.pool) : findPoolOfRun(target.run), CLIENT_IDENTITY);
}

function findStandingPool(name: string): string {
  const folder = folderOfPool(name);
  if (name.includes('/')) return name;
  if (findLiveOwner(folder)) return clientAccessFile(folder);
  if (findDatabase(folder))
    throw new DroverError('LINK', `pool ${name} is not running`, {
      hint: `Start it with "drover serve --pool ${name}".`,
    });
  if (existsSync(name)) return name;
  const others = poolNames().join(', ');
  throw usageError(
    `there is no pool named "${printable(name)}"`,
    `${others ? `The pools are ${others}. ` : ''}Start one with "drover serve --pool NAME".`,
  );
}

/** Without a name, this is the pool of the latest run from this folder or, if that has ended, of a script that runs here. */
function findPoolOfRun(typed: string | undefined): string {
  const isHere = ({ folder }: { folder: string | undefined }): boolean => folder === process.cwd();
  const latest = typed === undefined ? listStoredRuns().find(isHere) : undefined;
  if (typed === undefined && !(latest && findLiveOwner(folderOfRun(latest.name)))) {
    const script = listScriptPools().find((pool) => isHere(pool) && findLiveOwner(pool.path));
    if (script) return clientAccessFile(script.path);
  }
  const name = resolveRunName(typed);
  const folder = readIfExists(hostPoolFile(folderOfRun(name))) ?? folderOfRun(name);
  if (findLiveOwner(folder)) return clientAccessFile(folder);
  throw new DroverError('LINK', `run ${name} is not running`);
}
