/**
 * A file's stamp is its size, its times and, if it is small, a hash of its content. Stamps are only ever compared with
 * each other, so the clock of a file server may differ from this host's by any amount.
 */
import * as crypto from 'node:crypto';
import { constants, type PathLike, readFileSync, readSync, type Stats, statfsSync, statSync } from 'node:fs';
import { open, readFile, stat } from 'node:fs/promises';
import { bytesFromText } from '../model/bytes.ts';
import { isPythonCache } from '../model/staging.ts';
import { SECOND_MS } from '../model/units.ts';
import { nowMs } from './clock.ts';
import { listTree, type TreeEntry } from './file-tree.ts';
import { unlessFailing, withFile } from './files.ts';
import { andThen, type MaybePromise } from './maybe-promise.ts';

const FOLDER = 'folder';
const OPEN_FLAGS = constants.O_RDONLY | constants.O_NONBLOCK;
/** A file system whose calls take longer than this on average is taken to be across a network. */
const SLOW_CALL_MS = 0.15;
const SLOW_FOR_MS = 10 * SECOND_MS;
/** These are the magic numbers of ext4, XFS, Btrfs, ZFS, tmpfs and OverlayFS, which no other host can write behind a cache. */
const LOCAL_FILE_SYSTEMS = [0xef53, 0x58465342, 0x9123683e, 0x2fc12fc1, 0x01021994, 0x794c7630];

let [meanCallMs, slowUntilMs] = [0, 0];
const localDevices = new Set<number>();
let hasSeenRemoteFile = false;

const isSlow = (): boolean => slowUntilMs > 0 && nowMs() < slowUntilMs;
const ignoreError = (): undefined => undefined;
const toPathLike = (path: string): PathLike => (path.isWellFormed() ? path : bytesFromText(path));

/** `crypto.hash` takes half the time of `createHash`, and came with Node 20.12. */
const shortHash = (content: string | Buffer): string =>
  (crypto.hash?.('sha1', content, 'base64') ?? crypto.createHash('sha1').update(content).digest('base64')).slice(0, 16);

/** Any word of a command may come here, so every way in which it can fail to be a path means that there is no file. */
export function statIfExists(path: string): MaybePromise<Stats | undefined> {
  if (isSlow()) return stat(toPathLike(path)).catch(ignoreError);
  const beganAtMs = nowMs();
  const stats = unlessFailing(() => statSync(toPathLike(path), { throwIfNoEntry: false }));
  meanCallMs += (Math.min(1, nowMs() - beganAtMs) - meanCallMs) / 16;
  if (meanCallMs > SLOW_CALL_MS) [meanCallMs, slowUntilMs] = [0, nowMs() + SLOW_FOR_MS];
  return stats;
}

/** Opening a file makes an NFS client ask the server, in place of trusting what it has cached. */
export function refreshAttributes(path: string): MaybePromise<void> {
  if (isSlow())
    return open(toPathLike(path), OPEN_FLAGS)
      .then((file) => file.close())
      .catch(ignoreError);
  // A file that cannot be opened has no cached state to be wrong about.
  unlessFailing(() => withFile(toPathLike(path), OPEN_FLAGS, () => {}));
}

/** Stats a file that another host may just have written. */
export function statUncached(path: string): MaybePromise<Stats | undefined> {
  const refreshAndStat = (): MaybePromise<Stats | undefined> =>
    andThen(refreshAttributes(path), () => statIfExists(path));
  if (hasSeenRemoteFile) return refreshAndStat();
  return andThen(statIfExists(path), (stats) => {
    if (stats && !localDevices.has(stats.dev)) classifyDevice(path, stats.dev);
    return stats && !hasSeenRemoteFile ? stats : refreshAndStat();
  });
}

function classifyDevice(path: string, device: number): void {
  // A file system that does not tell its type counts as remote.
  const type = unlessFailing(() => statfsSync(toPathLike(path)).type);
  if (LOCAL_FILE_SYSTEMS.includes(type ?? 0)) localDevices.add(device);
  hasSeenRemoteFile ||= !localDevices.has(device);
}

/** The hash is empty for a file that cannot be read, which is then known by its size and times alone. */
function hashContent(path: string, size: number): MaybePromise<string> {
  if (isSlow()) return readFile(toPathLike(path)).then(shortHash, () => '');
  const read = (fd: number): Buffer => {
    // `readFileSync` would ask for the size again. It is still needed where the size is wrong, as in /proc.
    const bytes = Buffer.allocUnsafe(size + 1);
    return readSync(fd, bytes, 0, size + 1, 0) === size ? bytes.subarray(0, size) : readFileSync(fd);
  };
  return unlessFailing(() => shortHash(withFile(toPathLike(path), OPEN_FLAGS, read))) ?? '';
}

async function stampFolder(path: string, except: string[] = []): Promise<string> {
  const isIncluded = (entry: TreeEntry): boolean =>
    entry.stats.isFile() &&
    !isPythonCache(entry.path) &&
    !except.some((other) => `${entry.path}/`.startsWith(`${other}/`));
  const files = (await listTree(path, '', 'follow', Infinity, { skipsBroken: true })).filter(isIncluded);
  return `${FOLDER} 0 0 ${shortHash(files.map((file) => `${file.path} ${file.stats.size} ${file.stats.mtimeMs}`).join())}`;
}

export interface StampOptions {
  /** The content of a file up to this size is hashed. */
  hashedBytes: number;
  /** A folder is stamped by all the files in it. Otherwise it counts as no file. */
  mayBeFolder: boolean;
  /** These paths in a folder are left out, with all that is under them. */
  except?: string[];
  /** A file that has not been touched since this earlier stamp is not read again. */
  earlier?: string;
  /** True if a task on another host may just have written the file. */
  bypassesCache: boolean;
}

/** Gives undefined if there is no such file. */
export function stampPath(path: string, options: StampOptions): MaybePromise<string | undefined> {
  return andThen(options.bypassesCache ? statUncached(path) : statIfExists(path), (stats) => {
    if (!stats?.isFile() && !(stats?.isDirectory() && options.mayBeFolder)) return undefined;
    const sizeAndTimes = `${stats.size} ${stats.mtimeMs} ${stats.ctimeMs} `;
    if (options.earlier?.startsWith(sizeAndTimes)) return options.earlier;
    if (!stats.isFile()) return stampFolder(path, options.except).catch(() => sizeAndTimes);
    if (stats.size > options.hashedBytes) return sizeAndTimes;
    return andThen(hashContent(path, stats.size), (digest) => sizeAndTimes + digest);
  });
}

/** The time is by the clock of the file's server. It is 0 for a stamp of anything but files. */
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

/** Makes one stamp of those of several files. It ends with the name of the file that was changed last. */
export function stampFiles(files: [name: string, stamp: string][]): string {
  const modifiedAtMs = files.reduce((latest, [, stamp]) => Math.max(latest, parseModifiedAtMs(stamp)), 0);
  const parseChangedAtMs = (stamp: string): number => Number(stamp.split(' ')[2] ?? 0);
  const [[newest] = ['']] = files.toSorted(([, a], [, b]) => parseChangedAtMs(b) - parseChangedAtMs(a));
  return `files ${modifiedAtMs} 0 ${shortHash(files.map(([name, stamp]) => `${name} ${stampIdentity(stamp)}`).join())} ${newest}`;
}

export function parseNewestFile(stamp: string): string {
  return stamp.split(' ').slice(4).join(' ');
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
