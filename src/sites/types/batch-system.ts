/** The site type of each batch system. All have the same capabilities, and differ only in their dialects. */

import { DroverError, usageError } from '../../model/errors.ts';
import { spell } from '../../model/option-names.ts';
import type { SiteCapabilities, SiteOptions, SiteSpec } from '../../model/site.ts';
import { HOUR_MS, SECOND_MS } from '../../model/units.ts';
import { BatchDriver, buildTrialRequest, planSubmission } from '../batch-driver.ts';
import { formatCommand, isInstalled } from '../command.ts';
import type { Dialect } from '../dialects/dialect.ts';
import { BATCH_SYSTEMS, DIALECTS } from '../dialects/registry.ts';
import type { BatchSystem } from '../enclosing-job.ts';
import { pilotPath } from '../launch-config.ts';
import { requireSsh } from '../remote-shell.ts';
import type { SiteType } from '../site-type.ts';
import { SubmitHost } from '../submit-host.ts';

/** This size is well within every system's default limit. */
const MAX_ARRAY_SIZE = 500;
const TIMEOUT_MS = 30 * SECOND_MS;

export const BATCH_CAPABILITIES: SiteCapabilities = {
  startsPilots: true,
  hasQueue: true,
  backfills: true,
  isPolled: true,
  outlivesCoordinator: true,
  endsWithEnclosingJob: false,
  sizesPilots: true,
  placement: 'anyNode',
  isLocal: false,
  workerDelivery: 'copied',
};

export function batchSystem(system: BatchSystem): SiteType {
  const dialect = DIALECTS[system];
  return {
    capabilities: BATCH_CAPABILITIES,
    usesOption: () => true,

    settings(options) {
      const { workers = 4, nodes = 1, connect: link = 'tcp', launcher, submitBase, submitHost } = options;
      const stated = findStatedWalltime(dialect, options);
      const walltime = { walltimeMs: stated ?? options.walltimeMs ?? HOUR_MS, walltimeIsStated: stated !== undefined };
      return { workers, nodes, link, launcher, submitBase, submitHost, ...walltime, maxArraySize: MAX_ARRAY_SIZE };
    },

    checkOptions: (spec) => checkOptions(dialect, spec),

    warning(spec) {
      const { name, submitBase = '' } = spec;
      const addressed = Object.values(DIALECTS).filter(({ directive }) =>
        submitBase.split('\n').some((line) => directive?.test(line)),
      );
      if (!addressed[0] || addressed.includes(dialect))
        return dialect.merge(buildTrialRequest(spec)).notices.join('\n') || undefined;
      return `the submit file's directives are for ${addressed[0].title}, and mean nothing on ${name}`;
    },

    commands: (spec) => listCommands(dialect, spec),
    checkCommands: (spec, folder) => checkCommands(system, spec, folder),

    async tryRequest(spec, folder) {
      const request = buildTrialRequest(spec);
      const { lines, args, notices } = dialect.merge(request);
      const own = dialect.buildDescription ? args : [formatCommand({ argv: [dialect.programs[0] ?? '', ...args] })];
      const inquiry = dialect.trial?.(request);
      const refusal = inquiry && (await new SubmitHost(spec, dialect, folder).ask(inquiry, TIMEOUT_MS));
      return { request: [...lines.filter((line) => line.trim()), ...own], notices, refusal };
    },

    createDriver: (context) => new BatchDriver(system, context),

    preview(launch, pilots) {
      const { id, command, files, notices } = planSubmission(launch, system, pilots);
      return {
        commands: [
          ...notices.map((notice) => `# ${notice}`),
          new SubmitHost(launch.spec, dialect, launch.folder).describe(command),
        ],
        files: files.map(({ kind, text }) => ({ path: pilotPath(launch, id, kind), text })),
      };
    },
  };
}

/** A submit argument outranks `--walltime`, which outranks the submit file. */
function findStatedWalltime({ directive, parseWalltime }: Dialect, options: SiteOptions): number | undefined {
  const { submitArgs = [], submitBase = '', walltimeMs } = options;
  const directives = submitBase.split('\n').filter((line) => directive?.test(line) ?? true);
  const inFile = walltimeMs === undefined ? parseWalltime(directives.join('\n')) : undefined;
  return parseWalltime(submitArgs.join('\n')) ?? inFile;
}

function checkOptions(dialect: Dialect, spec: SiteSpec): void {
  const { name } = spec;
  dialect.merge(buildTrialRequest(spec));
  if (spec.link === 'attach' && !dialect.attach) {
    throw usageError(
      spell`--connect attach is for Slurm and HTCondor, and ${name} is ${dialect.title}`,
      spell`Use --connect tcp.`,
    );
  }
  if (!dialect.nodes && (spec.nodes > 1 || spec.launcher !== undefined)) {
    throw usageError(
      spell`a pilot on ${dialect.title} has one node, so --nodes and --launcher do not apply`,
      spell`Raise --workers.`,
    );
  }
}

function listCommands({ programs, attachProgram }: Dialect, { link }: SiteSpec): string[] {
  return link === 'attach' && attachProgram ? [...programs, attachProgram] : programs;
}

async function checkCommands(type: BatchSystem, spec: SiteSpec, folder: string): Promise<void> {
  const { name, submitHost } = spec;
  const dialect = DIALECTS[type];
  const host = new SubmitHost(spec, dialect, folder);
  const [missing] = await findMissingPrograms(host, spec, listCommands(dialect, spec));
  if (missing !== undefined) {
    throw usageError(
      `${name} needs ${missing}, which is not on the PATH${submitHost ? ` on ${submitHost}` : ''}`,
      adviseOnMissingCommands(type, submitHost),
    );
  }
  const real = dialect.identify?.parse(await host.run(dialect.identify, TIMEOUT_MS));
  if (real !== undefined && real !== type) {
    throw usageError(
      `${name} is to be ${dialect.title}, but the qstat here is ${DIALECTS[real].title}'s`,
      spell`Use --on ${real}.`,
    );
  }
}

/** A submit host that does not answer is no error if the site has a fallback, which is there for that case. */
async function findMissingPrograms(host: SubmitHost, spec: SiteSpec, programs: string[]): Promise<string[]> {
  const { submitHost, fallback } = spec;
  if (submitHost === undefined) return programs.filter((program) => !isInstalled(program));
  requireSsh(spec);
  const script = 'for program; do command -v "$program" >/dev/null || echo "$program"; done';
  const result = await host.run({ argv: ['sh', '-c', script, 'sh', ...programs] }, TIMEOUT_MS);
  if (result.status === 0 || fallback !== null) return result.stdout.split('\n').filter(Boolean);
  throw new DroverError('SITE', `cannot reach the submit host ${submitHost}`, {
    detail: result.stderr,
    hint: `Check that "ssh ${submitHost} true" works without asking for anything.`,
  });
}

function adviseOnMissingCommands(type: BatchSystem, submitHost: string | undefined): string {
  const other = BATCH_SYSTEMS.find(
    (name) => name !== type && !DIALECTS[name].identify && DIALECTS[name].programs.every(isInstalled),
  );
  const here = !submitHost && other ? spell` This host has ${DIALECTS[other].title}: --on ${other}.` : '';
  const where = submitHost ? " in that host's login profile" : spell`, or name a host that has them with --submit-host`;
  return `Load ${DIALECTS[type].title}'s commands${where}.${here}`;
}
