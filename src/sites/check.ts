/** What can be known to be wrong with a site before anything is submitted. */
import { hostname } from 'node:os';
import { DroverError, usageError } from '../model/errors.ts';
import { type BatchSystem, isBatch, type SiteSpec } from '../model/site.ts';
import { formatDuration, SECOND_MS } from '../model/units.ts';
import { enclosingJob } from '../system/batch-job.ts';
import { findProgram } from '../system/files.ts';
import { Desk } from './desk.ts';
import { DIALECTS } from './dialects/index.ts';
import { runtimeFor } from './docker.ts';

const TIMEOUT_MS = 30 * SECOND_MS;

const isHere = (program: string): boolean => findProgram(program, process.env.PATH, '.') !== undefined;

/** Options that cannot go together. It needs nothing of the machine, so it serves a dry run too. */
export function checkOptions(spec: SiteSpec): void {
  const { name, type, graceMs = 0, walltimeMs } = spec;
  const dialect = isBatch(type) ? DIALECTS[type] : undefined;
  if (walltimeMs !== null && graceMs >= walltimeMs) {
    throw usageError(`--grace must be shorter than --walltime, which is ${formatDuration(walltimeMs)} on ${name}`);
  }
  if (spec.problem !== undefined) throw usageError(spec.problem);
  if (dialect?.arrayOption?.test(spec.submitArgs?.join(' ') ?? '')) {
    throw usageError(
      '--submit-arg asks for a job array, which Drover makes by itself',
      'Use --workers for the number of pilots.',
    );
  }
  if (dialect && spec.link === 'attach' && !dialect.attach) {
    throw usageError(
      `--connect attach is for Slurm and HTCondor, and ${name} is ${dialect.title}`,
      'Use --connect tcp.',
    );
  }
  if (dialect && !dialect.nodes && (spec.nodes > 1 || spec.launcher !== undefined)) {
    throw usageError(
      `a pilot on ${dialect.title} has one node, so --nodes and --launcher do not apply`,
      'Raise --workers.',
    );
  }
  if (spec.sendNode && spec.node !== undefined && !isHere(spec.node)) {
    throw usageError(`there is no Node to send at ${spec.node}`, 'With --send-node, --node is a path on this host.');
  }
  if (spec.sendNode && spec.node === undefined && Reflect.get(process.config.variables, 'node_shared') === true) {
    throw usageError(
      `--send-node sends one file, and the Node at ${process.execPath} needs its libraries`,
      'Unpack a build from nodejs.org, and add --node PATH/bin/node.',
    );
  }
  if (type === 'allocation' && !enclosingJob(process.env, hostname())) {
    throw usageError(
      '--on allocation fills the batch job that Drover runs in, and it is in none',
      'Run it from a job script, or use --on local.',
    );
  }
}

export function commandsOf({ type, link }: SiteSpec): string[] {
  if (!isBatch(type)) return type === 'ssh' || type === 'docker' ? [type] : [];
  const { programs, attachProgram } = DIALECTS[type];
  return link === 'attach' && attachProgram ? [...programs, attachProgram] : programs;
}

export async function checkCommands(spec: SiteSpec, folder: string): Promise<void> {
  const { name, type, submitHost } = spec;
  if ((type === 'ssh' || submitHost !== undefined) && !isHere('ssh')) {
    throw usageError(`${name} needs ssh, which is not on the PATH`, 'Install an OpenSSH client.');
  }
  if (type === 'docker') runtimeFor(spec);
  if (!isBatch(type)) return;
  const dialect = DIALECTS[type];
  const desk = new Desk(spec, dialect, folder);
  const programs = commandsOf(spec);
  const [missing] =
    submitHost === undefined ? programs.filter((program) => !isHere(program)) : await missingOn(desk, spec, programs);
  if (missing !== undefined) {
    throw usageError(
      `${name} needs ${missing}, which is not on the PATH${submitHost ? ` on ${submitHost}` : ''}`,
      adviceFor(type, submitHost),
    );
  }
  const real = dialect.identify?.parse(await desk.run(dialect.identify, TIMEOUT_MS));
  if (real !== undefined && real !== type) {
    throw usageError(
      `${name} is to be ${dialect.title}, but the qstat here is ${DIALECTS[real].title}'s`,
      `Use --on ${real}.`,
    );
  }
}

/** A submit host that does not answer is a site that fails, which its fallback is for. */
async function missingOn(desk: Desk, { submitHost, fallback }: SiteSpec, programs: string[]): Promise<string[]> {
  const script = 'for program; do command -v "$program" >/dev/null || echo "$program"; done';
  const reply = await desk.run({ argv: ['sh', '-c', script, 'sh', ...programs] }, TIMEOUT_MS);
  if (reply.status === 0 || fallback !== null) return reply.stdout.split('\n').filter(Boolean);
  throw new DroverError('SITE', `cannot reach the submit host ${submitHost}`, {
    detail: reply.stderr,
    hint: `Check that "ssh ${submitHost} true" works without asking for anything.`,
  });
}

function adviceFor(type: BatchSystem, submitHost: string | undefined): string {
  const others = Object.entries(DIALECTS).filter(
    ([other, { programs, identify }]) => other !== type && !identify && programs.every(isHere),
  );
  const here =
    submitHost === undefined && others[0] ? ` This host has ${others[0][1].title}: --on ${others[0][0]}.` : '';
  return `Load ${DIALECTS[type].title}'s commands${submitHost ? " in that host's login profile" : ', or name a host that has them with --submit-host'}.${here}`;
}

/** What the user should hear of a site, though it may be meant. */
export function warningFor({ name, type, standby, submitBase = '' }: SiteSpec): string | undefined {
  const addressed = Object.values(DIALECTS).filter(({ directive }) =>
    submitBase.split('\n').some((line) => directive?.test(line)),
  );
  if (isBatch(type) && addressed[0] && !addressed.includes(DIALECTS[type])) {
    return `the submit file's directives are for ${addressed[0].title}, and mean nothing on ${name}`;
  }
  const job = type === 'local' && !standby ? enclosingJob(process.env, hostname()) : undefined;
  if (!job || job.nodes === 1) return undefined;
  return `this job has ${job.nodes} nodes, but local workers use only this one; --on allocation uses them all`;
}
