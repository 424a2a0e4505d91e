/** Readers for the values of options. Each throws a usage error that says what would have been right. */
import { resolve } from 'node:path';
import { closest } from 'fastest-levenshtein';
import { printable } from '../model/bytes.ts';
import { DroverError, usageError } from '../model/errors.ts';
import type { OnChange } from '../model/prerequisites.ts';
import { BACKGROUND_POLICIES, type Container, type Halt } from '../model/run.ts';
import { MAX_SLOTS, type SlotRule } from '../model/site.ts';
import { formatCount, parseDuration, parseSize } from '../model/units.ts';
import { homeFolder } from '../system/user.ts';

/** What `-j0`, as many as possible, comes to. */
const MANY_SLOTS = 128;

export function wholeNumber(least: number, most = 1e9): (text: string) => number {
  return (text) => {
    if (/^\d+$/.test(text.trim()) && Number(text) >= least && Number(text) <= most) return Number(text);
    throw usageError(`"${printable(text)}" is not a whole number from ${least} to ${formatCount(most)}`);
  };
}

export function positiveDuration(text: string): number {
  const ms = parseDuration(text);
  if (ms > 0) return ms;
  throw usageError('the duration must be more than zero');
}

export function positiveSize(text: string): number {
  const bytes = parseSize(text);
  if (bytes > 0) return bytes;
  throw usageError('the size must be more than zero');
}

export function oneOf<Choice extends string>(...choices: Choice[]): (text: string) => Choice {
  return (text) => {
    const choice = choices.find((candidate) => candidate === text.toLowerCase());
    if (choice) return choice;
    throw usageError(
      `"${printable(text)}" is not one of ${choices.join(', ')}`,
      `Did you mean ${closest(text, choices)}?`,
    );
  };
}

export const background = oneOf(...BACKGROUND_POLICIES);

/** `4`, or as GNU parallel has it: `200%` of the CPUs, `+2` or `-1` beside them, `0` for many. */
export function slotRule(text: string): SlotRule {
  const [, sign, digits, percent] = /^([+-]?)(\d+)(%?)$/.exec(text.trim()) ?? [];
  const amount = Number(digits);
  if (digits === undefined || (sign && percent) || amount > MAX_SLOTS) {
    throw usageError(
      `"${printable(text)}" is not a number of slots up to ${MAX_SLOTS}`,
      'Write it like 4, 200%, +2 or -1.',
    );
  }
  if (percent) return { perCpu: amount / 100, plus: 0 };
  return sign ? { perCpu: 1, plus: sign === '-' ? -amount : amount } : { perCpu: 0, plus: amount || MANY_SLOTS };
}

/** Also GNU parallel's older spellings: 0 never, 1 soon, 2 now. */
export function halt(text: string): Halt | null {
  const spelled = { '0': 'never', '1': 'soon', '2': 'now' }[text] ?? text.toLowerCase().replaceAll(' ', '');
  if (spelled === 'never') return null;
  const [, when, count = '1', percent] = /^(now|soon)(?:,fail=(\d+(?:\.\d+)?)(%)?)?$/.exec(spelled) ?? [];
  const failures = Number(count);
  if ((when === 'now' || when === 'soon') && failures > 0 && (percent ? failures <= 100 : Number.isInteger(failures))) {
    return { when, failures, percent: percent !== undefined };
  }
  throw usageError(`"${printable(text)}" is not a rule for halting`, 'Write it like now,fail=1 or soon,fail=10%.');
}

export function variable(text: string, earlier: Record<string, string | null> = {}): Record<string, string | null> {
  const [, name, value] = /^([A-Za-z_]\w*)(?:=(.*))?$/s.exec(text) ?? [];
  if (name !== undefined) return { ...earlier, [name]: value ?? null };
  throw usageError(
    `"${printable(text.split('=')[0] ?? '')}" is not a variable's name`,
    'Write NAME or NAME=VALUE, one for each --env.',
  );
}

