import { Context, Effect, Layer } from "effect";
import type { ConfigError } from "../../domain/errors.ts";
import { Config } from "../config.ts";
import type { StoreOptions, StoreService } from "./contract.ts";
import { openStore } from "./sql/sql_store.ts";

/**
 * Keeps responses, conversations, approvals, uploaded files and their media.
 *
 * @example
 * ```ts
 * const latest = Effect.flatMap(Store, (store) => store.forTenant("ann").responses.list(10));
 * ```
 */
export class Store extends Context.Tag("sluice/Store")<Store, StoreService>() {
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

/**
 * A store that never touches the disk. By default it keeps the newest 256 MiB.
 *
 * @example
 * ```ts
 * const GatewayTest = Gateway.layer({}, { services: memoryStoreLayer() });
 * ```
 */
export const memoryStoreLayer = (
  options: StoreOptions = { memorySize: 2 ** 28 },
): Layer.Layer<Store> => Layer.scoped(Store, Effect.orDie(openStore({ _tag: "Memory" }, options)));
