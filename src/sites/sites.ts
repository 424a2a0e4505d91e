import { isBatch } from '../model/site.ts';
import { BatchDriver, planSubmission } from './batch.ts';
import { ChildDriver, childScript } from './children.ts';
import { commandLine } from './command.ts';
import { Desk } from './desk.ts';
import { DIALECTS } from './dialects/index.ts';
import { fileOf, type Launch, type SiteContext, type SiteDriver } from './driver.ts';
import { SHELL, sshTo } from './remote.ts';

export function driverFor(context: SiteContext): SiteDriver {
  const { type } = context.spec;
  return isBatch(type) ? new BatchDriver(type, context) : new ChildDriver(context);
}

export interface PilotPreview {
  commands: string[];
  files: { path: string; text: string }[];
}

/** What starts these pilots, and with which files. Undefined for local workers, and for containers, where that depends on the image. */
export function previewPilots(launch: Launch, pilots: string[]): PilotPreview | undefined {
  const { spec } = launch;
  if (spec.type === 'local' || spec.type === 'docker') return undefined;
  if (isBatch(spec.type)) {
    const { id, command, files } = planSubmission(launch, spec.type, pilots);
    return {
      commands: [new Desk(spec, DIALECTS[spec.type], launch.folder).describe(command)],
      files: files.map(([kind, text]) => ({ path: fileOf(launch, id, kind), text })),
    };
  }
  const [id = ''] = pilots;
  const path = fileOf(launch, id, 'sh');
  const starts = spec.hosts?.map((host) => [...sshTo(host, spec), ...SHELL]) ?? [['bash', path]];
  return { commands: starts.map((argv) => commandLine({ argv })), files: [{ path, text: childScript(launch, id) }] };
}
