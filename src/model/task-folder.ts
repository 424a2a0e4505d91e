/** A folder that may be another for each task, as in `--workdir 'runs/{sample}'` or `--results 'out/{/.}'`. */
import { join, resolve } from 'node:path';
import { printable } from './bytes.ts';
import { inputError } from './errors.ts';
import { fillPaths, hasPlaceholder } from './staging.ts';
import type { Template, TemplateValues } from './template.ts';

/** The rest of a path begins with this if the user wrote a folder before its first placeholder. */
const UNDER = './';

/** Splits a path into the absolute folder that all tasks share, and the rest, which has placeholders. */
export function splitFolder(typed: string): { shared: string; own: string | null } {
  if (!hasPlaceholder(typed)) return { shared: resolve(typed), own: null };
  const cut = typed.lastIndexOf('/', typed.indexOf('{')) + 1;
  return { shared: resolve(typed.slice(0, cut)), own: (cut > 0 ? UNDER : '') + typed.slice(cut) };
}

/** An input may choose a place under the folder that the user wrote, but not climb out of it. */
export function resolveTaskFolder(flag: string, shared: string, own: Template, filling: TemplateValues): string {
  const [path = ''] = fillPaths(own, filling);
  if (path === '' || path.includes('\0')) throw inputError(`the input gives no folder for ${flag}`);
  const folder = resolve(shared, path);
  const [start] = own.parts;
  if (typeof start !== 'string' || !start.startsWith(UNDER)) return folder;
  if (path === UNDER) throw inputError(`the input gives no folder for ${flag}`);
  if (join(folder, '/').startsWith(join(shared, '/'))) return folder;
  throw inputError(`the input leads to ${printable(folder, 200)}, outside the folder of ${flag}`);
}

/** A placeholder that stands alone names a folder that is already there. Any other path is made for the task. */
export function isMadeForTask({ parts }: Template): boolean {
  return parts.filter((part) => part !== '').length > 1;
}
