import type { SiteType } from '../model/site.ts';
import { BatchDriver, commandLine, type Dialect } from './batch.ts';
import type { Launch, SiteContext, SiteDriver } from './driver.ts';
import { LocalDriver } from './local.ts';
import { pilotScript } from './script.ts';
import { slurm } from './slurm.ts';

const DIALECTS: Record<Exclude<SiteType, 'local'>, Dialect> = { slurm };

export function driverFor(context: SiteContext): SiteDriver {
  const { type } = context.spec;
  return type === 'local' ? new LocalDriver(context) : new BatchDriver(DIALECTS[type], context);
}

/** The command that would submit a pilot, and its script; undefined for a site that submits nothing. */
export function previewPilot(launch: Launch, pilot: string): { command: string; script: string } | undefined {
  const { spec } = launch;
  if (spec.type === 'local') return undefined;
  return {
    command: commandLine(DIALECTS[spec.type].submit(spec, launch.filesOf(pilot)).argv),
    script: pilotScript(launch, pilot),
  };
}
