/** From the Where options and the site tables to the sites of a pool, with their defaults and their fallbacks. */
import { closest } from 'fastest-levenshtein';
import { printable } from '../model/bytes.ts';
import { usageError } from '../model/errors.ts';
import { MANUAL_SITE, type PilotInfo } from '../model/pilot.ts';
import type { SiteOptions, SiteSpec, WhereOptions } from '../model/site.ts';
import { MINUTE_MS, SECOND_MS } from '../model/units.ts';
import { DEFAULT_SITE, formatUsage, getSiteType, SITE_TYPE_NAMES } from './registry.ts';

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

/** Flags go to every site of `--on`, so these settings hold whatever was given, unless the site's type sets them. */
const DEFAULT_SETTINGS = {
  link: 'pipe',
  hosts: undefined,
  nodes: 1,
  launcher: undefined,
  walltimeMs: null,
  walltimeIsStated: false,
  submitBase: undefined,
  submitHost: undefined,
  maxArraySize: 1,
} as const;

interface Named {
  name: string;
  type: string;
  options: SiteOptions;
}

/** `place` is where the name was written. */
function lookUp(reference: string, { sites = {} }: WhereOptions, place: string): Named {
  const [, prefix = '', text = ''] = /^([^:]*):(.*)$/s.exec(reference) ?? [];
  const inline = prefix.toLowerCase();
  const parsed = getSiteType(inline).argument?.parse(text);
  if (parsed) return { name: inline, type: inline, options: { ...sites[inline], ...parsed } };
  const name = Object.hasOwn(sites, reference) ? reference : reference.toLowerCase();
  const table = Object.hasOwn(sites, name) ? sites[name] : undefined;
  const type = table?.type ?? SITE_TYPE_NAMES.find((candidate) => candidate === name);
  if (type) {
    const { argument } = getSiteType(type);
    if (argument && !table?.[argument.option]) {
      throw usageError(
        `${table?.source ?? place}: the site ${name} has no ${argument.option}`,
        table ? `Add ${argument.option} = ${argument.example}.` : `Write ${formatUsage(type)}.`,
      );
    }
    return { name, type, options: table ?? {} };
  }
  const known = [...new Set([...Object.keys(sites), ...SITE_TYPE_NAMES])];
  const meant =
    { condor: 'htcondor', gridengine: 'sge', uge: 'sge', openpbs: 'pbs', pbspro: 'pbs' }[name] ?? closest(name, known);
  throw usageError(
    `${place}: there is no site "${printable(reference)}"`,
    `Did you mean ${meant}? The sites are ${known.join(', ')}. A host is ssh:${printable(reference)}.`,
  );
}

/** In the order given, each followed by its fallbacks. */
export function buildSiteSpecs(where: WhereOptions): SiteSpec[] {
  const { on = [DEFAULT_SITE], sites: _tables, config: _config, fallback: chain, warm, lasting, ...flags } = where;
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
  { standby, warm, most, lasting = false }: { standby: boolean; warm: boolean; most?: number; lasting?: boolean },
): SiteSpec {
  const siteType = getSiteType(type);
  const { capabilities } = siteType;
  const own = siteType.settings?.(options, { standby, lasting }) ?? {};
  const workers = Math.min(most ?? Infinity, own.workers ?? options.workers ?? 1);
  // Workers on one machine share its CPUs, unless each pilot asks for its own.
  const sharing = capabilities.sizesPilots ? 1 : Math.max(1, Math.ceil(workers / (own.hosts?.length ?? 1)));
  const defaultSlots = capabilities.sizesPilots
    ? { perCpu: 0, plus: options.cpus ?? 1 }
    : { perCpu: options.cpus ? 1 : 1 / sharing, plus: 0 };
  return {
    ...options,
    ...DEFAULT_SETTINGS,
    ...own,
    name,
    type,
    capabilities,
    workers,
    minWorkers: warm && !capabilities.hasQueue ? workers : 0,
    slots: options.slots ?? defaultSlots,
    slotsAreGiven: options.slots !== undefined,
    fixedCapacity: { cpus: options.cpus, memoryBytes: options.memoryBytes, gpus: options.gpus },
    workersPerHost: sharing,
    // What the user's own file asks for stands, unless they say otherwise.
    cpus: options.cpus ?? (options.slots?.perCpu === 0 ? options.slots.plus : undefined),
    idleTimeoutMs: options.idleTimeoutMs ?? (lasting ? 10 * MINUTE_MS : 30 * SECOND_MS),
    isFallbackOnly: standby,
    fallback: null,
    fallbackAfterMs: options.fallbackAfterMs ?? 2 * MINUTE_MS,
  };
}

/** Enough of a site that is no longer asked for to see its pilots out. */
export function buildFormerSite(
  { site, siteType, host }: Pick<PilotInfo, 'site' | 'siteType' | 'host'>,
  where: WhereOptions,
): SiteSpec {
  const sshArgs = where.sshArgs ?? where.sites?.[site]?.sshArgs;
  const options = { workers: 0, sshArgs, submitHost: host ?? undefined };
  return specOf({ name: site, type: siteType, options }, { standby: false, warm: false });
}

/** Every pool has this site, for the workers that are started by hand. */
export function buildManualSite(where: WhereOptions): SiteSpec {
  return buildFormerSite({ site: MANUAL_SITE, siteType: MANUAL_SITE, host: null }, where);
}

/** Addresses and timeouts are the same for a whole pool. Without a flag, the first site that has one sets it. */
export function resolvePoolOptions(where: WhereOptions, sites: SiteSpec[]): SiteOptions {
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
