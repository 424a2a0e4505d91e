/** Flags, the library's options and the keys of drover.toml read the Where options through this one table. */
import { resolve } from 'node:path';
import { printable, textFromBytes } from '../model/bytes.ts';
import { errorMessage, usageError } from '../model/errors.ts';
import type { WhereOptions } from '../model/site.ts';
import { parseDuration } from '../model/units.ts';
import { DEFAULT_SITE, formatUsage, SITE_TYPE_NAMES } from '../sites/registry.ts';
import { readConfigFile } from '../system/files.ts';
import { argument, expandHome, oneOf, ports, positiveDuration, sizeWithUnit, slotRule, wholeNumber } from './values.ts';

export interface WhereOption {
  /** The key is the option's name in the library. In drover.toml it is in snake case. */
  key: string;
  /** The flag is undefined if only a site's table has the option. */
  flag: string | undefined;
  help: string;
  repeats: boolean;
  /** Adds one value. Paths are relative to `folder`. */
  apply(where: WhereOptions, text: string, folder: string): void;
}

type Field = keyof WhereOptions;
type ListField = 'on' | 'fallback' | 'submitArgs' | 'sshArgs' | 'hosts' | 'advertise';

function single<Name extends Field>(
  key: string,
  field: Name,
  read: (text: string, folder: string) => WhereOptions[Name],
  flag?: string,
  help = '',
): WhereOption {
  const apply: WhereOption['apply'] = (where, text, folder) => {
    where[field] = read(text, folder);
  };
  return { key, flag, help, repeats: false, apply };
}

function list(key: string, field: ListField, read: (text: string) => string[], flag?: string, help = ''): WhereOption {
  const apply: WhereOption['apply'] = (where, text) => {
    where[field] = [...(where[field] ?? []), ...read(text)];
  };
  return { key, flag, help: `${help} (repeatable)`, repeats: true, apply };
}

const asItIs = (text: string): string => text;

function oneLine(text: string): string {
  if (/[\n\r]/.test(text)) throw usageError(`"${printable(text)}" has a line break in it`);
  return text;
}

function parseHost(typed: string): string {
  const text = typed.trim();
  if (/^[^\s-]\S*$/.test(text)) return text;
  throw usageError(`"${printable(typed)}" is not a host`, 'Write it as you would for ssh: node1, or me@node1.');
}

function parseHosts(text: string): string[] {
  return [
    ...new Set(
      text
        .split(',')
        .filter((part, index) => index === 0 || part.trim())
        .map(parseHost),
    ),
  ];
}

/** `local,slurm` is two sites, but all that follows `ssh:` is hosts. */
function parseSiteNames(text: string): string[] {
  const [, names = text, listed] = /^(?:(.*?),\s*)??ssh:(.*)$/is.exec(text) ?? [];
  const before = listed !== undefined && names === text ? [] : names.split(',').map((name) => name.trim());
  return [...before, ...(listed === undefined ? [] : [`ssh:${parseHosts(listed).join(',')}`])];
}

function readSubmitFile(path: string, folder: string): string {
  try {
    const text = textFromBytes(readConfigFile(resolve(folder, expandHome(path))));
    if (text.includes('\0')) throw new Error('it has NUL bytes, as UTF-16 does; save it as UTF-8');
    return text.replace(/^\uFEFF/, '').replace(/\r\n?/g, '\n');
  } catch (error) {
    throw usageError(`cannot read ${printable(path, 300)}: ${errorMessage(error)}`);
  }
}

