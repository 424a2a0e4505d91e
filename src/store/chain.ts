/**
 * A chain is the series of batch jobs that run a run's coordinators, each handing over to the next. Its state is in files
 * of `chains/NUMBER` and not in the database, since it is written by processes that do not own the store: a job that has
 * just started, and the user's commands.
 */

import { readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { errorCode } from '../model/errors.ts';
import type { SiteSpec } from '../model/site.ts';
import { listFolder, makeFolder, OWNER_ONLY_FILE, readIfExists, replaceFile } from '../system/files.ts';
import { chainsFolder, listFileNumbers } from './layout.ts';

/** Of the jobs that are gone, only those among the latest this many are read. */
const MAX_REMEMBERED_JOBS = 32;

export interface ChainConfig {
  /** The spec describes one job, with its size and its walltime. */
  site: SiteSpec;
  /** The chain was asked for with these options. */
  options: { detachTo: string; detachWalltime?: number };
  /** The token makes the names of the jobs unique. */
  token: string;
  /** The jobs start in this folder. */
  workdir: string;
  /** True if the tasks run in the jobs themselves. */
  isSelfContained: boolean;
}

export interface ChainEnding {
  atMs: number;
  /** This says why the chain ended while its run had more to do, unless the user had wished that. */
  failure?: string;
}

/** A job has `started` once it has a successor, has made `progress` if its run has, and is `gone` once it is known to be. */
export type JobMark = 'started' | 'progress' | 'gone';

export interface ChainJobRecord {
  number: number;
  /** The batch system's id is null until the submission has been answered. */
  job: string | null;
  marks: JobMark[];
}

export class Chain {
  readonly number: number;
  readonly folder: string;

  static findLatest(runFolder: string): Chain | undefined {
    const [number] = listFileNumbers(chainsFolder(runFolder), /^(\d+)$/);
    return number === undefined ? undefined : new Chain(runFolder, number);
  }

  static findActive(runFolder: string): Chain | undefined {
    const chain = Chain.findLatest(runFolder);
    return chain?.ending ? undefined : chain;
  }

  /** The caller must own the store. `definition` and this process's variables may hold secrets, so they go with the chain. */
  static create(runFolder: string, config: ChainConfig, definition: string): Chain {
    const chain = new Chain(runFolder, (Chain.findLatest(runFolder)?.number ?? 0) + 1);
    const draft = `${chain.folder}.draft`;
    makeFolder(draft);
    replaceFile(join(draft, 'config'), JSON.stringify(config));
    replaceFile(join(draft, 'definition'), definition);
    replaceFile(join(draft, 'environment'), JSON.stringify(process.env));
    renameSync(draft, chain.folder);
    return chain;
  }

  constructor(runFolder: string, number: number) {
    this.number = number;
    this.folder = join(chainsFolder(runFolder), String(number));
  }

  get config(): ChainConfig {
    return JSON.parse(readFileSync(join(this.folder, 'config'), 'utf8'));
  }

  saveConfig(config: ChainConfig): void {
    replaceFile(join(this.folder, 'config'), JSON.stringify(config));
  }

  /** These are the variables of the command that started the chain. */
  get environment(): NodeJS.ProcessEnv {
    return JSON.parse(readIfExists(join(this.folder, 'environment')) ?? '{}');
  }

  get definition(): string | undefined {
    return readIfExists(join(this.folder, 'definition'));
  }

  /** The folder is listed, since an NFS client would otherwise remember for long that the name was missing. */
  get ending(): ChainEnding | undefined {
    const names = listFolder(this.folder);
    if (!names.includes('config')) return { atMs: 0 };
    return names.includes('ending') ? JSON.parse(readFileSync(join(this.folder, 'ending'), 'utf8')) : undefined;
  }

  /** The first ending stands. */
  end(ending: Omit<ChainEnding, 'atMs'> = {}): void {
    if (this.ending) return;
    replaceFile(join(this.folder, 'ending'), JSON.stringify({ ...ending, atMs: Date.now() }));
    for (const name of ['definition', 'environment']) rmSync(join(this.folder, name), { force: true });
  }

  /** Lists the latest jobs, the oldest of them first. */
  listJobs(): ChainJobRecord[] {
    const names = new Set(listFolder(this.folder));
    return listFileNumbers(this.folder, /^(\d+)\.job$/)
      .filter((number, at) => at < MAX_REMEMBERED_JOBS || !names.has(`${number}.gone`))
      .toReversed()
      .map((number) => ({
        number,
        job: readIfExists(this.#jobFile(number)) || null,
        marks: (['started', 'progress', 'gone'] as const).filter((mark) => names.has(`${number}.${mark}`)),
      }));
  }

  /** Gives the ids of the job that started last, and of those that are to follow it. */
  listPendingJobs(): string[] {
    const jobs = this.listJobs();
    const current = jobs.findLastIndex(({ marks }) => marks.includes('started'));
    return jobs
      .slice(Math.max(0, current))
      .flatMap(({ job, marks }) => (job === null || marks.includes('gone') ? [] : job));
  }

  /** Takes the next number. A job is on record before it is submitted, so that it can always be found by its name. */
  claimJob(): number {
    for (let number = (this.listJobs().at(-1)?.number ?? 0) + 1; ; number++) {
      try {
        writeFileSync(this.#jobFile(number), '', { flag: 'wx', mode: OWNER_ONLY_FILE });
        return number;
      } catch (error) {
        if (errorCode(error) !== 'EEXIST') throw error;
      }
    }
  }

  /** Frees the number of a job that the site has refused. */
  releaseJob(number: number): void {
    rmSync(this.#jobFile(number), { force: true });
  }

  saveJob(number: number, job: string): void {
    replaceFile(this.#jobFile(number), job);
  }

  /** Gives the time since a job was put on record or, without one, since the chain was made. */
  measureAgeMs(number?: number): number {
    return Date.now() - statSync(number === undefined ? join(this.folder, 'config') : this.#jobFile(number)).mtimeMs;
  }

  mark(number: number, mark: JobMark): void {
    writeFileSync(join(this.folder, `${number}.${mark}`), '', { mode: OWNER_ONLY_FILE });
  }

  #jobFile(number: number): string {
    return join(this.folder, `${number}.job`);
  }
}
