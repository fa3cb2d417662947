import type { FileSystem } from "@effect/platform";
import { Effect, identity, Record, type Scope } from "effect";
import { checkHost, decodeConfig } from "../domain/config/decode.ts";
import { ConfigError } from "../domain/errors.ts";
import { abbreviate } from "../domain/text.ts";
import { withLogLevel } from "../services/telemetry/logging.ts";
import { warnOfExposure } from "./config/exposure.ts";
import { loadConfig, type LoadedConfig } from "./config/load.ts";
import { withDemo } from "./demo/mod.ts";
import type { ConfigFlags } from "./flags.ts";
import { traceSettings } from "./traces/settings.ts";

export interface SetUp extends LoadedConfig {
  readonly isDemo: boolean;
}

export const NAME_AN_UPSTREAM = "Pass --upstream URL (such as http://127.0.0.1:8000/v1), " +
  "list upstreams in sluice.yaml, or try --demo.";

export const NO_UPSTREAM = new ConfigError({
  message: `No upstream is configured. ${NAME_AN_UPSTREAM}`,
});

export const lacksUpstream = ({ settings }: LoadedConfig): boolean =>
  Record.isEmptyReadonlyRecord(settings.upstreams);

/** Refuses, before anything is opened, what `serve` alone cannot use. */
export const checkServable = (
  { settings, withSource }: LoadedConfig,
): Effect.Effect<void, ConfigError> =>
  Effect.zipRight(Effect.mapError(checkHost(settings), withSource), traceSettings(process.env));

/** What every command starts with: the config, its warnings, its log level, and the demo if due. */
export const withSetUp = <A, E, R>(
  flags: ConfigFlags,
  command: (setUp: SetUp) => Effect.Effect<A, E, R>,
): Effect.Effect<A, E | ConfigError, Exclude<R, Scope.Scope> | FileSystem.FileSystem> =>
  Effect.flatMap(loadConfig(flags, process.env), (loaded) => {
    const { logLevel } = loaded.settings;
    return Effect.gen(function* () {
      yield* warnOfIgnored(loaded);
      yield* warnOfExposure(loaded);
      const isDemo = flags.demo === true && lacksUpstream(loaded);
      const config = isDemo ? yield* withDemo(loaded.config) : loaded.config;
      const settings = isDemo ? yield* decodeConfig(config) : loaded.settings;
      return yield* command({ ...loaded, config, settings, isDemo });
    }).pipe(Effect.scoped, logLevel ? withLogLevel(logLevel) : identity);
  });

const warnOfIgnored = ({ path = "", ignored }: LoadedConfig) =>
  ignored.length === 0 ? Effect.void : Effect.logWarning(
    `${path}: these keys are taken for an editor's, and ignored: ${abbreviate(ignored.join(", "))}`,
  );
