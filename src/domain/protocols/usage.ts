// Reads a server's token counts, whatever it calls them and whichever of them it keeps apart.
import { Record } from "effect";
import { asNumber, asObject, isObject, type JsonObject } from "../json.ts";
import type { Usage } from "../responses/usage.ts";

/**
 * The paths of each count. `in` and `out` stand for the details of the input and of the output.
 * Servers mix Chat's names with those of Responses, so both are read from either.
 */
const PATHS = {
  input: ["input_tokens", "prompt_tokens"],
  output: ["output_tokens", "completion_tokens"],
  total: ["total_tokens"],
  reasoning: [
    "out.reasoning_tokens",
    "reasoning_tokens", // Perplexity
  ],
  cached: [
    "in.cached_tokens",
    "prompt_cache_hit_tokens", // DeepSeek
    "cached_tokens", // Moonshot
    "num_cached_tokens", // Mistral
    "prompt_token_details.cached_tokens", // Mistral
    "cache_read_input_tokens", // Anthropic, through LiteLLM or Databricks
  ],
  cacheWrite: [
    "in.cache_write_tokens",
    "in.created_cache_tokens", // vLLM
    "in.cache_creation_tokens", // LiteLLM
    "in.cache_creation_input_tokens", // Alibaba
    "cache_creation_input_tokens", // Anthropic, through LiteLLM or Databricks
  ],
  cacheWrite30m: ["in.cache_write_tokens_details.ttl_30m_tokens"],
  cacheWrite12h: ["in.cache_write_tokens_details.ttl_12h_tokens"],
};

const KEYS = Record.map(PATHS, (paths) => paths.map((path) => path.split(".")));

type Counts = Record<keyof typeof PATHS, number>;

/** Gives nothing for a `usage` that counts nothing, which some servers put in every chunk. */
export const readUsage = (raw: unknown): Usage | undefined => {
  if (!isObject(raw)) return undefined;
  const counts = readCounts(raw);
  const { cached, cacheWrite, cacheWrite30m, cacheWrite12h, total } = counts;
  const input = counts.input + cacheOutsideInput(counts, "cache_creation_input_tokens" in raw);
  // xAI leaves reasoning out of the output, and Gemini shows it in the total alone.
  const outside = total === 0 || input === 0
    ? (counts.reasoning > counts.output ? counts.reasoning : 0)
    : Math.max(0, total - input - counts.output);
  const output = counts.output + outside;
  if (input + output === 0) return undefined;
  return {
    input,
    cached,
    output,
    reasoning: counts.reasoning || outside,
    ...(cacheWrite > 0 && { cacheWrite }),
    ...(cacheWrite30m + cacheWrite12h > 0 && { cacheWrite30m, cacheWrite12h }),
  };
};

const readCounts = (raw: JsonObject): Counts => {
  const fields: JsonObject = {
    ...raw,
    in: raw.input_tokens_details ?? raw.prompt_tokens_details,
    out: raw.output_tokens_details ?? raw.completion_tokens_details,
  };
  const at = (keys: ReadonlyArray<string>) =>
    asNumber(keys.reduce<unknown>((value, key) => asObject(value)[key], fields)) ?? 0;
  // A proxy may fill in one name and leave zero under another.
  return Record.map(KEYS, (paths) => Math.round(paths.map(at).find((n) => n > 0) ?? 0));
};

/** Anthropic counts cached tokens beside the input, and not all proxies add them in. */
const cacheOutsideInput = (counts: Counts, isAnthropic: boolean): number => {
  const { input, output, total, reasoning, cached, cacheWrite } = counts;
  const unexplained = total - input - output;
  const inTotal = [unexplained, unexplained - reasoning].includes(cached + cacheWrite);
  if (cached > input || (inTotal && unexplained !== reasoning)) return cached + cacheWrite;
  // LiteLLM 1.74 added the reads and not the writes.
  return isAnthropic && cached + cacheWrite > input ? cacheWrite : 0;
};
