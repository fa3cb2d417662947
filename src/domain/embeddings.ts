// The Embeddings API. A request is relayed as it came, so only what Sluice needs of it is checked.
import { Schema } from "effect";
import { textTokens } from "./conversation/text_tokens.ts";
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

/** The tokens in an input, which is a text, or a list of texts, of tokens or of lists of tokens. */
export const estimateInput = (input: unknown): number => {
  if (typeof input === "string") return textTokens(input);
  return Array.isArray(input) ? input.reduce((sum: number, one) => sum + estimateInput(one), 0) : 1;
};

export const embeddingTokens = ({ usage }: JsonObject): number =>
  asNumber(asObject(usage).prompt_tokens) ?? 0;
