/** Finds out, before a run is opened and without touching it, whether the file of `-o` may be written. */

import { accessSync, constants, fstatSync, readlinkSync, realpathSync, type Stats, statSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { DroverError, errorMessage, inputError, usageError } from '../model/errors.ts';
import { findCells, type Input, type InputShape, inputToWords } from '../model/input.ts';
import { optionName, spell } from '../model/option-names.ts';
import type { RunSpec } from '../model/run.ts';
import { type ParsedRequest, readsStdin } from '../options/request.ts';
import { peekStoredRun } from '../results/status.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { folderOfRun, runsFolder } from '../store/layout.ts';
import { listFolder } from '../system/files.ts';

/** Any text may be tried as a path, so every error means that it names no file. */
function tryOrUndefined<T>(look: () => T): T | undefined {
  try {
    return look();
  } catch {
    return undefined;
  }
}

/** A symbolic link is followed, even to a file that is still to be made, so that replacing the file keeps the link. */
export function resolveOutputPath(path: string): string {
  const stats = tryOrUndefined(() => statSync(path));
  if (stats) return stats.isFile() ? realpathSync(path) : path;
  const target = resolve(dirname(path), tryOrUndefined(() => readlinkSync(path)) ?? basename(path));
  return join(tryOrUndefined(() => realpathSync(dirname(target))) ?? dirname(target), basename(target));
}

type InputCheck = (inputs: Input[], shape: InputShape) => void;

/** Returns a check that refuses a task whose input names the output file, as the lines of `ls` may. */
export function buildInputCheck(file: string, workdir: string): InputCheck | undefined {
  if (!tryOrUndefined(() => statSync(file))?.isFile()) return undefined;
  const path = resolveOutputPath(file);
  // Only a word that ends in the file's name is looked up, since there may be millions.
  const names = [basename(file), basename(path)];
  const spellings = names.map((name) => JSON.stringify(name).slice(1, -1));
  const isOutput = (word: string): boolean =>
    names.includes(basename(word)) && resolveOutputPath(resolve(workdir, word)) === path;
  return (inputs, shape) => {
    for (const input of inputs) {
      if (shape.tasks || !spellings.some((name) => input.includes(name))) continue;
      const cells = shape.columns.flatMap((column) => findCells(input, shape, column));
      if (cells.some(isOutput) || inputToWords(input, shape).some(isOutput))
        throw inputError(
          spell`--output ${file} is one of the run's input files`,
          'Give the output another name, or leave it out of the input.',
        );
    }
  };
}

/** `option` is the option that names the path, with its value. */
export function checkWritable(option: string, probe: () => void): void {
  try {
    probe();
  } catch (error) {
    throw usageError(
      `cannot write ${option}: ${errorMessage(error)}`,
      'Give a path in a folder that exists and is yours.',
    );
  }
}

/** A program and its script are the first words of a command. */
function findProgramPaths(command: string | null): string[] {
  return (command ?? '')
    .trim()
    .split(/\s+/, 2)
    .filter((word) => /[./]/.test(word));
}

/** Refuses a file that cannot be written, that the run reads or writes otherwise, or that another live run writes. */
export function checkOutput(spec: RunSpec, run: string | undefined, request: ParsedRequest): void {
  const { file: typed, joblog, inputFiles = [] } = spec.output;
  if (!typed) return;
  const values = request.sources?.flatMap((source) => (source.kind === 'values' ? source.values : [])) ?? [];
  const named = [inputFiles, spec.in, spec.staging?.files, spec.function?.file, findProgramPaths(spec.command), values];
  const inputs = named.flatMap((texts) => texts ?? []);
  const outputs = { joblog, reduceTo: spec.reduce?.to };
  const shown = `${optionName('output')} ${typed}`;
  const path = resolveOutputPath(typed);
  const stats = tryOrUndefined(() => statSync(path));
  const isStream = stats !== undefined && !stats.isFile();
  checkWritable(shown, () => {
    if (stats?.isDirectory()) throw new Error('it is a folder');
    if (stats) accessSync(path, constants.W_OK);
    if (!isStream) accessSync(`${dirname(path)}/.`, constants.W_OK);
  });
  if (isStream) return;
  const isSame = (other: Stats | undefined): boolean => other?.ino === stats?.ino && other?.dev === stats?.dev;
  const isInput = (input: string): boolean => isSame(tryOrUndefined(() => statSync(input, { throwIfNoEntry: false })));
  if (stats && ((readsStdin(request) && isSame(fstatSync(0))) || inputs.some(isInput)))
    throw usageError(`${shown} is one of the run's input files`, 'Give the output another name.');
  for (const [key, other] of Object.entries(outputs))
    if (other && resolveOutputPath(resolve(other)) === path)
      throw usageError(spell`--output and ${optionName(key)} both name ${typed}`);
  for (const name of listFolder(runsFolder())) {
    const file = name !== run && findLiveOwner(folderOfRun(name)) && peekStoredRun(name)?.spec.output.file;
    if (!file || resolveOutputPath(file) !== path) continue;
    throw new DroverError('LIVE', `run ${name} is live, and is writing ${typed}`, {
      hint: spell`Wait for it or cancel it, or give another --output.`,
    });
  }
}
