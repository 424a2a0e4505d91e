/**
 * A file's stamp is its size, its times and, if it is small, a hash of its content. Stamps are only ever compared with
 * each other, so the clock of a file server may differ from this host's by any amount.
 */
import { createHash } from 'node:crypto';
import { closeSync, constants, existsSync, openSync, type PathLike, readFileSync, type Stats, statSync } from 'node:fs';
import { open, readFile, stat } from 'node:fs/promises';
import { bytesFromText } from '../model/bytes.ts';
import { SECOND_MS } from '../model/units.ts';
import { nowMs } from './clock.ts';
import { listTree, type TreeEntry } from './file-tree.ts';

const FOLDER = 'folder';
const OPENING = constants.O_RDONLY | constants.O_NONBLOCK;
/** A file system whose calls take longer than this on average is taken to be across a network. */
const SLOW_CALL_MS = 0.15;
const SLOW_FOR_MS = 10 * SECOND_MS;
const MOST_AT_ONCE = 64;

interface FileCalls {
  stat(path: PathLike): Stats | undefined | Promise<Stats>;
  read(path: PathLike): Buffer | Promise<Buffer>;
  /** Opening a file makes an NFS client ask the server, in place of trusting what it has cached. */
  refreshAttributes(path: PathLike): void | Promise<void>;
}

let [meanCallMs, slowUntilMs] = [0, 0];

function timed<T>(call: () => T): T {
  const beganAtMs = nowMs();
  const result = call();
  meanCallMs += (Math.min(1, nowMs() - beganAtMs) - meanCallMs) / 16;
  if (meanCallMs > SLOW_CALL_MS) [meanCallMs, slowUntilMs] = [0, nowMs() + SLOW_FOR_MS];
  return result;
}

/** On a local disk, a call that blocks costs a fraction of one that goes through the thread pool. */
const BLOCKING: FileCalls = {
  stat: (path) => timed(() => statSync(path, { throwIfNoEntry: false })),
  read: (path) => readFileSync(path),
  refreshAttributes: (path) => closeSync(openSync(path, OPENING)),
};

const CONCURRENT: FileCalls = {
  stat: (path) => stat(path),
  read: (path) => readFile(path),
  refreshAttributes: async (path) => (await open(path, OPENING)).close(),
};

const calls = (): FileCalls => (slowUntilMs > 0 && nowMs() < slowUntilMs ? CONCURRENT : BLOCKING);
const toPathLike = (path: string): PathLike => (path.isWellFormed() ? path : bytesFromText(path));
const shortHash = (content: string | Buffer): string =>
  createHash('sha1').update(content).digest('base64').slice(0, 16);

/** Works on many items at once, so that a file server's delays overlap. */
export async function forEachConcurrently<Item>(items: Item[], work: (item: Item) => Promise<void>): Promise<void> {
  const rest = items.values();
  const lane = async (): Promise<void> => {
    for (const item of rest) await work(item);
  };
  await Promise.all(Array.from({ length: Math.min(MOST_AT_ONCE, items.length) }, lane));
}

/** Whether it can be told at once, and cheaply, that nothing is at this path. */
export function isMissingOnLocalDisk(path: string): boolean {
  return calls() === BLOCKING && !timed(() => existsSync(toPathLike(path)));
}

export async function refreshAttributes(path: string): Promise<void> {
  try {
    await calls().refreshAttributes(toPathLike(path));
  } catch {
    // A file that cannot be opened has no cached state to be wrong about.
  }
}

/** Any word of a command may come here, so every way in which it can fail to be a path means that there is no file. */
export async function statIfExists(path: string): Promise<Stats | undefined> {
  try {
    return await calls().stat(toPathLike(path));
  } catch {
    return undefined;
  }
}

export interface StampOptions {
  /** The content of a file up to this size is hashed. */
  hashedBytes: number;
  /** A folder is stamped by all the files in it. Otherwise it counts as no file. */
  mayBeFolder: boolean;
  /** These paths in a folder are left out, with all that is under them. */
  except?: string[];
  /** An earlier stamp, which saves reading a file that has not been touched since. */
  earlier?: string;
}

/** Undefined if there is no such file. */
export async function stampPath(path: string, options: StampOptions): Promise<string | undefined> {
  const stats = await statIfExists(path);
  if (!stats?.isFile() && !(stats?.isDirectory() && options.mayBeFolder)) return undefined;
  const times = `${stats.size} ${stats.mtimeMs} ${stats.ctimeMs} `;
  if (options.earlier?.startsWith(times)) return options.earlier;
  try {
    if (stats.isFile())
      return times + (stats.size <= options.hashedBytes ? shortHash(await calls().read(toPathLike(path))) : '');
    const counts = (found: TreeEntry): boolean =>
      found.stats.isFile() && !options.except?.some((other) => `${found.path}/`.startsWith(`${other}/`));
    const files = (await listTree(path, '', 'follow', Infinity, { skipsBroken: true })).filter(counts);
    return `${FOLDER} 0 0 ${shortHash(files.map((file) => `${file.path} ${file.stats.size} ${file.stats.mtimeMs}`).join())}`;
  } catch {
    // What cannot be read is known by its size and times alone.
    return times;
  }
}

/** When the file was last modified, by the clock of its server. It is 0 for a stamp of anything but a file. */
export function parseModifiedAtMs(stamp: string): number {
  return Number(stamp.split(' ')[1] ?? 0);
}

export function isFolderStamp(stamp: string): boolean {
  return stamp.startsWith(FOLDER);
}

/** `salt` keeps a secret value from being looked up by its hash. */
export function stampText(text: string, salt: string): string {
  return `text 0 0 ${shortHash(salt + text)}`;
}

/** This part of a stamp stays the same for as long as the file does. */
export function stampIdentity(stamp: string): string {
  const [size, time, , hash] = stamp.split(' ');
  return hash || `${size} ${time}`;
}

/** A change of mode or owner moves a file's `ctime`, so that is only a reason to look at the content. */
export function isSameStamp(a: string, b: string): boolean {
  if (a === b) return true;
  const [[aSize, aTime, , aHash], [bSize, bTime, , bHash]] = [a.split(' '), b.split(' ')];
  return aHash && bHash ? aHash === bHash : aSize === bSize && aTime === bTime;
}
