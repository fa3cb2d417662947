// Writes a request's JSON. Long texts come from the cache, and media is read as it is sent.
import { randomUUID } from "node:crypto";
import { Effect, Number } from "effect";
import type { TextCache } from "../../domain/conversation/text_cache.ts";
import type { GatewayError } from "../../domain/errors.ts";
import { type JsonObject, toWellFormedJson } from "../../domain/json.ts";
import { hasPlaceholder, sentLength, splitAtPlaceholders } from "../../domain/media/placeholder.ts";

/** Sends one piece of a body, and completes when the server is ready for the next. */
export type WritePiece = (piece: string | Uint8Array) => Effect.Effect<void>;

/** Run each time a request is sent. The result writes the base64 that a placeholder stands for. */
export type Base64Writer = Effect.Effect<
  (placeholder: string, write: WritePiece) => Effect.Effect<void, GatewayError>,
  GatewayError
>;

/** Where the large parts of a model call come from. */
export interface BodySources {
  readonly media?: Base64Writer;
  readonly texts?: TextCache;
}

/** JSON that is made as it is sent, and so is never in memory as a whole. */
export interface StreamedBody {
  /** In bytes. Some servers refuse a body that comes without its length. */
  readonly size: number;
  readonly writeWith: (write: WritePiece) => Effect.Effect<void, GatewayError>;
}

export type RequestBody = Uint8Array | StreamedBody;

/** Stands in the JSON for a cached text, and is followed by its number. No other text can have it. */
const MARK = `${randomUUID()}:`;
const MARKED_TEXT = new RegExp(`"${MARK}(\\d+)"`);

/** A request's JSON. One with media reads each of them when the server is ready for it. */
export const requestBody = (value: JsonObject, { media, texts }: BodySources): RequestBody => {
  const cached: Array<Uint8Array> = [];
  const json = toWellFormedJson(value, (_, child) => {
    const bytes = typeof child === "string" ? texts?.json(child) : undefined;
    return bytes ? `${MARK}${cached.push(bytes) - 1}` : child;
  });
  const toBytes = (marked: string): Uint8Array => {
    const parts = marked.split(MARKED_TEXT)
      .map((part, at) => (at % 2 === 1 && cached[+part]) || Buffer.from(part));
    return parts.length === 1 && parts[0] ? parts[0] : Buffer.concat(parts);
  };
  if (media === undefined || !hasPlaceholder(json)) return toBytes(json);

  const parts = splitAtPlaceholders(json).map((part, at) => at % 2 === 1 ? part : toBytes(part));
  return {
    size: Number.sumAll(
      parts.map((part) => typeof part === "string" ? sentLength(part) : part.length),
    ),
    writeWith: (write) =>
      Effect.flatMap(media, (writeBase64) =>
        Effect.forEach(
          parts,
          (part) => typeof part === "string" ? writeBase64(part, write) : write(part),
          { discard: true },
        )),
  };
};
