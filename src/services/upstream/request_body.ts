// Writes a request's JSON. Long texts come from the cache, and media is read as it is sent.
import { Effect, Number } from "effect";
import type { TextCache } from "../../domain/conversation/text_cache.ts";
import type { GatewayError } from "../../domain/errors.ts";
import { type JsonObject, toWellFormedJson } from "../../domain/json.ts";
import { hasPlaceholder, sentLength, splitAtPlaceholders } from "../../domain/media/placeholder.ts";
import { concatInSlices, SLICE, type Sliced, slicesOf } from "../../domain/slices.ts";
import { newMark } from "../../domain/text.ts";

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

/** Stands in the JSON for a long text, and is followed by its number. */
const MARK = newMark();
const MARKED_TEXT = new RegExp(`"${MARK}(\\d+)"`);

/** A request's JSON. One with media reads each of them when the server is ready for it. */
export function* requestBody(
  value: JsonObject,
  { media, texts }: BodySources,
): Sliced<RequestBody> {
  const long: Array<Uint8Array | string> = [];
  const json = toWellFormedJson(value, (_, child) => {
    if (typeof child !== "string") return child;
    const text = child.length > SLICE && !hasPlaceholder(child) ? child : texts?.json(child);
    return text ? `${MARK}${long.push(text) - 1}` : child;
  });
  if (media === undefined || !hasPlaceholder(json)) return yield* toBytes(json, long);

  const parts: Array<Uint8Array | string> = [];
  for (const [at, part] of splitAtPlaceholders(json).entries()) {
    parts.push(at % 2 === 1 ? part : yield* toBytes(part, long));
  }
  const sizes = parts.map((part) => typeof part === "string" ? sentLength(part) : part.length);
  return {
    size: Number.sumAll(sizes),
    writeWith: (write) =>
      Effect.flatMap(media, (writeBase64) =>
        Effect.forEach(
          parts,
          (part) => typeof part === "string" ? writeBase64(part, write) : write(part),
          { discard: true },
        )),
  };
}

/** Puts each long text in the place of its mark. Those from the cache are JSON already. */
function* toBytes(json: string, long: ReadonlyArray<Uint8Array | string>): Sliced<Uint8Array> {
  const chunks: Array<Uint8Array> = [];
  for (const [at, part] of json.split(MARKED_TEXT).entries()) {
    const text = (at % 2 === 1 && long[+part]) || Buffer.from(part);
    if (typeof text === "string") chunks.push(...yield* encodeInSlices(text));
    else chunks.push(text);
  }
  return chunks.length === 1 && chunks[0] ? chunks[0] : yield* concatInSlices(chunks);
}

function* encodeInSlices(text: string): Sliced<ReadonlyArray<Uint8Array>> {
  const chunks = [];
  for (const slice of slicesOf(text)) {
    chunks.push(Buffer.from(toWellFormedJson(slice)).subarray(1, -1));
    yield;
  }
  return [QUOTE, ...chunks, QUOTE];
}

const QUOTE = Buffer.from('"');
