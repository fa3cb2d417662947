import { HttpServerResponse } from "@effect/platform";
import { Effect, Fiber, Schedule, type Scope, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { stringifyJson } from "../../domain/json.ts";
import { awaitWithin } from "../../services/fibers.ts";

/** Answers with JSON. Effect's own `json` would round the numbers that a client sent. */
export const jsonResponse = (
  body: unknown,
  options?: HttpServerResponse.Options.WithContentType,
): HttpServerResponse.HttpServerResponse =>
  HttpServerResponse.text(stringifyJson(body), { ...options, contentType: "application/json" });

/** Node clients wait 300 s for headers and then retry, which would run the tools again. */
const HEADERS_DEADLINE = "240 seconds";
const PADDING_INTERVAL = "15 seconds";

interface SlowJsonOptions<A> {
  /** The body for a failure that comes after the headers have been sent. */
  readonly errorBody: (error: GatewayError) => unknown;
  /** May fail a body for as long as that can still be an HTTP status. */
  readonly check?: (body: A) => Effect.Effect<void, GatewayError>;
}

/** Answers with the JSON that `body` gives. If that takes very long, blank lines come first. */
export const slowJsonResponse = Effect.fnUntraced(function* <A, R>(
  body: Effect.Effect<A, GatewayError, R>,
  { errorBody, check = () => Effect.void }: SlowJsonOptions<A>,
): Effect.fn.Return<HttpServerResponse.HttpServerResponse, GatewayError, R | Scope.Scope> {
  // The fiber must not fail, because Effect would log its error, which may quote the request.
  const running = yield* Effect.forkScoped(Effect.either(body));
  const exit = yield* awaitWithin(running, HEADERS_DEADLINE);
  if (exit) return jsonResponse(yield* Effect.tap(Effect.flatten(exit), check));

  const json = Effect.flatten(Fiber.join(running)).pipe(
    Effect.catchAll((error) => Effect.succeed(errorBody(error))),
    Effect.map((value) => stringifyJson(value)),
  );
  const padding = Stream.fromSchedule(Schedule.spaced(PADDING_INTERVAL)).pipe(
    Stream.as("\n"),
    Stream.interruptWhen(Fiber.await(running)),
  );
  const text = Stream.make("\n").pipe(Stream.concat(padding), Stream.concat(json));
  return HttpServerResponse.stream(Stream.encodeText(text), { contentType: "application/json" });
});
