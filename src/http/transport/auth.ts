import { createHash, timingSafeEqual } from "node:crypto";
import { HttpServerRequest } from "@effect/platform";
import { Effect, Record, Redacted } from "effect";
import { type Caller, DEFAULT_TENANT } from "../../domain/caller.ts";
import type { Settings } from "../../domain/config/schema.ts";
import { RequestError } from "../../domain/errors.ts";
import { Config } from "../../services/config.ts";
import { addToRequestLog } from "../../services/telemetry/logging.ts";
import { originRefused } from "./cors.ts";

/** Identifies the caller by API key. If no keys are configured, it checks the `Origin` instead. */
export const authenticate: Effect.Effect<
  Required<Caller>,
  RequestError,
  HttpServerRequest.HttpServerRequest | Config
> = Effect.gen(function* () {
  const request = yield* HttpServerRequest.HttpServerRequest;
  const { apiKeys, allowOrigins } = yield* Config;
  const baseUrl = baseUrlOf(request);
  const headers = Record.filter(request.headers, (value) => typeof value === "string");
  const tenant = Record.isEmptyReadonlyRecord(apiKeys)
    ? yield* checkOrigin(headers.origin, baseUrl, allowOrigins)
    : yield* tenantOfKey(headers.authorization, apiKeys);
  yield* addToRequestLog({ tenant });
  return { tenant, headers, baseUrl: baseUrl?.origin ?? "" };
});

const baseUrlOf = ({ originalUrl, headers }: HttpServerRequest.HttpServerRequest): URL | null => {
  // A web `Request` has a whole URL. Node has only the path.
  if (!originalUrl.startsWith("/")) return URL.parse(originalUrl);
  const scheme = headers["x-forwarded-proto"] === "https" ? "https" : "http";
  return URL.parse(`${scheme}://${headers.host ?? ""}`);
};

/** With no keys, any web page that the user visits could otherwise run the configured tools. */
const checkOrigin = (
  origin: string | undefined,
  baseUrl: URL | null,
  allowed: ReadonlyArray<string>,
) =>
  origin === undefined || allowed.includes(origin) ||
    (baseUrl !== null && URL.parse(origin)?.host === baseUrl.host)
    ? Effect.succeed(DEFAULT_TENANT)
    : Effect.fail(originRefused(origin));

const hash = (key: string) => createHash("sha256").update(key).digest();

const tenantOfKey = (authorization: string | undefined, keys: Settings["apiKeys"]) => {
  const offered = /^bearer +(\S+)/i.exec(authorization ?? "")?.[1];
  // Hashes have one length, and every key is compared, so the time taken reveals nothing.
  const offeredHash = hash(offered ?? "");
  const [match] = Object.entries(keys)
    .filter(([, key]) => timingSafeEqual(offeredHash, hash(Redacted.value(key))));
  return match ? Effect.succeed(match[0]) : Effect.fail(
    new RequestError({
      status: 401,
      code: "invalid_api_key",
      message: offered === undefined
        ? "No API key was provided. Send one as 'Authorization: Bearer KEY'."
        : "Incorrect API key provided.",
    }),
  );
};
