/** From the Where options and the site tables to the sites of a pool, with their defaults and their fallbacks. */
import { hostname } from 'node:os';
import { closest } from 'fastest-levenshtein';
import { printable } from '../model/bytes.ts';
import { usageError } from '../model/errors.ts';
import type { PilotRecord } from '../model/pilot.ts';
import {
  isBatch,
  SITE_TYPES,
  type SiteOptions,
  type SiteSpec,
  type SiteType,
  type WhereOptions,
} from '../model/site.ts';
import { HOUR_MS, MINUTE_MS, SECOND_MS } from '../model/units.ts';
import { enclosingJob } from '../system/batch-job.ts';
import { DIALECTS } from './dialects/index.ts';

/** Well within every system's default limit. */
const ARRAY_SIZE = 500;

/** The flags that say how tasks run, and so hold on a fallback site too unless its table says otherwise. */
const CARRIED = [
  'slots',
  'setup',
  'graceMs',
  'tasksPerWorker',
  'idleTimeoutMs',
  'fallbackAfterMs',
  'node',
  'sendNode',
  'sshArgs',
] as const;

interface Named {
  name: string;
  type: SiteType;
  options: SiteOptions;
}

/** `place` is where the name was written. */
function lookUp(reference: string, { sites = {} }: WhereOptions, place: string): Named {
  const [, hosts] = /^ssh:(.*)$/is.exec(reference) ?? [];
  if (hosts !== undefined) return { name: 'ssh', type: 'ssh', options: { ...sites.ssh, hosts: hosts.split(',') } };
  const [, image] = /^docker:([^-].*)$/i.exec(reference) ?? [];
  if (image !== undefined) return { name: 'docker', type: 'docker', options: { ...sites.docker, image } };
  const name = Object.hasOwn(sites, reference) ? reference : reference.toLowerCase();
  const table = Object.hasOwn(sites, name) ? sites[name] : undefined;
  const type = table?.type ?? SITE_TYPES.find((candidate) => candidate === name);
  if (type === 'ssh' && !table?.hosts) {
    throw usageError(
      `${table?.source ?? place}: the site ${name} has no hosts`,
      table ? 'Add hosts = ["node1", "node2"].' : 'Write ssh:HOST,HOST.',
    );
  }
  if (type === 'docker' && !table?.image) {
    throw usageError(
      `${table?.source ?? place}: the site ${name} has no image`,
      table ? 'Add image = "NAME".' : 'Write docker:IMAGE.',
    );
  }
  if (type) return { name, type, options: table ?? {} };
  const known = [...new Set([...Object.keys(sites), ...SITE_TYPES])];
  const meant =
    { condor: 'htcondor', gridengine: 'sge', uge: 'sge', openpbs: 'pbs', pbspro: 'pbs' }[name] ?? closest(name, known);
  throw usageError(
    `${place}: there is no site "${printable(reference)}"`,
    `Did you mean ${meant}? The sites are ${known.join(', ')}. A host is ssh:${printable(reference)}.`,
  );
}

/** In the order given, each followed by its fallbacks. */
export function sitesOf(where: WhereOptions): SiteSpec[] {
  const { on = ['local'], sites: _tables, config: _config, fallback: chain, warm, lasting, ...flags } = where;
  const given = Object.fromEntries(Object.entries(flags).filter(([, value]) => value !== undefined));
  const specs = new Map<string, SiteSpec>();
  // A table that has hosts or an image of its own may be in use under its own name.
  const freeName = (type: string): string => {
    const isTaken = (name: string): boolean =>
      [...specs.values()].some((spec) => spec.name === name) ||
      (name === type ? Boolean(where.sites?.[name]?.hosts ?? where.sites?.[name]?.image) : name in (where.sites ?? {}));
    let name = type;
    for (let count = 2; isTaken(name); count++) name = `${type}${count}`;
    return name;
  };
  const add = (reference: string, place: string, before: string[], rest: string[] | undefined): string => {
    const { name, type, options } = lookUp(reference, where, place);
    const key = reference.includes(':') ? reference : name;
    if (before.includes(key)) {
      throw usageError(
        `${place}: the fallbacks go round in a loop: ${[...before, key].join(' → ')}`,
        'End the chain at a site without a fallback.',
      );
    }
    const standby = !on.some((other) => other === reference || other.toLowerCase() === key);
    const carried = Object.fromEntries(CARRIED.flatMap((option) => (option in given ? [[option, given[option]]] : [])));
    const spec =
      specs.get(key) ??
      specOf(
        {
          name: key === name ? name : freeName(name),
          type,
          options: standby ? { ...carried, ...options } : { ...options, ...given },
        },
        { standby, warm: warm === true && !standby, most: flags.workers, lasting },
      );
    specs.set(key, spec);
    const [next, ...later] = rest?.length ? rest : (options.fallback ?? []);
    const source = rest?.length ? '--fallback' : `${where.sites?.[name]?.source}: the fallback of ${name}`;
    if (next !== undefined) spec.fallback = add(next, source, [...before, key], later);
    return spec.name;
  };
  for (const reference of on)
    add(reference, '--on', [], on.length > 1 && chain?.includes(reference) ? undefined : chain);
  return [...specs.values()];
}

