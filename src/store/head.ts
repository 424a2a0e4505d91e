/**
 * Two numbers beside a database. With no locks, readers learn from the generation whether the writer has rewritten
 * the file under them: it is odd while that goes on. The last attempt's id shows when the log has lost its end.
 */
import { closeSync, constants, openSync, writeSync } from 'node:fs';
import { OWNER_ONLY_FILE, readIfThere } from '../system/files.ts';
import { headOf } from './layout.ts';

const DIGITS = 15;

export function readHead(database: string): { generation: number; lastAttempt: number } {
  const [, generation = 0, lastAttempt = 0] = /^(\d+) (\d+)\n/.exec(readIfThere(headOf(database)) ?? '') ?? [];
  return { generation: Number(generation), lastAttempt: Number(lastAttempt) };
}

export class Head {
  readonly #fd: number;
  #generation: number;
  #lastAttempt: number;

  constructor(database: string) {
    const { generation, lastAttempt } = readHead(database);
    this.#generation = generation + (generation % 2);
    this.#lastAttempt = lastAttempt;
    this.#fd = openSync(headOf(database), constants.O_WRONLY | constants.O_CREAT, OWNER_ONLY_FILE);
  }

  advance(lastAttempt: number): void {
    if (lastAttempt === this.#lastAttempt) return;
    this.#lastAttempt = lastAttempt;
    this.#write();
  }

  /** Wraps anything that changes the database file itself, or shortens its log. */
  rewriting<T>(work: () => T): T {
    this.#generation++;
    this.#write();
    try {
      return work();
    } finally {
      this.#generation++;
      this.#write();
    }
  }

  close(): void {
    closeSync(this.#fd);
  }

  #write(): void {
    const numbers = [this.#generation, this.#lastAttempt].map((number) => String(number).padStart(DIGITS, '0'));
    writeSync(this.#fd, `${numbers.join(' ')}\n`, 0);
  }
}
