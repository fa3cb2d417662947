import { Record } from "effect";
import { DEFAULT_TENANT } from "../../domain/caller.ts";
import { asObject, isObject, type JsonObject } from "../../domain/json.ts";
import type { ConfigFlags } from "../flags.ts";
import type { Environment } from "./variables.ts";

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
  // A bare key may end in "=", and must not be split there into a tenant and a password of "=".
  const pairs = list(text).map((entry) =>
    /^([^=]+)=([^=].*)$/.exec(entry)?.slice(1) ?? [DEFAULT_TENANT, entry]
  );
  const apiKeys = Object.fromEntries(pairs.map(([tenant = "", key]) => [tenant, key]));
  return Object.keys(apiKeys).length === pairs.length
    ? { apiKeys }
    : "each key needs a tenant of its own, as in ann=KEY,bob=KEY.";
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
export const overridesFrom = (flags: ConfigFlags, env: Environment): ReadonlyArray<Override> =>
  SETTINGS.flatMap(([name, flag, keys, set]) => {
    const variable = `SLUICE_${name.toUpperCase().replaceAll("-", "_")}`;
    const given = flag === undefined ? undefined : flags[flag];
    const [source, value] = given ? [`--${name}`, String(given)] : [variable, env[variable]];
    return value ? [{ source, keys, apply: (config) => set(value, config) }] : [];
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
      keys: new RegExp(`^proxy\\.${key}\\b`),
      apply: (config) => ({ proxy: { ...asObject(config.proxy), [key]: given } }),
    }];
  });