function specOf(
  { name, type, options }: Named,
  { standby, warm, most, lasting }: { standby: boolean; warm: boolean; most?: number; lasting?: boolean },
): SiteSpec {
  const batch = isBatch(type);
  const hosts = type === 'ssh' && options.hosts ? [...new Set(options.hosts)] : undefined;
  const job = type === 'allocation' ? enclosingJob(process.env, hostname()) : undefined;
  const workers = Math.min(
    most ?? Infinity,
    type === 'allocation' ? 1 : (options.workers ?? hosts?.length ?? (batch ? 4 : 1)),
  );
  // Workers on one machine share its CPUs.
  const sharing = batch ? 1 : Math.max(1, Math.ceil(workers / (hosts?.length ?? 1)));
  const ownSlots = batch ? { perCpu: 0, plus: options.cpus ?? 1 } : { perCpu: options.cpus ? 1 : 1 / sharing, plus: 0 };
  const stated = batch ? statedWalltime(type, options) : undefined;
  const nodes = job?.nodes ?? (batch ? (options.nodes ?? 1) : 1);
  const launcher = batch || type === 'allocation' ? options.launcher : undefined;
  return {
    ...options,
    name,
    type,
    hosts,
    nodes,
    launcher,
    link: batch
      ? (options.connect ?? 'tcp')
      : nodes > 1 || launcher !== undefined || (type === 'local' && (lasting || options.redis !== undefined))
        ? 'tcp'
        : 'pipe',
    workers,
    standing: warm && !batch ? workers : 0,
    slots: options.slots ?? ownSlots,
    slotsAreGiven: options.slots !== undefined,
    fixed: { cpus: options.cpus, memoryBytes: options.memoryBytes, gpus: options.gpus },
    sharing,
    // What the user's own file asks for stands, unless they say otherwise.
    cpus: options.cpus ?? (options.slots?.perCpu === 0 ? options.slots.plus : undefined),
    walltimeMs: batch
      ? (stated ?? options.walltimeMs ?? HOUR_MS)
      : type === 'allocation'
        ? (options.walltimeMs ?? null)
        : null,
    walltimeIsStated: stated !== undefined,
    submitBase: batch ? options.submitBase : undefined,
    submitHost: batch ? options.submitHost : undefined,
    // A path that was given for a cluster's nodes says nothing of this host.
    node: type === 'local' && standby ? undefined : options.node,
    sendNode: type !== 'local' && options.sendNode,
    idleTimeoutMs: options.idleTimeoutMs ?? (lasting ? 10 * MINUTE_MS : 30 * SECOND_MS),
    standby,
    fallback: null,
    fallbackAfterMs: options.fallbackAfterMs ?? 2 * MINUTE_MS,
    arraySize: batch ? ARRAY_SIZE : 1,
  };
}

/** A submit argument outranks `--walltime`, which outranks the submit file. */
function statedWalltime(
  type: keyof typeof DIALECTS,
  { submitArgs = [], submitBase = '', walltimeMs }: SiteOptions,
): number | undefined {
  const { directive, walltimeIn } = DIALECTS[type];
  const directives = submitBase.split('\n').filter((line) => directive?.test(line) ?? true);
  return (
    walltimeIn(submitArgs.join('\n')) ?? (walltimeMs === undefined ? walltimeIn(directives.join('\n')) : undefined)
  );
}

/** Enough of a site that is no longer asked for to see its pilots out. */
export function formerSite(
  { site, siteType, host }: Pick<PilotRecord, 'site' | 'siteType' | 'host'>,
  where: WhereOptions,
): SiteSpec {
  const sshArgs = where.sshArgs ?? where.sites?.[site]?.sshArgs;
  const options = { workers: 0, sshArgs, submitHost: host ?? undefined };
  return specOf({ name: site, type: siteType, options }, { standby: false, warm: false });
}

/** Addresses and timeouts are the same for a whole pool. Without a flag, the first site that has one sets it. */
export function poolOptionsOf(where: WhereOptions, sites: SiteSpec[]): SiteOptions {
  const first = <Key extends keyof SiteOptions & keyof SiteSpec>(
    key: Key,
  ): SiteSpec[Key] | WhereOptions[Key] | undefined =>
    where[key] ?? sites.find((site) => site[key] !== undefined)?.[key];
  return {
    redis: first('redis'),
    bind: first('bind'),
    advertise: first('advertise'),
    ports: first('ports'),
    orphanTimeoutMs: first('orphanTimeoutMs'),
    heartbeatTimeoutMs: first('heartbeatTimeoutMs'),
  };
}
