import { Context, type Duration, Effect, Layer, type Redacted } from "effect";
import type { ConfigError, StoreError } from "../../domain/errors.ts";
import { Config } from "../config.ts";
import type { TenantStore } from "./contract.ts";
import { openStore } from "./sql/sql_store.ts";

/** Keeps responses, conversations, approvals and their media. */
export class Store extends Context.Tag("sluice/Store")<Store, {
  /** What belongs to one tenant. Nothing of another's can be reached through it. */
  readonly forTenant: (tenant: string) => TenantStore;
  /** A secret that is made with the store, for seals when the config gives no key. */
  readonly sealKey: Redacted.Redacted;
  /** Succeeds if the store answers. */
  readonly ping: Effect.Effect<void, StoreError>;
}>() {
  /** The store that the config names. It loads only that store's driver. */
  static readonly layer: Layer.Layer<Store, ConfigError, Config> = Layer.scoped(
    Store,
    Effect.flatMap(
      Config,
      ({ store, retention, limits }) =>
        openStore(store, { retention, memorySize: limits.memoryStore }),
    ),
  );
}

export interface StoreOptions {
  /** How long responses and conversations are kept. For ever by default. */
  readonly retention?: Duration.Duration;
  /** The bytes past which a store in memory lets its oldest go. */
  readonly memorySize: number;
}

/** A store that never touches the disk. By default it keeps the newest 256 MiB. */
export const memoryStoreLayer = (
  options: StoreOptions = { memorySize: 2 ** 28 },
): Layer.Layer<Store> => Layer.scoped(Store, Effect.orDie(openStore({ _tag: "Memory" }, options)));
