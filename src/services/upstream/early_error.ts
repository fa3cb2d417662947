import { Channel, Chunk, Effect, Either, Stream } from "effect";
import { createParser } from "eventsource-parser";
import type { GatewayError } from "../../domain/errors.ts";
import {
  asArray,
  asObject,
  asString,
  isObject,
  type JsonObject,
  parseJson,
} from "../../domain/json.ts";
import { isErrorPayload } from "../../domain/protocols/errors.ts";
import type { Read } from "./transport.ts";

type Body = Stream.Stream<Uint8Array, GatewayError>;
type Reading = Channel.Channel<Chunk.Chunk<Uint8Array>, unknown, GatewayError>;

/** How a body opens: with this error, with an answer, or with nothing telling so far. */
type Opening = JsonObject | "answer" | undefined;

/** A Responses server echoes the request's tools in its first events. No error is this long. */
const MAX_HELD = 1024 * 1024;

const STRIDE = 1024;

export interface EarlyHandlers {
  /** Gives the body to go on with, in place of one that began with this error. */
  readonly onError: (payload: JsonObject) => Body;
  /** Runs once the body has turned out to be an answer. */
  readonly onAnswer: Effect.Effect<void>;
}

/**
 * Some servers accept a request and then refuse it in the stream. The bytes before the first output
 * are held, so that such an error can be handled like any other refusal.
 */
export const catchEarlyError = (read: Read, handlers: EarlyHandlers): Body =>
  Stream.fromChannel(Channel.unwrap(pastOpening(read, handlers)));

const pastOpening = Effect.fnUntraced(function* (read: Read, { onError, onAnswer }: EarlyHandlers) {
  const reader = openingReader();
  const held: Array<Uint8Array> = [];
  let opening: Opening;
  let rest: Reading | undefined;
  for (let size = 0; rest === undefined;) {
    const pieces = yield* Effect.either(read);
    if (Either.isLeft(pieces)) rest = Channel.fail(pieces.left);
    else if (pieces.right.length === 0) [opening, rest] = [reader.end(), Channel.void];
    else {
      for (const bytes of pieces.right) {
        held.push(bytes);
        size += bytes.length;
        opening ??= reader.feed(bytes);
      }
      if (size > MAX_HELD) opening ??= "answer";
      if (opening !== undefined) rest = readAll(read);
    }
  }
  if (isObject(opening)) return Stream.toChannel(onError(opening));
  if (opening === "answer") yield* onAnswer;
  return Channel.zipRight(Channel.write(Chunk.unsafeFromArray(held.splice(0))), rest);
});

const readAll = (read: Read): Reading => {
  const reading: Reading = Channel.flatMap(
    Channel.fromEffect(read),
    (pieces) =>
      pieces.length === 0
        ? Channel.void
        : Channel.flatMap(Channel.write(Chunk.unsafeFromArray(pieces)), again),
  );
  const again = () => reading;
  return reading;
};

const openingReader = () => {
  const decoder = new TextDecoder();
  let text = "";
  let opening: Opening;
  const events = createParser({
    onEvent: ({ data, event }) => {
      opening ??= event === "error" ? { error: parseJson(data) ?? data } : judge(parseJson(data));
    },
    // Older llama.cpp writes an "error" field, which SSE does not have.
    onError: ({ field, value = "" }) => {
      if (field === "error") opening ??= { error: parseJson(value) ?? value };
    },
  });
  return {
    feed: (bytes: Uint8Array): Opening => {
      // The first events nearly always tell, and a read may hold hundreds more.
      for (let at = 0; at < bytes.length && opening === undefined; at += STRIDE) {
        const piece = decoder.decode(bytes.subarray(at, at + STRIDE), { stream: true });
        text += piece;
        events.feed(piece);
      }
      return opening;
    },
    end: (): Opening => {
      events.feed("\n\n");
      return opening ?? judge(parseJson(text));
    },
  };
};

const judge = (event: unknown): Opening => {
  if (!isObject(event)) return undefined;
  const { type, response, choices } = event;
  const hasOutput = asArray(choices).map(asObject).some(saysSomething) ||
    [event, asObject(response)].some(({ output }) => asArray(output).length > 0);
  if (hasOutput) return "answer";
  if (type === "response.failed") return asObject(response);
  if (isErrorPayload(event)) return event;
  const isPreamble = /^(response\.(created|queued|in_progress)|ping|keepalive)$/.test(
    asString(type),
  );
  return isPreamble || Array.isArray(choices) ? undefined : "answer";
};

const saysSomething = ({ delta, message, finish_reason }: JsonObject): boolean =>
  Boolean(message ?? finish_reason) ||
  Object.entries(asObject(delta)).some(([field, value]) =>
    field !== "role" && (Array.isArray(value) ? value.length > 0 : Boolean(value))
  );
