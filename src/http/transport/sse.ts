import { HttpServerResponse } from "@effect/platform";
import { Deferred, Effect, type Scope } from "effect";
import { type GatewayError, toHttpError } from "../../domain/errors.ts";
import { errorEvent } from "../../domain/responses/events.ts";
import type { ForEachBatch } from "../../pipeline/gateway/open_response.ts";
import { awaitWithin, makeIdleTimer } from "../../services/fibers.ts";
import { frame, makeFrameWriter } from "../apis/responses/delivery.ts";
import { type Sink, textBody } from "./text_body.ts";

export const KEEPALIVE_AFTER = "15 seconds";

/** An event, not a comment: comments do not reset Codex's idle timer. */
const KEEPALIVE = 'event: keepalive\ndata: {"type":"keepalive"}\n\n';
const COMMENT = ":\n\n";
const DONE = "data: [DONE]\n\n";

const HEADERS = { "cache-control": "no-cache, no-transform", "x-accel-buffering": "no" };

/**
 * Answers with server-sent events, one write for each read of the upstream. By default it waits for
 * the first event, so that a failure before then is still an HTTP status.
 */
export const sseResponse = Effect.fnUntraced(function* (
  forEachBatch: ForEachBatch,
  start: "now" | "withFirstEvent" = "withFirstEvent",
): Effect.fn.Return<HttpServerResponse.HttpServerResponse, GatewayError, Scope.Scope> {
  const started = yield* Deferred.make<void, GatewayError>();
  const attached = yield* Deferred.make<Sink>();
  const silence = yield* makeIdleTimer(KEEPALIVE_AFTER);
  const frames = makeFrameWriter();

  // The first write waits for the headers to go out.
  let sink: Sink = (text) => {
    Deferred.unsafeDone(started, Effect.void);
    return Effect.flatMap(attached, (ready) => (sink = ready)(text));
  };
  const write: Sink = (text) => {
    silence.touch();
    return sink(text);
  };

  // Node sends no headers until there is something to write.
  const writing = yield* Effect.suspend(() => start === "now" ? write(COMMENT) : Effect.void)
    .pipe(
      Effect.zipRight(forEachBatch((batch) => write(frames(batch)))),
      Effect.onError((cause) => Deferred.failCause(started, cause)),
      // The SDKs take a stream that merely stops for a whole one. This event has no number, since
      // it is not the response's own, and a client may resume from the last one that it saw.
      Effect.catchAll((error) => write(frame(errorEvent(toHttpError(error).error)))),
      Effect.flatMap(() => write(DONE)),
      Effect.forkScoped,
    );
  yield* Deferred.await(started);

  const keepAlive: Effect.Effect<void> = Effect.flatMap(
    Effect.suspend(() => awaitWithin(writing, silence.left())),
    (ended) =>
      ended
        ? Effect.void
        : Effect.zipRight(silence.left() > 0 ? Effect.void : write(KEEPALIVE), keepAlive),
  );
  const body = textBody((ready) => Effect.zipRight(Deferred.succeed(attached, ready), keepAlive));
  return HttpServerResponse.stream(body, {
    contentType: "text/event-stream; charset=utf-8",
    headers: HEADERS,
  });
});
