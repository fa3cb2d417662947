// A response body that is written as it is made. To any server it is a Stream. Sluice's own server
// hands it the socket, which spares each write a queue and a second fiber.
import type { ServerResponse } from "node:http";
import { HttpServerRequest, type HttpServerResponse } from "@effect/platform";
import * as NodeHttpServerRequest from "@effect/platform-node/NodeHttpServerRequest";
import { Effect, Mailbox, Stream } from "effect";

/** Takes text, and completes when the client is ready for more. */
export type Sink = (text: string) => Effect.Effect<void>;

/** Writes a whole body. */
export type Writer = (sink: Sink) => Effect.Effect<void>;

/** Writes that may wait for a slow client before the writer has to. */
const BACKLOG = 2;

const WRITER = Symbol("writer");

export const textBody = (writer: Writer): Stream.Stream<Uint8Array> =>
  Object.assign(Stream.unwrapScoped(queued(writer)), { [WRITER]: writer });

const queued = Effect.fnUntraced(function* (writer: Writer) {
  const writes = yield* Mailbox.make<Uint8Array>(BACKLOG);
  yield* writer((text) => writes.offer(Buffer.from(text))).pipe(
    Mailbox.into(writes),
    Effect.forkScoped,
  );
  return Mailbox.toStream(writes);
});

/** Sends a `textBody` to the socket. The server then finds the response ended, and leaves it. */
export const sendDirectly = (
  { status, headers, body }: HttpServerResponse.HttpServerResponse,
): Effect.Effect<void, never, HttpServerRequest.HttpServerRequest> =>
  Effect.flatMap(HttpServerRequest.HttpServerRequest, (request) => {
    const writer = body._tag === "Stream" && (body.stream as { [WRITER]?: Writer })[WRITER];
    if (!writer) return Effect.void;
    const response = NodeHttpServerRequest.toServerResponse(request).writeHead(status, headers);
    // Even if the client has left, or the server would try to send it a second status.
    const end = Effect.sync(() => response.end());
    return Effect.ensuring(Effect.interruptible(writer(sinkOf(response))), end);
  });

const sinkOf = (response: ServerResponse): Sink => {
  const drained = Effect.unsafeMakeLatch();
  response.on("drain", () => drained.unsafeOpen());
  return (text) => {
    if (response.write(text)) return Effect.void;
    drained.unsafeClose();
    return drained.await;
  };
};
