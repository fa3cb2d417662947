import { Effect } from "effect";
import type { Settings } from "../../domain/config/schema.ts";
import { openStore } from "../../services/store/sql/sql_store.ts";
import { fail, type Finding, ok } from "./result.ts";

/** Opens the store as `serve` would, but without `retention`: a check must delete no response. */
export const checkStore = ({ store, limits }: Settings): Effect.Effect<Finding> =>
  openStore(store, { memorySize: limits.memoryStore }).pipe(
    Effect.flatMap(({ ping }) => ping),
    Effect.scoped,
    Effect.match({
      onSuccess: () =>
        ok(
          store._tag === "Sqlite"
            ? `SQLite, in ${store.path}`
            : store._tag === "Postgres"
            ? "PostgreSQL"
            : "in memory, so nothing outlasts the process",
        ),
      onFailure: ({ message }) =>
        fail(
          message.replace(/^store: /, ""),
          store._tag === "Postgres"
            ? "Start PostgreSQL, or correct the URL's host, database, user or password."
            : "Name a file that this user can write, as in --store sqlite:sluice.db.",
        ),
    }),
  );
