/** A standing pool keeps each command's run definition in a file, so that it can go on with the run after a restart. */
import { readFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import type { FunctionCode, RunId } from '../model/run.ts';
import { replaceFile } from '../system/files.ts';
import type { RunBinding } from './pool-server.ts';
import type { RunDefinition } from './run-definition.ts';

/** These keys are part of the store's format. Only format 1 has `face`. */
interface DefinitionFile {
  order: RunDefinition & { face?: string };
  tenancy: { id: RunId; ticketShift: number };
}

export function writeDefinitionFile(file: string, order: RunDefinition, { id, attemptIdShift }: RunBinding): void {
  replaceFile(file, JSON.stringify({ order, tenancy: { id, ticketShift: attemptIdShift } } satisfies DefinitionFile));
}

export function readDefinitionFile(file: string): { definition: RunDefinition; binding: RunBinding } {
  const { order, tenancy }: DefinitionFile = JSON.parse(readFileSync(file, 'utf8'));
  const { face, ...definition } = order;
  const { function: call } = definition.spec;
  if (face && call?.runner === 'python' && call.file && definition.code)
    definition.code = migratePythonCode(definition.code, call.file);
  return {
    definition: { ...definition, client: 'command' },
    binding: { id: tenancy.id, attemptIdShift: tenancy.ticketShift },
  };
}

/** Format 1 kept the text of each module, by its path from the function's folder, and had no manifest. */
function migratePythonCode({ id, beside = {} }: FunctionCode, file: string): FunctionCode {
  const folder = dirname(file);
  const toModuleName = (path: string): string => path.replace(/(?:\/__init__)?\.py$/, '').replaceAll('/', '.');
  const paths = Object.keys(beside);
  const modules = Object.fromEntries(paths.map((path) => [toModuleName(path), [join(folder, path), path]]));
  return {
    id,
    text: JSON.stringify({ entry: toModuleName(basename(file)), first: [folder], last: [], modules }),
    beside: Object.fromEntries(paths.map((path) => [path, Buffer.from(beside[path] ?? '').toString('base64')])),
  };
}
