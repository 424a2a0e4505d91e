/** These checks of a site come before anything is submitted. */
import { usageError } from '../model/errors.ts';
import { optionName, spell } from '../model/option-names.ts';
import type { SiteSpec, WhereOptions } from '../model/site.ts';
import { formatDuration } from '../model/units.ts';
import { isInstalled } from './command.ts';
import { DEFAULT_SITE, getSiteType } from './registry.ts';

/** Each stored key has the option's name beside it. */
const BATCH_JOB_OPTIONS = {
  queue: 'queue',
  account: 'account',
  walltimeMs: 'walltime',
  submitArgs: 'submitArg',
  submitBase: 'submitFile',
  submitHost: 'submitHost',
  nodes: 'nodes',
  connect: 'connect',
};

/** Throws if options cannot go together. It runs no command, so it serves a dry run too. */
export function checkOptions(spec: SiteSpec): void {
  const { name, type, graceMs = 0, walltimeMs } = spec;
  if (walltimeMs !== null && graceMs >= walltimeMs) {
    throw usageError(spell`--grace must be shorter than --walltime, which is ${formatDuration(walltimeMs)} on ${name}`);
  }
  if (spec.problem !== undefined) throw usageError(spec.problem);
  getSiteType(type).checkOptions?.(spec);
  if (spec.sendNode && spec.node !== undefined && !isInstalled(spec.node)) {
    throw usageError(
      `there is no Node to send at ${spec.node}`,
      spell`With --send-node, --node is a path on this host.`,
    );
  }
  if (spec.sendNode && spec.node === undefined && Reflect.get(process.config.variables, 'node_shared') === true) {
    throw usageError(
      spell`--send-node sends one file, and the Node at ${process.execPath} needs its libraries`,
      spell`Unpack a build from nodejs.org, and add --node PATH/bin/node.`,
    );
  }
}

export async function checkCommands(spec: SiteSpec, folder: string): Promise<void> {
  await getSiteType(spec.type).checkCommands?.(spec, folder);
}

/** Gives the reason if the site says that it could never run a pilot. */
export async function findRefusal(spec: SiteSpec, folder: string): Promise<string | undefined> {
  return (await getSiteType(spec.type).tryRequest?.(spec, folder))?.refusal;
}

/** Warns of options that were given, and that none of the sites of `--on` has a use for. */
export function describeUnusedOptions(where: WhereOptions, sites: SiteSpec[]): string | undefined {
  // The coordinator's own jobs use them.
  if (where.detachTo !== undefined) return undefined;
  const asked = sites.filter(({ isFallbackOnly }) => !isFallbackOnly);
  const unused = Object.entries(BATCH_JOB_OPTIONS).filter(
    ([option]) =>
      Reflect.get(where, option) !== undefined &&
      !(option === 'connect' && where.connect === 'tcp') &&
      !asked.some(({ type }) => getSiteType(type).usesOption?.(option)),
  );
  if (unused.length === 0) return undefined;
  const names = asked.map(({ name }) => (name === DEFAULT_SITE ? 'this machine' : name)).join(' and ');
  return spell`running on ${names}: ${unused.map(([, key]) => optionName(key)).join(', ')} would need a batch system, as with --on slurm`;
}
