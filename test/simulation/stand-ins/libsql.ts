// Real SQLite in memory, with one connection for each store, which all processes share. One may crash on either side of a commit.
import { dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import Libsql from 'libsql';
import { SCHEMA } from '../../../src/store/engine/schema.ts';
import { world } from '../world.ts';

class StoreDatabase {
  /** The process that has the store open for writing. */
  owner;
  /** These attempts were stored as under way when a pool that was already at work opened the store, so it adopts none. */
  staleAttemptIds = [];
  /** These `ChangeCheckers` hear of each transaction, and of the events that it stores. */
  watchers = new Set();
  connection = new Libsql(':memory:');
  #statements = new Map();

  constructor() {
    this.connection.exec("ATTACH ':memory:' AS pool");
    this.connection.exec(SCHEMA);
  }

  prepare(sql, isRaw = false) {
    const key = isRaw ? `raw ${sql}` : sql;
    if (!this.#statements.has(key)) {
      const statement = this.connection.prepare(sql);
      this.#statements.set(key, isRaw ? statement.raw(true) : statement);
    }
    return this.#statements.get(key);
  }

  select(sql, ...values) {
    return this.prepare(sql).all(values);
  }

  get where() {
    return JSON.parse(this.select('SELECT where_options AS json FROM settings')[0].json);
  }

  /** Tables are emptied and never dropped, since that would make SQLite prepare every statement again. */
  empty(schema) {
    if (this.connection.inTransaction) this.connection.exec('ROLLBACK');
    for (const { name } of this.select(`SELECT name FROM ${schema}.sqlite_schema WHERE type = 'table'`))
      this.prepare(`DELETE FROM ${name}`).run([]);
  }

  takeOver() {
    const { current } = world;
    const stale = current.isListening ? this.select('SELECT ticket FROM assignments') : [];
    this.owner = current;
    this.staleAttemptIds = stale.map(({ ticket }) => ticket);
    this.empty('temp');
  }
}

/** The database of each store, by its folder. */
export const stores = new Map();
/** Databases are slow to make, so later stores and seeds use them again. */
const spares = [];

export function openStore(folder) {
  if (stores.has(folder)) return stores.get(folder);
  const store = spares.pop() ?? new StoreDatabase();
  store.owner = undefined;
  store.watchers.clear();
  for (const schema of ['pool', 'temp']) store.empty(schema);
  stores.set(folder, store);
  return store;
}

function removeStore(folder) {
  spares.push(stores.get(folder));
  stores.delete(folder);
}

export function removeStores() {
  for (const folder of stores.keys()) removeStore(folder);
}

let scratchCount = 0;

export default class {
  #folder;
  #store;
  #isOwner = false;
  /** The present transaction has written these. */
  #events = [];

  get inTransaction() {
    return this.#store.connection.inTransaction;
  }

  exec(sql) {
    if (sql.startsWith('CREATE TEMP TABLE IF NOT EXISTS') || sql === 'ROLLBACK') this.#store.connection.exec(sql);
    const [, table] = /^CREATE (?:TEMP TABLE (?!IF )|TABLE pool\.)(\w+)/.exec(sql) ?? [];
    if (!table) return;
    this.#store.prepare(sql.replace('TABLE', 'TABLE IF NOT EXISTS')).run([]);
    this.#store.prepare(`DELETE FROM ${table}`).run([]);
  }

  prepare(sql) {
    return {
      raw() {},
      run: (values) => this.#run(sql, values),
      get: (values) => this.#store.prepare(sql, true).get(values),
    };
  }

  close() {
    if (this.#isOwner && this.#store.owner === world.current) this.#store.owner = undefined;
    if (this.#folder.startsWith('scratch')) removeStore(this.#folder);
  }

  #run(sql, values) {
    const { current } = world;
    if (!(sql === 'COMMIT' ? current.mayAct() : current.isAlive)) throw new Error('this process is dead');
    if (sql.startsWith('ATTACH')) return this.#attach(values[0]);
    const result = this.#store.prepare(sql).run(values);
    this.#tellWatchers(sql, values, result);
    if (sql === 'COMMIT') current.mayAct();
    return result;
  }

  #tellWatchers(sql, values, { changes }) {
    const store = this.#store;
    if (store.watchers.size === 0) return;
    if (sql === 'BEGIN') this.#events = [];
    if (sql.includes(' INTO events '))
      this.#events.push({ key: values[1], message: values.at(-1), isNew: changes > 0 });
    for (const watcher of store.watchers) {
      if (sql === 'BEGIN') watcher.begins(store);
      if (sql === 'COMMIT') for (const event of this.#events) watcher.committed(store, event);
    }
  }

  #attach(url) {
    this.#folder = url ? dirname(fileURLToPath(url)) : `scratch ${++scratchCount}`;
    this.#store = openStore(this.#folder);
    this.#isOwner = url !== '' && !url.includes('mode=ro');
    if (this.#isOwner) this.#store.takeOver();
    return {};
  }
}
