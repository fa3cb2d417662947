// Turns a program's `Redacted` and `Duration` values into what a file would hold. One schema then
// checks both, with the same messages. `GatewayConfigInput` allows them at the same keys as here.
import { Duration, Either, Predicate, Redacted } from "effect";
import { formatPath, type Path } from "../decode.ts";
import { isObject } from "../json.ts";

/** The keys whose values no message shows. A `*` stands for any name or index. */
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
