// The Embeddings API. A request is relayed as it came, so only what Sluice needs of it is checked.
import { Schema } from "effect";
import { asNumber, asObject, asObjects, type JsonObject } from "./json.ts";
import { toBase64 } from "./media/media.ts";
import { AnyObject, maybe, Name } from "./responses/fields.ts";

export const EmbeddingRequest = Schema.Struct({
  model: Name,
  input: Schema.Union(Schema.String, Schema.Array(Schema.Unknown)),
  encoding_format: maybe(Schema.String),
}, AnyObject);
export type EmbeddingRequest = typeof EmbeddingRequest.Type;

/**
 * A server's answer as the client asked for it. The `openai` SDKs ask for base64 unbidden, and some
 * would make nonsense of the numbers that a server sends if it ignores that.
 */
export const embeddingsFor = (request: EmbeddingRequest, answer: JsonObject): JsonObject => ({
  ...answer,
  model: request.model,
  data: request.encoding_format === "base64" ? asObjects(answer.data).map(inBase64) : answer.data,
});

const inBase64 = (entry: JsonObject): JsonObject => {
  const { embedding } = entry;
  if (!Array.isArray(embedding)) return entry;
  return { ...entry, embedding: toBase64(new Uint8Array(Float32Array.from(embedding).buffer)) };
};

export const embeddingTokens = ({ usage }: JsonObject): number =>
  asNumber(asObject(usage).prompt_tokens) ?? 0;
