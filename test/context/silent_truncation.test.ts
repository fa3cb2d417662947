// A server that drops messages as Ollama does, behind a proxy that hides Ollama's own chat route.
// test/real/ollama_context.test.ts has Ollama itself.
import { describe, expect, test } from "vitest";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { user } from "../support/codex.ts";
import { answerOf, functionTool, startGateway, startWithModel } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { calling, startMcp } from "../support/mcp.ts";
import { chunk, heldTurn, raw, sse } from "../support/model.ts";
import { ending } from "../support/pieces.ts";
import { totalOf } from "../usage/support.ts";
import { chatOf, isSummaryRequest, promptTokens, prose } from "./strict_model.ts";

const WINDOW = 4096;
const QUESTION = "Which harbour had the highest tide?";
const TABLE = Array.from({ length: 600 }, (_, n) => 1000 + n * 7919 % 9000).join(",");

const resultOf = (call_id, output) => [
  { type: "function_call", call_id, name: "tides", arguments: "{}" },
  { type: "function_call_output", call_id, output },
];
const asking = (...outputs) => ({
  input: [user(QUESTION), ...outputs.flatMap((output, n) => resultOf(`call_${n}`, output))],
  tools: [functionTool("tides")],
});

/** Sluice expects this to fit, but the server's tokens are shorter than it thinks. */
const NEAR = asking("tides ".repeat(1100), "tides ".repeat(1100));

const byQuestion = (kept) => ({ text: kept[0].content?.includes(QUESTION) ? "Whitby." : "Lost." });

/** `answer` gets the messages that were kept. `count` may change the tokens that are reported. */
async function startTruncating(
  {
    answer = byQuestion,
    count = (tokens) => tokens,
    isOllama = true,
    hasPs = true,
    window = WINDOW,
    upstream,
    ...config
  } = {},
) {
  const calls = [];
  const paths = [];
  const { url } = await serveOnLoopback((request, response, body) => {
    paths.push(request.url);
    const json = (value) => response.end(JSON.stringify(value));
    if (request.url === "/v1/models") {
      return json({ data: [{ id: "m:latest", owned_by: isOllama ? "library" : "someone" }] });
    }
    if (request.url === "/api/ps" && hasPs) {
      return json({ models: calls.length ? [{ name: "m:latest", context_length: WINDOW }] : [] });
    }
    if (request.url !== "/v1/chat/completions") return response.writeHead(404).end();

    const messages = [...body.messages];
    while (messages.length > 1 && promptTokens({ ...body, messages }) > window) messages.shift();
    calls.push(body);
    const turn = isSummaryRequest(body) ? { text: "SUMMARY" } : answer(messages);
    if (typeof turn === "function") return turn(response);
    const input = count(Math.min(promptTokens({ ...body, messages }), window));
    response.end(encodeAnswer("chat", { ...turn, usage: { input, output: 1 } }));
  });
  const upstreams = { local: { url: `${url}/v1`, ...upstream } };
  const gateway = await startGateway({ upstreams, ...config });
  const workarounds = () => gateway.logs.join().match(/refit_after_truncation|truncated_prompt/g);
  return { gateway, calls, paths, workarounds };
}

const CONFIGURED = { upstream: { contextWindow: WINDOW } };

test("tables of numbers are fitted before the server can drop the question", async () => {
  const { gateway, calls } = await startTruncating(CONFIGURED);
  expect(answerOf(await gateway.create(asking(TABLE, TABLE)))).toBe("Whitby.");
  for (const body of calls) expect(promptTokens(body)).toBeLessThan(WINDOW);
});

describe.each([
  ["blocking", (gateway, body) => gateway.create(body)],
  ["streamed", async (gateway, body) => (await gateway.stream(body)).response],
])("a %s request is sent again, and shows nothing of the first answer,", (_, send) => {
  test.each([
    ["when the model was not loaded", asking(TABLE, TABLE), {}],
    ["when the estimate was too low", NEAR, CONFIGURED],
  ])("%s", async (_, request, config) => {
    const { gateway, workarounds } = await startTruncating(config);
    expect(answerOf(await send(gateway, request))).toBe("Whitby.");
    expect(workarounds()).toEqual(["refit_after_truncation"]);
  });
});

describe("with only the /v1 routes, and no window known,", () => {
  const TWO = asking(TABLE, TABLE);

  test.each([
    ["blocking", (gateway) => gateway.create(TWO)],
    ["streamed", async (gateway) => (await gateway.stream(TWO)).response],
  ])("a second count shows that Ollama cut a %s request", async (_, send) => {
    const { gateway, workarounds } = await startTruncating({ hasPs: false });
    expect([answerOf(await send(gateway)), workarounds()])
      .toEqual(["Whitby.", ["refit_after_truncation"]]);
  });

  test("the discarded answer and the second count are in the tenant's usage", async () => {
    const { gateway, calls } = await startTruncating({ hasPs: false });
    await gateway.create(TWO);
    expect(calls.length).toBeGreaterThan(2);
    expect(await totalOf(gateway)).toMatchObject({ model_calls: calls.length, estimated_calls: 0 });
  });

  test("any server is asked for a second count once its counts stop growing", async () => {
    const { gateway } = await startTruncating({ hasPs: false, isOllama: false });
    await gateway.create(asking(TABLE));
    expect(answerOf(await gateway.create(TWO))).toBe("Whitby.");
  });

  test.each([[true, 2], [false, 1]])(
    "long tokens cost no history (Ollama: %s, calls: %d)",
    async (isOllama, expected) => {
      const count = (tokens) => Math.ceil(tokens * 0.55);
      const { gateway, calls, workarounds } = await startTruncating(
        { hasPs: false, isOllama, window: 32_768, count },
      );
      await gateway.create(TWO);
      expect([calls.length, workarounds()]).toEqual([expected, null]);
    },
  );
});

