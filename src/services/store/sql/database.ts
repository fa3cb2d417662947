// What all of the store's queries share: the SQL dialect, transactions and retries.
import { type SqlClient, TransactionConnection } from "@effect/sql/SqlClient";
import type { SqlError } from "@effect/sql/SqlError";
import type { Fragment } from "@effect/sql/Statement";
import { Array, Context, Duration, Effect, Predicate, Schedule } from "effect";
import type { ChainCache } from "./chain_cache.ts";

export type Query<A> = Effect.Effect<A, SqlError>;

/** The return type of a generator that `Effect.fnUntraced` turns into a `Query`. */
export type QueryGen<A> = Effect.fn.Return<A, SqlError>;

type LockMode = "shared" | "exclusive";

export type Transaction = <A, E, R>(
  work: Effect.Effect<A, E, R>,
) => Effect.Effect<A, E | SqlError, R>;

/** How long a query waits for another process to release SQLite's lock. */
export class LockTimeout extends Context.Reference<LockTimeout>()("sluice/LockTimeout", {
  defaultValue: () => Duration.seconds(5),
}) {}

/** The driver's code for an error, or "" if it gave none. */
export const codeOf = ({ cause }: SqlError): string =>
  Predicate.hasProperty(cause, "code") ? String(cause.code) : "";

/** A SQL client, and the few things that differ between SQLite and PostgreSQL. */
export interface Database {
  readonly sql: SqlClient;
  /** Like `sql.withTransaction`, for work that writes nothing. */
  readonly withReadTransaction: Transaction;
  readonly bytesType: string;
  /** A larger blob of format 1, which has no chunks, is read in slices of this many bytes. */
  readonly blobSlice?: number;
  /** `IN (values)`, as one parameter however many values there are. */
  readonly inList: (values: ReadonlyArray<string>) => Fragment;
  /** Holds a named lock until the transaction ends. */
  readonly lock: (name: string, mode: LockMode) => Query<unknown>;
  /** Makes the planner use an index for ORDER BY, for the rest of the transaction. */
  readonly disableSort: Query<unknown>;
  /** Says that the transaction writes or deletes megabytes, so that its commit will take long. */
  readonly expectLargeCommit: Effect.Effect<void>;
  /** Whether a query that failed with this error is worth retrying. */
  readonly isTransient: (error: SqlError) => boolean;
}

/** A database as one tenant uses it. Every query must filter on `tenant`. */
export interface TenantDatabase extends Database {
  readonly tenant: string;
  readonly chainCache?: ChainCache;
}

/** The query behind each method of the store. It takes the database before the method's arguments. */
export type QueriesFor<Methods, Db = TenantDatabase> = {
  [Name in keyof Methods]: Methods[Name] extends
    (...args: infer Args) => Effect.Effect<infer A, unknown> ? (db: Db, ...args: Args) => Query<A>
    : never;
};

/** The effect comes first, so that `Effect.fnUntraced` can apply one to a function of `db`. */
type TenantTransaction = <A, E>(
  work: Effect.Effect<A, E>,
  db: TenantDatabase,
) => Effect.Effect<A, E | SqlError>;

const lockTenant = (db: TenantDatabase, mode: LockMode) => db.lock(`tenant ${db.tenant}`, mode);

/** A transaction that only reads. It does not wait for SQLite's write lock, so it must not write. */
export const withReadLock: TenantTransaction = (work, db) =>
  db.withReadTransaction(Effect.zipRight(lockTenant(db, "shared"), work));

/** A transaction that adds or changes rows. Any number of these can run at once. */
export const withSharedLock: TenantTransaction = (work, db) =>
  db.sql.withTransaction(Effect.zipRight(lockTenant(db, "shared"), work));

/**
 * A transaction that deletes rows. Responses and conversations share items and media, so this waits
 * until no other transaction of the tenant is reading them or adding a reference to them.
 */
export const withExclusiveLock: TenantTransaction = (work, db) =>
  db.sql.withTransaction(Effect.zipRight(lockTenant(db, "exclusive"), work));

/** The tenant's response or conversation with this id, if there is one. */
export const findRow = <Row extends object>(
  { sql, tenant }: TenantDatabase,
  table: "sluice_responses" | "sluice_conversations",
  id: string,
): Query<Row | undefined> =>
  sql<Row>`SELECT * FROM ${sql.literal(table)} WHERE tenant = ${tenant} AND id = ${id}`
    .pipe(Effect.map(([row]) => row));

/** Both databases limit the number of parameters in a statement. */
export const MAX_ROWS_PER_INSERT = 200;

/** Inserts rows for the tenant, and skips those that already exist. */
export const insertOrIgnore = (
  { sql, tenant }: TenantDatabase,
  table: string,
  rows: ReadonlyArray<Record<string, string | number | Uint8Array | null>>,
): Query<void> =>
  Effect.forEach(
    Array.chunksOf(rows.map((row) => ({ tenant, ...row })), MAX_ROWS_PER_INSERT),
    (batch) => sql`INSERT INTO ${sql(table)} ${sql.insert(batch)} ON CONFLICT DO NOTHING`,
    { discard: true },
  );

/** About 6 s in all, enough for a database to restart. A try that hangs that long is the last. */
const RETRY_SCHEDULE = Schedule.upTo(Schedule.exponential("50 millis"), "5 seconds");

export const isSqlError = (cause: unknown): cause is SqlError =>
  Predicate.isTagged(cause, "SqlError");

/** Runs queries apart from whatever transaction or trace the caller is in. */
export const withoutRetries = <A, E>(
  queries: Effect.Effect<A, E>,
): Effect.Effect<A, E | SqlError> =>
  queries.pipe(
    // @effect/sql reports a failed COMMIT or ROLLBACK as a defect.
    Effect.catchAllDefect((defect) =>
      isSqlError(defect) ? Effect.fail(defect) : Effect.die(defect)
    ),
    Effect.withTracerEnabled(false),
    // If the embedder has a transaction open, the queries would otherwise run on its connection.
    Effect.mapInputContext<never, never>(Context.omit(TransactionConnection)),
  );

/**
 * Runs queries, and retries them after a transient error. They must be safe to repeat, because a
 * commit may have succeeded just before its connection was lost.
 */
export const withRetries = <A, E>(
  queries: Effect.Effect<A, E>,
  db: Database,
): Effect.Effect<A, E | SqlError> =>
  Effect.retry(withoutRetries(queries), {
    schedule: RETRY_SCHEDULE,
    while: (error) => isSqlError(error) && db.isTransient(error),
  });
