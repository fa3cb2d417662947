// Clients such as opencode ask for more output than many models can write.
import { describe, expect, test } from "vitest";
import { APIS, refusal } from "../support/model.ts";
import { startRefusing } from "./refusing_model.ts";

const limitIn = (body) => body.max_tokens ?? body.max_completion_tokens ?? body.max_output_tokens;

const OPENAI = "max_tokens is too large: 32000. " +
  "This model supports at most 6000 completion tokens, whereas you provided 32000.";

describe.each(APIS)("a %s upstream's refusal of a high output limit", (api) => {
  const start = (error) =>
    startRefusing((body) => limitIn(body) > 6000 && error, { config: { api } });

  test.each([
    ["OpenAI", refusal(400, OPENAI)],
    ["Xiaomi", refusal(400, "Param Incorrect", { param: OPENAI })],
    [
      "DeepSeek",
      refusal(400, "Invalid max_tokens value, the valid range of max_tokens is [1, 6000]"),
    ],
    ["DashScope", refusal(400, "<400> InvalidParameter: Range of max_tokens should be [1, 6000]")],
    ["no known server", refusal(422, "maxOutputTokens of tide-2024-08 stops at 6,000")],
  ])("in the words of %s gets the limit that it states", async (_, error) => {
    const { ask } = await start(error);
    const sentFor = async (max_output_tokens) =>
      (await ask({ max_output_tokens })).sent.map(limitIn);
    expect([await sentFor(32_000), await sentFor(9000), await sentFor(100)])
      .toEqual([[32_000, 6000], [6000], [100]]);
  });

  test("that names what one prompt has left does not shorten later answers", async () => {
    const { ask } = await startRefusing(
      (body, position) => position === 0 && refusal(400, "max_tokens: only 1237 remain"),
      { config: { api } },
    );
    const sentFor = async (input) =>
      (await ask({ input, max_output_tokens: 4000 })).sent.map(limitIn);
    expect([await sentFor("A long one."), await sentFor("hi")]).toEqual([[4000, 1237], [4000]]);
  });

  test("that states none gets the highest usual one that it takes", async () => {
    const { ask, gateway } = await start(refusal(400, "Nope."));
    const { last } = await ask({ max_output_tokens: 32_000, temperature: 0.5 });
    expect([limitIn(last), last.temperature]).toEqual([4096, 0.5]);
    expect(gateway.logs.join()).toContain("maximum_output_tokens");
  });

  test("is not seen in a refusal of something else", async () => {
    const { ask } = await startRefusing(
      (body) => ("temperature" in body || "user" in body) && refusal(400, "Error 20015."),
      { config: { api } },
    );
    const { last } = await ask({ max_output_tokens: 32_000, temperature: 0.5, user: "ann" });
    expect(limitIn(last)).toBe(32_000);
  });
});
