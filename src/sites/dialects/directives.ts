/**
 * Merges the three sources of a job's request by one rule: Drover's options replace what the submit file says of the
 * same setting, and submit arguments replace both. All else is kept. A dialect gives only its syntax.
 */
import { usageError } from '../../model/errors.ts';
import { groupBy } from '../../model/maps.ts';
import { optionName, spell } from '../../model/option-names.ts';
import type { SiteSpec } from '../../model/site.ts';

/** A part is the least that can be replaced on its own, such as the `ncpus=8` of a select statement. */
export interface Part {
  /** The parts of one setting replace each other. A part that has none is always kept. */
  setting?: string;
  text: string;
  /** The system takes only one statement of this name, so its parts from all sources are joined. */
  statement?: string;
  /** This says why the part cannot be joined with others. */
  obstacle?: string;
}

export interface Directive {
  words: string[];
  parts: Part[];
}

/** `value` is all that follows the flag. Where directives have no flags, `flag` is a whole line. */
export interface Option {
  flag: string;
  value: string;
  words: string[];
}

export interface DirectiveSyntax {
  /** Matches the start of a line that is addressed to the system. Without it, every line is one option. */
  prefix?: RegExp;
  /** Splits a word that holds both a flag and its value into those two groups. */
  attachedValue?: RegExp;
  /** From a line that matches, the file describes other jobs than the one with the worker. */
  end?: RegExp;
  /** Drover decides these settings, whatever the user says. */
  reserved: string[];
  /** An option that lists several resources gives a directive for each. */
  parse(option: Option, spec: SiteSpec): Directive[];
  join?(statement: string, parts: Part[]): string[];
}

export interface MergedRequest {
  /** These are the submit file's directives that are kept, as its lines and as arguments. */
  lines: string[];
  fileArgs: string[];
  /** These are Drover's options and the submit arguments. */
  args: string[];
  notices: string[];
}

type Source = 'file' | 'options' | 'args';
type SourcedPart = Part & { source: Source };
/** `written` is the directive with the quotes that it needs in a file. */
type ReadDirective = { words: string[]; written: string; parts: SourcedPart[] };
type Line = { text: string; prefix: string; directives: ReadDirective[] };

/** These options of Drover's give each setting. */
const OPTION_KEYS: Record<string, string[]> = {
  cpus: ['slots', 'cpus'],
  span: ['slots', 'nodes'],
  memory: ['memory'],
  memoryLimit: ['memory'],
  gpus: ['gpus'],
  gpuSharing: ['gpus'],
  nodes: ['nodes'],
  tasks: ['nodes'],
  placement: ['nodes'],
  walltime: ['walltime'],
  queue: ['queue'],
  account: ['account'],
};

/** Gives a directive that is replaced as a whole, or not at all. */
export function wholeDirective(words: string[], setting: string | undefined): Directive {
  return { words, parts: [{ setting, text: words.join(' ') }] };
}

/** Gives the setting that has `name` among its names, which are separated by spaces. */
export function findSetting(settings: Record<string, string>, name: string): string | undefined {
  return Object.keys(settings).find((setting) => settings[setting]?.split(' ').includes(name));
}

/** Splits at each separator that is outside quotes. */
export function splitList(text: string, separator: ',' | ':'): string[] {
  return text.match(new RegExp(`(?:"[^"]*"|'[^']*'|[^${separator}])+`, 'g')) ?? [];
}

export function refuseToMerge({ name }: SiteSpec, text: string, obstacle: string): never {
  throw usageError(
    `on ${name}, Drover's options cannot be merged into the submit file's ${text}, since ${obstacle}`,
    spell`Simplify that directive, or give it as a --submit-arg, which is passed on as it is.`,
  );
}

/** `buildOptions` gives Drover's options. It is shown the user's parts, to take over such things as a GPU's type. */
export function mergeDirectives(
  syntax: DirectiveSyntax,
  spec: SiteSpec,
  buildOptions: (stated: Record<'file' | 'args', Part[]>) => string[],
): MergedRequest {
  const lines = readFile(syntax, spec);
  const file = lines.flatMap(({ directives }) => directives);
  const args = readWords(syntax, spec, 'args', spec.submitArgs ?? []);
  const options = readWords(syntax, spec, 'options', buildOptions({ file: partsOf(file), args: partsOf(args) }));
  const all = partsOf([...file, ...options, ...args]);
  if (partsOf(args).some(({ setting }) => setting === 'array')) {
    throw usageError(
      spell`--submit-arg asks for a job array, which Drover makes by itself`,
      spell`Use --workers for the number of pilots.`,
    );
  }
  const replacers = new Map(all.map((part) => [part, findReplacer(syntax, part, all)]));
  const kept = all.filter((part) => !replacers.get(part));
  const joined = new Map<string | undefined, string[]>();
  for (const [statement, parts] of groupBy(kept, (part) => part.statement)) {
    const isCut = (directive: ReadDirective): boolean =>
      directive.parts.some((part) => parts.includes(part)) && directive.parts.some((part) => replacers.get(part));
    const isShared = new Set(parts.map(({ source }) => source)).size > 1;
    if (statement === undefined || !(isShared || [...file, ...options, ...args].some(isCut))) continue;
    for (const { text, obstacle } of parts) if (obstacle) refuseToMerge(spec, text, obstacle);
    // A part takes the place of the one that it replaces.
    const place = (part: Part): number => all.findIndex((other) => other === part || isSameSetting(other, part));
    const ordered = parts.toSorted((a, b) => place(a) - place(b));
    joined.set(statement, syntax.join?.(statement, ordered) ?? []);
  }
  const stands = ({ parts }: ReadDirective): boolean =>
    parts.every((part) => !replacers.get(part) && !joined.has(part.statement));
  const wordsOf = (directives: ReadDirective[]): string[] => directives.filter(stands).flatMap(({ words }) => words);
  return {
    lines: lines.flatMap(({ text, prefix, directives }) => {
      if (directives.every(stands)) return text;
      const rest = directives.filter(stands).map(({ written }) => written);
      return rest.length > 0 ? [prefix, ...rest].join(' ') : [];
    }),
    fileArgs: wordsOf(file),
    args: [...wordsOf(options), ...[...joined.values()].flat(), ...wordsOf(args)],
    notices: describeReplacements(spec, replacers),
  };
}

