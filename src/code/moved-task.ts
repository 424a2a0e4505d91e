/**
 * A runner finds a task by its place among its module's `defineTask` calls. When the module has been edited since the
 * script imported it, this finds the task's new place: by the name that it is given, or else by its text.
 */
import { type AnyNode, parse } from 'acorn';
import { chooseLoader } from './bundle.ts';

interface Definition {
  /** The name joins the variables and properties that the task is assigned to, such as `tasks.fit`. */
  name: string;
  text: string;
}

const isNode = (value: unknown): value is AnyNode => typeof value === 'object' && value !== null && 'type' in value;
const listChildren = (node: AnyNode): AnyNode[] => Object.values(node).flat().filter(isNode);
const listDescendants = (node: AnyNode): AnyNode[] => [node, ...listChildren(node).flatMap(listDescendants)];

/** Finds the variable, function or property that names the things inside a node. */
function findLabel(node: AnyNode): AnyNode | undefined {
  if (node.type === 'VariableDeclarator' || node.type === 'FunctionDeclaration') return node.id ?? undefined;
  if (node.type === 'Property') return node.key;
  return node.type === 'AssignmentExpression' ? node.left : undefined;
}

/** Finds the calls that define a task on import, which are of `defineTask` or of a function that calls it. */
async function findDefinitions(source: string, file: string): Promise<Definition[]> {
  const { transform } = await import('esbuild');
  const { code } = await transform(source, { loader: chooseLoader(file), target: 'node20' });
  const tree = parse(code, { ecmaVersion: 'latest', sourceType: 'module', allowReturnOutsideFunction: true });
  const sliceText = (node: AnyNode | undefined): string => (node ? code.slice(node.start, node.end) : '');
  const makers = new Set(['defineTask']);
  const defines = (node: AnyNode): boolean =>
    node.type === 'CallExpression' && makers.has(sliceText(node.callee).replace(/.*\./s, ''));
  for (const node of listDescendants(tree)) {
    if (node.type === 'ImportSpecifier' && makers.has(sliceText(node.imported))) makers.add(node.local.name);
    const body = node.type === 'VariableDeclarator' ? node.init : node;
    if (body?.type.includes('Function') && findLabel(node) && listDescendants(body).some(defines))
      makers.add(sliceText(findLabel(node)));
  }
  const collect = (node: AnyNode, name: string): Definition[] => {
    if (node.type.includes('Function')) return [];
    if (defines(node)) return [{ name, text: sliceText(node) }];
    const label = node.type === 'ExportDefaultDeclaration' ? 'default' : sliceText(findLabel(node));
    return listChildren(node).flatMap((child) => collect(child, label ? `${name}.${label}` : name));
  };
  return collect(tree, '');
}

/** `count` is how many tasks the module defined when it was imported. Returns undefined if the task is not found. */
export async function findMovedOrdinal(
  file: string,
  [then, now]: [string, string],
  ordinal: number,
  count: number,
): Promise<number | undefined> {
  const [before, after] = await Promise.all([findDefinitions(then, file), findDefinitions(now, file)]);
  const wanted = before[ordinal];
  // Calls in a loop or under a condition have no place that the source shows.
  if (!wanted || before.length !== count) return undefined;
  const sameName = ({ name }: Definition): boolean => name === wanted.name;
  const sameText = ({ text }: Definition): boolean => text === wanted.text;
  if (before.filter(sameName).length === 1 && after.filter(sameName).length === 1) return after.findIndex(sameName);
  const unchanged = after.findIndex(sameText);
  if (unchanged >= 0) return unchanged;
  const isOnlyEdit =
    after.length === count &&
    after.every(({ name, text }, at) => (at === ordinal ? name === wanted.name : text === before[at]?.text));
  return isOnlyEdit ? ordinal : undefined;
}
