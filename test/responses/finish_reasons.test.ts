import { describe, expect, test } from "vitest";
import { answerOf, functionTool, itemsOf, startWithModel } from "../support/gateway.ts";
import { DONE, startWithTools } from "../support/mcp.ts";
import { callChunk, chunk, raw, sse } from "../support/model.ts";
import { ending, itemEvents } from "../support/pieces.ts";

const TOOLS = { add: () => "3" };
const HALF = chunk({ content: "The tide is" });
const CALL = callChunk({ index: 0, id: "a", name: "s__add", args: '{"a":1}' });

/** A response's status, with its reason or its error's code. */
const endOf = ({ status, incomplete_details, error }) =>
  [status, incomplete_details?.reason ?? error?.code].filter(Boolean).join(" ");

const LENGTH = "incomplete max_output_tokens";
const FILTER = "incomplete content_filter";
const FAILED = "failed upstream_error";

const endAfter = async (turn, request, api) => {
  const { gateway } = await startWithModel([turn], { api });
  const { response } = await gateway.stream(request);
  expect(answerOf(response)).toBe("The tide is");
  return endOf(response);
};

describe("a Chat upstream", () => {
  test.each([
    ["completed", ["stop", "STOP", "eos", "eos_token", "stop_sequence", "end_turn", "COMPLETE"]],
    ["completed", ["end", "eosFound", "normal"]],
    [LENGTH, ["length", "MAX_TOKENS", "model_length", "model_context_window_exceeded"]],
    [LENGTH, ["pause_turn", "maxPredictedTokensReached"]],
    [FILTER, ["sensitive", "SAFETY", "recitation", "refusal", "guardrail_intervened"]],
    [FILTER, ["content_filter: PROHIBITED_CONTENT", "ERROR_TOXIC"]],
    [FAILED, ["network_error", "insufficient_system_resource", "abort", "repetition", "ERROR"]],
    [FAILED, ["OTHER", "gateway_timeout", { type: "abort" }]],
    ["failed tool_use_failed", ["function_call_filter: MALFORMED_FUNCTION_CALL"]],
    ["incomplete out_of_tea", ["out_of_tea"]],
  ])("ends half an answer as %s after %j", async (expected, reasons) => {
    const { gateway } = await startWithModel(reasons.map((one) => raw(HALF, chunk({}, one))));
    for (const reason of reasons) {
      const { response } = await gateway.stream();
      expect([reason, endOf(response), answerOf(response)])
        .toEqual([reason, expected, "The tide is"]);
    }
  });

  const stop = (fields) => ({ choices: [{ delta: {}, finish_reason: "stop", ...fields }] });
  const minimax = (status_code, status_msg) => ({ base_resp: { status_code, status_msg } });

  test.each([
    ["OpenRouter's own reason", [stop({ native_finish_reason: "network_error" })], FAILED],
    [
      "LiteLLM's own reason",
      [stop({ provider_specific_fields: { native_finish_reason: "MAX_TOKENS" } })],
      LENGTH,
    ],
    ["an unknown reason behind a success", [stop({ native_finish_reason: "fine" })], "completed"],
    ["a failure and then stop", [chunk({}, "network_error"), stop()], FAILED],
    ["stop and then length", [stop(), chunk({}, "length")], LENGTH],
    ["the word null and then stop", [chunk({}, "null"), stop()], "completed"],
    ["MiniMax's error", [{ ...stop(), ...minimax(1024, "internal error") }], FAILED],
    ["MiniMax's success", [{ ...stop(), ...minimax(0, "") }], "completed"],
    ["an error with no wrapper", [{ code: 500, message: "lost" }], FAILED],
    ["a message that is no error", [{ code: 0, message: "ok" }, stop()], "completed"],
  ])("reads %s", async (_, events, expected) => {
    expect(await endAfter(raw(HALF, ...events, "[DONE]"))).toBe(expected);
  });

  test.each(['error: {"message":"lost"}', '{"error":{"message":"lost"}}'])(
    "fails on %s outside any data",
    async (line) => {
      const body = `${sse(HALF)}${line}\n\n${sse("[DONE]")}`;
      expect(await endAfter({ status: 200, body })).toBe(FAILED);
    },
  );

  test("gives the client MiniMax's error from a 200 body", async () => {
    const body = JSON.stringify({ choices: null, ...minimax(1008, "insufficient balance") });
    const { gateway } = await startWithModel(() => ({ status: 200, body }));
    expect((await gateway.refused()).message).toContain("insufficient balance");
  });

  test("gives the client the error that comes with a finish reason", async () => {
    const turn = raw(stop({ finish_reason: "error", error: { code: 402, message: "No credit" } }));
    const { gateway } = await startWithModel(() => turn);
    expect((await gateway.refused()).message).toContain("No credit");
  });

  test("takes a message that repeats the stream only once", async () => {
    const calls = ["a", "b"].map((id) => ({
      id,
      function: { name: "f", arguments: `{"${id}":1}` },
    }));
    const { gateway } = await startWithModel([raw(
      HALF,
      chunk({ tool_calls: calls.map((call, index) => ({ ...call, index })) }, "tool_calls"),
      { choices: [{ message: { content: "The tide is", tool_calls: calls } }] },
    )]);
    const { response } = await gateway.stream({ tools: [functionTool("f")] });
    expect(answerOf(response)).toBe("The tide is");
    expect(itemsOf(response, "function_call").map((call) => call.call_id)).toEqual(["a", "b"]);
  });

  test("fits the prompt and sends it again when the window is full before any output", async () => {
    const full = raw(chunk({ content: "" }, "model_context_window_exceeded"));
    const isLong = (body) => JSON.stringify(body).length > 25_000;
    const { gateway, model } = await startWithModel((body) => isLong(body) ? full : DONE);
    const input = Array.from({ length: 31 }, (_, at) => ({
      role: at % 2 ? "assistant" : "user",
      content: `${at} ${"tide ".repeat(200)}`,
    }));
    expect(answerOf(await gateway.create({ input, truncation: "auto" }))).toBe("Done.");
    expect(isLong(model.requests[0])).toBe(true);
  });

  test("asks again in a later round when a failure comes before any output", async () => {
    const turns = [raw(CALL, chunk({}, "tool_calls")), raw(chunk({}, "network_error")), DONE];
    const { gateway, mcp } = await startWithTools(turns, TOOLS);
    expect(answerOf(await gateway.create())).toBe("Done.");
    expect(mcp.calls).toHaveLength(1);
  });

  test.each(["network_error", "out_of_tea", "sensitive"])("runs no call after %s", async (word) => {
    const own = callChunk({ index: 1, id: "b", name: "f", args: "{}" });
    const { gateway, mcp } = await startWithTools([raw(CALL, own, chunk({}, word)), DONE], TOOLS);
    const { response } = await gateway.stream({ tools: [functionTool("f")] });
    expect(response.output.slice(1).map(({ status }) => status))
      .toEqual(["incomplete", "incomplete"]);
    expect(mcp.calls).toEqual([]);
  });

  test.each([[16, LENGTH, 0], [9, "completed", 1]])(
    "takes tool_calls at %i of 16 tokens for %s",
    async (completion_tokens, expected, runs) => {
      const usage = { choices: [], usage: { prompt_tokens: 5, completion_tokens } };
      const turn = raw(CALL, chunk({}, "tool_calls"), usage, "[DONE]");
      const { gateway, mcp } = await startWithTools([turn, DONE], TOOLS);
      expect(endOf((await gateway.stream({ max_output_tokens: 16 })).response)).toBe(expected);
      expect(mcp.calls).toHaveLength(runs);
    },
  );

  const legacy = { name: "s__add", arguments: '{"a":1}' };
  test.each([
    [
      "streamed",
      raw(
        chunk({ content: "Adding.", function_call: null }),
        chunk({ function_call: { name: "s__add", arguments: '{"a"' } }),
        chunk({ function_call: { arguments: ":1}" } }, "function_call"),
      ),
    ],
    ["whole", {
      status: 200,
      body: JSON.stringify({ choices: [{ message: { function_call: legacy } }] }),
    }],
  ])("runs a call in the older function_call field, %s", async (_, turn) => {
    const { gateway, mcp } = await startWithTools([turn, DONE], TOOLS);
    await gateway.stream();
    expect(mcp.calls.map(({ args }) => args)).toEqual([{ a: 1 }]);
  });
});

