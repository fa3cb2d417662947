import { Record } from "effect";
import { asObject, type JsonObject } from "../../domain/json.ts";
import type { ConfigFlags } from "../flags.ts";
import type { Environment } from "./variables.ts";

/** The name of the upstream that `--upstream` makes. */
const UPSTREAM = "default";

/** A setting that a flag or a variable made. */
export interface Override {
  /** The flag or the variable. */
  readonly source: string;
  /** Matches the config keys that it set. */
  readonly keys: RegExp;
  readonly apply: (config: JsonObject) => JsonObject;
}

type Setter = (value: string, config: JsonObject) => JsonObject;

const list = (text: string) => text.split(",").map((item) => item.trim()).filter(Boolean);

const onEachUpstream = (key: string): Setter => (value, config) => ({
  upstreams: Record.map(asObject(config.upstreams), (one) => ({ ...asObject(one), [key]: value })),
});

const splitPair = (pair: string): [string, string] => {
  const at = pair.indexOf("=");
  // With no name it is all key, which must not end up in a message as a tenant.
  return at === -1 ? ["default", pair] : [pair.slice(0, at), pair.slice(at + 1)];
};

/** In the order that they apply. The flag and the variable are both spelt from `name`. */
const SETTINGS: ReadonlyArray<
  readonly [name: string, flag: keyof ConfigFlags | undefined, keys: RegExp, set: Setter]
> = [
  ["upstream", "upstream", /^upstreams\..*url/, (url) => ({ upstreams: { [UPSTREAM]: { url } } })],
  ["api", "api", /^upstreams\..*\.api\b/, onEachUpstream("api")],
  ["upstream-api-key", undefined, /^upstreams\.default\.apiKey/, (apiKey, config) => {
    const upstreams = asObject(config.upstreams);
    // One key for every upstream would send it to servers that it is not for.
    const only = Object.keys(upstreams).length === 1;
    return only ? onEachUpstream("apiKey")(apiKey, config) : {};
  }],
  ["host", "host", /^host/, (host) => ({ host })],
  ["port", "port", /^port/, (port) => ({ port })],
  ["store", "store", /^store/, (store) => ({ store })],
  ["allow-net", "allowNet", /^allowNet/, (hosts) => ({ allowNet: list(hosts) })],
  ["no-auth", "noAuth", /^noAuth/, (on) => ({ noAuth: /^(1|true|yes|on)$/i.test(on) })],
  ["api-keys", undefined, /^apiKeys/, (pairs) => ({
    apiKeys: Object.fromEntries(list(pairs).map(splitPair)),
  })],
];

/** What the flags and the `SLUICE_*` variables set. A flag beats its variable. */
export const overridesFrom = (flags: ConfigFlags, env: Environment): ReadonlyArray<Override> =>
  SETTINGS.flatMap(([name, flag, keys, set]) => {
    const variable = `SLUICE_${name.toUpperCase().replaceAll("-", "_")}`;
    const given = flag === undefined ? undefined : flags[flag];
    const [source, value] = given ? [`--${name}`, String(given)] : [variable, env[variable]];
    return value
      ? [{ source, keys, apply: (config) => ({ ...config, ...set(value, config) }) }]
      : [];
  });
