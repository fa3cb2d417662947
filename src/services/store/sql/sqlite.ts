// Not @effect/sql-libsql: its client opens a new connection after every transaction, which drops
// the pragmas, leaks file handles, and empties a database that is in memory.
import { closeSync, existsSync, mkdirSync, openSync } from "node:fs";
import { dirname, resolve } from "node:path";
import * as Reactivity from "@effect/experimental/Reactivity";
import * as SqlClient from "@effect/sql/SqlClient";
import type { Connection, Row } from "@effect/sql/SqlConnection";
import { SqlError } from "@effect/sql/SqlError";
import { makeCompilerSqlite } from "@effect/sql/Statement";
import { Effect, type Scope, Stream } from "effect";
import Libsql from "libsql";
import type { Database } from "./database.ts";

const PRAGMAS = [
  "busy_timeout = 5000",
  // Deleted data gives its space back, and is not left readable in the file.
  "auto_vacuum = FULL",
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
  Effect.suspend(() =>
    db.open ? trySql(work) : new SqlError({ cause: new Error("The database has been closed") })
  );

/** Opens or creates the file at `path`. With no path, it opens a database in memory. */
export const openSqlite = (path?: string): Effect.Effect<Database, SqlError, Scope.Scope> =>
  Effect.gen(function* () {
    const db = yield* Effect.acquireRelease(
      trySql(() => new Libsql(path === undefined ? ":memory:" : ensurePrivateFile(path))),
      // The checkpoint moves the write-ahead log into the main file.
      (db) => Effect.map(Effect.ignore(pragma(db, "wal_checkpoint(TRUNCATE)")), () => db.close()),
    );
    for (const setting of PRAGMAS) yield* pragma(db, setting);
    const mutex = yield* Effect.makeSemaphore(1);
    const connection = makeConnection(db);
    // A COMMIT that fails can leave its transaction open.
    const release = Effect.zipRight(Effect.ignore(rollBack(db)), mutex.release(1));
    const sql = yield* SqlClient.make({
      acquirer: Effect.as(Effect.acquireRelease(mutex.take(1), () => release), connection),
      compiler: makeCompilerSqlite(),
      beginTransaction: "BEGIN IMMEDIATE",
      spanAttributes: [],
    }).pipe(Effect.provide(Reactivity.layer));
    return {
      sql,
      bytesType: "BLOB",
      inList: (values) => sql`IN (SELECT value FROM json_each(${JSON.stringify(values)}))`,
      // A transaction already locks the whole database.
      lock: () => Effect.void,
      disableSort: Effect.void,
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

/** SQLite rolls back by itself after some failures, and a second ROLLBACK would then fail. */
const rollBack = (db: Libsql.Database) =>
  ifOpen(db, () => {
    if (db.inTransaction) db.exec("ROLLBACK");
    return [];
  });

const makeConnection = (db: Libsql.Database): Connection => {
  const statements = new Map<string, Libsql.Statement>();
  const execute = (text: string, params: ReadonlyArray<unknown>) =>
    text === "ROLLBACK" ? rollBack(db) : ifOpen(db, (): ReadonlyArray<Row> => {
      const statement = statements.get(text) ?? db.prepare(text);
      // A statement that throws may not have been reset, so it must not stay in the cache.
      statements.delete(text);
      const rows = statement.all(params) as Array<Row>;
      if (statements.size >= MAX_CACHED_STATEMENTS) statements.clear();
      // A cached statement keeps its last parameters in memory.
      if (!params.some(isLarge)) statements.set(text, statement);
      return rows;
    });
  return {
    execute,
    executeRaw: execute,
    executeUnprepared: execute,
    executeValues: (text, params) =>
      Effect.map(execute(text, params), (rows) => rows.map(Object.values)),
    executeStream: (text, params) => Stream.fromIterableEffect(execute(text, params)),
  };
};

const isLarge = (param: unknown): boolean =>
  (typeof param === "string" || param instanceof Uint8Array) && param.length > 65_536;
