/** Finds out, before a run is opened and without touching it, whether the file of `-o` may be written. */
import { accessSync, constants, fstatSync, readlinkSync, realpathSync, type Stats, statSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { DroverError, errorMessage, inputError, usageError } from '../model/errors.ts';
import { findCells, type Input, type InputShape, inputToWords } from '../model/input.ts';
import type { RunSpec } from '../model/run.ts';
import { findLiveOwner } from '../store/engine/lease.ts';
import { folderOfRun, runsFolder } from '../store/layout.ts';
import { ReadOnlyStore } from '../store/read/read-only-store.ts';
import { findRun } from '../store/read/runs.ts';
import { listFolder } from '../system/files.ts';

/** Undefined if there is no such run, or if its store needs mending first. */
export function storedSpecOf(name: string): RunSpec | undefined {
  const reader = new ReadOnlyStore(folderOfRun(name));
  try {
    return findRun(reader, name)?.spec;
  } catch (error) {
    if (error instanceof DroverError) return undefined;
    throw error;
  } finally {
    reader.refresh();
  }
}

/** Any text may be tried as a path, so every error means that it names no file. */
function orNothing<T>(look: () => T): T | undefined {
  try {
    return look();
  } catch {
    return undefined;
  }
}

/** A symbolic link is followed, even to a file that is still to be made, so that replacing the file keeps the link. */
export function realPathOf(path: string): string {
  const stats = orNothing(() => statSync(path));
  if (stats) return stats.isFile() ? realpathSync(path) : path;
  const target = resolve(dirname(path), orNothing(() => readlinkSync(path)) ?? basename(path));
  return join(orNothing(() => realpathSync(dirname(target))) ?? dirname(target), basename(target));
}

/** Returns a check that refuses a task whose input names the output file, as the lines of `ls` may. */
export function inputsCheckFor(
  file: string,
  workdir: string,
): ((inputs: Input[], shape: InputShape) => void) | undefined {
  if (!orNothing(() => statSync(file))?.isFile()) return undefined;
  const path = realPathOf(file);
  // Only a word that ends in the file's name is looked up, since there may be millions.
  const names = [basename(file), basename(path)];
  const spellings = names.map((name) => JSON.stringify(name).slice(1, -1));
  const isOutput = (word: string): boolean =>
    names.includes(basename(word)) && realPathOf(resolve(workdir, word)) === path;
  return (inputs, shape) => {
    for (const input of inputs) {
      if (shape.tasks || !spellings.some((name) => input.includes(name))) continue;
      const words = shape.columns
        .flatMap((column) => findCells(input, shape, column))
        .concat(inputToWords(input, shape));
      if (words.some(isOutput))
        throw inputError(
          `-o ${file} is one of the run's input files`,
          'Give the output another name, or leave it out of the input.',
        );
    }
  };
}

export interface OutputRivals {
  /** The name of the run that is to write the file, if it has one yet. */
  run: string | undefined;
  /** Texts that may name files that the run reads. */
  inputs: string[];
  readsStdin: boolean;
  /** The run's other files, by the option that names each. */
  outputs: Record<string, string | null | undefined>;
}

export function checkOutputFile(typed: string, { run, inputs, readsStdin, outputs }: OutputRivals): void {
  const path = realPathOf(typed);
  const stats = orNothing(() => statSync(path));
  try {
    if (stats?.isDirectory()) throw new Error('it is a folder');
    if (stats) accessSync(path, constants.W_OK);
    if (stats && !stats.isFile()) return;
    accessSync(`${dirname(path)}/.`, constants.W_OK);
  } catch (error) {
    throw usageError(
      `cannot write -o ${typed}: ${errorMessage(error)}`,
      'Name a file in a folder that exists and is yours.',
    );
  }
  const isSame = (other: Stats | undefined): boolean => other?.ino === stats?.ino && other?.dev === stats?.dev;
  const isInput = (input: string): boolean => isSame(orNothing(() => statSync(input, { throwIfNoEntry: false })));
  if (stats && ((readsStdin && isSame(fstatSync(0))) || inputs.some(isInput)))
    throw usageError(`-o ${typed} is one of the run's input files`, 'Give the output another name.');
  for (const [flag, other] of Object.entries(outputs))
    if (other && realPathOf(resolve(other)) === path) throw usageError(`-o and ${flag} both name ${typed}`);
  for (const name of listFolder(runsFolder())) {
    const file = name !== run && findLiveOwner(folderOfRun(name)) && storedSpecOf(name)?.output.file;
    if (!file || realPathOf(file) !== path) continue;
    throw new DroverError('LIVE', `run ${name} is live, and is writing ${typed}`, {
      hint: 'Wait for it or cancel it, or give another -o.',
    });
  }
}
