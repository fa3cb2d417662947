import type { SqlError } from "@effect/sql/SqlError";
import { type Cause, Effect, type Scope } from "effect";
import type { StoreLocation } from "../../../domain/config/fields.ts";
import type { Database } from "./database.ts";

/** Loads only the driver that the location needs. */
export const connect = (
  location: StoreLocation,
): Effect.Effect<Database, SqlError | Cause.UnknownException, Scope.Scope> =>
  location._tag === "Postgres"
    ? Effect.flatMap(
      Effect.tryPromise(() => import("./postgres.ts")),
      ({ openPostgres }) => openPostgres(location.url),
    )
    : Effect.flatMap(
      Effect.tryPromise(() => import("./sqlite.ts")),
      ({ openSqlite }) => openSqlite(location._tag === "Sqlite" ? location.path : undefined),
    );