export function ports(text: string): [number, number] {
  const [first = 0, last = first, extra] = text.split('-').map(wholeNumber(1, 65_535));
  if (first <= last && extra === undefined) return [first, last];
  throw usageError(`"${printable(text)}" is not a port or a range of ports`, 'Write it like 7000 or 7000-7100.');
}

/** `'--mem 4G'` is an option and its value, as it would be on the program's own command line. */
export function argument(text: string): string[] {
  const [, option, value] = /^(--?[\w-]+)\s+(\S.*)$/s.exec(text) ?? [];
  if (!option || !value) return [text];
  if (option !== '-pe' && !/^['"]|\s--?[A-Za-z]/.test(value)) return [option, value];
  return [...text.matchAll(/"([^"]*)"|'([^']*)'|(\S+)/g)].map(
    ([, double, single, bare]) => double ?? single ?? bare ?? '',
  );
}

/** A path with placeholders is typed in quotes, where the shell leaves its `~` alone. */
export function wholeRunFile(path: string): string {
  if (!/\{(?:[#%]|-?\d*(?:\.|\/\/|\/\.?)?)\}/.test(path)) return path;
  throw usageError('it is one file for the whole run, so it can have no placeholder');
}

export function expandHome(path: string): string {
  if (!/^~(?:\/|$)/.test(path)) return path;
  const home = homeFolder();
  if (home === undefined)
    throw usageError(`the ~ of ${printable(path, 200)} stands for nothing, since HOME is not set`);
  return home + path.slice(1);
}

export interface ContainerOptions {
  container?: string;
  execIn?: string;
  containerRuntime?: string;
  containerArg?: string | readonly string[];
}

/** `otherwise` is the container to use if the options name none. */
export function containerOf(
  { container, execIn, containerRuntime, containerArg = [] }: ContainerOptions,
  otherwise: Container | null = null,
): Container | null {
  if (container !== undefined && execIn !== undefined)
    throw usageError('--container and --exec-in contradict each other', 'Give one of them.');
  const name = container ?? execIn ?? otherwise?.name;
  if (name === undefined) return null;
  if (/^-|^$|\0/.test(name)) throw usageError(`"${printable(name)}" is not the name of a container or an image`);
  const kind = container !== undefined ? 'image' : execIn !== undefined ? 'existing' : (otherwise?.kind ?? 'image');
  const isFile = kind === 'image' && /^\.|^[^:]*\.sif$/.test(name);
  return {
    kind,
    name: isFile ? resolve(name) : name,
    runtime: containerRuntime && programPath(containerRuntime),
    args: [containerArg].flat().flatMap(argument),
  };
}

/** A bare name is looked for on the worker's PATH. */
export function programPath(text: string): string {
  return text.includes('/') ? resolve(text) : text;
}

/** Makes a reader's errors name the option. */
export function valueOf<Arguments extends unknown[], Value>(
  flag: string,
  read: (...args: Arguments) => Value,
): (...args: Arguments) => Value {
  return (...args) => {
    try {
      return read(...args);
    } catch (error) {
      throw error instanceof DroverError ? usageError(`${flag}: ${error.message}`, error.hint) : error;
    }
  };
}

/** The fields that are not undefined, which can then be spread over defaults. */
export function given<Fields extends object>(fields: Fields): Fields {
  for (const [key, value] of Object.entries(fields)) if (value === undefined) Reflect.deleteProperty(fields, key);
  return fields;
}

/** `names` are those of the three options, as the user writes them. */
export function onChangeOf(
  options: Partial<Record<'update' | 'keepDone' | 'restart', boolean>>,
  names: string,
): OnChange | undefined {
  const [chosen, another] = (['update', 'keepDone', 'restart'] as const).filter((name) => options[name]);
  if (another) throw usageError(`${names} contradict each other`, 'Give one of them.');
  return chosen;
}
