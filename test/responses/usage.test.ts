import { expect, test } from "vitest";
import { startWithModel } from "../support/gateway.ts";
import { startWithTools } from "../support/mcp.ts";
import { APIS, callChunk, chunk, raw } from "../support/model.ts";
import { ending, itemEvents } from "../support/pieces.ts";

const counts = (prompt_tokens, completion_tokens, total_tokens, fields) => ({
  prompt_tokens,
  completion_tokens,
  total_tokens,
  ...fields,
});
const thought = (reasoning_tokens) => ({ completion_tokens_details: { reasoning_tokens } });
const cache = (prompt_tokens_details) => ({ prompt_tokens_details });
const anthropic = (cache_read_input_tokens, cache_creation_input_tokens) => ({
  cache_read_input_tokens,
  cache_creation_input_tokens,
});

/** Each row gives the input, its cache reads and writes, the output and its reasoning. */
const CASES = [
  ["reasoning inside the output", counts(100, 60, 160, thought(50)), [100, 0, 0, 60, 50]],
  ["reasoning beside the output", counts(100, 10, 160, thought(50)), [100, 0, 0, 60, 50]],
  ["reasoning in the total alone", counts(100, 10, 160), [100, 0, 0, 60, 50]],
  ["more reasoning than output", counts(100, 10, undefined, thought(50)), [100, 0, 0, 60, 50]],
  ["no total", counts(100, 60, undefined, thought(50)), [100, 0, 0, 60, 50]],
  ["a total that is too small", counts(100, 10, 7), [100, 0, 0, 10, 0]],
  [
    "OpenAI's cache",
    counts(100, 10, 110, cache({ cached_tokens: 30, cache_write_tokens: 20 })),
    [100, 30, 20, 10, 0],
  ],
  ["vLLM's writes", counts(100, 10, 110, cache({ created_cache_tokens: 20 })), [100, 0, 20, 10, 0]],
  [
    "Alibaba's writes",
    counts(100, 10, 110, cache({ cache_creation_input_tokens: 20 })),
    [100, 0, 20, 10, 0],
  ],
  ["DeepSeek's reads", counts(100, 10, 110, { prompt_cache_hit_tokens: 30 }), [100, 30, 0, 10, 0]],
  ["Moonshot's reads", counts(100, 10, 110, { cached_tokens: 30 }), [100, 30, 0, 10, 0]],
  ["Mistral's reads", counts(100, 10, 110, { num_cached_tokens: 30 }), [100, 30, 0, 10, 0]],
  [
    "Anthropic's cache inside the input",
    counts(100, 10, 110, { ...cache({ cached_tokens: 0 }), ...anthropic(30, 20) }),
    [100, 30, 20, 10, 0],
  ],
  ["Anthropic's cache in the total", counts(50, 10, 110, anthropic(30, 20)), [100, 30, 20, 10, 0]],
  ["Anthropic's cache in no sum", counts(5, 10, 15, anthropic(75, 20)), [100, 75, 20, 10, 0]],
  ["Anthropic's writes in no sum", counts(80, 10, 90, anthropic(75, 20)), [100, 75, 20, 10, 0]],
  [
    "as much reasoning beside the output as there is cache",
    counts(100, 10, 160, { ...thought(50), ...cache({ cached_tokens: 50 }) }),
    [100, 50, 0, 60, 50],
  ],
];

const TURNS = {
  chat: (usage) => raw({ ...chunk({ content: "Hi" }, "stop"), usage }, { choices: [], usage: {} }),
  responses: (usage) => raw(...itemEvents(0, { text: "Hi" }), ending({ usage })),
};

test.each(APIS)("a %s upstream's counts are read under each server's names", async (api) => {
  const { gateway } = await startWithModel(CASES.map(([, usage]) => TURNS[api](usage)), { api });
  for (const [name, , [input, cached_tokens, cache_write_tokens, output, reasoning]] of CASES) {
    expect((await gateway.stream()).response.usage, name).toEqual({
      input_tokens: input,
      input_tokens_details: { cached_tokens, cache_write_tokens },
      output_tokens: output,
      output_tokens_details: { reasoning_tokens: reasoning },
      total_tokens: input + output,
    });
  }
});

test("every count is summed over the rounds, stored and read back", async () => {
  const written = (ttl_30m_tokens, ttl_12h_tokens) =>
    cache({
      cached_tokens: 30,
      cache_write_tokens: ttl_30m_tokens + ttl_12h_tokens,
      cache_write_tokens_details: { ttl_30m_tokens, ttl_12h_tokens },
    });
  const { gateway } = await startWithTools([
    raw(callChunk({ index: 0, name: "s__add", args: "{}" }), {
      ...chunk({}, "tool_calls"),
      usage: counts(100, 10, 160, { ...thought(50), ...written(20, 0) }),
    }),
    TURNS.chat(counts(200, 5, 205, written(1, 2))),
  ], { add: () => "3" });
  const { id, usage } = await gateway.create();
  expect(usage).toEqual({
    input_tokens: 300,
    input_tokens_details: {
      cached_tokens: 60,
      cache_write_tokens: 23,
      cache_write_tokens_details: { ttl_30m_tokens: 21, ttl_12h_tokens: 2 },
    },
    output_tokens: 65,
    output_tokens_details: { reasoning_tokens: 50 },
    total_tokens: 365,
  });
  expect((await (await fetch(`${gateway.url}/v1/responses/${id}`)).json()).usage).toEqual(usage);
});
