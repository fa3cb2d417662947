// Readers for the fields that both dialects have.
import { asArray, asNumber, asObject, asString, isObject, type JsonObject } from "../json.ts";
import type { Usage } from "../responses/usage.ts";

/** Takes either dialect's names, since servers mix them. */
export const readUsage = (raw: unknown): Usage | undefined => {
  if (!isObject(raw)) return undefined;
  const count = (value: unknown) => Math.max(0, Math.round(asNumber(value) ?? 0));
  const inputDetails = asObject(raw.input_tokens_details ?? raw.prompt_tokens_details);
  const outputDetails = asObject(raw.output_tokens_details ?? raw.completion_tokens_details);
  return {
    input: count(raw.input_tokens ?? raw.prompt_tokens),
    cached: count(inputDetails.cached_tokens ?? raw.prompt_cache_hit_tokens),
    output: count(raw.output_tokens ?? raw.completion_tokens),
    reasoning: count(outputDetails.reasoning_tokens ?? raw.reasoning_tokens),
  };
};

/** Some servers send a call's arguments as an object. */
export const readArguments = (raw: unknown): string =>
  isObject(raw) ? JSON.stringify(raw) : asString(raw);

export const readLogprobs = (raw: unknown): ReadonlyArray<JsonObject> | undefined =>
  Array.isArray(raw) && raw.length > 0
    ? raw.map((entry) => ({
      ...readLogprob(entry),
      top_logprobs: asArray(asObject(entry).top_logprobs).map(readLogprob),
    }))
    : undefined;

/** JSON has no -Infinity. This is what OpenAI sends in its place. */
const MIN_LOGPROB = -9999;

const readLogprob = (raw: unknown): JsonObject => {
  const { token, logprob, bytes } = asObject(raw);
  return {
    token: asString(token),
    logprob: asNumber(logprob) ?? MIN_LOGPROB,
    bytes: asArray(bytes),
  };
};
