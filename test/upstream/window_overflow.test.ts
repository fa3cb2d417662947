import { FastCheck as fc } from "effect";
import { expect, test } from "vitest";
import { readUpstreamError } from "../../src/domain/protocols/errors.ts";
import { windowAfterOverflow } from "../../src/services/upstream/window/scale.ts";
import { listing, startUpstream, textOf } from "./support.ts";

const MAXIMUM = "This model's maximum context length is 8192 tokens. However,";
const NO_SIZES = { error: { code: "context_length_exceeded", message: "Your input is too long." } };
const EXACT = { window: 8192, prompt: 9000 };
const AT_LEAST = { window: 8192, promptAtLeast: 9000 };

const WORDINGS = [
  [
    `${MAXIMUM} you requested 500 output tokens and your prompt contains at least 7693 input tokens, for a total of at least 8193 tokens.`,
    { window: 8192, promptAtLeast: 7693 },
  ],
  [`${MAXIMUM} you requested 9500 tokens (9000 in the messages, 500 in the completion).`, EXACT],
  [`${MAXIMUM} your request has 9000 input tokens.`, EXACT],
  [`${MAXIMUM} your messages resulted in 9000 tokens.`, EXACT],
  [`${MAXIMUM} you requested 9500 tokens.`, { window: 8192 }],
  ["max_tokens=9000 cannot be greater than max_model_len=max_total_tokens=8192", { window: 8192 }],
  [
    "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it",
    EXACT,
  ],
  [{
    error: {
      message: "the request exceeds the available context size",
      n_prompt_tokens: 9000,
      n_ctx: 8192,
    },
  }, EXACT],
  ["Context size has been exceeded.", { isCrowded: true }],
  [
    { message: "The input (9000 tokens) is longer than the model's context length (8192 tokens)." },
    EXACT,
  ],
  [
    "Requested token count exceeds the model's maximum context length of 8192 tokens. You requested a total of 9500 tokens: 9000 tokens from the input messages and 500 tokens for the completion.",
    EXACT,
  ],
  [
    "Trying to keep the first 9000 tokens when context the overflows. However, the model is loaded with context length of only 8192 tokens, which is not enough.",
    AT_LEAST,
  ],
  [
    "The number of tokens to keep from the initial prompt is greater than the context length (n_keep: 9000>= n_ctx: 8192).",
    AT_LEAST,
  ],
  ["prompt too long; exceeded max context length by 808 tokens", { excess: 808 }],
  [
    "This endpoint's maximum context length is 8192 tokens. However, you requested about 9500 tokens (8000 of text input, 1000 of tool input, 500 in the output).",
    EXACT,
  ],
  [
    "This endpoint's maximum context length is 8192 tokens. However, you requested about 9000 tokens (9000 of text input).",
    EXACT,
  ],
  ["Your input exceeds the context window of this model.", {}],
  [`litellm.ContextWindowExceededError: ${MAXIMUM} your request has 9000 input tokens.`, EXACT],
  ["litellm.ContextWindowExceededError", {}],
  [`${MAXIMUM} you requested 9000 tokens in the messages, Please reduce the length.`, EXACT],
  [
    "'max_tokens' or 'max_completion_tokens' is too large: 500. This model's maximum context length is 8192 tokens and your request has 9000 input tokens (500 > 8192 - 9000).",
    EXACT,
  ],
  [
    "The decoder prompt (length 9000) is longer than the maximum model length of 8192. Make sure that `max_model_len` is no smaller than the number of text tokens plus multimodal tokens. For image inputs, the number of image tokens depends on the number of images, and possibly their aspect ratios as well.",
    EXACT,
  ],
  [
    "You passed 9000 input tokens and requested 0 output tokens. However, the model's context length is only 8192 tokens, resulting in a maximum input length of 8192 tokens.",
    EXACT,
  ],
  [
    "You passed 7693 input tokens and requested 500 output tokens. However, the model's context length is only 8192 tokens, resulting in a maximum input length of 7692 tokens.",
    { window: 8192, promptAtLeast: 7693 },
  ],
  [
    "You passed 74655 input characters and requested 500 output tokens. However, the model's context length is only 8192 tokens",
    { window: 8192 },
  ],
  [
    `${MAXIMUM} you requested 500 output tokens and your prompt contains 9000 input tokens, for a total of 9500 tokens.`,
    EXACT,
  ],
  [
    "Input length (9000 tokens) exceeds the maximum allowed length (8192 tokens). Use a shorter input or enable --allow-auto-truncate.",
    EXACT,
  ],
  ["the input length exceeds the context length", {}],
  ["input length (9000 tokens) exceeds the model's maximum context length (8192 tokens)", EXACT],
  ["the prompt is longer than the context length currently available to the model", {}],
  ["input (9000 tokens) is larger than the max context size (8192 tokens). skipping", EXACT],
  ["Cannot truncate prompt with n_keep (9000) >= n_ctx (8192)", AT_LEAST],
  [
    "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 8192. Given: 9000 `inputs` tokens and 500 `max_new_tokens`",
    EXACT,
  ],
  ["Input validation error: `inputs` must have less than 8192 tokens. Given: 9000", EXACT],
  [
    "Input tokens exceed the configured limit of 8192 tokens. Your messages resulted in 9000 tokens.",
    EXACT,
  ],
  ["prompt is too long: 9000 tokens > 8192 maximum", EXACT],
  ["input length and `max_tokens` exceed context limit: 9000 + 500 > 8192", EXACT],
  ["Input is too long for requested model.", {}],
  ["The input token count (9000) exceeds the maximum number of tokens allowed (8192).", EXACT],
  [
    "Prompt contains 9000 tokens and 0 draft tokens, too large for model with 8192 maximum context length",
    EXACT,
  ],
  ["Please reduce the length of the messages or completion.", {}],
  [
    "Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192",
    EXACT,
  ],
  ["This model's maximum prompt length is 8192 but the request contains 9000 tokens.", EXACT],
  ["Your request exceeded model token limit: 8192 (requested: 9500)", { window: 8192 }],
  [{ error: { code: "1261", message: "Prompt exceeds max length" } }, {}],
  [{ error: { code: "1261", message: "Prompt too long" } }, {}],
  ["invalid params, context window exceeds limit", {}],
  ["Range of input length should be [1, 8192]", { window: 8192 }],
  ["prompt token count of 9000 exceeds the limit of 8192", EXACT],
  ["Input length 9000 exceeds the maximum allowed input length of 8192 tokens.", EXACT],
];

