import { HttpServerRequest, HttpServerResponse } from "@effect/platform";
import { Effect } from "effect";
import { RequestError } from "../../domain/errors.ts";
import type { HeaderMap } from "../../domain/headers.ts";
import { quote } from "../../domain/text.ts";
import { Config } from "../../services/config.ts";

type Services = HttpServerRequest.HttpServerRequest | Config;

const EXPOSED_HEADERS = "x-request-id, retry-after, x-sluice-ignored-tools, content-disposition";

const isAllowed = (allowOrigins: ReadonlyArray<string>, origin: string) =>
  allowOrigins.includes(origin) || allowOrigins.includes("*");

export const originRefused = (origin: string): RequestError =>
  new RequestError({
    status: 403,
    code: "origin_not_allowed",
    message: `Requests with the Origin ${quote(origin)} are refused. Add it to allowOrigins.`,
  });

/** The headers that let a page from `allowOrigins` read a response, even an error. */
export const corsHeaders: Effect.Effect<HeaderMap, never, Services> = Effect.zipWith(
  HttpServerRequest.HttpServerRequest,
  Config,
  ({ headers: { origin } }, { allowOrigins }) => ({
    ...(allowOrigins.length > 0 && { vary: "origin" }),
    ...(origin !== undefined && isAllowed(allowOrigins, origin) &&
      { "access-control-allow-origin": origin, "access-control-expose-headers": EXPOSED_HEADERS }),
  }),
);

/** Answers a CORS preflight request. Browsers send it without the API key. */
export const preflight: Effect.Effect<
  HttpServerResponse.HttpServerResponse,
  RequestError,
  Services
> = Effect.gen(function* () {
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
