import { Context, Effect, Layer } from "effect";
import { decodeConfig } from "../domain/config/decode.ts";
import type { GatewayConfigInput } from "../domain/config/input.ts";
import type { Settings } from "../domain/config/schema.ts";
import type { ConfigError } from "../domain/errors.ts";

/**
 * The checked configuration, with its defaults filled in.
 *
 * @example
 * ```ts
 * const upstreamNames = Effect.map(Config, ({ upstreams }) => Object.keys(upstreams));
 * ```
 */
export class Config extends Context.Tag("sluice/Config")<Config, Settings>() {
  /** Reads no file and no variable. */
  static layer(config: GatewayConfigInput = {}): Layer.Layer<Config, ConfigError> {
    return Layer.effect(Config, Effect.suspend(() => decodeConfig(config)));
  }
}

/** Reads the latest settings, in a gateway whose settings may change while it runs. */
export class LatestConfig extends Context.Reference<LatestConfig>()("sluice/LatestConfig", {
  defaultValue: (): (() => Settings) | undefined => undefined,
}) {}

/** For a service that outlasts a reload. A request reads `Config`, which stays the same for it. */
export const latestConfig: Effect.Effect<() => Settings, never, Config> = Effect.zipWith(
  LatestConfig,
  Config,
  (latest, atStartUp) => latest ?? (() => atStartUp),
);
