import { HttpServerResponse } from "@effect/platform";
import { Effect, Fiber, Option, type Scope, Stream } from "effect";
import { type GatewayError, toHttpError } from "../../../domain/errors.ts";
import { finalResponse, type OpenResponse } from "../../../pipeline/gateway/open_response.ts";
import { awaitWithin } from "../../../services/fibers.ts";

/** Node clients give up at 300 s and send the request again, which would repeat its tools. */
const HEADERS_BY = "240 seconds";
const PAD_EVERY = "15 seconds";

/** Answers with the finished response as JSON. A very slow one is preceded by blank lines. */
export const blockingResponse = Effect.fnUntraced(function* (
  opened: OpenResponse,
): Effect.fn.Return<HttpServerResponse.HttpServerResponse, GatewayError, Scope.Scope> {
  // Effect logs the error of a fiber that fails, and this one's may quote the request.
  const running = yield* Effect.forkScoped(Effect.either(finalResponse(opened)));
  const early = yield* awaitWithin(running, HEADERS_BY);
  if (early) {
    const response = yield* Effect.flatten(early);
    return response.status === "failed"
      ? yield* opened.failure
      : HttpServerResponse.unsafeJson(response);
  }

  const json = Effect.flatten(Fiber.join(running)).pipe(
    Effect.catchAll((error) => Effect.succeed({ error: toHttpError(error).error })),
    Effect.map((body) => JSON.stringify(body)),
  );
  const next = Effect.map(Effect.timeoutOption(json, PAD_EVERY), Option.getOrElse(() => "\n"));
  const body = Stream.concat(
    Stream.succeed("\n"),
    Stream.takeUntil(Stream.repeatEffect(next), (text) => text !== "\n"),
  );
  return HttpServerResponse.stream(Stream.encodeText(body), { contentType: "application/json" });
});