/** No message shows the text, which may have a password in it. */
function applyConnect(where: WhereOptions, text: string): void {
  const isUrl = /[:@/]/.test(text);
  if (isUrl && !(URL.canParse(text) && /^rediss?:\/\/(?:(?:[^/%]|%[\da-f]{2})*@)?[^/@?#]+(?:\/\d*)?$/i.test(text))) {
    throw usageError(
      'this is not a Redis URL',
      'Write redis://HOST:PORT, or rediss:// for TLS. A password goes in DROVER_REDIS_PASSWORD, or percent-encoded in the URL.',
    );
  }
  Object.assign(where, isUrl ? { connect: 'tcp', redis: text } : { connect: oneOf('tcp', 'attach')(text) });
}

const resolveProgram = (text: string, folder: string): string =>
  text.includes('/') ? resolve(folder, expandHome(text)) : text;
const count = wholeNumber(1, 100_000);
const siteUsages = SITE_TYPE_NAMES.map((type) => (type === DEFAULT_SITE ? `${type} (default)` : formatUsage(type)));

export const WHERE_OPTIONS: WhereOption[] = [
  list('on', 'on', parseSiteNames, '--on <SITE>', `${siteUsages.join(', ')}, or a site in drover.toml`),
  single(
    'workers',
    'workers',
    wholeNumber(0, 100_000),
    '--workers <N>',
    'most pilots per site (default 1 local, 1 a host on SSH, 4 batch)',
  ),
  single(
    'slots',
    'slots',
    slotRule,
    '-j, --jobs <N>',
    'tasks at once per worker: 4, 200%, -1 (default: all CPUs; 1 on a batch site)',
  ),
  single(
    'walltime',
    'walltimeMs',
    positiveDuration,
    '--walltime <DURATION>',
    "each pilot's time limit (default 1h; a bare number is seconds)",
  ),
  single('grace', 'graceMs', positiveDuration, '--grace <DURATION>', 'ask tasks to stop this long before the walltime'),
  single('queue', 'queue', oneLine, '--queue <NAME>', 'queue or partition; on HTCondor, the schedd'),
  single('account', 'account', oneLine, '--account <NAME>', 'account to charge'),
  list(
    'submitArg',
    'submitArgs',
    argument,
    '--submit-arg <ARG>',
    'one more argument for sbatch, qsub, bsub, condor_submit or docker run',
  ),
  single(
    'submitFile',
    'submitBase',
    readSubmitFile,
    '--submit-file <FILE>',
    'your own job script or submit description, as the base',
  ),
  single(
    'submitHost',
    'submitHost',
    parseHost,
    '--submit-host <HOST>',
    "run the batch system's commands there, over SSH",
  ),
  single('setup', 'setup', asItIs, '--setup <SHELL_TEXT>', 'runs once per pilot; its variables reach tasks'),
  single('nodes', 'nodes', count, '--nodes <N>', 'nodes per pilot, with a worker on each'),
  single(
    'launcher',
    'launcher',
    asItIs,
    '--launcher <COMMAND>',
    'what starts a program on every node, or on the node {host}',
  ),
  single('node', 'node', resolveProgram, '--node <PATH>', 'the Node that workers use'),
  single(
    'sendNode',
    'sendNode',
    (text) => oneOf('true', 'false')(text) === 'true',
    '--send-node',
    'send Node along with each pilot',
  ),
  list('sshArg', 'sshArgs', argument, '--ssh-arg <ARG>', 'one more argument for ssh'),
  list(
    'fallback',
    'fallback',
    parseSiteNames,
    '--fallback <SITE>',
    'use this site when pilots stay queued or the site fails',
  ),
  single(
    'fallbackAfter',
    'fallbackAfterMs',
    parseDuration,
    '--fallback-after <DURATION>',
    'how long pilots may stay queued (default 2m)',
  ),
  single(
    'tasksPerWorker',
    'tasksPerWorker',
    wholeNumber(1),
    '--tasks-per-worker <N>',
    'replace a worker after this many tasks',
  ),
  single(
    'idleTimeout',
    'idleTimeoutMs',
    positiveDuration,
    '--idle-timeout <DURATION>',
    'release a pilot that is idle this long (default 30s)',
  ),
  single(
    'orphanTimeout',
    'orphanTimeoutMs',
    positiveDuration,
    '--orphan-timeout <DURATION>',
    'how long a worker waits for a lost coordinator (default 10m)',
  ),
  single(
    'heartbeatTimeout',
    'heartbeatTimeoutMs',
    positiveDuration,
    '--heartbeat-timeout <DURATION>',
    'give up a worker that is silent this long (default 1m)',
  ),
  {
    key: 'connect',
    flag: '--connect <HOW>',
    help: 'tcp (default): workers dial in; attach: through srun or condor_ssh_to_job; redis://HOST: both meet there',
    repeats: false,
    apply: applyConnect,
  },
  single('bind', 'bind', asItIs, '--bind <ADDRESS>', 'listen for workers only here (also DROVER_BIND)'),
  list('advertise', 'advertise', (text) => text.split(','), '--advertise <ADDRESS>', 'where workers should dial'),
  single('port', 'ports', ports, '--port <N[-M]>', 'port, or range of ports, to listen on'),
  single(
    'scriptBy',
    'scriptBy',
    oneOf('stdin', 'path'),
    '--script-by <HOW>',
    'LSF: give bsub the script on stdin (default), or by its path',
  ),
  single(
    'parallelEnvironment',
    'parallelEnvironment',
    oneLine,
    '--parallel-environment <NAME>',
    'Grid Engine: for pilots of several slots (default smp, or mpi with --nodes)',
  ),
  single('cpus', 'cpus', count),
  single('memory', 'memoryBytes', sizeWithUnit),
  single('gpus', 'gpus', (text) => wholeNumber(0, 1024)(text) || undefined),
  single('memoryUnit', 'memoryUnit', oneOf('kb', 'mb', 'gb')),
  single('image', 'image', oneLine),
  list('hosts', 'hosts', parseHosts),
];
