// The store, for the commands that open it beside a running service.
import { Effect, Layer } from "effect";
import type { Settings } from "../domain/config/schema.ts";
import type { ConfigError } from "../domain/errors.ts";
import { Config } from "../services/config.ts";
import { CredentialStore } from "../services/store/credential_store.ts";
import { openWithoutUpgrade } from "../services/store/sql/sql_store.ts";
import { Store } from "../services/store/store.ts";

/** Opens the store as `serve` would, but deletes no response and migrates no older format. */
export const storeLayer: Layer.Layer<Store, ConfigError, Config> = Layer.scoped(
  Store,
  Effect.flatMap(
    Config,
    ({ store, limits }) => openWithoutUpgrade(store, limits.memoryStore),
  ),
);

export const credentialsLayer: Layer.Layer<CredentialStore, ConfigError, Config> = Layer.provide(
  CredentialStore.layer,
  storeLayer,
);

export const describeStore = (store: Settings["store"]): string => {
  if (store._tag === "Sqlite") return `SQLite, in ${store.path}`;
  return store._tag === "Postgres" ? "PostgreSQL" : "in memory, so nothing outlasts the process";
};
