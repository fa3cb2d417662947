import { describe, expect, test } from "vitest";
import { answerOf, itemsOf, startGateway, startWithModel, typesOf } from "../support/gateway.ts";
import { freePort } from "../support/loopback.ts";
import { calling, DONE, startWithTools, thenAnswer } from "../support/mcp.ts";
import { chunk, raw, refusal, sse } from "../support/model.ts";

const TOOLS = { count: () => "1" };

describe.each([true, false])("with stream: %s", (stream) => {
  test("a refusal of the first model call is an HTTP error, even after a listing", async () => {
    const { gateway } = await startWithTools(
      [refusal(400, "Bad role", { code: "bad_role" })],
      TOOLS,
      { server: {} },
    );
    // Once connected, listing is from the cache, and cannot use up the time that the events are held.
    await gateway.refused({ tool_choice: { type: "function", name: "warm_up" } });
    expect(await gateway.refused({ stream })).toMatchObject({
      status: 400,
      code: "bad_role",
      type: "invalid_request_error",
      message: expect.stringContaining("Bad role"),
    });
  });

  test("a rate limit keeps its Retry-After, and is left to the client", async () => {
    const { gateway, model } = await startWithModel(() => ({
      ...refusal(429, "Slow down"),
      headers: { "retry-after": "7" },
    }));
    const error = await gateway.refused({ stream });
    expect([error.status, error.code, error.headers.get("retry-after")]).toEqual([
      429,
      "rate_limit_exceeded",
      "7",
    ]);
    expect(model.requests).toHaveLength(1);
  });

  test("an upstream that is down is named", async () => {
    const gateway = await startGateway({
      upstreams: { gpu: { url: `http://127.0.0.1:${await freePort()}` } },
    });
    expect(await gateway.refused({ stream })).toMatchObject({
      status: 502,
      message: expect.stringMatching(/'gpu'.*ECONNREFUSED/),
    });
  });
});

test.each([
  [
    "OpenRouter's nested cause",
    {
      error: {
        message: "Provider returned error",
        code: 400,
        metadata: { raw: '{"error":{"message":"missing a thought_signature"}}' },
      },
    },
    "upstream_error",
    "Provider returned error: missing a thought_signature",
  ],
  ["a bare string", { error: "model is loading" }, "upstream_error", "model is loading"],
  [
    "a list of validation errors",
    { detail: [{ msg: "Field required", loc: ["body", "x"] }] },
    "upstream_error",
    "Field required: body.x",
  ],
  [
    "llama.cpp's overflow",
    {
      error: {
        code: 400,
        message: "request (9 tokens) exceeds the available context size (8 tokens)",
      },
    },
    "context_length_exceeded",
    "9 tokens",
  ],
  [
    "an echo of the key",
    { error: { message: "Bad key sk-very-secret" } },
    "upstream_error",
    "Bad key <redacted>",
  ],
])("reads %s in an upstream's error", async (_, body, code, message) => {
  const { gateway } = await startWithModel([{ status: 400, body: JSON.stringify(body) }], {
    upstream: { apiKey: "sk-very-secret" },
  });
  expect(await gateway.refused()).toMatchObject({
    code,
    message: expect.stringContaining(message),
  });
  expect(gateway.logs.join()).not.toContain("sk-very-secret");
});

test("a cut connection keeps the text so far, fails the response, and is not retried", async () => {
  const cut = (response) =>
    response.write(sse(chunk({ content: "Half" })), () => response.destroy());
  const { gateway, model } = await startWithModel(() => cut);
  const { response, events } = await gateway.stream();
  expect([response.status, answerOf(response), response.output[0].status]).toEqual([
    "failed",
    "Half",
    "incomplete",
  ]);
  expect(typesOf(events.slice(-2))).toEqual(["error", "response.failed"]);
  expect((await gateway.refused()).status).toBe(502);
  expect(model.requests).toHaveLength(2);
});

test("a connection that closes before any answer is tried once more", async () => {
  const { gateway } = await startWithModel([(response) => response.destroy(), DONE]);
  expect(answerOf(await gateway.create())).toBe("Done.");
});

describe("after a tool has run", () => {
  const failsSecond = (turn) => (body) =>
    thenAnswer(calling("count"))(body) === DONE ? turn : calling("count");
  const CRASH = refusal(500, "Out of memory");

  test("a blocking request fails with a status that no client retries", async () => {
    const { gateway, mcp } = await startWithTools(failsSecond(CRASH), TOOLS);
    expect(await gateway.refused()).toMatchObject({
      status: 424,
      message: expect.stringMatching(/resp_[0-9a-f]{48}.*Out of memory/),
    });
    expect(mcp.calls).toHaveLength(1);
  });

  test.each([
    ["a stream", {}, CRASH, "upstream_error"],
    ["a stream to Codex", { originator: "codex_cli_rs" }, CRASH, "invalid_prompt"],
    [
      "an overflow for Codex",
      { originator: "codex_cli_rs" },
      refusal(400, "Out of memory: maximum context length is 8"),
      "context_length_exceeded",
    ],
  ])("%s keeps the result and ends with the right code", async (_, headers, turn, code) => {
    const { gateway } = await startWithTools(failsSecond(turn), TOOLS);
    const { response } = await gateway.stream({}, headers);
    expect(response.error).toMatchObject({
      code,
      message: expect.stringContaining("Out of memory"),
    });
    expect(itemsOf(response, "mcp_call")).toMatchObject([{ output: "1" }]);
  });

  test.each([
    ["chat", [chunk({ role: "assistant", content: "" }), {
      error: { code: 503, message: "Busy" },
    }]],
    ["responses", [{ type: "response.created" }, {
      type: "response.failed",
      response: { error: { code: 503, message: "Busy" } },
    }]],
  ])("a %s stream that opens with an error is retried like a refusal", async (api, events) => {
    const { gateway, mcp } = await startWithTools([calling("count"), raw(...events), DONE], TOOLS, {
      api,
    });
    expect([answerOf((await gateway.stream()).response), mcp.calls.length]).toEqual(["Done.", 1]);
  });

  test("the gateway waits out a busy upstream itself", async () => {
    const busy = { ...refusal(429, "Busy"), headers: { "retry-after": "0" } };
    const { gateway, mcp } = await startWithTools([calling("count"), busy, busy, DONE], TOOLS);
    expect(answerOf(await gateway.create())).toBe("Done.");
    expect(mcp.calls).toHaveLength(1);
  });
});

test.each([[[]], [[chunk({ content: "a" })]]])(
  "a key echoed inside a stream is removed (%#)",
  async (before) => {
    const turn = raw(...before, { error: { message: "Bad key sk-very-secret" } });
    const { gateway } = await startWithModel([turn], { upstream: { apiKey: "sk-very-secret" } });
    expect((await gateway.stream()).response.error.message).toBe("Bad key <redacted>");
  },
);

test("a key that the upstream's JSON escapes is removed", async () => {
  const turn = { status: 401, body: '{"error":"Bad key very\\/secret"}' };
  const { gateway } = await startWithModel([turn], { upstream: { apiKey: "very/secret" } });
  expect((await gateway.refused()).message).toMatch(/Bad key <redacted>$/);
});
