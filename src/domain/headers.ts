// Schemas for the HTTP headers and URLs that users supply, and the secrets that those may hold.
import { Schema } from "effect";

/** HTTP headers, with names in lower case. */
export type HeaderMap = Readonly<Record<string, string>>;

/** The transport sets these. A value from elsewhere could reroute a request or hijack a session. */
const RESERVED = new Set([
  "connection",
  "content-length",
  "expect",
  "host",
  "keep-alive",
  "mcp-session-id",
  "transfer-encoding",
  "upgrade",
]);

const isSettable = (name: string): boolean =>
  /^[\w!#$%&'*+.^`|~-]+$/.test(name) && !RESERVED.has(name.toLowerCase());

export const HeaderName = Schema.String.pipe(
  Schema.filter(isSettable, { description: "the name of a header that may be set" }),
);

export const HeaderValue = Schema.String.pipe(
  Schema.pattern(/^[\t\x20-\x7e\x80-\xff]*$/, {
    description: "a header value: Latin-1 text on one line",
  }),
);

export const HeaderRecord = Schema.Record({ key: Schema.String, value: HeaderValue }).pipe(
  Schema.filter((headers) => Object.keys(headers).every(isSettable), {
    description: `an object of valid header names, and none of ${[...RESERVED].join(", ")}`,
  }),
);

export const HttpUrl = Schema.String.pipe(
  Schema.filter((text) => {
    const url = URL.parse(text);
    return url !== null && /^https?:$/.test(url.protocol) && url.username + url.password === "";
  }, { description: "an http:// or https:// URL with no user name or password" }),
);

export const lowerCaseNames = (headers: HeaderMap): HeaderMap =>
  Object.fromEntries(Object.entries(headers).map(([name, value]) => [name.toLowerCase(), value]));

/** The values to redact if a server echoes them: header values, tokens and query values. */
export const secretsOf = (headers: HeaderMap, url: URL): ReadonlyArray<string> => [
  ...Object.values(headers).flatMap((value) => [value, value.replace(/^\w+ /, "")]),
  ...queryValuesOf(url).map(([, value]) => value),
];

/** The values in a URL's query by name, both as they are written and decoded. */
export const queryValuesOf = (url: URL): ReadonlyArray<readonly [name: string, value: string]> => [
  ...url.search.slice(1).split("&").map(splitPair),
  ...url.searchParams,
];

/** Splits NAME=VALUE. Text with no "=" is a value with no name. */
export const splitPair = (pair: string): readonly [name: string, value: string] => {
  const at = pair.indexOf("=");
  return [pair.slice(0, Math.max(at, 0)), pair.slice(at + 1)];
};
