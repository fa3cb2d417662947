// Server-sent events, with backpressure and keep-alives.
import type { ServerResponse } from "node:http";
import { HttpServerRequest, HttpServerResponse } from "@effect/platform";
import * as NodeHttpServerRequest from "@effect/platform-node/NodeHttpServerRequest";
import { Deferred, Effect, Mailbox, type Scope, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { stringifyJson } from "../../domain/json.ts";
import { awaitWithin, makeIdleTimer } from "../../services/fibers.ts";

/** Writes text, and completes when the client is ready for more. */
type Write = (text: string) => Effect.Effect<void>;

/** Writes a whole response body. */
type BodyWriter<E = never> = (write: Write) => Effect.Effect<void, E>;

/** The frames that an API sends beside its events. */
export interface SseFormat {
  /** Sent whenever the stream has been idle for `KEEPALIVE_AFTER`. */
  readonly keepalive: string;
  /** Reports a failure that came after the headers were sent. */
  readonly error: (error: GatewayError) => string;
  /** Ends every stream. */
  readonly done: string;
}

export const KEEPALIVE_AFTER = "15 seconds";

const COMMENT = ":\n\n";

/** A frame that is named after the event's `type`, with the event as its JSON data. */
export const sseFrame = (event: { readonly type: string }): string =>
  `event: ${event.type}\ndata: ${stringifyJson(event)}\n\n`;

/**
 * Answers with the frames that `writeFrames` writes. By default the headers wait for the first
 * frame, so that a failure before then is still an HTTP status.
 */
export const sseResponse = Effect.fnUntraced(function* (
  writeFrames: BodyWriter<GatewayError>,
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
  const write: Write = (text) => {
    idle.touch();
    return send(text);
  };

  // Node sends no headers until there is something to write.
  const writing = yield* Effect.suspend(() => start === "now" ? write(COMMENT) : Effect.void)
    .pipe(
      Effect.zipRight(writeFrames(write)),
      Effect.onError((cause) => Deferred.failCause(started, cause)),
      // Without an error frame, the SDKs would take a stream that broke off for a complete one.
      Effect.catchAll((error) => write(format.error(error))),
      Effect.flatMap(() => write(format.done)),
      Effect.forkScoped,
    );
  yield* Deferred.await(started);

  const keepAlive: Effect.Effect<void> = Effect.flatMap(
    Effect.suspend(() => awaitWithin(writing, idle.left())),
    (ended) =>
      ended
        ? Effect.void
        : Effect.zipRight(idle.left() > 0 ? Effect.void : write(format.keepalive), keepAlive),
  );
  const body = streamOf((ready) => Effect.zipRight(Deferred.succeed(output, ready), keepAlive));
  return HttpServerResponse.stream(body, {
    contentType: "text/event-stream; charset=utf-8",
    headers: { "cache-control": "no-cache, no-transform", "x-accel-buffering": "no" },
  });
});

/** How many writes are queued for a slow client before the writer has to wait. */
const MAX_QUEUED_WRITES = 2;

const WRITER = Symbol("writer");

/** A body that any server can read as a Stream. It also carries its writer, for `sendDirectly`. */
const streamOf = (writer: BodyWriter): Stream.Stream<Uint8Array> => {
  const stream = Stream.unwrapScoped(Effect.gen(function* () {
    const queue = yield* Mailbox.make<Uint8Array>(MAX_QUEUED_WRITES);
    yield* Effect.forkScoped(Mailbox.into(writer((text) => queue.offer(Buffer.from(text))), queue));
    return Mailbox.toStream(queue);
  }));
  return Object.assign(stream, { [WRITER]: writer });
};

/**
 * Writes an `sseResponse` straight to Node's socket, which saves each write a queue and a second
 * fiber. The server then sees that the response has ended. Other responses are left to the server.
 */
export const sendDirectly = (
  { status, headers, body }: HttpServerResponse.HttpServerResponse,
): Effect.Effect<void, never, HttpServerRequest.HttpServerRequest> =>
  Effect.flatMap(HttpServerRequest.HttpServerRequest, (request) => {
    const writer = body._tag === "Stream" && (body.stream as { [WRITER]?: BodyWriter })[WRITER];
    if (!writer) return Effect.void;
    const response = NodeHttpServerRequest.toServerResponse(request).writeHead(status, headers);
    // End it even if the client has left, or the server would try to send a second status.
    const end = Effect.sync(() => response.end());
    return Effect.ensuring(Effect.interruptible(writer(writeTo(response))), end);
  });

const writeTo = (response: ServerResponse): Write => {
  const drained = Effect.unsafeMakeLatch();
  response.on("drain", () => drained.unsafeOpen());
  return (text) => {
    if (response.write(text)) return Effect.void;
    drained.unsafeClose();
    return drained.await;
  };
};
