import { HttpServerResponse } from "@effect/platform";
import { Chunk, Deferred, Effect, Mailbox, type Scope, Stream } from "effect";
import { type GatewayError, toRefusal } from "../domain/errors.ts";
import type { ResponseEvent } from "../domain/wire/events.ts";
import { errorEvent } from "../pipeline/emit/terminal.ts";
import { watchSilence } from "../services/silence.ts";

export const KEEPALIVE_AFTER = "15 seconds";

/** An event, not a comment: comments do not reset Codex's idle timer. */
const KEEPALIVE = 'event: keepalive\ndata: {"type":"keepalive"}\n\n';
const COMMENT = ":\n\n";
const DONE = "data: [DONE]\n\n";

/** Writes that may wait for a slow client before the pipeline has to. */
const BACKLOG = 2;

const HEADERS = { "cache-control": "no-cache, no-transform", "x-accel-buffering": "no" };

const frame = (event: Pick<ResponseEvent, "type">): string =>
  `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;

const frames = (events: Chunk.Chunk<ResponseEvent>): string =>
  Chunk.reduce(events, "", (text, event) => text + frame(event));

/**
 * Answers with server-sent events, one write for each read of the upstream. By default it waits for
 * the first event, so that a failure before then is still an HTTP status.
 */
export const sseResponse = (
  events: Stream.Stream<ResponseEvent, GatewayError>,
  start: "now" | "withFirstEvent" = "withFirstEvent",
): Effect.Effect<HttpServerResponse.HttpServerResponse, GatewayError, Scope.Scope> =>
  Effect.gen(function* () {
    const writes = yield* Mailbox.make<Uint8Array>(BACKLOG);
    const started = yield* Deferred.make<void, GatewayError>();
    const silence = yield* watchSilence(KEEPALIVE_AFTER);
    const write = (text: string) => {
      silence.touch();
      return writes.offer(Buffer.from(text));
    };

    // Node sends no headers until there is something to write.
    if (start === "now") yield* write(COMMENT);
    yield* events.pipe(
      Stream.runForEachChunk((chunk) => {
        if (Chunk.isEmpty(chunk)) return Effect.void;
        Deferred.unsafeDone(started, Effect.void);
        return write(frames(chunk));
      }),
      Effect.onError((cause) => Deferred.failCause(started, cause)),
      // The SDKs take a stream that merely stops for a whole one. This event has no number, since
      // it is not the response's own, and a client may resume from the last one that it saw.
      Effect.catchAll((error) => write(frame(errorEvent(toRefusal(error).error)))),
      Effect.zipRight(Effect.suspend(() => write(DONE))),
      Effect.ensuring(writes.end),
      Effect.forkScoped,
    );
    if (start !== "now") yield* Deferred.await(started);
    yield* silence.elapsed.pipe(
      Effect.flatMap(() => write(KEEPALIVE)),
      Effect.forever,
      Effect.forkScoped,
    );
    return HttpServerResponse.stream(Mailbox.toStream(writes), {
      contentType: "text/event-stream; charset=utf-8",
      headers: HEADERS,
    });
  });
