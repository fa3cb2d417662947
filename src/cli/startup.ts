// What every command does first: load the config, warn about it, and start the demo if asked.
import { homedir } from "node:os";
import { isAbsolute, relative, resolve, sep } from "node:path";
import type { FileSystem } from "@effect/platform";
import { Effect, Either, identity, Record, type Scope } from "effect";
import { DEFAULT_TENANT } from "../domain/caller.ts";
import { checkHost, decodeConfig } from "../domain/config/decode.ts";
import type { Settings } from "../domain/config/schema.ts";
import { checkTenantName } from "../domain/config/tenants.ts";
import { ConfigError } from "../domain/errors.ts";
import { abbreviate, quote } from "../domain/text.ts";
import { withLogLevel } from "../services/telemetry/logging.ts";
import { loadConfig, type LoadedConfig } from "./config/load.ts";
import { type AddDemo, startDemo } from "./demo/mod.ts";
import type { ConfigFlags } from "./flags.ts";
import { traceSettings } from "./traces/settings.ts";

/** A command fails only if its flags or its config cannot be used. */
export type CommandEffect<A> = Effect.Effect<A, ConfigError, FileSystem.FileSystem>;

export interface Startup extends LoadedConfig {
  readonly isDemo: boolean;
  readonly addDemo: AddDemo | undefined;
}

export const UPSTREAM_ADVICE = "Pass --upstream URL (such as http://127.0.0.1:8000/v1), " +
  "list upstreams in sluice.yaml, or try --demo.";

const lacksUpstream = ({ settings }: LoadedConfig): boolean =>
  Record.isEmptyReadonlyRecord(settings.upstreams);

export const requireUpstream = (loaded: LoadedConfig): Effect.Effect<void, ConfigError> =>
  lacksUpstream(loaded)
    ? new ConfigError({ message: `No upstream is configured. ${UPSTREAM_ADVICE}` })
    : Effect.void;

/** Checks the settings that only `serve` uses, before anything is opened. */
export const checkServable = (
  { settings, withSource }: LoadedConfig,
): Effect.Effect<void, ConfigError> =>
  Effect.zipRight(Effect.mapError(checkHost(settings), withSource), traceSettings(process.env));

/** The default tenant is always valid, since `sluice run` uses it whatever keys there are. */
export const checkTenantFlag = (tenant: string, settings: Settings): string | undefined => {
  const problem = tenant === DEFAULT_TENANT ? undefined : checkTenantName(tenant, settings);
  return problem && `--tenant: ${problem}`;
};

/** Runs a command with the loaded config, at its log level. */
export const withStartup = <A, E, R>(
  flags: ConfigFlags,
  command: (startup: Startup) => Effect.Effect<A, E, R>,
): Effect.Effect<A, E | ConfigError, Exclude<R, Scope.Scope> | FileSystem.FileSystem> =>
  Effect.flatMap(loadConfig(flags, process.env), (loaded) => {
    const { logLevel } = loaded.settings;
    return Effect.gen(function* () {
      yield* warnAbout(loaded);
      const isDemo = flags.demo === true && lacksUpstream(loaded);
      const addDemo = isDemo ? yield* startDemo : undefined;
      return yield* command({ ...yield* withDemo(loaded, addDemo), isDemo, addDemo });
    }).pipe(Effect.scoped, logLevel ? withLogLevel(logLevel) : identity);
  });

/** The demo stands in only while no upstream is configured. */
export const withDemo = (
  loaded: LoadedConfig,
  addDemo: AddDemo | undefined,
): Either.Either<LoadedConfig, ConfigError> => {
  if (addDemo === undefined || !lacksUpstream(loaded)) return Either.right(loaded);
  const config = addDemo(loaded.config);
  return Either.map(decodeConfig(config), (settings) => ({ ...loaded, config, settings }));
};

export const warnAbout = (loaded: LoadedConfig): Effect.Effect<void> =>
  Effect.zipRight(warnOfIgnoredKeys(loaded), warnOfExposedFiles(loaded));

const warnOfIgnoredKeys = ({ path = "", ignored }: LoadedConfig) =>
  ignored.length === 0 ? Effect.void : Effect.logWarning(
    `${path}: these keys are taken for an editor's, and ignored: ${abbreviate(ignored.join(", "))}`,
  );

/** Warns of each stdio server whose arguments name a folder that holds the config or the store. */
const warnOfExposedFiles = ({ settings, path }: LoadedConfig): Effect.Effect<void> => {
  const storePath = settings.store._tag === "Sqlite" ? settings.store.path : undefined;
  const files = [
    { what: "config file", path, risk: "read the secrets there, and change what Sluice runs" },
    { what: "store", path: storePath, risk: "read and rewrite every conversation" },
  ];
  const warnings = Object.entries(settings.mcpServers).flatMap(([name, { args, cwd = "." }]) =>
    files.flatMap(({ what, path, risk }) => {
      const covering = path && args.find((arg) => covers(asPath(arg, cwd), resolve(path)));
      return covering
        ? `MCP server ${quote(name)} is given ${quote(covering)}, which covers the ${what} ` +
          `${path}. Its tools could ${risk}.`
        : [];
    })
  );
  return Effect.forEach(warnings, (warning) => Effect.logWarning(warning), { discard: true });
};

const asPath = (arg: string, cwd: string): string =>
  resolve(cwd, arg.replace(/^--[\w-]+=(?=.)/, "").replace(/^~(?=$|[/\\])/, () => homedir()));

const covers = (folder: string, file: string): boolean => {
  const fromFolder = relative(folder, file);
  return fromFolder.split(sep)[0] !== ".." && !isAbsolute(fromFolder);
};
