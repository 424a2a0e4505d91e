/** The stamps that a run's prerequisites had when its attempts began, and the files that its tasks have written. */
import type { Ticket } from '../model/attempt.ts';
import type { Role, Stamped, Version } from '../model/prerequisites.ts';
import type { RunId } from '../model/run.ts';
import type { Columns, Database } from './database.ts';
import type { Write } from './ledger.ts';
import { UNSTAMPED } from './schema.ts';

const VERSION: Columns<Version> = {
  id: 'id',
  role: 'role',
  name: 'name',
  stamp: 'stamp',
  fromTicket: 'from_ticket',
  toTicket: 'to_ticket',
  lastAttempt: 'last_attempt',
};

export function parseStamps(json: unknown): Stamped[] {
  const entries: [Role, string, string, string[]?][] =
    typeof json === 'string' && json !== UNSTAMPED ? JSON.parse(json) : [];
  return entries.map(([role, name, stamp, except]) => ({ role, name, stamp, except }));
}

/** Names are kept as JSON, which holds any bytes. */
export class Stamps {
  readonly #database: Database;
  readonly #write: Write;
  readonly #run: RunId;

  constructor(database: Database, write: Write, run: RunId) {
    this.#database = database;
    this.#write = write;
    this.#run = run;
  }

  versions(): Version[] {
    const rows = this.#database.rows(VERSION, 'FROM shared_stamps WHERE run = ? ORDER BY id', this.#run);
    return rows.map((row) => ({ ...row, name: JSON.parse(row.name) }));
  }

  openVersion({ role, name, stamp }: Stamped, fromTicket: Ticket): Version {
    const sql = 'INSERT INTO shared_stamps (run, role, name, stamp, from_ticket) VALUES (?, ?, ?, ?, ?)';
    this.#write(() => this.#database.run(sql, this.#run, role, JSON.stringify(name), stamp, fromTicket));
    const id = Number(this.#database.value('SELECT max(id) FROM shared_stamps'));
    return { id, role, name, stamp, fromTicket, toTicket: null, lastAttempt: null };
  }

  saveVersion({ id, stamp, toTicket, lastAttempt }: Version): void {
    const sql = 'UPDATE shared_stamps SET stamp = ?, to_ticket = ?, last_attempt = ? WHERE id = ?';
    this.#write(() => this.#database.run(sql, stamp, toTicket, lastAttempt, id));
  }

  dropVersion({ id }: Version): void {
    this.#write(() => this.#database.run('DELETE FROM shared_stamps WHERE id = ?', id));
  }

  /** Whether a task has succeeded with this version from its start to its end. */
  hasServed({ fromTicket, toTicket, lastAttempt }: Version): boolean {
    const sql = `SELECT 1 FROM attempts WHERE id <= ? AND run = ? AND verdict = 'done' AND ticket >= ? AND ticket < ? LIMIT 1`;
    const most = Number.MAX_SAFE_INTEGER;
    return this.#database.value(sql, lastAttempt ?? most, this.#run, fromTicket, toTicket ?? most) !== undefined;
  }

  /** Pages of what all the run's attempts had of their own. */
  *allOwn(): Generator<Stamped[]> {
    type Row = { ticket: Ticket; json: string };
    const columns = { ticket: 'ticket', json: 'stamps' };
    const rest = 'FROM own_stamps WHERE ticket > ? AND run = ? ORDER BY ticket LIMIT 1024';
    for (let after: number | undefined = 0; after !== undefined; ) {
      const page: Row[] = this.#database.rows<Row>(columns, rest, after, this.#run);
      yield page.flatMap(({ json }) => parseStamps(json));
      after = page.at(-1)?.ticket;
    }
  }

  ownOf(ticket: Ticket): Stamped[] {
    return parseStamps(this.#database.value('SELECT stamps FROM own_stamps WHERE ticket = ?', ticket));
  }

  saveOwn(attempts: { ticket: Ticket; stamps: Stamped[] }[]): void {
    if (attempts.length === 0) return;
    const rows = attempts.map(({ ticket, stamps }) => [
      ticket,
      this.#run,
      JSON.stringify(stamps.map(({ role, name, stamp, except }) => [role, name, stamp, ...(except ? [except] : [])])),
    ]);
    this.#write(() => this.#database.runForRows('INSERT OR REPLACE INTO own_stamps VALUES ?', rows));
  }

  isWritten(name: string): boolean {
    const sql = 'SELECT 1 FROM written_files WHERE run = ? AND name = ?';
    return this.#database.value(sql, this.#run, JSON.stringify(name)) !== undefined;
  }

  noteWritten(names: string[]): void {
    if (names.length === 0) return;
    const rows = names.map((name) => [this.#run, JSON.stringify(name)]);
    this.#write(() => this.#database.runForRows('INSERT OR IGNORE INTO written_files VALUES ?', rows));
  }
}
