/** An inline function travels as its source text, so it must use nothing from around it. */
import { dirname, sep } from 'node:path';
import { fileURLToPath } from 'node:url';
import { type Node, parse } from 'acorn';
import { analyze } from 'eslint-scope';
import { LRUCache } from 'lru-cache';
import { usageError } from '../model/errors.ts';
import { readIfExists } from '../system/files.ts';
import { bundleJavaScript } from './bundle.ts';
import { digest, type FunctionSource, readSourceCached } from './function-source.ts';
import { findShadowedGlobals } from './shadowed-globals.ts';

const MAX_REMEMBERED = 1000;
/** tsx wraps the functions inside a function in calls of `__name`. */
const PRELUDE = 'const __name = (value) => value; export default ';
const PROVIDED = new Set(['__name', 'require', 'arguments']);
const REMEDY = 'Pass it in the input, define it inside the function, or move the function to a module with defineTask.';

/** A method's text is not an expression by itself, and needs the second of these. */
const WRAPPERS: [string, string][] = [
  ['(', ')'],
  ['Object.values({', '})[0]'],
];
const IMPORTS = /\b(?:import\s*\(|require\b)/;

interface InlineFunction {
  /** The function names these globals. */
  globals: string[];
  /** The source is not kept if the function imports something, which may change. */
  source?: FunctionSource;
  /** For each stack from which the function has been given, these globals meant something else there. */
  shadowed: Map<string, Promise<string[]>>;
}

const inlineFunctions = new LRUCache<string, InlineFunction>({ max: MAX_REMEMBERED });
const checkedFunctions = new WeakSet<Function>();

/** `stack` gives a stack from the user's call. It is costly, and is asked for only when it is needed. */
export function readInlineSource(
  task: Function,
  stack: () => string | undefined,
): FunctionSource | Promise<FunctionSource> {
  const text = Function.prototype.toString.call(task);
  const inline: InlineFunction = inlineFunctions.get(text) ?? { globals: findGlobals(text), shadowed: new Map() };
  inlineFunctions.set(text, inline);
  if (inline.source && (inline.globals.length === 0 || checkedFunctions.has(task))) return inline.source;
  return checkAndBuild(task, text, inline, stack() ?? '');
}

async function checkAndBuild(
  task: Function,
  text: string,
  inline: InlineFunction,
  stack: string,
): Promise<FunctionSource> {
  const shadowed = inline.shadowed.get(stack) ?? findShadowedGlobals(task, inline.globals);
  if (inline.shadowed.size >= MAX_REMEMBERED) inline.shadowed.clear();
  inline.shadowed.set(stack, shadowed);
  refuseOuterNames(await shadowed);
  checkedFunctions.add(task);
  if (inline.source) return inline.source;
  const { file, line } = findCaller(stack);
  if (IMPORTS.test(text)) {
    const resolveDir = file ? dirname(file) : process.cwd();
    return readSourceCached(`${resolveDir}\0${text}`, async () =>
      bundleJavaScript(
        { stdin: { contents: wrapInModule(text, file, line), sourcefile: file, resolveDir } },
        'the inline function',
      ),
    );
  }
  const code = `${wrapInModule(text, file, line)}//# sourceURL=${encodeURI(file ?? 'inline')}`;
  return (inline.source = { code: { id: digest(code), text: code }, hash: digest(text) });
}

function parseFunction(text: string): { tree: Node; before: string; after: string } {
  for (const [before, after] of WRAPPERS) {
    try {
      const tree = parse(before + text + after, { ecmaVersion: 'latest', sourceType: 'module', ranges: true });
      return { tree, before, after };
    } catch {
      continue;
    }
  }
  throw usageError(
    'this function has no source to send: it is built in or bound',
    'Wrap the call in a function, as in (x) => Math.sqrt(x).',
  );
}

function refuseOuterNames(names: string[]): void {
  if (names.length === 0) return;
  const listed = names.map((name) => `"${name}"`).join(', ');
  throw usageError(
    `the inline function uses ${listed} from outside itself, and a worker would not have that. ${REMEDY}`,
  );
}

/** Refuses a function that uses any other name from outside itself. */
function findGlobals(text: string): string[] {
  // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- Both are ESTree.
  const tree = parseFunction(text).tree as unknown as Parameters<typeof analyze>[0];
  const { globalScope } = analyze(tree, { ecmaVersion: 2022, sourceType: 'module' });
  const used = [...new Set(globalScope?.through.map(({ identifier }) => identifier.name))];
  const outer = used.filter((name) => !PROVIDED.has(name));
  refuseOuterNames(outer.filter((name) => !isBuiltIn(name)));
  return outer;
}

function wrapInModule(text: string, file: string | undefined, line: number): string {
  const around = (file && readIfExists(file)) || '';
  const { before, after } = parseFunction(text);
  // The text is put where it stands in its file, so that stack traces name the user's own lines.
  const [above] = around.split(text, 2).slice(0, -1);
  const padding = above === undefined ? '\n'.repeat(line - 1) : above.replace(/[^\n]/g, ' ').replace(/ +\n/g, '\n');
  return `${PRELUDE}${before}${padding}${text}${after};\n`;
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

function findCaller(stack: string): { file: string | undefined; line: number } {
  for (const [, place = '', line] of stack.matchAll(/^\s+at (?:.* \(|async )?((?:file:\/\/)?\/.*):(\d+):\d+\)?$/gm)) {
    const file = place.startsWith('file:') ? fileURLToPath(place) : place;
    if (!file.startsWith(import.meta.dirname + sep)) return { file, line: Number(line) };
  }
  return { file: undefined, line: 1 };
}
