import { Channel, Chunk, type Effect, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { asArray, asObject, asString, type JsonObject, parseJson } from "../../domain/json.ts";
import type { Incoming } from "./transport.ts";

type Body = Incoming["body"];
type Bytes = Chunk.Chunk<Uint8Array>;
type Watch = Channel.Channel<Bytes, Bytes, GatewayError, GatewayError, unknown>;

export interface EarlyHandlers {
  /** Gives the body to go on with, in place of one that began with this error. */
  readonly onError: (payload: JsonObject) => Body;
  /** Runs once the body has turned out to be an answer. */
  readonly onAnswer: Effect.Effect<void>;
}

/**
 * Some servers accept a request and then refuse it in the stream's first event. Nothing has been
 * output by then, so that can be handled like any other refusal.
 */
export const catchEarlyError = (body: Body, { onError, onAnswer }: EarlyHandlers): Body => {
  const watch: Watch = Channel.readWithCause({
    onInput: (chunk: Bytes): Watch => {
      const opening = readOpening(Buffer.concat(Chunk.toReadonlyArray(chunk)).toString());
      if (typeof opening === "object") return Stream.toChannel(onError(opening));
      const rest: Watch = opening === "preamble" ? watch : Channel.identity();
      const noted = opening === "preamble" ? Channel.void : Channel.fromEffect(onAnswer);
      return noted.pipe(Channel.zipRight(Channel.write(chunk)), Channel.zipRight(rest));
    },
    onFailure: Channel.failCause,
    onDone: () => Channel.void,
  });
  return Stream.pipeThroughChannel(body, watch);
};

/** A "preamble" says nothing, and ends between events, so another body could follow it. */
const readOpening = (text: string): JsonObject | "preamble" | "answer" => {
  for (const [, data = ""] of text.matchAll(/^(?:data: ?|(?=\{))(.*)/gm)) {
    const event = asObject(parseJson(data));
    if (event.type === "response.failed") return asObject(event.response);
    if (event.type === "error" || (event.error && !hasOutput(event))) return event;
    const isPreamble = /^response\.(created|queued|in_progress)$/.test(asString(event.type)) ||
      (Array.isArray(event.choices) && !hasOutput(event));
    if (!isPreamble) return "answer";
  }
  return /\n\r?\n$/.test(text) ? "preamble" : "answer";
};

const hasOutput = ({ choices }: JsonObject): boolean =>
  asArray(choices).map(asObject).some(({ delta, message, finish_reason }) =>
    Boolean(message ?? finish_reason) ||
    Object.entries(asObject(delta)).some(([field, value]) => field !== "role" && value)
  );