const spellOption = (key: string): string => optionName(key).replace('--slots', '-j');
const partsOf = (directives: ReadDirective[]): SourcedPart[] => directives.flatMap(({ parts }) => parts);
const isSameSetting = (a: Part, b: Part): boolean => a.setting !== undefined && a.setting === b.setting;

function findReplacer(
  { reserved }: DirectiveSyntax,
  part: SourcedPart,
  all: SourcedPart[],
): SourcedPart | 'reserved' | undefined {
  if (part.source !== 'options' && reserved.includes(part.setting ?? '')) return 'reserved';
  if (part.source === 'args') return undefined;
  const later = all.filter(({ source }) => source !== 'file' && source !== part.source);
  // A submit argument that cannot be joined stands for its whole statement.
  return later.findLast(
    (other) => isSameSetting(other, part) || (other.obstacle && other.statement === part.statement),
  );
}

/** The notices name no amount of Drover's, so that they are the same for pilots of every size. */
function describeReplacements(
  { name }: SiteSpec,
  replacers: Map<SourcedPart, SourcedPart | 'reserved' | undefined>,
): string[] {
  const nameOptions = ({ setting = '' }: Part): string | undefined =>
    OPTION_KEYS[setting]?.map(spellOption).join(' or ');
  const replacements = [...replacers].flatMap(([part, by]) => {
    if (by === undefined || (by !== 'reserved' && by.text === part.text)) return [];
    if (part.source === 'options') {
      // Drover states the number of nodes even if the user has not.
      const options = /^(?:nodes|tasks|span)$/.test(part.setting ?? '') ? undefined : nameOptions(part);
      return options ? { head: `${optionName('submitArg')} replaces what is asked for by`, text: options } : [];
    }
    const cause = by === 'reserved' ? undefined : by.source === 'args' ? optionName('submitArg') : nameOptions(by);
    const whose = part.source === 'file' ? "the submit file's" : `the ${optionName('submitArg')}`;
    return { head: `${cause ?? 'Drover'} replaces ${whose}`, text: part.text };
  });
  return [...groupBy(replacements, ({ head }) => head)].map(
    ([head, own]) => `on ${name}, ${head} ${[...new Set(own.map(({ text }) => text))].join(', ')}`,
  );
}

function readFile(syntax: DirectiveSyntax, spec: SiteSpec): Line[] {
  const { prefix: pattern, end } = syntax;
  const texts = (spec.submitBase?.split(/\r?\n/) ?? []).filter((text) => pattern?.test(text) ?? true);
  const endsAt = texts.findIndex((text) => end?.test(text));
  return texts.map((text, at) => {
    const prefix = pattern?.exec(text)?.[0] ?? '';
    if (endsAt >= 0 && at >= endsAt) return { text, prefix, directives: [] };
    if (!pattern) return { text, prefix, directives: readWords(syntax, spec, 'file', [text]) };
    const tokens = text.slice(prefix.length).match(/#.*|(?:"[^"]*"|'[^']*'|\S)+/g) ?? [];
    const written = tokens.filter((token) => !token.startsWith('#'));
    const words = written.map((token) => token.replace(/"([^"]*)"|'([^']*)'/g, '$1$2'));
    return { text, prefix: prefix.trim(), directives: readWords(syntax, spec, 'file', words, written) };
  });
}

function readWords(
  syntax: DirectiveSyntax,
  spec: SiteSpec,
  source: Source,
  words: string[],
  written = words,
): ReadDirective[] {
  const starts = [...words.keys()].filter((at) => at === 0 || !syntax.prefix || /^--?[a-z]/i.test(written[at] ?? ''));
  return starts.flatMap((start, index) => {
    const [first = '', ...rest] = words.slice(start, starts[index + 1]);
    const [, flag = first, ...attached] = syntax.attachedValue?.exec(first) ?? [];
    const option = { flag, value: [...attached, ...rest].join(' '), words: [first, ...rest] };
    const directives = syntax.parse(option, spec);
    const quote = (word: string): string => (/[\s#]/.test(word) ? `"${word}"` : word);
    return directives.map((directive) => ({
      words: directives.length === 1 ? option.words : directive.words,
      written: (directives.length === 1 ? written.slice(start, starts[index + 1]) : directive.words.map(quote)).join(
        ' ',
      ),
      parts: directive.parts.map((part) => ({ ...part, source })),
    }));
  });
}
