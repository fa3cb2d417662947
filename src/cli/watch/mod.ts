// `sluice serve --watch`, which applies the config file whenever it changes.
import { isDeepStrictEqual } from "node:util";
import type { FileSystem } from "@effect/platform";
import { Effect, Either, Record, type Scope, Stream } from "effect";
import { checkHost, decodeConfig } from "../../domain/config/decode.ts";
import { changedKeys, keepRestartKeys, needsRestart } from "../../domain/config/reload.ts";
import type { Settings } from "../../domain/config/schema.ts";
import { ConfigError } from "../../domain/errors.ts";
import { isObject } from "../../domain/json.ts";
import { abbreviate, describeCause } from "../../domain/text.ts";
import { Config } from "../../services/config.ts";
import { makeReloadable } from "../../services/snapshots.ts";
import { followLogLevel } from "../../services/telemetry/logging.ts";
import { loadConfig, type LoadedConfig } from "../config/load.ts";
import type { ConfigFlags } from "../flags.ts";
import { requireUpstream, type Startup, warnAbout, withDemo } from "../startup.ts";
import { loadOnChange } from "./files.ts";

const NO_FILE = new ConfigError({
  message: "--watch needs a config file. Create sluice.yaml, or name one with --config.",
});

/** Runs `serve` with settings that follow the config file, until the scope closes. */
export const watching = Effect.fnUntraced(function* <A, E, R>(
  flags: ConfigFlags,
  startup: Startup,
  serve: Effect.Effect<A, E, R>,
): Effect.fn.Return<A, E | ConfigError, R | FileSystem.FileSystem | Scope.Scope> {
  const { path } = startup;
  if (path === undefined) return yield* NO_FILE;
  let running = startup.settings;
  let lastLoaded: LoadedConfig = startup;
  yield* followLogLevel(() => running.logLevel ?? "info");
  const { services, apply } = yield* Effect.provideService(makeReloadable, Config, running);
  const served = yield* Effect.provide(serve, services);

  const reload = Effect.fnUntraced(function* (loaded: LoadedConfig, isFirst: boolean) {
    const settings = yield* settingsToApply(loaded, startup, running);
    const changed = changedKeys(running, settings);
    const waiting = changedKeys(settings, loaded.settings).filter(needsRestart);
    for (const { key, source } of hiddenEdits(lastLoaded, loaded)) {
      yield* Effect.logWarning(
        `${path}: the change to ${key} is not applied, since ${source} overrides it.`,
      );
    }
    lastLoaded = loaded;
    // The first load only makes sure that the file did not change while Sluice was starting.
    if (isFirst && changed.length + waiting.length === 0) return;
    if (changed.length > 0) yield* apply(running = settings);
    yield* warnAbout({ ...loaded, settings });
    if (waiting.length > 0) {
      yield* Effect.logWarning(`${path}: restart Sluice to apply ${waiting.join(", ")}.`);
    }
    const applied = abbreviate(changed.join(", "), 1000) || "no change";
    yield* Effect.logInfo(`Reloaded ${path}, and applied ${applied}.`);
  });

  // A file can make a parser throw, which must not end the watching.
  const load = Effect.catchAllDefect(
    loadConfig({ ...flags, config: path }, process.env),
    (defect) => new ConfigError({ message: `${path}: ${describeCause(defect)}` }),
  );
  yield* loadOnChange(load).pipe(
    Stream.zipWithIndex,
    Stream.runForEach(([outcome, index]) =>
      Effect.catchAll(
        Effect.flatMap(outcome, (loaded) => reload(loaded, index === 0)),
        ({ message }) =>
          Effect.logError(
            `The config was not reloaded, so the old settings and keys still apply. ${message}`,
          ),
      )
    ),
    Effect.forkScoped,
  );
  return served;
});

/** The keys that were edited in the file, but that a flag or a variable sets. */
const hiddenEdits = (before: LoadedConfig, after: LoadedConfig) =>
  after.overridden.filter(({ key, values }) =>
    before.overridden.some((old) => old.key === key && !isDeepStrictEqual(old.values, values))
  );

/** Makes every check of start-up, on the settings as they would really be. */
const settingsToApply = Effect.fnUntraced(function* (
  loaded: LoadedConfig,
  startup: Startup,
  running: Settings,
): Effect.fn.Return<Settings, ConfigError> {
  const next = yield* withDemo(loaded, startup.addDemo);
  yield* requireUpstream(next);
  return yield* decodeConfig(keepRestartKeys(startup.config, next.config)).pipe(
    Either.flatMap(checkHost),
    Either.mapLeft(({ message }) => {
      const waiting = changedKeys(running, loaded.settings).filter(needsRestart);
      const note = waiting.length > 0 ? ` Only a restart changes ${waiting.join(", ")}.` : "";
      return new ConfigError({ message: message + note });
    }),
    Either.filterOrLeft((settings) => !losesKeys(running, settings, loaded), () => KEYS_MISSING),
    Either.mapLeft(loaded.withSource),
  );
});

/** A YAML file that was cut off before `apiKeys` is valid, and would let everyone in. */
const losesKeys = (before: Settings, after: Settings, { config }: LoadedConfig): boolean =>
  Record.size(before.apiKeys) > 0 && Record.size(after.apiKeys) === 0 && !isObject(config.apiKeys);

const KEYS_MISSING = new ConfigError({
  message: "apiKeys is missing, so the file may be half written. To serve without keys, write " +
    "'apiKeys: {}'.",
});
