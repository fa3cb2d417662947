// Not @effect/sql-libsql: its client opens a new connection after every transaction, which drops
// the pragmas, leaks file handles, and empties a database that is in memory.
import {
  accessSync,
  closeSync,
  constants,
  existsSync,
  mkdirSync,
  openSync,
  statSync,
} from "node:fs";
import { dirname, resolve } from "node:path";
import * as Reactivity from "@effect/experimental/Reactivity";
import * as SqlClient from "@effect/sql/SqlClient";
import type { Connection, Row } from "@effect/sql/SqlConnection";
import { SqlError } from "@effect/sql/SqlError";
import { makeCompilerSqlite } from "@effect/sql/Statement";
import { Effect, type Scope, Stream } from "effect";
import Libsql from "libsql";
import AsyncLibsql from "libsql/promise";
import type { Database, Query } from "./database.ts";
import { makeLockRetry, makeTransactions } from "./sqlite_transactions.ts";

const PRAGMAS = [
  // Deleted data is not left readable in the file.
  "secure_delete = FAST",
  // A commit survives a killed process. Waiting for the disk as well would stall every stream.
  "journal_mode = WAL",
  "synchronous = NORMAL",
  "journal_size_limit = 16777216",
];

const MAX_CACHED_STATEMENTS = 128;

const trySql = <A>(work: () => A) =>
  Effect.try({ try: work, catch: (cause) => new SqlError({ cause }) });

const pragma = (db: Libsql.Database, text: string) => trySql(() => db.exec(`PRAGMA ${text}`));

/** libsql aborts the whole process if it is used once it has been closed. */
const ifOpen = <A>(db: Libsql.Database, work: () => A) =>
  Effect.suspend(() => db.open ? trySql(work) : closedError());

const closedError = () => new SqlError({ cause: new Error("The database has been closed") });

/**
 * Runs SQL on one of libsql's threads. Its two classes wrap the same kind of connection, and only
 * this one method is wanted of the asynchronous class, whose every query costs a change of thread.
 * libsql does not promise that this works, so package.json pins its version.
 */
const execInThread = (db: Libsql.Database, text: string): Query<unknown> =>
  Effect.suspend(() =>
    db.open
      ? Effect.tryPromise({
        try: () => AsyncLibsql.prototype.exec.call(db, text) as Promise<unknown>,
        catch: (cause) => new SqlError({ cause }),
      })
      : closedError()
  );

/** Opens or creates the file at `path`. With no path, it opens a database in memory. */
export const openSqlite = (path?: string): Effect.Effect<Database, SqlError, Scope.Scope> =>
  Effect.gen(function* () {
    const db = yield* Effect.acquireRelease(
      trySql(() =>
        new Libsql(path === undefined ? ":memory:" : ensurePrivateFile(path), { timeout: 0 })
      ),
      // The checkpoint moves the write-ahead log into the main file, unless another process uses it.
      (db) => Effect.map(Effect.ignore(pragma(db, "wal_checkpoint(TRUNCATE)")), () => db.close()),
    );
    // Deleted data gives its space back. Setting this takes the write lock, and works only once.
    const isNew = path === undefined || (yield* trySql(() => statSync(path).size === 0));
    const retryWhileLocked = yield* makeLockRetry;
    for (const setting of isNew ? ["auto_vacuum = FULL", ...PRAGMAS] : PRAGMAS) {
      yield* retryWhileLocked(pragma(db, setting));
    }
    const execute = makeExecute(db);
    const { read, write, alone, expectLargeCommit } = yield* makeTransactions({
      connection: toConnection(execute),
      exec: (text) => ifOpen(db, () => db.exec(text)),
      execInThread: (text) => execInThread(db, text),
      // SQLite rolls back by itself after some failures, and a second ROLLBACK would then fail.
      rollBack: ifOpen(db, () => db.inTransaction && db.exec("ROLLBACK")),
    });
    /** A statement outside a transaction gets one of its own, unless it may not work in one. */
    const autocommit: Execute = (text, params) =>
      (/^\s*SELECT\b/.test(text) ? read : /^(PRAGMA|EXPLAIN)\b/.test(text) ? alone : write)(
        execute(text, params),
      );
    const sql = yield* SqlClient.make({
      acquirer: Effect.succeed(toConnection(autocommit)),
      compiler: makeCompilerSqlite(),
      spanAttributes: [],
    }).pipe(Effect.provide(Reactivity.layer));
    return {
      sql: Object.assign(sql, { withTransaction: write }),
      withReadTransaction: read,
      bytesType: "BLOB",
      inList: (values) => sql`IN (SELECT value FROM json_each(${JSON.stringify(values)}))`,
      // A transaction already locks the whole database, or reads a snapshot of it.
      lock: () => Effect.void,
      disableSort: Effect.void,
      expectLargeCommit,
      isTransient: () => false,
    };
  });

/** The file holds conversations and the key to the seals, so only its owner may read it. */
const ensurePrivateFile = (path: string): string => {
  const file = resolve(path);
  ensureFolder(dirname(file));
  try {
    closeSync(openSync(file, "wx", 0o600));
  } catch {
    // Either the file exists, or SQLite will report the problem when it opens it.
  }
  // SQLite would silently open it read-only, and keep it so.
  if (existsSync(file)) accessSync(file, constants.W_OK);
  return file;
};

/** Not `mkdirSync` with `recursive`, which hangs if a parent refuses new entries, as /proc does. */
const ensureFolder = (folder: string): void => {
  if (existsSync(folder) || dirname(folder) === folder) return;
  ensureFolder(dirname(folder));
  try {
    mkdirSync(folder, { mode: 0o700 });
  } catch (cause) {
    // Another process may have just made it.
    if (!existsSync(folder)) throw cause;
  }
};

type Execute = (text: string, params: ReadonlyArray<unknown>) => Query<ReadonlyArray<Row>>;

const makeExecute = (db: Libsql.Database): Execute => {
  const statements = new Map<string, Libsql.Statement>();
  return (text, params) =>
    ifOpen(db, () => {
      const statement = statements.get(text) ?? db.prepare(text);
      // A statement keeps its last parameters in memory, so it is cached only if they are small.
      statements.delete(text);
      const rows = statement.all(params) as Array<Row>;
      if (statements.size >= MAX_CACHED_STATEMENTS) statements.clear();
      if (!params.some(isLarge)) statements.set(text, statement);
      return rows;
    });
};

const toConnection = (execute: Execute): Connection => ({
  execute,
  executeRaw: execute,
  executeUnprepared: execute,
  executeValues: (text, params) =>
    Effect.map(execute(text, params), (rows) => rows.map(Object.values)),
  executeStream: (text, params) => Stream.fromIterableEffect(execute(text, params)),
});

const isLarge = (param: unknown): boolean =>
  (typeof param === "string" || param instanceof Uint8Array) && param.length > 65_536;
