// Builds the config from the file, the environment and the flags.
import { homedir } from "node:os";
import { basename, isAbsolute, join } from "node:path";
import type { FileSystem } from "@effect/platform";
import { Effect, Either, Record, Struct } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import { decodeConfig } from "../../domain/config/decode.ts";
import type { Settings, WrittenConfig } from "../../domain/config/schema.ts";
import { ConfigError } from "../../domain/errors.ts";
import { asObject, isObject, type JsonObject } from "../../domain/json.ts";
import type { ConfigFlags } from "../flags.ts";
import { editorVariables, findServers, readServer, workspaceOf } from "./editors.ts";
import { type ConfigFile, readConfigFile } from "./file.ts";
import { type Environment, expandVariables } from "./variables.ts";

export interface LoadedConfig {
  readonly config: WrittenConfig;
  readonly settings: Settings;
  /** The config file, if there is one. */
  readonly path: string | undefined;
  /** The file's keys that were ignored as an editor's own settings. */
  readonly ignored: ReadonlyArray<string>;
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
      const source = overrides.findLast(({ keys }) => keys.test(message))?.source;
      return source ? new ConfigError({ message: `${source}: ${message}` }) : toError(message);
    };
    const settings = yield* Either.mapLeft(decodeConfig(config), withSource);
    return { config, settings, path: file?.path, ignored, withSource };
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

/** The name of the upstream that `--upstream` makes. */
const UPSTREAM = "default";

/** A setting that a flag or a variable made. */
interface Override {
  /** The flag or the variable. */
  readonly source: string;
  /** Matches an error message about one of the config keys that it sets. */
  readonly keys: RegExp;
  /** Returns the top-level keys to replace, or why the value is wrong. */
  readonly apply: (config: JsonObject) => JsonObject | string;
}

type Setter = (value: string, config: JsonObject) => JsonObject | string;

const list = (text: string) => text.split(",").map((item) => item.trim()).filter(Boolean);

/** Sets `key` on every upstream. A value of the wrong shape is left for the schema to report. */
const onEachUpstream = (key: string): Setter => (value, { upstreams }) => ({
  upstreams: isObject(upstreams)
    ? Record.map(upstreams, (one) => isObject(one) ? { ...one, [key]: value } : one)
    : upstreams,
});

const setApiKeys: Setter = (text) => {
  const entries = list(text).map((entry) => {
    // A bare key may end in "=", and must not be split there into a tenant and a password of "=".
    const [, named, key = entry] = /^([^=]+)=([^=].*)$/.exec(entry) ?? [];
    return { tenant: named ?? DEFAULT_TENANT, key, isBare: named === undefined };
  });
  // Two bare keys may be meant for two people, who would then see each other's responses.
  if (entries.filter(({ isBare }) => isBare).length > 1) {
    return "each key needs a tenant, as in ann=KEY,bob=KEY. A tenant may be named more than once.";
  }
  const keysOf = (tenant: string) => {
    const keys = entries.filter((entry) => entry.tenant === tenant).map(({ key }) => key);
    return keys.length === 1 ? keys[0] : keys;
  };
  return { apiKeys: Object.fromEntries(entries.map(({ tenant }) => [tenant, keysOf(tenant)])) };
};

const setUpstreamKey: Setter = (apiKey, config) =>
  Object.keys(asObject(config.upstreams)).length > 1
    ? "it is not clear which upstream the key is for. Set apiKey on each in the config file."
    : onEachUpstream("apiKey")(apiKey, config);

/** In the order that they apply. The flag and the variable are both spelt from `name`. */
const SETTINGS: ReadonlyArray<
  readonly [name: string, flag: keyof ConfigFlags | undefined, keys: RegExp, set: Setter]
> = [
  ["upstream", "upstream", /^upstreams\./, (url) => ({ upstreams: { [UPSTREAM]: { url } } })],
  ["api", "api", /^upstreams\..*\.api[ :]/, onEachUpstream("api")],
  ["upstream-api-key", undefined, /^upstreams\..*\.apiKey:/, setUpstreamKey],
  ["host", "host", /^host\b/, (host) => ({ host })],
  ["port", "port", /^port\b/, (port) => ({ port })],
  ["store", "store", /^store\b/, (store) => ({ store })],
  ["allow-net", "allowNet", /^allowNet\b/, (hosts) => ({ allowNet: list(hosts) })],
  ["no-auth", "noAuth", /^noAuth\b/, (noAuth) => ({ noAuth })],
  ["seal-keys", undefined, /^sealKeys\b/, (keys) => ({ sealKeys: list(keys) })],
  ["log-level", undefined, /^logLevel\b/, (logLevel) => ({ logLevel })],
  ["api-keys", undefined, /^apiKeys\b/, setApiKeys],
];

/** What the flags and the `SLUICE_*` variables set. A flag overrides its variable. */
const overridesFrom = (flags: ConfigFlags, env: Environment): ReadonlyArray<Override> =>
  SETTINGS.flatMap(([name, flag, keys, set]) => {
    const variable = `SLUICE_${name.toUpperCase().replaceAll("-", "_")}`;
    const given = flag === undefined ? undefined : flags[flag];
    const [source, value] = given ? [`--${name}`, String(given)] : [variable, env[variable]];
    return value ? [{ source, keys, apply: (config) => set(value, config) }] : [];
  });

const PROXY_VARIABLES = { https: "https_proxy", http: "http_proxy", bypass: "no_proxy" };

/** These variables apply to every program on a machine, so the file's `proxy` overrides them. */
const proxyFrom = (env: Environment, proxy: unknown): ReadonlyArray<Override> =>
  Object.entries(PROXY_VARIABLES).flatMap(([key, name]) => {
    const source = env[name] ? name : name.toUpperCase();
    const value = env[source]?.trim();
    if (!value || !isObject(proxy) || key in proxy) return [];
    const given = key === "bypass" || value.includes("://") ? value : `http://${value}`;
    return [{
      source,
      keys: new RegExp(`^proxy\\.${key}\\b`),
      apply: (config) => ({ proxy: { ...asObject(config.proxy), [key]: given } }),
    }];
  });
