// The config as a program gives it. Its `Redacted` and `Duration` values are turned into what a file
// would hold, so that one schema checks both, with the same messages.
import { Duration, Either, Predicate, Redacted } from "effect";
import { formatPath, type Path } from "../decode.ts";
import { isObject } from "../json.ts";
import type { ByName } from "./fields.ts";
import type { OAuthKeys } from "./oauth.ts";
import type { Limits, McpServerConfig, UpstreamKeys, WrittenConfig } from "./schema.ts";

/**
 * The configuration as it is written: the config file's keys, as an object of plain values. To give
 * a `Redacted`, a `Duration`, or a list of replicas or of a tenant's keys, use `GatewayConfigInput`.
 * @example
 * ```ts
 * const config: GatewayConfig = { upstreams: { local: { url: "http://127.0.0.1:8000/v1" } } };
 * const GatewayLive = Gateway.layer(config);
 * ```
 */
export type GatewayConfig = Omit<WrittenConfig, "upstreams" | "apiKeys"> & {
  readonly upstreams?:
    | ByName<Omit<typeof UpstreamKeys.Encoded, "url"> & { readonly url: string }>
    | null
    | undefined;
  readonly apiKeys?: ByName<string> | null | undefined;
};

/** Lets the keys that `Extra` names hold its values too. */
type Widen<Plain, Extra> = {
  readonly [Key in keyof Plain]: Plain[Key] | (Key extends keyof Extra ? Extra[Key] : never);
};
type OrRedacted<Value> = Value | Redacted.Redacted<Value>;
type Secrets<Value = string> = OrRedacted<ByName<OrRedacted<Value>>>;
type Scalar = string | number | boolean;
type SecretList = ReadonlyArray<OrRedacted<string>>;

/**
 * What `Gateway.layer` takes: all that a config file can say. A secret may also be a `Redacted`, and
 * a time may also be a `Duration`.
 * @example
 * ```ts
 * const withKey = (apiKey: Redacted.Redacted): GatewayConfigInput => ({
 *   upstreams: { hosted: { url: "https://models.example/v1", apiKey } },
 * });
 * ```
 */
export type GatewayConfigInput = Widen<WrittenConfig, {
  upstreams: ByName<
    Widen<
      typeof UpstreamKeys.Encoded,
      { url: Redacted.Redacted | SecretList; headers: Secrets; apiKey: Redacted.Redacted }
    >
  >;
  mcpServers: ByName<
    Widen<
      typeof McpServerConfig.Encoded,
      {
        url: Redacted.Redacted;
        headers: Secrets;
        args: ReadonlyArray<OrRedacted<Scalar>>;
        env: Secrets<Scalar>;
        oauth: Widen<typeof OAuthKeys.Encoded, { clientSecret: Redacted.Redacted }>;
        timeout: Duration.Duration;
      }
    >
  >;
  apiKeys: Secrets<string | SecretList>;
  sealKeys: OrRedacted<SecretList>;
  proxy: Widen<NonNullable<WrittenConfig["proxy"]>, Record<"http" | "https", Redacted.Redacted>>;
  store: Redacted.Redacted;
  retention: Duration.Duration;
  limits: Widen<
    typeof Limits.Encoded,
    { [Key in keyof Limits]: Extract<Limits[Key], Duration.Duration> }
  >;
}>;

/** Where `GatewayConfigInput` allows a `Redacted`. A `*` stands for any name or index. */
const SECRETS = [
  "upstreams.*.url",
  "upstreams.*.url.*",
  "upstreams.*.apiKey",
  "upstreams.*.headers",
  "upstreams.*.headers.*",
  "mcpServers.*.url",
  "mcpServers.*.headers",
  "mcpServers.*.headers.*",
  "mcpServers.*.oauth.clientSecret",
  "mcpServers.*.env",
  "mcpServers.*.env.*",
  "mcpServers.*.args.*",
  "apiKeys",
  "apiKeys.*",
  "apiKeys.*.*",
  "sealKeys",
  "sealKeys.*",
  "proxy.http",
  "proxy.https",
  "store",
].map((key) => key.split("."));

/** The schema refuses a time for those limits that are not times. */
const TIMES = ["limits.*", "mcpServers.*.timeout", "retention"].map((key) => key.split("."));

const MAX_DEPTH = Math.max(...SECRETS.map((key) => key.length));

const isAmong = (keys: ReadonlyArray<ReadonlyArray<string>>, path: Path): boolean =>
  keys.some((key) =>
    key.length === path.length && key.every((name, i) => name === "*" || name === path[i])
  );

/** Effect 4's counts too. It has no keys, so as `apiKeys` it would pass for a block with none. */
const looksRedacted = (value: unknown): boolean =>
  Predicate.hasProperty(value, "toJSON") && Predicate.isFunction(value.toJSON) &&
  /^"<redacted/.test(JSON.stringify(value));

const reveal = (secret: unknown, path: Path): Either.Either<unknown, string> => {
  const key = formatPath(path) || "the configuration";
  if (!isAmong(SECRETS, path)) return Either.left(`${key} takes no Redacted.`);
  return Either.try({
    try: () => Redacted.value(secret as Redacted.Redacted<unknown>),
    catch: () => `${key} is a Redacted that was wiped, or that is not Effect 3's.`,
  });
};

/** Timers count whole milliseconds, and a time above zero must not be rounded to it. */
const timeText = (time: Duration.Duration, [key]: Path): string | undefined =>
  key === "retention" && !Duration.isFinite(time)
    ? undefined
    : `${Math.ceil(Duration.toMillis(time))}ms`;

/** Gives the config with plain values only, or says which key holds one that cannot be used. */
export const toPlainValues = (value: unknown, path: Path = []): Either.Either<unknown, string> => {
  if (looksRedacted(value)) {
    return Either.flatMap(reveal(value, path), (plain) => toPlainValues(plain, path));
  }
  if (Duration.isDuration(value)) {
    return Either.right(isAmong(TIMES, path) ? timeText(value, path) : value);
  }
  if (path.length === MAX_DEPTH) return Either.right(value);
  if (Array.isArray(value)) {
    return Either.all(value.map((item, i) => toPlainValues(item, [...path, i])));
  }
  if (!isObject(value)) return Either.right(value);
  const entries = Object.entries(value).map(([key, item]) =>
    Either.map(toPlainValues(item, [...path, key]), (plain) => [key, plain] as const)
  );
  // An object with nothing to change is kept, since a copy would lose what its class gives it.
  return Either.map(
    Either.all(entries),
    (plain) =>
      plain.every(([key, item]) => item === value[key]) ? value : Object.fromEntries(plain),
  );
};