test.each(WORDINGS)("the sizes are read from %j, and a retry must shrink", async (body, sizes) => {
  expect(readUpstreamError(body).code).toBe("context_length_exceeded");
  expect(readUpstreamError(body).overflow).toEqual(sizes);
  const { window, scale } = await (await startUpstream({})).overflowed(textOf(6000), 500, body);
  expect(6000 * scale + 500).toBeGreaterThan(window + 500);
  expect(window).toBeGreaterThan(4000);
});

test("no stated sizes let the refused request fit", () => {
  const size = fc.integer({ min: 1, max: 20_000 });
  const maybe = fc.option(size, { nil: undefined });
  const known = fc.record({ window: maybe, scale: fc.double({ min: 0.6, max: 8, noNaN: true }) });
  const stated = fc.record({ window: maybe, prompt: maybe, promptAtLeast: maybe, excess: maybe });
  fc.assert(
    fc.property(known, size, fc.nat(20_000), stated, (before, estimate, output, overflow) => {
      const { window, scale } = windowAfterOverflow(before, textOf(estimate), output, overflow);
      expect(estimate * scale + output).toBeGreaterThan(window);
    }),
    { seed: 1, numRuns: 2000 },
  );
});

test("the sizes beside a message survive the trip from the server", async () => {
  const upstream = await startUpstream({
    "/v1/chat/completions": (response) =>
      response.writeHead(400).end(JSON.stringify(WORDINGS[7][0])),
  }, { apiKey: "secret-key" });
  expect((await upstream.refusal()).overflow).toEqual(EXACT);
});

test.each([
  ["configured", {}, { contextWindow: 32_768 }],
  ["published", listing({ id: "m", max_model_len: 32_768 }), {}],
])("a stated window beats a larger %s one for an hour", async (_, pages, config) => {
  const upstream = await startUpstream(pages, config);
  const after = await upstream.overflowed(textOf(3000), 500, WORDINGS[1][0]);
  expect(after).toEqual({ window: 8192, scale: 3 });
  expect(await upstream.gauge()).toEqual(after);
  expect((await upstream.gauge("another")).scale).toBe(1);
  await upstream.pass("59 minutes");
  expect(await upstream.window()).toBe(8192);
  await upstream.pass("1 minute");
  expect(await upstream.gauge()).toEqual({ window: 32_768, scale: 1 });
});

test("an output limit that caused the overflow leaves the scale alone", async () => {
  const upstream = await startUpstream({});
  const body =
    `${MAXIMUM} you requested 8192 output tokens and your prompt contains at least 1 input tokens`;
  expect(await upstream.overflowed(textOf(300), 8192, body)).toEqual({ window: 8192, scale: 1 });
});

test("a guess is three quarters of what was sent, and soon forgotten", async () => {
  const upstream = await startUpstream({});
  expect((await upstream.overflowed(textOf(39_000), 1000, NO_SIZES)).window).toBe(30_000);
  expect((await upstream.gauge()).window).toBe(30_000);
  expect(await upstream.window()).toBeUndefined();
  await upstream.pass("30 seconds");
  expect((await upstream.gauge()).window).toBeUndefined();
});

test.each([
  ["a full shared cache", 20_000, "Context size has been exceeded."],
  ["a guess from a small prompt", 400, NO_SIZES],
])("%s shrinks only the request that met it", async (_, estimate, body) => {
  const upstream = await startUpstream({}, { contextWindow: 32_768 });
  const { window } = await upstream.overflowed(textOf(estimate), undefined, body);
  expect(window).toBe(estimate * 0.75);
  expect(await upstream.gauge()).toEqual({ window: 32_768, scale: 1 });
});
