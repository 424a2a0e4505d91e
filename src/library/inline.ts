/** An inline function travels as its source text, so it must use nothing from around it. */
import { dirname, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Node, parse } from 'acorn';
import { analyze } from 'eslint-scope';
import { bundle } from '../client/bundle.ts';
import { digest, type Source, sourceOf } from '../client/code.ts';
import { usageError } from '../model/errors.ts';
import { readIfThere } from '../system/files.ts';

const MAX_REMEMBERED = 1000;
/** tsx wraps the functions inside a function in calls of `__name`. */
const PRELUDE = 'const __name = (value) => value; export default ';
const PROVIDED = new Set(['__name', 'require', 'arguments']);
const CURE = 'Pass it in the input, define it inside the function, or move the function to a module with defineTask.';

const IMPORTS = /\b(?:import\s*\(|require\b)/;
/** Importing these gives the same thing as the global of that name. */
const SAME_AS_GLOBAL = /^(?:node:)?(?:process|buffer|console|perf_hooks|url|util|timers)$/;

const sources = new Map<string, Source>();

/** `stack` gives a stack from the user's call. It is costly, and is asked for only when it is needed. */
export function inlineSource(task: Function, stack: () => string | undefined): Source | Promise<Source> {
  const text = Function.prototype.toString.call(task);
  const known = sources.get(text);
  if (known) return known;
  const { file, line } = callerOf(stack() ?? '');
  if (IMPORTS.test(text)) {
    const resolveDir = file ? dirname(file) : process.cwd();
    return sourceOf(`${resolveDir}\0${text}`, async () =>
      bundle({ stdin: { contents: moduleOf(text, file, line), sourcefile: file, resolveDir } }, 'the inline function'),
    );
  }
  const code = `${moduleOf(text, file, line)}//# sourceURL=${encodeURI(file ?? 'inline')}`;
  const source = { code: { id: digest(code), text: code }, hash: digest(text) };
  if (sources.size >= MAX_REMEMBERED) sources.clear();
  sources.set(text, source);
  return source;
}

function parseFunction(text: string): { tree: Node; before: string; after: string } {
  // A method's text is not an expression by itself.
  for (const [before = '', after = ''] of [
    ['(', ')'],
    ['Object.values({', '})[0]'],
  ]) {
    try {
      return {
        tree: parse(before + text + after, { ecmaVersion: 'latest', sourceType: 'module', ranges: true }),
        before,
        after,
      };
    } catch {
      continue;
    }
  }
  throw usageError(
    'this function has no source to send: it is built in or bound',
    'Wrap the call in a function, as in (x) => Math.sqrt(x).',
  );
}

function moduleOf(text: string, file: string | undefined, line: number): string {
  const around = (file && readIfThere(file)) || '';
  const { tree, before, after } = parseFunction(text);
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- Both are ESTree.
  const { globalScope } = analyze(tree as unknown as Parameters<typeof analyze>[0], {
    ecmaVersion: 2022,
    sourceType: 'module',
  });
  const used = new Set(globalScope?.through.map(({ identifier }) => identifier.name));
  const outer = [...used].filter((name) => !PROVIDED.has(name) && (!isBuiltIn(name) || shadows(around, name)));
  if (outer.length > 0) {
    const names = outer.map((name) => `"${name}"`).join(', ');
    throw usageError(
      `the inline function uses ${names} from outside itself, and a worker would not have that. ${CURE}`,
    );
  }

  // The text is put where it stands in its file, so that stack traces name the user's own lines.
  const [above] = around.split(text, 2).slice(0, -1);
  const padding = above === undefined ? '\n'.repeat(line - 1) : above.replace(/[^\n]/g, ' ').replace(/ +\n/g, '\n');
  return `${PRELUDE}${before}${padding}${text}${after};\n`;
}

/** Whether a file gives a global's name a meaning of its own at its top level, as `import crypto from` does. */
function shadows(source: string, name: string): boolean {
  const imported = new RegExp(String.raw`^import\s[^'"]*\b${name}\b(?! as)[^'"]*['"](.*?)['"]`, 'm').exec(source)?.[1];
  const declared = new RegExp(
    String.raw`^(?:export )?(?:const|let|var|class|(?:async )?function) ${name}\b(?! = require)`,
    'm',
  );
  return imported === undefined ? declared.test(source) : !SAME_AS_GLOBAL.test(imported);
}

/** What a script has assigned to `globalThis` is enumerable, as are a few of Node's own. */
function isBuiltIn(name: string): boolean {
  const enumerable =
    /^(?:global|(?:set|clear)(?:Immediate|Interval|Timeout)|queueMicrotask|structuredClone|atob|btoa|performance|fetch|crypto|navigator)$/;
  return (
    Object.hasOwn(globalThis, name) &&
    (!Object.prototype.propertyIsEnumerable.call(globalThis, name) || enumerable.test(name))
  );
}

function callerOf(stack: string): { file: string | undefined; line: number } {
  for (const [, place = '', line] of stack.matchAll(/^\s+at (?:.* \(|async )?((?:file:\/\/)?\/.*):(\d+):\d+\)?$/gm)) {
    const file = place.startsWith('file:') ? fileURLToPath(place) : place;
    if (!file.startsWith(import.meta.dirname + sep)) return { file, line: Number(line) };
  }
  return { file: undefined, line: 1 };
}
