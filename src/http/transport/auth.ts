import { createHash, timingSafeEqual } from "node:crypto";
import { HttpServerRequest } from "@effect/platform";
import { Effect, Record, Redacted } from "effect";
import { type Caller, DEFAULT_TENANT } from "../../domain/caller.ts";
import type { Settings } from "../../domain/config/schema.ts";
import { RequestError } from "../../domain/errors.ts";
import { Config } from "../../services/config.ts";
import { addToRequestLog } from "../services/telemetry/logging.ts";
import { originRefused } from "./cors.ts";

/** Finds out who is calling, or refuses them. */
export const authenticate: Effect.Effect<
  Required<Caller>,
  RequestError,
  HttpServerRequest.HttpServerRequest | Config
> = Effect.gen(function* () {
  const request = yield* HttpServerRequest.HttpServerRequest;
  const { apiKeys, allowOrigins } = yield* Config;
  const base = baseUrlOf(request);
  const headers = Record.filter(request.headers, (value) => typeof value === "string");
  const tenant = Record.isEmptyReadonlyRecord(apiKeys)
    ? yield* checkOrigin(headers.origin, base, allowOrigins)
    : yield* tenantOf(headers.authorization, apiKeys);
  yield* addToRequestLog({ tenant });
  return { tenant, headers, baseUrl: base?.origin ?? "" };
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
  base: URL | null,
  allowed: ReadonlyArray<string>,
) =>
  origin === undefined || allowed.includes(origin) ||
    (base !== null && URL.parse(origin)?.host === base.host)
    ? Effect.succeed(DEFAULT_TENANT)
    : Effect.fail(originRefused(origin));

const hash = (key: string) => createHash("sha256").update(key).digest();

const tenantOf = (authorization: string | undefined, keys: Settings["apiKeys"]) => {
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
