import { describe, expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { ANN, answerOf, apiKeys, BOB, startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { refusal } from "../support/model.ts";
import { chatOf, prose, startStrict, WINDOW } from "./strict_model.ts";

/** A token for each character, which is four times the estimate. */
const DIGITS = "7".repeat(WINDOW + 100);
const CHAT = [...chatOf(14), user("And now?")];

describe("a tenant's conversation is still sent whole after another tenant's", () => {
  test.each([
    ["dense prompt", { input: DIGITS }, undefined],
    [
      "overflow with no sizes",
      { input: DIGITS.repeat(3) },
      () => refusal(400, "Your input exceeds the context window of this model."),
    ],
    [
      "refusal that quotes an overflow",
      { input: DIGITS },
      () => refusal(400, "Invalid value: 'The maximum context length is 512 tokens.'"),
    ],
  ])("%s", async (_, fields, overflow) => {
    const { gateway, answered, summaries } = await startStrict(() => DONE, { apiKeys, overflow });
    await gateway.refused(fields, ANN);
    await gateway.create({ input: CHAT }, BOB);
    expect([summaries.length, answered[0].messages]).toEqual([0, CHAT]);
  });

  test("token count that looks like silent truncation", async () => {
    const { gateway, model } = await startWithModel(
      (_, position) => ({ ...DONE, usage: { input: position === 0 ? 2048 : 5000, output: 1 } }),
      { apiKeys },
    );
    await gateway.create({ input: " ".repeat(20_000) }, ANN);
    expect(gateway.logs.join()).toContain("fitted to 2048 tokens");
    await gateway.create({ input: CHAT }, BOB);
    expect(model.requests.slice(1).map(({ messages }) => messages)).toEqual([CHAT]);
  });
});

test.each([
  ["a long message", { input: [user(prose(5000))] }],
  ["a long message after a short chat", { input: [...chatOf(2), user(prose(3000))] }],
  ["a chat that may not be cut", { input: CHAT, truncation: "disabled" }],
])("an estimate that a dense prompt has inflated does not refuse %s", async (_, fields) => {
  const { gateway, answered } = await startStrict(() => DONE);
  await gateway.refused({ input: DIGITS });
  expect(answerOf(await gateway.create({ ...fields, max_output_tokens: 500 }))).toBe("Done.");
  expect(answered).toMatchObject([{ messages: fields.input, max_tokens: 500 }]);
});

test("a dense prompt that is sent again is refused after one call", async () => {
  const { gateway, model } = await startStrict(() => DONE);
  for (const calls of [1, 2]) {
    expect((await gateway.refused({ input: DIGITS })).message).toMatch(/about 8\d+ .* is 8192/);
    expect(model.requests).toHaveLength(calls);
  }
});