describe("a Responses upstream", () => {
  const half = itemEvents(0, { text: "The tide is" });
  const details = (reason) => ({ incomplete_details: { reason } });
  const used = (output_tokens) => ({ incomplete_details: null, usage: { output_tokens } });

  test.each([
    [{ status: "completed", error: null, incomplete_details: null }, "completed"],
    [{ status: "COMPLETED", ...details("") }, "completed"],
    [{ status: "in_progress" }, FAILED],
    [{ status: "cancelled" }, FAILED],
    [{ status: "resting" }, "incomplete resting"],
    [{ status: "completed", error: { message: "lost" } }, FAILED],
    [{ status: "completed", ...details("max_output_tokens") }, LENGTH],
    [{ status: "completed", output: [{ ...half.at(-1).item, status: "incomplete" }] }, LENGTH],
    [{ status: "incomplete", ...details("length") }, LENGTH],
    [{ status: "incomplete", ...details("stop") }, LENGTH],
    [{ status: "incomplete", ...details("SAFETY") }, FILTER],
    [{ status: "incomplete", ...details("network_error") }, FAILED],
    [{ status: "incomplete", ...details("max_messages") }, "incomplete max_messages"],
    [{ status: "completed", ...used(16) }, LENGTH],
    [{ status: "completed", ...used(15) }, "completed"],
  ])("ends on %j as %s", async (response, expected) => {
    const turn = raw(...half, ending(response));
    expect(await endAfter(turn, { max_output_tokens: 16 }, "responses")).toBe(expected);
  });

  test("runs no call after an unknown status", async () => {
    const turn = raw(
      ...itemEvents(0, { name: "s__add", args: "{}" }),
      ending({ status: "resting" }),
    );
    const { gateway, mcp } = await startWithTools([turn, DONE], TOOLS, { api: "responses" });
    expect(endOf((await gateway.stream()).response)).toBe(FAILED);
    expect(mcp.calls).toEqual([]);
  });
});

test("a call that was written as text fails a turn that ends for an unknown reason", async () => {
  const content = '<tool_call>{"name": "f", "arguments": {}}</tool_call>';
  const turn = raw(HALF, chunk({ content }), chunk({}, "resting"), "[DONE]");
  expect(await endAfter(turn, { tools: [functionTool("f")] })).toBe(FAILED);
});
