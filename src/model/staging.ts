/** These rules say which files travel with tasks, and under what names. Both ends of a link apply them. */
import picomatch from 'picomatch/posix.js';
import { printable } from './bytes.ts';
import { inputError } from './errors.ts';
import { spell } from './option-names.ts';
import { placeholderWords, type Template, type TemplateValues } from './template.ts';
import { KIB } from './units.ts';

/** The paths and patterns are as the user gave them. */
export interface StagingSpec {
  files: string[];
  returns: string[];
  returnTo: string;
  /** This is the hash of the files that every task gets. */
  hash: string;
}

/** An entry is a file, or without a hash a folder. `path` is inside a task's folder. */
export interface FileEntry {
  path: string;
  mode: number;
  size: number;
  hash: string | null;
}

/** A file that is sent may be enclosed in its manifest, in base64, and is then not asked for. */
export type SentEntry = FileEntry & { content?: string };
export const MAX_ENCLOSED_BYTES = 16 * KIB;

/** A file set is the files that every task of a run gets, those of one task, or the checkpoint that it left. */
export const FILE_SETS = ['common', 'own', 'checkpoint'] as const;
export type FileSet = (typeof FILE_SETS)[number];

/** A checkpoint travels under this name. */
export const CHECKPOINT_NAME = 'checkpoint';
export const CHUNK_BYTES = 256 * KIB;
export const MAX_ENTRIES = 100_000;

export function hasPlaceholder(file: string): boolean {
  return /\{[^{}]*\}/.test(file);
}

export function isInsideFolder(path: string): boolean {
  return !path.includes('\0') && path.split('/').every((part) => !['', '.', '..'].includes(part));
}

/** Python rewrites its cache whenever a module is imported, so that is neither an input nor a result. */
export function isPythonCache(path: string): boolean {
  return `/${path}/`.includes('/__pycache__/');
}

export function normalizePath(path: string): string {
  const parts = path.split('/').filter((part) => part !== '' && part !== '.');
  return `${path.startsWith('/') ? '/' : ''}${parts.join('/')}`;
}

/** Gives a path for each value, since a task may have several inputs. `literal` is applied to the values. */
export function fillPaths(
  { parts, shape }: Template,
  values: TemplateValues,
  literal = (word: string): string => word,
): string[] {
  let paths = [''];
  for (const part of parts) {
    const words = typeof part === 'string' ? [part] : placeholderWords(part, shape, values).map(literal);
    const starts = paths;
    paths = [];
    for (let at = 0; at < Math.max(starts.length, words.length); at++)
      paths.push((starts[at] ?? starts.at(-1) ?? '') + (words[at] ?? words.at(-1) ?? ''));
  }
  return paths;
}

export interface ReturnPattern {
  text: string;
  /** An exact pattern names one file or folder, which must then be there. */
  isExact: boolean;
  /** A path matches if it, or a folder that it is in, fits the pattern. */
  matches: (path: string) => boolean;
}

export function returnPatterns(templates: Template[], values: TemplateValues): ReturnPattern[] {
  return templates.flatMap((template) => {
    const isExact = template.parts.every((part) => typeof part !== 'string' || !picomatch.scan(part).isGlob);
    const globs = fillPaths(template, values, (word) => word.replace(/[\\*?[\]{}()!+@|^$"]/g, '\\$&'));
    return fillPaths(template, values).map((typed, index): ReturnPattern => {
      const text = normalizePath(typed);
      if (text !== '' && !isInsideFolder(text)) {
        throw inputError(
          spell`--return ${printable(typed, 200)} is outside the task's folder`,
          "Give a path inside it, as with {/} for an input's name alone.",
        );
      }
      const isMatch = isExact
        ? (path: string): boolean => path === text
        : picomatch(normalizePath(globs[index] ?? ''), { nonegate: true });
      const matches = (path: string): boolean =>
        text === '' || path.split('/').some((_, last, parts) => isMatch(parts.slice(0, last + 1).join('/')));
      return { text, isExact, matches };
    });
  });
}
