/** This module finds where a command starts Python. The imports of each such start are a prerequisite of its task. */
import { isAbsolute } from 'node:path';
import { joinPath, type Mention } from '../model/mentions.ts';
import type { Prerequisite } from '../model/prerequisites.ts';
import type { Programs } from './programs.ts';

/** This is how a command starts Python. Its JSON is the name of the prerequisite. Its paths start from the run's working folder. */
export interface PythonStart {
  /** This is the interpreter, if the command or the script names it. */
  python?: string;
  script?: string;
  /** `python -m` or `python -c` imports these. */
  modules?: string[];
  folder: string;
  /** The command gives `PYTHONPATH` this value. */
  pythonPath?: string;
}

interface MentionContext {
  /** The command begins in this folder. */
  folder: string;
  /** The command writes these paths, so they are no prerequisites of it. */
  writes: string[];
  /** Every task's command has these mentions. */
  isShared: boolean;
}

/** A Python file that every task names may be for a launcher such as torchrun. One that differs by task is its data. */
function mayStartPython({ role, text, python }: Mention, isShared: boolean): boolean {
  if (role === 'argument') return isShared && text.endsWith('.py');
  return role === 'command' || (python !== undefined && (role === 'script' || role === 'modules'));
}

function findStart(mention: Mention, programs: Programs, taskFolder: string): PythonStart | undefined {
  const { role, text, cdPath, pythonPath } = mention;
  const folder = cdPath.reduce(joinPath, taskFolder);
  if (role === 'modules') return { python: mention.python, modules: text.split(' '), folder, pythonPath };
  const isOnPath = role === 'command' && !text.includes('/');
  const script = isOnPath ? programs.find(text).path : joinPath(folder, text);
  if (script === undefined) return undefined;
  const program = isOnPath ? text : isAbsolute(script) ? script : `./${script}`;
  const { python } = role === 'command' ? programs.find(program) : mention;
  if (python === undefined && !script.endsWith('.py')) return undefined;
  // Tasks that run one script from folders of their own then share one search.
  const needsFolder = script.startsWith(`${folder}/`) || pythonPath !== undefined;
  return { python, script, folder: needsFolder ? folder : '', pythonPath };
}

export function listImports(
  mentions: Mention[],
  programs: Programs,
  { folder, writes, isShared }: MentionContext,
): Prerequisite[] {
  const imports: Prerequisite[] = [];
  for (const mention of mentions) {
    const start = mayStartPython(mention, isShared) ? findStart(mention, programs, folder) : undefined;
    if (!start || writes.includes(start.script ?? '')) continue;
    const except = writes.filter((name) => name.endsWith('.py'));
    const name = JSON.stringify(start);
    if (!imports.some((other) => other.name === name))
      imports.push({ role: 'imports', name, except: except.length > 0 ? except : undefined });
  }
  return imports;
}
