import { Effect, Redacted, type Scope } from "effect";
import type { UpstreamConfig } from "../../domain/config/schema.ts";
import type { GatewayError, UpstreamError } from "../../domain/errors.ts";
import type { Halt } from "../../domain/halt.ts";
import { lowerCaseNames, secretsOf } from "../../domain/headers.ts";
import { type JsonObject, parseJson } from "../../domain/json.ts";
import { withFields, withoutSecrets } from "../../domain/protocols/errors.ts";
import { PROTOCOLS } from "../../domain/protocols/mod.ts";
import type { CallObserver } from "../../domain/protocols/upstream_log.ts";
import { quote, redact } from "../../domain/text.ts";
import { runCooperatively } from "../fibers.ts";
import { withDecompression } from "./decompress.ts";
import { type BodySources, requestBody } from "./request_body.ts";
import { type Incoming, type Read, readText, type Transport } from "./transport.ts";

const MAX_ERROR_BYTES = 64 * 1024;

/** Where requests are sent: a server's address, its key and the models that it serves. */
export interface Endpoint {
  readonly name: string;
  readonly config: UpstreamConfig;
  /** Whether the server's `model` is one that the config routes here. */
  readonly serves: (model: string) => boolean;
  /** What must be kept out of the server's messages. */
  readonly secrets: Redacted.Redacted<ReadonlyArray<string>>;
  /** Reads the error in one of the server's events, without the secrets. */
  readonly readError: (payload: JsonObject) => UpstreamError;
  /** Sends a request below the API's base URL. A status other than 2xx is an `UpstreamError`. */
  readonly send: (
    path: string,
    body?: JsonObject,
    options?: SendOptions,
  ) => Effect.Effect<Read, GatewayError, Scope.Scope>;
}

interface SendOptions extends BodySources {
  readonly halt?: Halt;
  readonly observer?: CallObserver;
}

export function makeEndpoint(name: string, config: UpstreamConfig, transport: Transport): Endpoint {
  const key = config.apiKey === undefined ? "" : Redacted.value(config.apiKey);
  const custom = config.headers === undefined ? {} : lowerCaseNames(Redacted.value(config.headers));
  const headers = {
    "content-type": "application/json",
    ...(key !== "" && { authorization: `Bearer ${key}` }),
    ...custom,
  };
  const secrets = (config.replicas ?? [config.url])
    .flatMap((url) => secretsOf({ ...custom, key }, new URL(url)));
  const { errors } = PROTOCOLS[config.api];
  const carry = withDecompression(transport);

  const failWithBody = Effect.fnUntraced(function* (url: URL, incoming: Incoming) {
    const text = yield* Effect.orElseSucceed(readText(incoming.read, MAX_ERROR_BYTES), () => "");
    // Once before the message is cut, and once after JSON's escapes are undone.
    const safe = redact(text, secrets);
    const error = withoutSecrets(errors.read(parseJson(safe) ?? safe, incoming), secrets);
    const where = incoming.status === 404 || incoming.status < 400 ? ` at ${url.pathname}` : "";
    const hint = incoming.status === 404 && !isVersioned(url)
      ? ` (upstreams.${name}.url may lack /v1)`
      : "";
    const summary = `Upstream ${quote(name)} answered HTTP ${incoming.status}${where}${hint}`;
    return yield* withFields(error, { message: `${summary}: ${error.message}` });
  });

  return {
    name,
    config,
    secrets: Redacted.make(secrets),
    readError: (payload) => withoutSecrets(errors.read(payload), secrets),
    serves: (model) => config.models.some((pattern) => matchesGlob(pattern, model)),
    send: Effect.fnUntraced(function* (path, json, options = {}) {
      const url = apiUrl(config.url, path);
      const body = json && (yield* runCooperatively(() => requestBody(json, options)));
      const incoming = yield* carry({ upstream: name, url, headers, body, halt: options.halt });
      return incoming.status < 300 ? incoming.read : yield* failWithBody(url, incoming);
    }),
  };
}

/** An endpoint for one call. Whatever it sends has media in place of the call's placeholders. */
export const withSources = (endpoint: Endpoint, { media, texts }: BodySources): Endpoint => ({
  ...endpoint,
  send: (path, body, options) => endpoint.send(path, body, { ...options, media, texts }),
});

/** `*` stands for any text. A regular expression could backtrack on a client's long name. */
export const matchesGlob = (pattern: string, text: string): boolean => {
  const [first = "", ...middle] = pattern.split("*");
  const last = middle.pop();
  if (last === undefined) return text === first;
  if (!text.startsWith(first)) return false;
  let at = first.length;
  for (const piece of middle) {
    const found = text.indexOf(piece, at);
    if (found === -1) return false;
    at = found + piece.length;
  }
  return text.length - last.length >= at && text.endsWith(last);
};

const API_PATHS = [...Object.values(PROTOCOLS).map(({ path }) => `/${path}`), "/models"];

/** The URL of `path` in an upstream's API. People give the host, the base URL, or a route's URL. */
export const apiUrl = (configured: string, path: string): URL => {
  const url = new URL(configured);
  const given = url.pathname.replace(/\/+$/, "") || "/v1";
  const suffix = API_PATHS.find((known) => given.endsWith(known)) ?? "";
  url.pathname = `${given.slice(0, given.length - suffix.length)}/${path}`;
  return url;
};

/** Not every API has a version in its path, so one is never added to a path that was given. */
export const isVersioned = ({ pathname }: URL): boolean => /\/v\d/.test(pathname);
