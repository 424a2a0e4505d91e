// Real SQLite in memory, on one connection that every coordinator gets. One may crash on either side of a commit.
import Libsql from 'libsql';
import { SCHEMA } from '../../../src/store/engine/schema.ts';
import { world } from '../world.ts';

const connection = new Libsql(':memory:');
connection.exec("ATTACH ':memory:' AS pool");
connection.exec(SCHEMA);
const statements = new Map();

function statementOf(sql, isRaw) {
  const key = isRaw ? `raw ${sql}` : sql;
  if (!statements.has(key)) statements.set(key, isRaw ? connection.prepare(sql).raw(true) : connection.prepare(sql));
  return statements.get(key);
}

/** For the checkers. */
export const select = (sql, ...values) => statementOf(sql, false).all(values);

export function emptyStore() {
  if (connection.inTransaction) connection.exec('ROLLBACK');
  for (const { name } of select("SELECT name FROM pool.sqlite_schema WHERE type = 'table'"))
    statementOf(`DELETE FROM ${name}`, false).run([]);
}

function run(sql, values) {
  const { current } = world;
  if (!(sql === 'COMMIT' ? current.mayAct() : current.isAlive)) throw new Error('this process is dead');
  const result = sql.startsWith('ATTACH') ? {} : statementOf(sql, false).run(values);
  if (sql === 'COMMIT') current.mayAct();
  return result;
}

export default class {
  get inTransaction() {
    return connection.inTransaction;
  }

  exec(sql) {
    if (sql.startsWith('CREATE TEMP TABLE IF NOT EXISTS')) return void connection.exec(sql);
    const [, table] = /^CREATE (?:TEMP TABLE |TABLE pool\.)(\w+)/.exec(sql) ?? [];
    if (sql === 'ROLLBACK') connection.exec(sql);
    if (!table) return;
    // Dropping it would make SQLite prepare every statement again.
    statementOf(sql.replace('TABLE', 'TABLE IF NOT EXISTS'), false).run([]);
    statementOf(`DELETE FROM ${table}`, false).run([]);
  }

  prepare(sql) {
    return { raw() {}, run: (values) => run(sql, values), get: (values) => statementOf(sql, true).get(values) };
  }

  close() {}
}
