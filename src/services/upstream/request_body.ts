import { Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { type JsonObject, toWellFormedJson } from "../../domain/json.ts";
import { hasPlaceholder, sentSize, splitAtPlaceholders } from "../../domain/media/placeholder.ts";

/** Gives the base64 that a placeholder stands for, in pieces. */
export type StreamBase64 = (placeholder: string) => Stream.Stream<string, GatewayError>;

/** JSON that is made as it is sent, and so is never in memory as a whole. */
export interface StreamedBody {
  /** In bytes. Some servers refuse a body that comes without its length. */
  readonly size: number;
  readonly pieces: Stream.Stream<string, GatewayError>;
}

/** A request's JSON. One with media reads each of them when the server is ready for it. */
export const requestBody = (value: JsonObject, base64Of?: StreamBase64): string | StreamedBody => {
  const json = toWellFormedJson(value);
  if (base64Of === undefined || !hasPlaceholder(json)) return json;
  const pieces = splitAtPlaceholders(json)
    .map((piece, at) => at % 2 === 1 ? base64Of(piece) : Stream.succeed(piece));
  return { size: sentSize(json), pieces: Stream.flatten(Stream.fromIterable(pieces)) };
};
