import * as Reactivity from "@effect/experimental/Reactivity";
import * as PgClient from "@effect/sql-pg/PgClient";
import type { SqlError } from "@effect/sql/SqlError";
import { Effect, Predicate, type Redacted, type Scope } from "effect";
import type { Database } from "./database.ts";

/** A deadlock, or a server that is stopping or starting. */
const TRANSIENT = /^(40P01|40001|57P0[123])$/;

export const openPostgres = (
  url: Redacted.Redacted,
): Effect.Effect<Database, SqlError, Scope.Scope> =>
  PgClient.make({ url, applicationName: "sluice", connectTimeout: "10 seconds" }).pipe(
    Effect.provide(Reactivity.layer),
    Effect.map((sql) => ({
      sql,
      bytesType: "BYTEA",
      among: (values) => sql`= ANY(${values}::text[])`,
      lock: (name, mode) =>
        mode === "shared"
          ? sql`SELECT pg_advisory_xact_lock_shared(hashtextextended(${name}, 0))`
          : sql`SELECT pg_advisory_xact_lock(hashtextextended(${name}, 0))`,
      isTransient: ({ message, cause }) =>
        message.startsWith("Failed to acquire connection") ||
        (Predicate.hasProperty(cause, "code") && TRANSIENT.test(String(cause.code))),
    })),
  );
