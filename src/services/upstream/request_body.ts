import { Effect, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { type JsonObject, toWellFormedJson } from "../../domain/json.ts";
import { hasPlaceholder, sentSize, splitAtPlaceholders } from "../../domain/media/placeholder.ts";

type Pieces = Stream.Stream<string | Uint8Array, GatewayError>;

/** Run each time a request is sent. The result gives the base64 that a placeholder stands for. */
export type StreamBase64 = Effect.Effect<(placeholder: string) => Pieces, GatewayError>;

/** JSON that is made as it is sent, and so is never in memory as a whole. */
export interface StreamedBody {
  /** In bytes. Some servers refuse a body that comes without its length. */
  readonly size: number;
  readonly pieces: Pieces;
}

/** A request's JSON. One with media reads each of them when the server is ready for it. */
export const requestBody = (value: JsonObject, base64Of?: StreamBase64): string | StreamedBody => {
  const json = toWellFormedJson(value);
  if (base64Of === undefined || !hasPlaceholder(json)) return json;
  const pieces = Effect.map(base64Of, (expand) =>
    splitAtPlaceholders(json)
      .map((piece, at) => at % 2 === 1 ? expand(piece) : Stream.succeed(piece)));
  return { size: sentSize(json), pieces: Stream.flatten(Stream.fromIterableEffect(pieces)) };
};
