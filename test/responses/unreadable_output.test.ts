// A server's own parser can fail on a call after the model's reasoning has been streamed.
import { describe, expect, test } from "vitest";
import { answerOf, functionTool, itemsOf } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { callChunk, chunk, raw } from "../support/model.ts";

const TOOLS = { tide: () => "low" };
const THINKING = chunk({ reasoning: "I need the tide." });
const PARSE_ERROR = {
  error: { code: 500, message: "Failed to parse input at pos 41: <tool_call>" },
};
/** Ollama 0.24 reads its own error as a chunk with nothing in it, and then ends the stream. */
const SWALLOWED = { model: "", ...chunk({ role: "assistant", content: "" }) };

test.each([
  ["llama.cpp's error", raw(THINKING, PARSE_ERROR)],
  ["Ollama's silence", raw(THINKING, SWALLOWED)],
  ["an error after a whole call", raw(callChunk({ name: "s__tide", args: "{}" }), PARSE_ERROR)],
])("the model is asked again after %s, and the tool runs once", async (_, turn) => {
  const { gateway, model, mcp } = await startWithTools([turn, calling("tide"), DONE], TOOLS);
  const { response } = await gateway.stream();
  expect([response.status, answerOf(response), mcp.calls.length]).toEqual([
    "completed",
    "Done.",
    1,
  ]);
  expect(model.requests[1].messages.map(({ role }) => role)).toEqual(["user"]);
});

test("a server that keeps failing is asked three times, and its error is given", async () => {
  const { gateway, model } = await startWithTools(() => raw(THINKING, PARSE_ERROR), TOOLS);
  const { response } = await gateway.stream();
  expect(response.error.message).toContain("Failed to parse input");
  expect(model.requests).toHaveLength(3);
});

describe("a turn that ends in tool_calls, but has none", () => {
  const lost = raw(chunk({ content: "Let me look. " }, "tool_calls"));

  test("is asked for again", async () => {
    const { gateway, mcp } = await startWithTools([lost, calling("tide"), DONE], TOOLS);
    expect([answerOf(await gateway.create()), mcp.calls.length]).toEqual(["Let me look. Done.", 1]);
  });

  test("is never taken for the answer", async () => {
    const { gateway } = await startWithTools(() => lost, TOOLS);
    expect((await gateway.stream()).response.error.message).toContain("but gave none");
  });
});

test.each([
  ["a call has gone to the client", raw(callChunk({ name: "f", args: "{}" }), PARSE_ERROR)],
  ["half an answer has", raw(THINKING, chunk({ content: "The tide is" }), SWALLOWED)],
])("it is not asked again once %s", async (_, turn) => {
  const { gateway, model } = await startWithTools([turn, DONE], TOOLS);
  const { response } = await gateway.stream({ tools: [functionTool("f")] });
  expect([response.status, model.requests.length]).toEqual(["failed", 1]);
});

test("under a format, the words of the failed turn are left out", async () => {
  const script = [raw(chunk({ content: "Let me look." }), PARSE_ERROR), { text: "{}" }];
  const { gateway } = await startWithTools(script, TOOLS);
  const { response } = await gateway.stream({ text: { format: { type: "json_object" } } });
  expect([answerOf(response), itemsOf(response, "message").length]).toEqual(["{}", 1]);
});
