import * as Reactivity from "@effect/experimental/Reactivity";
import * as PgClient from "@effect/sql-pg/PgClient";
import type { SqlError } from "@effect/sql/SqlError";
import { Effect, Predicate, type Redacted, type Scope } from "effect";
import { digest } from "../../../domain/ids.ts";
import { describeCause } from "../../../domain/text.ts";
import { codeOf, type Database } from "./database.ts";
import { negotiateTls } from "./postgres_tls.ts";

/** A deadlock, a server that is stopping or starting, or a connection that broke. */
const TRANSIENT_CODE = /^(40P01|40001|57P0[123]|53300|08...|ECONN(REFUSED|RESET)|EPIPE|ETIMEDOUT)$/;

/** The driver reports these broken connections without a code. */
const TRANSIENT_MESSAGE = /^Connection terminated|connection error and is not queryable/;

const isTransient = ({ cause }: SqlError): boolean =>
  Predicate.hasProperty(cause, "code")
    ? TRANSIENT_CODE.test(String(cause.code))
    : cause instanceof Error && TRANSIENT_MESSAGE.test(cause.message);

const disable = (...names: ReadonlyArray<string>) =>
  names.map((name) => `SET LOCAL ${name} = off`).join("; ");

/**
 * READ COMMITTED lets a query see what was committed while it waited for its lock. The other
 * settings force lookups by key, since the planner cannot estimate the length of a chain and would
 * scan a whole table to join it.
 */
const SETTINGS = [
  "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
  disable("enable_seqscan", "enable_hashjoin", "enable_mergejoin", "enable_material", "jit"),
].join("; ");

const LOCK_FUNCTIONS = {
  shared: "pg_advisory_xact_lock_shared",
  exclusive: "pg_advisory_xact_lock",
};

const lockId = (name: string): number => parseInt(digest(name).slice(0, 13), 16);

/** A connection can stay read-only after its database has changed, or its name leads elsewhere. */
const CONNECTION_TTL = "30 seconds";

/** Bytes arrive as hex, and the driver needs ten times their size to read one value. */
const BLOB_SLICE = 4 * 2 ** 20;

const makeClient = (url: Redacted.Redacted) =>
  PgClient.make({
    url,
    applicationName: "sluice",
    connectTimeout: "10 seconds",
    connectionTTL: CONNECTION_TTL,
  });

/** The pool and the client each have their own words for a timeout. */
const isUnreachable = (error: SqlError): boolean =>
  isTransient(error) || /^(ENOTFOUND|EAI_AGAIN|E(HOST|NET)UNREACH)$/.test(codeOf(error)) ||
  /^(Connection timed out|timeout exceeded)/.test(describeCause(error));

export const openPostgres = (
  url: Redacted.Redacted,
): Effect.Effect<Database, SqlError, Scope.Scope> =>
  negotiateTls(url, makeClient, isUnreachable).pipe(
    Effect.provide(Reactivity.layer),
    Effect.map((sql) => ({
      sql,
      withReadTransaction: sql.withTransaction,
      bytesType: "BYTEA",
      blobSlice: BLOB_SLICE,
      inList: (values) => sql`= ANY(${values}::text[])`,
      // Every transaction begins with a lock, so its settings need no round trip of their own.
      lock: (name, mode) =>
        sql.unsafe(`${SETTINGS}; SELECT ${LOCK_FUNCTIONS[mode]}(${lockId(name)})`),
      disableSort: sql.unsafe(disable("enable_sort", "enable_incremental_sort")),
      expectLargeCommit: Effect.void,
      isTransient,
    })),
  );
