// The config keys that flags and environment variables set.
import { Record } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import { asObject, isObject, type JsonObject } from "../../domain/json.ts";
import type { ConfigFlags } from "../flags.ts";
import type { Environment } from "./variables.ts";

/** The name of the upstream that `--upstream` makes. */
const UPSTREAM = "default";

/** A setting that a flag or a variable made. */
export interface Override {
  /** The flag or the variable. */
  readonly source: string;
  /** The path of the config key that it sets. A `*` stands for any name. */
  readonly key: string;
  /** Returns the top-level keys to replace, or why the value is wrong. */
  readonly apply: (config: JsonObject) => JsonObject | string;
}

/** Whether an error's message is about the key, or about one below it. */
export const isAbout = (key: string, message: string): boolean =>
  new RegExp(`^${key.replaceAll(".", "\\.").replace("*", ".*")}(?![\\w-])`).test(message);

export const valuesAt = (config: JsonObject, key: string): ReadonlyArray<unknown> =>
  key.split(".").reduce<ReadonlyArray<unknown>>(
    (values, name) =>
      values.map(asObject).flatMap((block) => name === "*" ? Object.values(block) : [block[name]]),
    [config],
  ).filter((value) => value != null);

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
  readonly [name: string, flag: keyof ConfigFlags | undefined, key: string, set: Setter]
> = [
  ["upstream", "upstream", "upstreams", (url) => ({ upstreams: { [UPSTREAM]: { url } } })],
  ["api", "api", "upstreams.*.api", onEachUpstream("api")],
  ["upstream-api-key", undefined, "upstreams.*.apiKey", setUpstreamKey],
  ["host", "host", "host", (host) => ({ host })],
  ["port", "port", "port", (port) => ({ port })],
  ["store", "store", "store", (store) => ({ store })],
  ["allow-net", "allowNet", "allowNet", (hosts) => ({ allowNet: list(hosts) })],
  ["no-auth", "noAuth", "noAuth", (noAuth) => ({ noAuth })],
  ["seal-keys", undefined, "sealKeys", (keys) => ({ sealKeys: list(keys) })],
  ["log-level", undefined, "logLevel", (logLevel) => ({ logLevel })],
  ["api-keys", undefined, "apiKeys", setApiKeys],
];

/** What the flags and the `SLUICE_*` variables set. A flag overrides its variable. */
export const overridesFrom = (flags: ConfigFlags, env: Environment): ReadonlyArray<Override> =>
  SETTINGS.flatMap(([name, flag, key, set]) => {
    const variable = `SLUICE_${name.toUpperCase().replaceAll("-", "_")}`;
    const given = flag === undefined ? undefined : flags[flag];
    const [source, value] = given ? [`--${name}`, String(given)] : [variable, env[variable]];
    return value ? [{ source, key, apply: (config) => set(value, config) }] : [];
  });

const PROXY_VARIABLES = { https: "https_proxy", http: "http_proxy", bypass: "no_proxy" };

/** These variables apply to every program on a machine, so the file's `proxy` overrides them. */
export const proxyFrom = (env: Environment, proxy: unknown): ReadonlyArray<Override> =>
  Object.entries(PROXY_VARIABLES).flatMap(([key, name]) => {
    const source = env[name] ? name : name.toUpperCase();
    const value = env[source]?.trim();
    if (!value || !isObject(proxy) || key in proxy) return [];
    const given = key === "bypass" || value.includes("://") ? value : `http://${value}`;
    return [{
      source,
      key: `proxy.${key}`,
      apply: (config) => ({ proxy: { ...asObject(config.proxy), [key]: given } }),
    }];
  });
