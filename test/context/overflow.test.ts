import { describe, expect, test } from "vitest";
import { CODEX, user } from "../support/codex.ts";
import { answerOf, functionTool, itemsOf, startWithModel, typesOf } from "../support/gateway.ts";
import { calling, DONE } from "../support/mcp.ts";
import { APIS, chunk, raw, refusal } from "../support/model.ts";
import { chatOf, promptTokens, prose, startStrict, WINDOW, wordsIn } from "./strict_model.ts";

const LONG = [...chatOf(28), user("And now?")];
const OVERFLOW = "context_length_exceeded";
const MAXIMUM = `This model's maximum context length is ${WINDOW} tokens. However,`;

const MESSAGES = {
  "vLLM": () => `${MAXIMUM} your prompt contains at least ${WINDOW + 1} input tokens.`,
  "older vLLM": (m, b) =>
    `${MAXIMUM} you requested ${m + b} tokens (${m} in the messages, ${b} in the completion).`,
  "llama.cpp": (m) => `request (${m} tokens) exceeds the available context size (${WINDOW} tokens)`,
  "llama.cpp's full cache": () => "Context size has been exceeded.",
  "SGLang": (m) =>
    `The input (${m} tokens) is longer than the model's context length (${WINDOW} tokens).`,
  "LM Studio": (m) => `Trying to keep the first ${m} tokens when context the overflows.`,
  "Ollama": (m, b) => `prompt too long; exceeded max context length by ${m + b - WINDOW} tokens`,
  "OpenRouter": () => `This endpoint's maximum context length is ${WINDOW} tokens.`,
  "OpenAI": () => "Your input exceeds the context window of this model.",
  "LiteLLM": () => "litellm.ContextWindowExceededError",
};

const refusingWith = (message) => (_, prompt, output) => refusal(400, message(prompt, output));

describe.each(Object.entries(MESSAGES))("an overflow error from %s", (_, message) => {
  test("leads to a summary and a shorter request", async () => {
    const { gateway, answered } = await startStrict(() => DONE, {
      known: "refused",
      overflow: refusingWith(message),
    });
    expect(answerOf(await gateway.create({ input: LONG }))).toBe("Done.");
    expect(wordsIn(answered[0])).toMatch(/SUMMARY[^]*And now\?$/);
    expect(wordsIn(answered[0])).not.toContain("were dropped");
  });

  test("fails the request if it keeps coming", async () => {
    const { gateway, model } = await startWithModel(() => refusal(400, message(9000, 0)));
    expect(await gateway.refused({ input: LONG })).toMatchObject({ status: 400, code: OVERFLOW });
    expect(model.requests.length).toBeLessThan(32);
  });
});

const error = { message: MESSAGES["llama.cpp"](12_000) };
const IN_STREAM = {
  chat: raw(chunk({ role: "assistant", content: "" }), { error }),
  responses: raw({ type: "response.created" }, { type: "response.failed", response: { error } }),
};

describe.each(APIS)("an overflow inside a 200 %s stream", (api) => {
  test("is retried without the client seeing it", async () => {
    const { gateway, overflows } = await startStrict(() => DONE, {
      api,
      known: "refused",
      overflow: () => IN_STREAM[api],
    });
    const { response } = await gateway.stream({ input: LONG });
    expect(overflows).toHaveLength(1);
    expect([typesOf(response.output), answerOf(response)])
      .toEqual([["reasoning", "message"], "Done."]);
  });

  test("fails the response if it keeps coming, and no cut is kept", async () => {
    const { gateway } = await startWithModel(() => IN_STREAM[api], { api });
    const { response } = await gateway.stream({ input: LONG });
    expect(response).toMatchObject({ status: "failed", error: { code: OVERFLOW }, output: [] });
  });
});

test("an overflow after the first output is not retried", async () => {
  const { gateway, model } = await startWithModel(() => raw(chunk({ content: "So" }), { error }));
  const { response } = await gateway.stream({ input: LONG });
  expect([response.error.code, answerOf(response), model.requests.length])
    .toEqual([OVERFLOW, "So", 1]);
});

test.each(["configured", "refused"])(
  "an output limit as large as the %s window is lowered, and nothing is cut",
  async (known) => {
    const { gateway, answered, summaries } = await startStrict(() => DONE, { known });
    const input = [...chatOf(3), user("And now?")];
    const response = await gateway.create({ input, max_output_tokens: WINDOW });
    expect([typesOf(response.output), summaries]).toEqual([["message"], []]);
    expect(answered[0].messages).toEqual(input);
    expect(answered[0].max_tokens).toBeGreaterThan(WINDOW * 0.7);
    expect(response.max_output_tokens).toBe(WINDOW);
  },
);

describe("a request that cannot fit makes no model call, and its error gives both sizes", () => {
  const huge = "word ".repeat(16_000);
  const tools = [{ ...functionTool("f"), description: huge }];
  test.each([
    ["instructions", { instructions: huge }, /tools alone take about 200\d\d .* is 8192\. Raise/],
    ["tools", { tools }, /tools alone take about 200\d\d .* is 8192\. Raise/],
    ["message", { input: [...LONG, user(huge)] }, /user message take about 200\d\d .* is 8192/],
  ])("for its %s", async (_, fields, message) => {
    const { gateway, model } = await startStrict(() => DONE);
    expect(await gateway.refused({ input: LONG, stream: true, ...fields }))
      .toMatchObject({ status: 400, code: OVERFLOW, message: expect.stringMatching(message) });
    expect(model.requests).toEqual([]);
  });
});

test("a window that is only guessed at is never quoted to the client", async () => {
  const overflow = refusingWith(MESSAGES.OpenAI);
  const { gateway } = await startStrict(() => DONE, { known: "refused", overflow });
  // The second request is checked against the window guessed from the first.
  for (let attempt = 0; attempt < 2; attempt++) {
    const { message } = await gateway.refused({ instructions: prose(20_000) });
    expect(message).toBe(`Upstream 'local' answered HTTP 400: ${MESSAGES.OpenAI()}`);
  }
});

test("once a server has cut a prompt silently, the next ones are fitted", async () => {
  const { gateway, model } = await startWithModel((body) => {
    const tokens = promptTokens(body);
    return { text: "SUMMARY", usage: { input: tokens > 4096 ? 2050 : tokens, output: 1 } };
  });
  await gateway.create({ input: LONG });
  expect(gateway.logs.join()).toContain("fitted to 4096 tokens");
  await gateway.create({ input: LONG, instructions: "Be kind." });
  expect(wordsIn(model.requests.at(-1))).toMatch(/^Be kind[^]*SUMMARY[^]*And now\?$/);
  expect(promptTokens(model.requests.at(-1))).toBeLessThan(4096);
});

test.each([["Codex", CODEX], ["others", {}]])(
  "five rounds of 8k tokens on a 32k model compact nothing, for %s",
  async (_, headers) => {
    const { gateway, answered, summaries } = await startStrict(
      (_, round) => round < 4 ? calling("get") : DONE,
      { window: 32_768, tools: { get: () => "ok" } },
    );
    const context_management = [{ type: "compaction", compact_threshold: 20_000 }];
    const { response } = await gateway.stream({ input: prose(8000), context_management }, headers);
    expect([itemsOf(response, "compaction"), summaries]).toEqual([[], []]);
    const sizes = answered.map(promptTokens);
    expect(response.usage.input_tokens)
      .toBe(headers === CODEX ? sizes[4] : sizes.reduce((a, b) => a + b));
  },
);
