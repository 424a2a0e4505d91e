/**
 * A database is one SQLite file, opened with no file locks and no shared memory, since home folders are often NFS or
 * Lustre.
 *
 * This is the only module that knows libsql, and it keeps to the paths that are safe there. The file is attached to a
 * memory database because `DETACH` closes it at once, while `close()` waits for statements to be collected. Rows come
 * back as one JSON text, which is several times faster than `all()`. Booleans cannot be bound.
 */
import { hostname, tmpdir } from 'node:os';
import { dirname } from 'node:path';
import { pathToFileURL } from 'node:url';
import type Libsql from 'libsql';
import { DroverError, errorCode, errorMessage } from '../../model/errors.ts';
import { getOrInsert } from '../../model/maps.ts';
import { readDiskSpace, readIfExists } from '../../system/files.ts';

export type SqlValue = string | number | Uint8Array | null;

/** A column is an SQL expression. Its `type` exists only for the compiler, which derives the type of a row from it. */
type Column<Value> = string & { readonly type?: Value };
export type Columns<Row> = { [Field in keyof Row]-?: Column<Row[Field]> };
export type RowFrom<Table> = { [Field in keyof Table]: Table[Field] extends Column<infer Value> ? Value : never };

export const column = <Value = number>(sql: string): Column<Value> => sql;
/** Such a column holds JSON text, and is parsed as it is read. */
export const jsonColumn = <Value>(sql: string): Column<Value> => `json(${sql})`;

/** Runs `work` in a transaction of the store's owner. */
export type InTransaction = (work: () => void) => void;

const MAX_ROWS_PER_STATEMENT = 128;
const URI_OPTIONS = { write: '', read: '&mode=ro', immutable: '&mode=ro&immutable=1', damaged: '&mode=ro' };

export function toStoreError(folder: string, cause: unknown): DroverError {
  if (cause instanceof DroverError) return cause;
  // SQLite keeps the indexes by which it matches and sorts many tasks in this folder.
  const temporary = process.env.SQLITE_TMPDIR || process.env.TMPDIR || '/var/tmp';
  if (errorCode(cause) === 'SQLITE_FULL' && readDiskSpace(temporary).freeBytes < readDiskSpace(folder).freeBytes / 2) {
    const hint = 'Set TMPDIR to another folder.';
    return new DroverError('STORE', `the temporary folder ${temporary} on ${hostname()} is full`, { hint, cause });
  }
  const message = `cannot use the store in ${folder}: ${errorMessage(cause)}`;
  return new DroverError('STORE', message, { hint: suggestRemedy(cause), cause });
}

function suggestRemedy(cause: unknown): string {
  const code = errorCode(cause) ?? '';
  if (isCorruption(cause)) return 'drover resume keeps what is valid in it, and runs the rest again.';
  if (/too many open files/i.test(errorMessage(cause))) return 'Raise the limit on open files (ulimit -n).';
  if (['EROFS', 'EACCES', 'EPERM', 'ENOENT', 'ENOTDIR'].includes(code))
    return 'Set DROVER_HOME to a folder that you can write to.';
  return 'If the disk or your quota is full, free some space (drover clean removes old runs). DROVER_HOME moves the store.';
}

let libsql: typeof Libsql | undefined;

/**
 * libsql has Node write a whole diagnostic report, only to learn whether the C library is glibc. That is slow, and looks
 * up the name of each open connection. The process's own map says the same at once.
 */
function loadLibsql(): typeof Libsql {
  const { report } = process;
  const original = Object.getOwnPropertyDescriptor(report, 'getReport');
  if (!original || !readIfExists('/proc/self/maps')?.includes('/libc.so.6')) return require('libsql');
  report.getReport = () => ({ header: { glibcVersionRuntime: '2' } });
  try {
    return require('libsql');
  } finally {
    Object.defineProperty(report, 'getReport', original);
  }
}

