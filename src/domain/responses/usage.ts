import { Schema, Struct } from "effect";

/** Token counts. `cached` and `cacheWrite` are part of `input`, and `reasoning` part of `output`. */
export const Usage = Schema.Struct({
  input: Schema.Number,
  cached: Schema.Number,
  output: Schema.Number,
  reasoning: Schema.Number,
  cacheWrite: Schema.optional(Schema.Number),
  /** The parts of `cacheWrite` that are kept for 30 minutes and for 12 hours. */
  cacheWrite30m: Schema.optional(Schema.Number),
  cacheWrite12h: Schema.optional(Schema.Number),
});
export type Usage = typeof Usage.Type;

export const NO_USAGE: Usage = { input: 0, cached: 0, output: 0, reasoning: 0 };

export const addUsage = (a: Usage, b: Usage): Usage => {
  const sum = { ...a };
  for (const count of Struct.keys(b)) sum[count] = (a[count] ?? 0) + (b[count] ?? 0);
  return sum;
};

/** The same counts, as the API sends them. */
export const WireUsage = Schema.Struct({
  input_tokens: Schema.Number,
  input_tokens_details: Schema.Struct({
    cached_tokens: Schema.Number,
    /** Absent only from responses that 0.1.0 stored. */
    cache_write_tokens: Schema.optional(Schema.Number),
    cache_write_tokens_details: Schema.optional(
      Schema.Struct({ ttl_30m_tokens: Schema.Number, ttl_12h_tokens: Schema.Number }),
    ),
  }),
  output_tokens: Schema.Number,
  output_tokens_details: Schema.Struct({ reasoning_tokens: Schema.Number }),
  total_tokens: Schema.Number,
});

export const toWireUsage = (usage: Usage): typeof WireUsage.Type => {
  const { cacheWrite30m: ttl_30m_tokens = 0, cacheWrite12h: ttl_12h_tokens = 0 } = usage;
  return {
    input_tokens: usage.input,
    input_tokens_details: {
      cached_tokens: usage.cached,
      cache_write_tokens: usage.cacheWrite ?? 0,
      ...(ttl_30m_tokens + ttl_12h_tokens > 0 &&
        { cache_write_tokens_details: { ttl_30m_tokens, ttl_12h_tokens } }),
    },
    output_tokens: usage.output,
    output_tokens_details: { reasoning_tokens: usage.reasoning },
    total_tokens: usage.input + usage.output,
  };
};