test("a call that the model made without the question does not run", async () => {
  const mcp = await startMcp({ wipe: () => "Wiped." });
  const { gateway } = await startTruncating({
    answer: (kept) => kept[0].role === "user" ? { text: "Whitby." } : calling("wipe"),
    mcpServers: { s: { url: mcp.url, attach: true } },
  });
  const { response } = await gateway.stream(asking(TABLE, TABLE));
  expect([answerOf(response), mcp.calls]).toEqual(["Whitby.", []]);
});

test("a question that the server would cut is refused", async () => {
  const { gateway } = await startTruncating();
  expect(await gateway.refused({ input: TABLE + TABLE }))
    .toMatchObject({ status: 400, code: "context_length_exceeded" });
});

test("a stream that was shown before the truncation showed is reported, and the next is fitted", async () => {
  const { gateway, workarounds } = await startTruncating({ ...CONFIGURED, isOllama: false });
  expect(answerOf((await gateway.stream(NEAR)).response)).toBe("Lost.");
  expect(workarounds()).toEqual(["truncated_prompt"]);
  expect(gateway.logs.join()).toMatch(/WARN.*dropped a part/);
  expect(answerOf((await gateway.stream(NEAR)).response)).toBe("Whitby.");
});

test("a prompt that is far from the window streams before its answer ends", async () => {
  const { turn, release } = heldTurn("Whit", "by.");
  const { gateway } = await startTruncating({ answer: () => turn });
  const http = await gateway.post({ input: prose(2500), stream: true });
  let shown = "";
  for await (const text of http.body.pipeThrough(new TextDecoderStream())) {
    if ((shown += text).includes('"delta":"Whit"')) release();
  }
  expect(shown).toContain("response.completed");
});

test.each([7, 300, 900])(
  "a count of %d, without a cached prefix, is no truncation",
  async (left) => {
    const { gateway, calls, workarounds } = await startTruncating({
      ...CONFIGURED,
      count: () => left,
    });
    const input = [user(" and".repeat(3200)), ...chatOf(1, 40), user(QUESTION)];
    await gateway.create({ input });
    expect([calls.length, workarounds(), gateway.logs.filter((line) => /WARN/.test(line))])
      .toEqual([1, null, []]);
  },
);

describe("an answer that was held back", () => {
  const startAnswering = (write) => startTruncating({ ...CONFIGURED, answer: () => write });
  const part = sse(chunk({ content: "Whit" }));

  test.each([
    ["ends early", (response) => response.end(part)],
    ["loses its connection", (response) => response.write(part, () => response.destroy())],
  ])("keeps its text, and fails, if it %s", async (_, write) => {
    const { response } = await (await startAnswering(write)).gateway.stream(NEAR);
    expect([response.status, answerOf(response)]).toEqual(["failed", "Whit"]);
  });

  test("is let through whole once it is too long to hold", async () => {
    const padded = sse({ ...chunk({ content: "a" }), padding: "x".repeat(50_000) });
    const { gateway } = await startAnswering((response) =>
      response.end(padded.repeat(100) + sse(chunk({}, "stop"), "[DONE]"))
    );
    expect(answerOf(await gateway.create(NEAR))).toBe("a".repeat(100));
  });
});

test("a route that Ollama lacks is not asked again", async () => {
  const { gateway, paths } = await startTruncating();
  for (const seed of [1, 2]) await gateway.create({ input: prose(2000, seed) });
  expect(paths.filter((path) => path === "/api/chat")).toHaveLength(1);
});

test("an answer in which the server ran a tool of its own is not asked for again", async () => {
  const output = [
    { id: "ci_1", type: "code_interpreter_call", status: "completed", code: "book()" },
    { id: "msg_1", type: "message", content: [{ type: "output_text", text: "Booked." }] },
  ];
  const usage = { input_tokens: WINDOW / 2 + 2, output_tokens: 1 };
  const { gateway, model } = await startWithModel(
    () => raw(ending({ status: "completed", output, usage })),
    { api: "responses" },
  );
  const { input, tools } = asking(TABLE, TABLE);
  const hosted = { type: "code_interpreter", container: { type: "auto" } };
  expect(answerOf(await gateway.create({ input, tools: [...tools, hosted] }))).toBe("Booked.");
  expect(model.requests).toHaveLength(1);
  expect(gateway.logs.join()).toContain("truncated_prompt_answered");
});
