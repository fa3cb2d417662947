// Server-sent events, with backpressure and keep-alives.
import { HttpServerResponse } from "@effect/platform";
import { Deferred, Effect, type Scope } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { stringifyJson } from "../../domain/json.ts";
import { awaitWithin, makeIdleTimer } from "../../services/fibers.ts";
import { streamOf, type Write } from "./response_body.ts";

/** Writes frames, and waits for a slow client. No keepalive follows those that are `last`. */
export type WriteFrames = (frames: string, last?: boolean) => Effect.Effect<void>;

/** The frames that an API sends beside its events. */
export interface SseFormat {
  /** Sent whenever the stream has been idle for `KEEPALIVE_AFTER`. */
  readonly keepalive: () => string;
  /** Reports a failure that came after the headers were sent. */
  readonly error: (error: GatewayError) => string;
  /** Ends every stream. */
  readonly done: string;
}

export const KEEPALIVE_AFTER = "15 seconds";

export const COMMENT = ":\n\n";

/** A frame that is named after the event's `type`, with the event as its JSON data. */
export const sseFrame = (event: { readonly type: string }): string =>
  `event: ${event.type}\ndata: ${stringifyJson(event)}\n\n`;

/**
 * Answers with the frames that `writeFrames` writes. By default the headers wait for the first
 * frame, so that a failure before then is still an HTTP status.
 */
export const sseResponse = Effect.fnUntraced(function* (
  writeFrames: (write: WriteFrames) => Effect.Effect<void, GatewayError, Scope.Scope>,
  format: SseFormat,
  start: "now" | "withFirstEvent" = "withFirstEvent",
): Effect.fn.Return<HttpServerResponse.HttpServerResponse, GatewayError, Scope.Scope> {
  const started = yield* Deferred.make<void, GatewayError>();
  const output = yield* Deferred.make<Write>();
  const idle = yield* makeIdleTimer(KEEPALIVE_AFTER);

  // The first write waits for the headers to go out. Later ones go straight to the output.
  let send: Write = (text) => {
    Deferred.unsafeDone(started, Effect.void);
    return Effect.flatMap(output, (ready) => (send = ready)(text));
  };
  // A write that is waiting may be half done, and a keepalive would land inside its frame.
  let mayKeepAlive = true;
  const write: WriteFrames = (frames, last = false) => {
    idle.touch();
    const ready = send(frames);
    const isDone = ready === Effect.void;
    mayKeepAlive = isDone && !last;
    return isDone ? ready : Effect.map(ready, () => void (mayKeepAlive = !last));
  };
  const writeKeepalive = () => {
    idle.touch();
    return mayKeepAlive ? send(format.keepalive()) : Effect.void;
  };

  // Node sends no headers until there is something to write.
  const writing = yield* Effect.suspend(() => start === "now" ? write(COMMENT) : Effect.void)
    .pipe(
      Effect.zipRight(writeFrames(write)),
      Effect.onError((cause) => Deferred.failCause(started, cause)),
      // Without an error frame, the SDKs would take a stream that broke off for a complete one.
      Effect.catchAll((error) => write(format.error(error), true)),
      Effect.flatMap(() => write(format.done, true)),
      Effect.forkScoped,
    );
  yield* Deferred.await(started);

  const keepAlive: Effect.Effect<void> = Effect.flatMap(
    Effect.suspend(() => awaitWithin(writing, idle.left())),
    (ended) =>
      ended
        ? Effect.void
        : Effect.zipRight(idle.left() > 0 ? Effect.void : writeKeepalive(), keepAlive),
  );
  const body = streamOf((ready) => Effect.zipRight(Deferred.succeed(output, ready), keepAlive));
  return HttpServerResponse.stream(body, {
    contentType: "text/event-stream; charset=utf-8",
    headers: { "cache-control": "no-cache, no-transform", "x-accel-buffering": "no" },
  });
});