/** libsql is native code, which not every machine can load. It is loaded here so that the failure can be explained. */
function connect(): Libsql.Database {
  let Connection: typeof Libsql;
  try {
    Connection = libsql ??= loadLibsql();
  } catch (cause) {
    const [why] = errorMessage(cause).split('\n');
    const machine = `${process.platform}-${process.arch}`;
    const message = `libsql, which keeps the store, cannot be loaded on this ${machine} host: ${why}`;
    throw new DroverError('STORE', message, { cause });
  }
  // libsql would start a thread for each CPU, use none, and panic if they were more than `ulimit -u` allows.
  const { TOKIO_WORKER_THREADS: threads } = process.env;
  process.env.TOKIO_WORKER_THREADS = '1';
  try {
    const connection = new Connection(':memory:');
    connection.exec('SELECT 1');
    return connection;
  } finally {
    if (threads === undefined) delete process.env.TOKIO_WORKER_THREADS;
    else process.env.TOKIO_WORKER_THREADS = threads;
  }
}

export function isCorruption(error: unknown): boolean {
  const cause = error instanceof DroverError ? error.cause : error;
  return /^SQLITE_(?:CORRUPT|NOTADB)/.test(errorCode(cause) ?? '');
}

const queries = new WeakMap<object, ReturnType<typeof buildRowQuery>>();

/** Rows come as arrays, which SQLite writes and V8 reads much faster than objects. */
function buildRowQuery(columns: Record<string, string>): { start: string; fields: string[]; blank: object } {
  const fields = Object.keys(columns);
  const selected = fields.map((field) => `${columns[field]} AS "${field}"`).join();
  // A value that leaves a subquery is no longer known to be JSON.
  const cells = fields.map((field) => (columns[field]?.startsWith('json(') ? `json("${field}")` : `"${field}"`));
  const start = `SELECT json_group_array(json_array(${cells.join()})) FROM (SELECT ${selected}`;
  return { start, fields, blank: Object.fromEntries(fields.map((field) => [field, null])) };
}

export class Database {
  readonly #folder: string;
  readonly #connection = connect();
  readonly #statements = new Map<string, Libsql.Statement>();
  readonly #varyingColumns = new Map<string, number[]>();
  #inTransaction = false;

  /**
   * `immutable` is for reading a file that has no log beside it. `damaged` opens one that has been cut short. `scratch`
   * takes no path: its tables are in a temporary file once they outgrow the cache, and go when it is closed.
   */
  constructor(path: string, mode: 'write' | 'read' | 'immutable' | 'damaged' | 'scratch') {
    this.#folder = mode === 'scratch' ? tmpdir() : dirname(path);
    const uri = mode === 'scratch' ? '' : `${pathToFileURL(path).href}?vfs=unix-none${URI_OPTIONS[mode]}`;
    this.exec(`PRAGMA locking_mode = EXCLUSIVE; PRAGMA writable_schema = ${mode === 'damaged'}`);
    this.exec('PRAGMA temp_store = FILE');
    this.run('ATTACH ? AS pool', uri);
    if (mode === 'scratch') this.exec('PRAGMA pool.journal_mode = OFF; PRAGMA pool.cache_size = -16000');
  }

  get isInTransaction(): boolean {
    return this.#inTransaction;
  }

  exec(sql: string): void {
    this.#guard(() => this.#connection.exec(sql));
  }

  /** Makes an empty temporary table. It may be there already, since a removed run's id is used again. */
  resetTempTable(name: string, definition: string): void {
    this.exec(`CREATE TEMP TABLE IF NOT EXISTS ${name} ${definition}; DELETE FROM ${name}`);
  }

  /** Returns the number of rows changed. */
  run(sql: string, ...values: SqlValue[]): number {
    return this.#guard(() => this.#prepare(sql, false).run(values).changes);
  }

  /** Gives the first column of the first row. */
  value(sql: string, ...values: SqlValue[]): unknown {
    const row = this.#guard(() => this.#prepare(sql, true).get(values));
    return Array.isArray(row) ? row[0] : undefined;
  }

