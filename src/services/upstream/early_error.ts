import { Clock, Duration, Effect, Either } from "effect";
import { createParser } from "eventsource-parser";
import type { GatewayError } from "../../domain/errors.ts";
import { isObject, type JsonObject, parseJson } from "../../domain/json.ts";
import type { EarlyEvent, ErrorReader } from "../../domain/protocols/protocol.ts";
import { END_OF_BODY, type Read } from "./transport.ts";

/** A Responses server echoes the request's tools in its first events. No error is this long. */
const MAX_HELD_BYTES = 1024 * 1024;

/** The first events nearly always decide, and one read may hold hundreds more. */
const SCAN_BYTES = 1024;

export interface EarlyHandlers<E> {
  /** Gives the body to go on with, in place of one that began with this error. */
  readonly onError: (error: E) => Effect.Effect<Read, GatewayError>;
  /** Runs once the body has turned out to be an answer. */
  readonly onOutput: Effect.Effect<void>;
}

/**
 * Some servers accept a request and then refuse it in the stream. The first read holds the bytes
 * that come before any output, so that such an error can be handled like any other refusal. Later
 * reads go straight to the body. After `maxHold` it gives up, so that `parse` can end a body that
 * is all keepalives.
 */
export const catchEarlyError = (
  body: Read,
  errors: ErrorReader,
  handlers: EarlyHandlers<JsonObject>,
  maxHold: Duration.Duration = Duration.infinity,
): Read => {
  let next: Read = Effect.flatMap(readPreamble(body, errors, maxHold), ({ held, first, rest }) => {
    if (typeof first === "object") {
      return Effect.flatMap(handlers.onError(first.errorPayload), (retried) => next = retried);
    }
    next = rest;
    const pieces = held.length > 0 ? Effect.succeed(held) : rest;
    return first === "output" ? Effect.zipRight(handlers.onOutput, pieces) : pieces;
  });
  return Effect.suspend(() => next);
};

/** The start of a body. */
interface Preamble {
  /** The first event after the preamble, or "preamble" if the body stopped before one. */
  readonly first: EarlyEvent;
  readonly held: ReadonlyArray<Uint8Array>;
  readonly rest: Read;
  /** Whether it was given up on, since only keepalives came. */
  readonly hasStalled?: boolean;
}

export const readPreamble = Effect.fnUntraced(
  function* (
    body: Read,
    errors: ErrorReader,
    maxHold: Duration.Duration,
  ): Effect.fn.Return<Preamble> {
    const deadline = (yield* Clock.currentTimeMillis) + Duration.toMillis(maxHold);
    const scanner = makeScanner(errors);
    const held: Array<Uint8Array> = [];
    let first: EarlyEvent = "preamble";
    for (let size = 0; first === "preamble" && size <= MAX_HELD_BYTES;) {
      const pieces = yield* Effect.either(body);
      if (Either.isLeft(pieces)) return { held, first, rest: Effect.fail(pieces.left) };
      if (pieces.right.length === 0) return { held, first: scanner.end(), rest: END_OF_BODY };
      for (const bytes of pieces.right) {
        held.push(bytes);
        size += bytes.length;
        first = scanner.feed(bytes);
      }
      if (first === "preamble" && (yield* Clock.currentTimeMillis) > deadline) {
        return { held, first: "output", rest: body, hasStalled: true };
      }
    }
    return { held, first: first === "preamble" ? "output" : first, rest: body };
  },
);

/** Looks for the first event that is not a preamble, in a stream or in one JSON body. */
const makeScanner = ({ classify }: ErrorReader) => {
  const utf8 = new TextDecoder();
  let text = "";
  let first: EarlyEvent = "preamble";

  const scan = (data: string, isError: boolean) => {
    if (first !== "preamble") return;
    const event = parseJson(data);
    if (isError) first = { errorPayload: { error: event ?? data } };
    else if (isObject(event)) first = classify(event);
  };
  const events = createParser({
    onEvent: ({ data, event }) => scan(data, event === "error"),
    // Older llama.cpp writes an "error" field, which SSE does not have.
    onError: ({ field, value = "" }) => {
      if (field === "error") scan(value, true);
    },
  });

  return {
    feed: (bytes: Uint8Array): EarlyEvent => {
      for (let at = 0; at < bytes.length && first === "preamble"; at += SCAN_BYTES) {
        const piece = utf8.decode(bytes.subarray(at, at + SCAN_BYTES), { stream: true });
        text += piece;
        events.feed(piece);
      }
      return first;
    },
    end: (): EarlyEvent => {
      events.feed("\n\n");
      scan(text, false);
      return first;
    },
  };
};
