/** A run's results and logs, during the run or after it. */
import { setTimeout as sleep } from 'node:timers/promises';
import { printable } from '../model/bytes.ts';
import { DroverError, usageError } from '../model/errors.ts';
import type { RunSpec } from '../model/run.ts';
import { KIB } from '../model/units.ts';
import { folderOfRun, pilotFile } from '../store/layout.ts';
import { liveOwner } from '../store/owner.ts';
import {
  attemptsAfter,
  findRun,
  firstPosition,
  pilotsOf,
  resultsBetween,
  type StoredRun,
  stateOfTask,
} from '../store/queries.ts';
import { Reader } from '../store/reader.ts';
import { ifThere, readPart } from '../system/files.ts';
import { noSuchRun, noSuchTask, resolveName } from './names.ts';
import { type Report, Reporter } from './reports.ts';
import { type RunStatus, statusOf, wasStopped } from './status.ts';

const FOLLOW_MS = 250;

export class StoredResults {
  readonly name: string;
  readonly spec: RunSpec;
  readonly status: RunStatus;
  readonly #reader: Reader;
  readonly #reporter: Reporter;
  readonly #run: StoredRun;

  constructor(typed: string | undefined) {
    this.name = resolveName(typed);
    this.#reader = new Reader(folderOfRun(this.name));
    this.#reporter = new Reporter(this.#reader);
    this.status = statusOf(this.#reader, this.name, liveOwner(this.#reader.folder));
    const run = findRun(this.#reader, this.name);
    if (!run) throw noSuchRun(this.name);
    this.#run = run;
    this.spec = run.spec;
  }

  /** Pages of outcomes in input order. */
  *outcomes(failedOnly: boolean): Generator<Report[]> {
    const selection = failedOnly ? 'failed' : wasStopped(this.#run) ? 'all' : 'settled';
    const { id, listedTo } = this.#run;
    const first = firstPosition(this.#reader, id);
    for (let from = first ?? listedTo; ; ) {
      const results = resultsBetween(this.#reader, id, from, listedTo, selection);
      if (from !== listedTo && firstPosition(this.#reader, id) !== first) {
        throw new DroverError('STORE', `run ${this.name} was given its input anew while its results were being read`, {
          hint: 'What has been printed is incomplete. Ask for the results again.',
        });
      }
      const last = results.at(-1);
      if (!last) return;
      yield results.map((result) => this.#reporter.ended(result));
      from = last.position + 1;
    }
  }

  /** Pages of attempts as they ended, of one task or of all, and then of those under way if `running`. */
  async *attempts(task: number | null, follow: boolean, running: boolean): AsyncGenerator<Report[]> {
    const reader = this.#reader;
    const { id } = this.#run;
    if (task !== null && !stateOfTask(reader, id, task)) throw noSuchTask(this.name, task);
    let after = 0;
    for await (const _look of this.#looks(follow)) {
      const settled = task !== null && stateOfTask(reader, id, task) !== 'waiting';
      for (let page; (page = attemptsAfter(reader, id, after, task)).length > 0; after = page.at(-1)?.id ?? after) {
        yield page.map((result) => this.#reporter.ended(result));
      }
      if (settled) return;
      if (running) yield this.#reporter.running(id, (talker) => task === null || talker.task === task);
    }
  }

  /** `wanted` is a pilot's id, or its job's. */
  async *pilotLog(wanted: string, follow: boolean): AsyncGenerator<Buffer> {
    const pilots = pilotsOf(this.#reader, 'all');
    const pilot = pilots.find(({ id }) => id === wanted) ?? pilots.findLast(({ job }) => job?.split(';')[0] === wanted);
    if (!pilot) {
      const ids = printable(pilots.map(({ id }) => id).join(', '), 300);
      throw usageError(
        `run ${this.name} has no pilot ${printable(wanted)}`,
        ids ? `Its pilots are ${ids}.` : undefined,
      );
    }
    const log = pilotFile(this.#reader.folder, pilot.id, 'log');
    let offset = 0;
    for await (const _look of this.#looks(follow)) {
      const ended = !pilotsOf(this.#reader, 'unended').some(({ id }) => id === pilot.id);
      for (let bytes; (bytes = ifThere(() => readPart(log, offset, 256 * KIB)))?.length; offset += bytes.length)
        yield bytes;
      if (ended) return;
    }
  }

  close(): void {
    this.#reader.refresh();
  }

  /** Once; or if `follow`, again and again, with a last look after the coordinator has gone. */
  async *#looks(follow: boolean): AsyncGenerator<void> {
    for (;;) {
      const last = !follow || !liveOwner(this.#reader.folder);
      this.#reader.refresh();
      yield;
      if (last) return;
      await sleep(FOLLOW_MS);
    }
  }
}
