/** An inline function travels as its source text, so it must use nothing from around it. */
import { dirname, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Node, parse } from 'acorn';
import { analyze } from 'eslint-scope';
import { bundle } from '../client/bundle.ts';
import { digest, type Source } from '../client/code.ts';
import { usageError } from '../model/errors.ts';
import { readIfThere } from '../system/files.ts';

const MAX_REMEMBERED = 1000;
/** tsx wraps the functions inside a function in calls of `__name`. */
const PRELUDE = 'const __name = (value) => value; export default ';
const PROVIDED = new Set(['__name', 'require', 'arguments']);
const CURE = 'Pass it in the input, define it inside the function, or move the function to a module with defineTask.';

const sources = new Map<string, Promise<Source>>();

/** `stack` gives a stack from the user's call, and is asked for only the first time that a function is seen. */
export function inlineSource(task: Function, stack: () => string | undefined): Promise<Source> {
  const text = Function.prototype.toString.call(task);
  const source = sources.get(text) ?? build(text, stack() ?? '');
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

async function build(text: string, stack: string): Promise<Source> {
  const { tree, before, after } = parseFunction(text);
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- Both are ESTree.
  const { globalScope } = analyze(tree as unknown as Parameters<typeof analyze>[0], {
    ecmaVersion: 2022,
    sourceType: 'module',
  });
  const used = new Set(globalScope?.through.map(({ identifier }) => identifier.name));
  const outer = [...used].filter((name) => !PROVIDED.has(name) && !isBuiltIn(name));
  if (outer.length > 0) {
    const names = outer.map((name) => `"${name}"`).join(', ');
    throw usageError(`the inline function uses ${names} from outside itself, and a worker would not have that`, CURE);
  }

  // The text is put where it stands in its file, so that stack traces name the user's own lines.
  const { file, line } = callerOf(stack);
  const [above] = file ? (readIfThere(file)?.split(text, 2).slice(0, -1) ?? []) : [];
  const padding = above === undefined ? '\n'.repeat(line - 1) : above.replace(/[^\n]/g, ' ').replace(/ +\n/g, '\n');
  const contents = `${PRELUDE}${before}${padding}${text}${after};\n`;
  const imports = used.has('require') || /\bimport\s*\(/.test(text);
  const stdin = { contents, sourcefile: file, resolveDir: file ? dirname(file) : process.cwd() };
  const code = imports
    ? (await bundle({ stdin }, 'the inline function')).text
    : `${contents}//# sourceURL=${encodeURI(file ?? 'inline')}`;
  return { code: { id: digest(code), text: code }, hash: digest(text) };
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
