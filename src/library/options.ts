/** Checks a script's options with the same readers as the command line's. */
import { resolve } from 'node:path';
import { closest } from 'fastest-levenshtein';
import { parseTaskOptions, readWants, WANTS } from '../inputs/wants.ts';
import { errorMessage, usageError } from '../model/errors.ts';
import type { Declarations, OnChange } from '../model/prerequisites.ts';
import type { TaskOptions } from '../model/resources.ts';
import type { RunSpec } from '../model/run.ts';
import type { WhereOptions } from '../model/site.ts';
import { splitFolder } from '../model/task-folder.ts';
import { parseDuration, parseSize } from '../model/units.ts';
import { encodeValue } from '../model/value.ts';
import { WHERE_OPTIONS } from '../options/site-options.ts';
import * as values from '../options/values.ts';
import { checkName } from '../results/run-names.ts';
import { reduceOf } from '../server/merge/reduce.ts';
import { deadlineOf, type Limits } from '../server/spec.ts';
import type { StagingRequest } from '../staging/spec.ts';
import type { BroadcastOptions, MapOptions, PoolOptions } from './types.ts';

export type AnyOptions = MapOptions<unknown> & BroadcastOptions & { setupArgs?: unknown };

export interface Settings extends Pick<AnyOptions, 'signal' | 'onProgress' | 'affinity' | 'worker'> {
  /** Encoded. */
  setupArgs: string;
  name: string | undefined;
  onChange: OnChange;
  limits: Limits & Declarations & Pick<RunSpec, 'wants' | 'deadline' | 'reduce'>;
  /** What each task has of its own, if any option says. */
  readTaskOptions: ((input: unknown, index: number) => TaskOptions | null) | undefined;
  isGraph: boolean;
  env: RunSpec['env'];
  workdir: string;
  ownWorkdir: string | null;
  staging: StagingRequest;
  container: RunSpec['container'];
  python: string | null;
  cacheBytes: number | null;
}

const WORK_KEYS =
  'env workdir python cacheSize setupArgs timeout pipefail background container execIn containerRuntime containerArg';
export const MAP_KEYS =
  `${WORK_KEYS} retries retryDelay halt name in out update restart keepDone signal onProgress affinity worker file return returnTo ${WANTS.join(' ')} id after speculate deadline estimate reduce reduceTo maxSize`.split(
    ' ',
  );
export const BROADCAST_KEYS = `${WORK_KEYS} scope`.split(' ');
const FLAGGED = WHERE_OPTIONS.filter(({ flag }) => flag !== undefined);
const POOL_KEYS = ['name', 'config', ...FLAGGED.map(({ key }) => key)];

type Scalar = string | number;

export function checkKeys(options: object, known: string[]): void {
  const unknown = Object.keys(options).find((key) => !known.includes(key));
  if (unknown === undefined) return;
  const owner = MAP_KEYS.includes(unknown) ? 'a map' : POOL_KEYS.includes(unknown) && 'openPool';
  const alike = known.filter((key) => key.startsWith(unknown.slice(0, 4)));
  const hint = owner
    ? `It is an option of ${owner}.`
    : `Did you mean ${closest(unknown, alike.length > 0 ? alike : known)}?`;
  throw usageError(`there is no option "${unknown}" here`, hint);
}

function read<Value>(key: string, given: Scalar | undefined, reader: (text: string) => Value): Value | undefined {
  return given === undefined ? undefined : values.valueOf(key, reader)(String(given));
}

function readEach<Value>(
  key: string,
  given: string | readonly string[] | undefined,
  reader: (text: string, earlier?: Value) => Value,
): Value | undefined {
  let value: Value | undefined;
  for (const text of [given ?? []].flat()) value = values.valueOf(key, reader)(text, value);
  return value;
}

export function whereOf(options: PoolOptions): WhereOptions {
  checkKeys(options, POOL_KEYS);
  if (options.name !== undefined) checkName(options.name);
  const where: WhereOptions = {
    warm: options.idleTimeout === undefined,
    config: options.config && resolve(options.config),
  };
  for (const [key, value] of Object.entries(options)) {
    const option = FLAGGED.find((candidate) => candidate.key === key);
    for (const item of option ? [value ?? []].flat() : [])
      values.valueOf(key, () => option?.apply(where, String(item), '.'))();
  }
  return where;
}