  /** `rest` is the query from `FROM` on. A blob must be selected as `hex()`. */
  rows<Row>(columns: Columns<Row>, rest: string, ...values: SqlValue[]): Row[] {
    const { start, fields, blank } = getOrInsert(queries, columns, () => buildRowQuery(columns));
    const rows: unknown[][] = JSON.parse(String(this.value(`${start} ${rest})`, ...values)));
    return rows.map((cells) => {
      const row: Record<string, unknown> = { ...blank };
      for (let at = 0; at < fields.length; at++) if (cells[at] !== null) row[fields[at] ?? ''] = cells[at];
      // oxlint-disable-next-line typescript/no-unsafe-type-assertion -- `columns` has a column for each field.
      return row as Row;
    });
  }

  /** Gives one column of every row. */
  list<Value>(cell: Column<Value>, rest: string, ...values: SqlValue[]): Value[] {
    return this.rows<{ cell: Value }>({ cell }, rest, ...values).map((row) => row.cell);
  }

  /** Goes through a table in pages. `rest` must have a `LIMIT`, and its first parameter is the last `key` that was read. */
  *pages<Row>(columns: Columns<Row>, key: keyof Row, rest: string, ...values: SqlValue[]): Generator<Row[]> {
    for (let after = 0; ; ) {
      const page = this.rows(columns, rest, after, ...values);
      if (page.length === 0) return;
      after = Number(page.at(-1)?.[key]);
      yield page;
    }
  }

  /**
   * Runs a statement whose `VALUES ?` stands for all of `rows`, in a few large steps. Binding a value costs more than
   * storing it, so a full step binds only once each column that has never differed within a step.
   */
  runForRows(sql: string, rows: SqlValue[][]): number {
    const width = rows[0]?.length ?? 0;
    let changed = 0;
    for (let from = 0, count = MAX_ROWS_PER_STATEMENT; from < rows.length; from += count) {
      while (from + count > rows.length) count /= 2;
      const step = rows.slice(from, from + count);
      const varying = count === MAX_ROWS_PER_STATEMENT ? this.#noteVaryingColumns(sql, step) : undefined;
      const values: SqlValue[] = [];
      for (const row of step) {
        if (!varying || values.length === 0) values.push(...row);
        else for (const at of varying) values.push(row[at] ?? null);
      }
      const expand = (): string => {
        const first = Array.from({ length: width }, () => '?');
        const other = first.map((_, at) => (!varying || varying.includes(at) ? '?' : `?${at + 1}`));
        return sql.replace('VALUES ?', `VALUES (${first.join()})${`,(${other.join()})`.repeat(count - 1)}`);
      };
      const key = `${count} ${varying?.length} ${sql}`;
      changed += this.#guard(() => this.#prepare(key, false, expand).run(values).changes);
    }
    return changed;
  }

  /** A transaction that is begun inside another is simply a part of that one. */
  transaction<T>(work: () => T): T {
    if (this.#inTransaction) return work();
    this.run('BEGIN');
    this.#inTransaction = true;
    try {
      const result = work();
      this.run('COMMIT');
      return result;
    } catch (error) {
      // After a full disk, SQLite has rolled back by itself.
      if (this.#connection.inTransaction) this.exec('ROLLBACK');
      throw error;
    } finally {
      this.#inTransaction = false;
    }
  }

  close(): void {
    this.exec('DETACH pool');
    this.#connection.close();
  }

  /** The list only grows, so a statement has at most one form for each of its columns. */
  #noteVaryingColumns(sql: string, rows: SqlValue[][]): number[] {
    const known = this.#varyingColumns.get(sql) ?? [];
    const varying = (rows[0] ?? []).flatMap((value, at) =>
      known.includes(at) || rows.some((row) => row[at] !== value) ? at : [],
    );
    this.#varyingColumns.set(sql, varying);
    return varying;
  }

  #prepare(key: string, raw: boolean, sql = (): string => key): Libsql.Statement {
    return getOrInsert(this.#statements, key, () => {
      const statement = this.#connection.prepare(sql());
      if (raw) statement.raw(true);
      return statement;
    });
  }

  #guard<T>(use: () => T): T {
    try {
      return use();
    } catch (error) {
      throw toStoreError(this.#folder, error);
    }
  }
}
