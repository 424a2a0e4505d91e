// The parts of Drover that look at the real machine, and that no simulated task needs.
import { world } from '../world.ts';

export * from '../../../src/sites/check.ts';
export * from '../../../src/system/processes.ts';

export const birthOf = (pid) => (world.processes[pid - 1]?.isAlive ? String(pid) : undefined);
export async function checkCommands() {}

export class Containers {
  forget() {}
}

export class Host {
  file(name) {
    return `/scratch-${name}`;
  }
}

export function Blobs() {}

export class RunContext {
  batchSize = 1;
  broken = false;

  constructor(id, recipe) {
    Object.assign(this, { id, recipe, workdir: recipe.workdir });
  }
}
