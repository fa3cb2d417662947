import type { FileSystem } from "@effect/platform";
import { Effect, Either } from "effect";
import { decodeConfig } from "../../domain/config/decode.ts";
import type { GatewayConfig, Settings } from "../../domain/config/schema.ts";
import { ConfigError } from "../../domain/errors.ts";
import type { JsonObject } from "../../domain/json.ts";
import type { ConfigFlags } from "../flags.ts";
import { readConfigFile } from "./file.ts";
import { overridesFrom, proxyFrom } from "./overrides.ts";
import { defaultStore, withHome } from "./state_folder.ts";
import type { Environment } from "./variables.ts";
import { interpret, NOTHING_WRITTEN } from "./written.ts";

export interface LoadedConfig {
  readonly config: GatewayConfig;
  readonly settings: Settings;
  /** The config file, if there is one. */
  readonly path: string | undefined;
  /** The file's keys that are an editor's own. */
  readonly ignored: ReadonlyArray<string>;
  /** Adds the file, the flag or the variable to an error that starts with a key. */
  readonly withSource: (error: ConfigError) => ConfigError;
}

/** Merges the file, the variables and the flags, each beating the one before, and checks the lot. */
export const loadConfig = (
  flags: ConfigFlags,
  env: Environment,
): Effect.Effect<LoadedConfig, ConfigError, FileSystem.FileSystem> =>
  Effect.gen(function* () {
    const file = yield* readConfigFile(flags.config ?? (env.SLUICE_CONFIG || undefined));
    const { keys: written, ignored, blame } = file ? yield* interpret(file, env) : NOTHING_WRITTEN;
    const overrides = [...proxyFrom(env, written.proxy ?? {}), ...overridesFrom(flags, env)];
    let config: JsonObject = { ...written, store: written.store ?? defaultStore(env) };
    for (const { source, apply } of overrides) {
      const keys = apply(config);
      if (typeof keys === "string") {
        return yield* new ConfigError({ message: `${source}: ${keys}` });
      }
      config = { ...config, ...keys };
    }
    config = { ...config, store: withHome(config.store) };
    const withSource = ({ message }: ConfigError) => {
      const source = overrides.findLast(({ keys }) => keys.test(message))?.source;
      return source ? new ConfigError({ message: `${source}: ${message}` }) : blame(message);
    };
    const settings = yield* Either.mapLeft(decodeConfig(config), withSource);
    return { config, settings, path: file?.path, ignored, withSource };
  });
