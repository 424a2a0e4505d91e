/** This module parses a command, to learn which shell it needs and what its pipelines' statuses will mean. */
import { type CommandNode, forEachChild, type Pipeline, parse, type SyntaxNode } from 'unbash';

export interface PipelineStage {
  /** Only a simple command has a name. */
  name: string | undefined;
  hasRedirections: boolean;
  /** The stage is `tee`, or has a `>(…)`, so its work is more than what the next stage reads. */
  hasSideOutput: boolean;
  /** The stage's text is between these offsets. */
  start: number;
  end: number;
}

export interface CommandSyntax {
  /** These are the names of the commands that are run, where they are literal. */
  names: Set<string>;
  /** These are the names of the variables that are expanded. */
  variables: Set<string>;
  /** The command is made of lists, pipelines and simple commands with literal names, and has no `&`. */
  isSimple: boolean;
  /** The command as a whole may be one simple command or one pipeline. */
  form: 'command' | 'pipeline' | 'other';
  hasPipeline: boolean;
  /** These are the stages of each pipeline in the command's last `&&` or `||` list. */
  lastPipelines: PipelineStage[][];
  /** At this offset, `;` and another command can be added without changing the command's meaning. */
  end: number | undefined;
}

const SIMPLE_NODES = new Set<SyntaxNode['type']>([
  'AndOr',
  'AnsiCQuoted',
  'BraceExpansion',
  'CommandExpansion',
  'DoubleQuoted',
  'FileDescriptor',
  'Glob',
  'Literal',
  'Pipeline',
  'Redirect',
  'SimpleExpansion',
  'SingleQuoted',
  'Word',
]);
const LITERAL_NAME = /^(?:[\w./+:-]+|\[)$/;
const ENDS_IN_ESCAPE = /(?<!\\)(?:\\\\)*\\$/;

function describeStage(node: CommandNode): PipelineStage {
  const command = node.type === 'Command' ? node : undefined;
  return {
    name: command?.name?.value,
    hasRedirections: command?.redirects.length !== 0,
    hasSideOutput:
      /(?:^|\/)tee$/.test(command?.name?.value ?? '') ||
      (command?.args.some(({ text }) => text.startsWith('>(')) ?? false),
    start: node.pos,
    end: node.end,
  };
}

const hasStages = (node: SyntaxNode): node is Pipeline => node.type === 'Pipeline' && node.commands.length > 1;

/** The node's children are not looked at. */
function isSimpleNode(node: SyntaxNode): boolean {
  if (node.type === 'Script') return !node.errors;
  if (node.type === 'Statement') return !node.background;
  if (node.type === 'Command') return !node.name || LITERAL_NAME.test(node.name.text);
  if (node.type === 'Assignment') return !node.index;
  if (node.type === 'ParameterExpansion') return !node.prefix && !node.index && !node.operation;
  return SIMPLE_NODES.has(node.type);
}

export function analyzeCommand(command: string): CommandSyntax {
  const script = parse(command);
  const last = script.commands.at(-1);
  const list = last && !last.background && !script.errors ? last.command : undefined;
  const only = script.commands.length === 1 ? list : undefined;
  const isPipeline = only && hasStages(only) && !only.prefixes.some(({ type }) => type === 'Negation');
  const syntax: CommandSyntax = {
    names: new Set(),
    variables: new Set(),
    isSimple: true,
    form: isPipeline ? 'pipeline' : only?.type === 'Command' && only.name?.pos === only.pos ? 'command' : 'other',
    hasPipeline: false,
    lastPipelines: (list?.type === 'AndOr' ? list.commands : list ? [list] : [])
      .filter(hasStages)
      .map(({ commands }) => commands.map(describeStage)),
    end: list && !ENDS_IN_ESCAPE.test(command.slice(Math.max(0, list.end - 64), list.end)) ? list.end : undefined,
  };
  const nodes: SyntaxNode[] = [script];
  for (let node = nodes.pop(); node; node = nodes.pop()) {
    syntax.isSimple &&= isSimpleNode(node);
    syntax.hasPipeline ||= hasStages(node);
    if (node.type === 'Command' && node.name) syntax.names.add(node.name.value);
    if (node.type === 'SimpleExpansion') syntax.variables.add(node.text.slice(1));
    if (node.type === 'ParameterExpansion') syntax.variables.add(node.parameter);
    forEachChild(node, (child) => nodes.push(child));
  }
  return syntax;
}
