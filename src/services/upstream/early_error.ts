import { Channel, Chunk, type Effect, Stream } from "effect";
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
import type { Incoming } from "./transport.ts";

type Body = Incoming["body"];
type Bytes = Chunk.Chunk<Uint8Array>;
type Watch = Channel.Channel<Bytes, Bytes, GatewayError, GatewayError, unknown>;

/** How a body opens: with this error, with an answer, or with nothing telling so far. */
type Opening = JsonObject | "answer" | undefined;

/** A Responses server echoes the request's tools in its first events. No error is this long. */
const MOST_HELD = 1024 * 1024;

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
export const catchEarlyError = (body: Body, { onError, onAnswer }: EarlyHandlers): Body =>
  Stream.suspend(() => {
    const reader = openingReader();
    const held: Array<Uint8Array> = [];
    let size = 0;
    const release = () => Channel.write(Chunk.unsafeFromArray(held.splice(0)));

    const goOn = (opening: Opening, rest: Watch): Watch => {
      if (isObject(opening)) return Stream.toChannel(onError(opening));
      const noted = opening === "answer" ? Channel.fromEffect(onAnswer) : Channel.void;
      return noted.pipe(Channel.zipRight(release()), Channel.zipRight(rest));
    };
    const watch: Watch = Channel.readWithCause({
      onInput: (chunk: Bytes): Watch => {
        let opening: Opening;
        for (const bytes of chunk) {
          held.push(bytes);
          size += bytes.length;
          opening ??= reader.feed(bytes);
        }
        if (opening === undefined && size <= MOST_HELD) return watch;
        return goOn(opening ?? "answer", Channel.identity());
      },
      onFailure: (cause) => goOn(undefined, Channel.failCause(cause)),
      onDone: () => goOn(reader.end(), Channel.void),
    });
    return Stream.pipeThroughChannel(body, watch);
  });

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
      const piece = decoder.decode(bytes, { stream: true });
      text += piece;
      events.feed(piece);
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
  const { type, error, response, choices } = event;
  const hasOutput = asArray(choices).map(asObject).some(saysSomething) ||
    [event, asObject(response)].some(({ output }) => asArray(output).length > 0);
  if (hasOutput) return "answer";
  if (type === "response.failed") return asObject(response);
  if (type === "error" || error) return event;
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