function encodeArgs(args: unknown): string {
  try {
    return encodeValue(args);
  } catch (error) {
    throw usageError(`setupArgs cannot be sent: ${errorMessage(error)}`);
  }
}

function termsFrom(options: AnyOptions): Settings['readTaskOptions'] {
  const readers = ([...WANTS, 'after', 'in', 'out'] as const).flatMap((key) => {
    const option = options[key];
    return typeof option === 'function' ? [{ key, option }] : [];
  });
  if (readers.length === 0) return undefined;
  const { after, id = (_input: unknown, index: number) => index } = options;
  return (input, index) => {
    const given = Object.fromEntries(readers.map(({ key, option }) => [key, option(input, index)]));
    return parseTaskOptions({ ...given, id: after && id(input, index) }, (key) => `${key} of input ${index}`);
  };
}

/** A function gives each task paths of its own, so the run's list is then empty. */
function declared(key: string, given: unknown): string[] | undefined {
  if (given === undefined) return undefined;
  const paths = typeof given === 'function' ? [] : [given].flat();
  if (paths.every((path) => typeof path === 'string')) return paths;
  throw usageError(`the option ${key} must be a path, a list of paths, or a function that gives those`);
}

export function settingsOf(options: AnyOptions, known: string[]): Settings {
  checkKeys(options, known);
  const { name, signal, onProgress, affinity, worker, setupArgs, python } = options;
  for (const key of ['affinity', 'onProgress', 'id', 'after'] as const) {
    if (options[key] !== undefined && typeof options[key] !== 'function')
      throw usageError(`the option ${key} must be a function`);
  }
  for (const key of ['reduce', 'reduceTo'] as const) {
    if (options[key] !== undefined && typeof options[key] !== 'string')
      throw usageError(
        `the option ${key} must be a string`,
        "As in { reduce: 'cat {inputs} > {output}', reduceTo: 'all.txt' }.",
      );
  }
  if (signal && typeof signal.throwIfAborted !== 'function')
    throw usageError('the option signal must be an AbortSignal', "Give a controller's .signal.");
  if (typeof worker === 'object' && worker !== null) throw usageError("the option worker must be a worker's id");
  if (options.id && !options.after) throw usageError('the option id is what after knows a task by, and needs that');
  const limits = values.given({
    retries: read('retries', options.retries, values.wholeNumber(0)),
    retryDelayMs: read('retryDelay', options.retryDelay, parseDuration),
    timeoutMs: read('timeout', options.timeout, values.positiveDuration),
    halt: read('halt', options.halt, values.halt),
    speculate: options.speculate,
    in: declared('in', options.in),
    out: declared('out', options.out),
    pipefail: options.pipefail,
    background: read('background', options.background, values.background),
    wants: readWants(
      Object.fromEntries(WANTS.map((key) => [key, typeof options[key] === 'function' ? undefined : options[key]])),
      String,
    ),
    deadline: deadlineOf(
      values.given({
        ms: read('deadline', options.deadline, values.positiveDuration),
        estimateMs: read('estimate', options.estimate, values.positiveDuration),
      }),
    ),
    reduce: reduceOf({
      command: options.reduce,
      to: options.reduceTo,
      maxBytes: read('maxSize', options.maxSize, values.positiveSize),
    }),
  });
  const env = Object.entries(options.env ?? {}).map(([key, value]) => (value === undefined ? key : `${key}=${value}`));
  const workdir = splitFolder(options.workdir ?? '.');
  return {
    name: name === undefined ? undefined : checkName(name),
    onChange: values.onChangeOf(options, 'update, keepDone and restart') ?? 'refuse',
    limits,
    readTaskOptions: termsFrom(options),
    isGraph: options.after !== undefined,
    env: readEach('env', env, values.variable) ?? {},
    workdir: workdir.shared,
    ownWorkdir: workdir.own,
    staging: { files: [options.file ?? []].flat(), returns: [options.return ?? []].flat(), returnTo: options.returnTo },
    container: values.containerOf(options),
    python: python === undefined ? null : values.programPath(python),
    cacheBytes: read('cacheSize', options.cacheSize, parseSize) ?? null,
    signal,
    onProgress,
    affinity,
    worker,
    setupArgs: encodeArgs(setupArgs),
  };
}
