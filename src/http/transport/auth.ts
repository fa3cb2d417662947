// Who may call: API keys, the `Origin` check, and CORS.
import { createHash, timingSafeEqual } from "node:crypto";
import { type HttpApp, HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Effect, Record, Redacted } from "effect";
import { type Caller, DEFAULT_TENANT } from "../../domain/caller.ts";
import type { Settings } from "../../domain/config/schema.ts";
import { keysOf } from "../../domain/config/tenants.ts";
import { RequestError } from "../../domain/errors.ts";
import type { HeaderMap } from "../../domain/headers.ts";
import { quote } from "../../domain/text.ts";
import { withNewAccount } from "../../services/admission/in_flight.ts";
import { Config } from "../../services/config.ts";
import { addToRequestLog } from "../../services/telemetry/logging.ts";
import type { RequestServices } from "./request_body.ts";

/** Identifies the caller by API key. If no keys are configured, it checks the `Origin` instead. */
export const authenticate: Effect.Effect<Required<Caller>, RequestError, RequestServices> = Effect
  .gen(function* () {
    const request = yield* HttpServerRequest.HttpServerRequest;
    const settings = yield* Config;
    const { apiKeys, allowOrigins } = settings;
    const baseUrl = baseUrlOf(request);
    const headers = Record.filter(request.headers, (value) => typeof value === "string");
    const tenant = Record.isEmptyReadonlyRecord(apiKeys)
      ? yield* checkOrigin(headers.origin, baseUrl, allowOrigins)
      : yield* tenantOfKey(offeredKeys(headers), settings);
    yield* addToRequestLog({ tenant });
    return { tenant, headers, baseUrl: baseUrl?.origin ?? "" };
  });

/** Counts the memory that a handler holds for its caller's tenant. It refuses no caller. */
export const chargeToCaller = Effect.fnUntraced(function* <A, E, R>(
  handler: Effect.Effect<A, E, R>,
): Effect.fn.Return<A, E, R | HttpServerRequest.HttpServerRequest | Config> {
  const { headers } = yield* HttpServerRequest.HttpServerRequest;
  const tenant = findTenant(offeredKeys(headers), yield* Config);
  return yield* withNewAccount(tenant ?? DEFAULT_TENANT)(handler);
});

const baseUrlOf = ({ originalUrl, headers }: HttpServerRequest.HttpServerRequest): URL | null => {
  // A web `Request` has a whole URL. Node has only the path.
  if (!originalUrl.startsWith("/")) return URL.parse(originalUrl);
  const scheme = headers["x-forwarded-proto"] === "https" ? "https" : "http";
  return URL.parse(`${scheme}://${headers.host ?? ""}`);
};

/** With no keys, any web page that the user visits could otherwise run the configured tools. */
const checkOrigin = (origin: string | undefined, own: URL | null, allowed: ReadonlyArray<string>) =>
  origin === undefined || allowed.includes(origin) || (own && URL.parse(origin)?.host === own.host)
    ? Effect.succeed(DEFAULT_TENANT)
    : Effect.fail(originRefused(origin));

const hash = (key: string) => createHash("sha256").update(key).digest();

/** Anthropic's clients may send both headers, with a key for Sluice in only one. */
const offeredKeys = ({ authorization = "", "x-api-key": key }: HeaderMap): ReadonlyArray<string> =>
  [/^bearer +(\S+)/i.exec(authorization)?.[1], key].flatMap((offered) => offered || []);

const findTenant = (offered: ReadonlyArray<string>, settings: Settings) => {
  // Hashes have one length, and every key is compared, so the time taken reveals nothing.
  const [match] = offered.map(hash).flatMap((offeredHash) =>
    keysOf(settings).filter(([, key]) => timingSafeEqual(offeredHash, hash(Redacted.value(key))))
  );
  return match?.[0];
};

const tenantOfKey = (offered: ReadonlyArray<string>, settings: Settings) => {
  const tenant = findTenant(offered, settings);
  if (tenant !== undefined) return Effect.succeed(tenant);
  const message = offered.length === 0
    ? "No API key was provided. Send one as 'Authorization: Bearer KEY' or 'x-api-key: KEY'."
    : "Incorrect API key provided.";
  return Effect.fail(new RequestError({ status: 401, code: "invalid_api_key", message }));
};

const EXPOSED_HEADERS = "x-request-id, retry-after, x-sluice-ignored-tools, content-disposition, " +
  "request-id, x-should-retry";

const isAllowed = (allowOrigins: ReadonlyArray<string>, origin: string) =>
  allowOrigins.includes(origin) || allowOrigins.includes("*");

const originRefused = (origin: string) =>
  new RequestError({
    status: 403,
    code: "origin_not_allowed",
    message: `Requests with the Origin ${quote(origin)} are refused. Add it to allowOrigins.`,
  });

/** The headers that let a page from `allowOrigins` read a response, even an error. */
export const corsHeaders: Effect.Effect<HeaderMap, never, RequestServices> = Effect.zipWith(
  HttpServerRequest.HttpServerRequest,
  Config,
  ({ headers: { origin } }, { allowOrigins }) => ({
    ...(allowOrigins.length > 0 && { vary: "origin" }),
    ...(origin !== undefined && isAllowed(allowOrigins, origin) &&
      { "access-control-allow-origin": origin, "access-control-expose-headers": EXPOSED_HEADERS }),
  }),
);

/** Answers a CORS preflight request. Browsers send it without the API key. */
export const preflight: HttpApp.Default<RequestError, Config> = Effect.gen(function* () {
  const { headers } = yield* HttpServerRequest.HttpServerRequest;
  const { origin = "", "access-control-request-headers": requested = "" } = headers;
  if (!isAllowed((yield* Config).allowOrigins, origin)) return yield* originRefused(origin);
  return HttpServerResponse.empty({
    headers: {
      "access-control-allow-methods": "GET, POST, DELETE",
      // A fixed list would go stale: each release of an SDK may add to its x-stainless-* headers.
      "access-control-allow-headers": requested,
      "access-control-max-age": "7200",
    },
  });
});
