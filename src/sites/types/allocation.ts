/** One pilot that fills the batch job in which Drover itself runs, with a worker on each of that job's nodes. */
import { hostname } from 'node:os';
import { usageError } from '../../model/errors.ts';
import { spell } from '../../model/option-names.ts';
import { SECOND_MS } from '../../model/units.ts';
import { CHILD_CAPABILITIES, ChildDriver } from '../child-driver.ts';
import { formatCommand, runCommand } from '../command.ts';
import { DIALECTS } from '../dialects/registry.ts';
import { detectEnclosingJob, type EnclosingJob } from '../enclosing-job.ts';
import { pilotPath } from '../launch-config.ts';
import { buildPilotScript } from '../pilot-script.ts';
import type { SiteContext, SiteType } from '../site-type.ts';

const QUERY_TIMEOUT_MS = 10 * SECOND_MS;

const findJob = (): EnclosingJob | undefined => detectEnclosingJob(process.env, hostname());

export const allocation: SiteType = {
  capabilities: { ...CHILD_CAPABILITIES, endsWithEnclosingJob: true },
  usesOption: (option) => option === 'walltimeMs',

  settings({ launcher: given, walltimeMs = null }) {
    const job = findJob();
    const nodes = job?.nodes ?? 1;
    const launcher = given ?? (job?.isOutside ? DIALECTS[job.system].nodes?.launcher : undefined);
    return { workers: 1, nodes, launcher, walltimeMs, link: nodes > 1 || launcher !== undefined ? 'tcp' : 'pipe' };
  },

  checkOptions({ detachTo }) {
    if (findJob() || detachTo !== undefined) return;
    throw usageError(
      spell`--on allocation fills the batch job that Drover runs in, and it is in none`,
      spell`Run it from a job script, or use --on local.`,
    );
  },

  createDriver: (context) =>
    new ChildDriver(context, {
      async prepare({ pilots: [id = ''] }) {
        const job = findJob();
        if (job && job.endsAtMs === undefined) await reportTimeLeft(context, job, id);
        return { system: job?.system };
      },
    }),

  preview(launch, [id = '']) {
    const path = pilotPath(launch, id, 'sh');
    const text = buildPilotScript(launch, { id, system: findJob()?.system });
    return { commands: [formatCommand({ argv: ['bash', path] })], files: [{ path, text }] };
  },
};

/** Few batch systems tell a job when it ends, but most will answer a query. */
async function reportTimeLeft(context: SiteContext, job: EnclosingJob, id: string): Promise<void> {
  const dialect = DIALECTS[job.system];
  const { SLURM_ARRAY_JOB_ID: array, SLURM_ARRAY_TASK_ID: index } = process.env;
  const own = job.system === 'slurm' && array ? `${array}_${index}` : job.id;
  for (const command of dialect.list([{ job: own, name: '', index: null }])) {
    const options = { env: dialect.environment(process.env), timeoutMs: QUERY_TIMEOUT_MS };
    const state = command.parse(await runCommand(command.argv, options))?.find((listed) => listed.job === own)?.state;
    if (state?.kind === 'running') context.report({ id, job: null, ...state });
  }
}
