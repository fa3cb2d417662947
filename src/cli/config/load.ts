// Builds the config from the file, the environment and the flags.
import { homedir } from "node:os";
import { basename, isAbsolute, join } from "node:path";
import type { FileSystem } from "@effect/platform";
import { Effect, Either, Record, Struct } from "effect";
import { decodeConfig } from "../../domain/config/decode.ts";
import type { Settings, WrittenConfig } from "../../domain/config/schema.ts";
import { ConfigError } from "../../domain/errors.ts";
import { asObject, isObject, type JsonObject } from "../../domain/json.ts";
import type { ConfigFlags } from "../flags.ts";
import { editorVariables, findServers, readServer, workspaceOf } from "./editors.ts";
import { type ConfigFile, readConfigFile } from "./file.ts";
import { isAbout, type Override, overridesFrom, proxyFrom, valuesAt } from "./overrides.ts";
import { type Environment, expandVariables } from "./variables.ts";

interface Overridden extends Pick<Override, "source" | "key"> {
  /** The file's values for the key. */
  readonly values: ReadonlyArray<unknown>;
}

export interface LoadedConfig {
  readonly config: WrittenConfig;
  readonly settings: Settings;
  /** The config file, if there is one. */
  readonly path: string | undefined;
  /** The file's keys that were ignored as an editor's own settings. */
  readonly ignored: ReadonlyArray<string>;
  /** What the file says in vain, since a flag or a variable overrides it. */
  readonly overridden: ReadonlyArray<Overridden>;
  /** Prefixes an error about a config key with the file, flag or variable that set the key. */
  readonly withSource: (error: ConfigError) => ConfigError;
}

/**
 * Loads and validates the config. Flags override variables, and variables override the file. With
 * `only`, the file's other keys are not read, so their secrets need not be at hand.
 */
export const loadConfig = (
  flags: ConfigFlags,
  env: Environment,
  only?: keyof WrittenConfig,
): Effect.Effect<LoadedConfig, ConfigError, FileSystem.FileSystem> =>
  Effect.gen(function* () {
    const whole = yield* readConfigFile(flags.config ?? (env.SLUICE_CONFIG || undefined));
    const file = whole && only ? { ...whole, keys: Struct.pick(whole.keys, only) } : whole;
    const { fromFile, ignored, toError } = file ? yield* interpretFile(file, env) : NO_FILE;
    const overrides = [...proxyFrom(env, fromFile.proxy ?? {}), ...overridesFrom(flags, env)];
    let config: JsonObject = { ...fromFile, store: fromFile.store ?? defaultStore(env) };
    for (const { source, apply } of overrides) {
      const keys = apply(config);
      if (typeof keys === "string") {
        return yield* new ConfigError({ message: `${source}: ${keys}` });
      }
      config = { ...config, ...keys };
    }
    config = { ...config, store: expandHome(config.store) };
    const withSource = ({ message }: ConfigError) => {
      const source = overrides.findLast(({ key }) => isAbout(key, message))?.source;
      return source ? new ConfigError({ message: `${source}: ${message}` }) : toError(message);
    };
    const settings = yield* Either.mapLeft(decodeConfig(config), withSource);
    const overridden = overrides
      .map(({ source, key }) => ({ source, key, values: valuesAt(fromFile, key) }));
    return { config, settings, path: file?.path, ignored, overridden, withSource };
  });

const NO_FILE = {
  fromFile: {} as JsonObject,
  ignored: [],
  toError: (message: string) => new ConfigError({ message }),
};

/**
 * Reads a file of Sluice's own or an editor's into the gateway's keys, with its variables expanded.
 * `toError` makes an error that names the file, and the key as the file has it.
 */
const interpretFile = Effect.fnUntraced(function* (file: ConfigFile, env: Environment) {
  const inFile = (message: string) => new ConfigError({ message: `${file.path}: ${message}` });
  const found = yield* Effect.mapError(findServers(file.keys), inFile);
  const toError = (message: string) => inFile(message.replace(/^mcpServers\b/, found.serversKey));
  const workspace = workspaceOf(file.path);
  const variables = { ...env, ...editorVariables(found.inputs, workspace) };

  // A file of Sluice's own may also have only servers, if a flag names the upstream.
  const isEditorFile = found.hasOnlyServers && /^(?!sluice).*\.jsonc?$/i.test(basename(file.path));
  const origin = { workspace, isEditorFile };

  const { mcpServers, ...rest } = found.keys;
  const keys = asObject(yield* Effect.mapError(expandVariables(rest, variables), toError));
  // A value of the wrong shape is passed on, for the schema to report.
  const read = (server: unknown, label: string) =>
    isObject(server) ? readServer(label, server, variables, origin) : Effect.succeedSome(server);
  const servers = isObject(mcpServers)
    ? Record.getSomes(yield* Effect.mapError(Effect.all(Record.map(mcpServers, read)), toError))
    : mcpServers;
  const fromFile: JsonObject = { ...keys, mcpServers: servers };
  return { fromFile, ignored: found.ignored, toError };
});

/** The store to use when none is named: a file where this system keeps a user's state. */
const defaultStore = (env: Environment): string =>
  `sqlite:${join(stateFolder(env), "sluice", "sluice.db")}`;

/** No shell expands the `~` in `sqlite:~/x.db`, and a folder named `~` is dangerous to remove. */
const expandHome = (store: unknown): unknown =>
  typeof store === "string"
    ? store.replace(/(?<=^sqlite:(?:\/\/)?)~(?=[/\\])/, () => homedir())
    : store;

const stateFolder = ({ XDG_STATE_HOME = "", LOCALAPPDATA }: Environment): string => {
  if (isAbsolute(XDG_STATE_HOME)) return XDG_STATE_HOME;
  if (process.platform === "win32") return LOCALAPPDATA ?? join(homedir(), "AppData", "Local");
  return process.platform === "darwin"
    ? join(homedir(), "Library", "Application Support")
    : join(homedir(), ".local", "state");
};
