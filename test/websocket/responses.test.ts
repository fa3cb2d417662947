import OpenAI6 from "openai";
import OpenAI7 from "openai-7";
import { ResponsesWS as Socket7 } from "openai-7/resources/responses/ws";
import { ResponsesWS as Socket6 } from "openai/resources/responses/ws";
import { describe, expect, onTestFinished, test } from "vitest";
import { checkStream } from "../../src/testing/mod.ts";
import { callTo, CODEX } from "../support/codex.ts";
import { answerOf, functionTool, itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { chunk, raw, refusal, resultsIn, sse, toolNamesIn } from "../support/model.ts";
import { connect, isLast } from "../support/socket.ts";

const contentsOf = ({ messages }) => messages.map(({ content }) => content);
const continuing = ({ id }, input, fields) => ({
  store: false,
  previous_response_id: id,
  input,
  ...fields,
});
const NOT_FOUND = { status: 400, code: "previous_response_not_found" };
const BROKEN = raw(chunk({ content: "Half" }), { error: { message: "It fell over." } });

describe.each([[6, OpenAI6, Socket6], [7, OpenAI7, Socket7]])("openai %s", (_, OpenAI, Socket) => {
  test.each([true, false])("answers a call with store: %s, and sees an error", async (store) => {
    const { gateway, model } = await startWithModel([callTo("add", { a: 1 }), DONE], {
      apiKeys: { ann: "key" },
    });
    const socket = new Socket(new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "key" }));
    onTestFinished(() => socket.close());
    const [events, errors] = [[], []];
    socket.on("event", (event) => events.push(event)).on("error", (error) => errors.push(error));
    const create = async (body) => {
      socket.send({ type: "response.create", model: "m", store, ...body });
      await expect.poll(() => events.some(isLast)).toBe(true);
      return checkStream(events.splice(0));
    };

    const first = await create({ input: "Add.", tools: [functionTool("add")] });
    const output = { type: "function_call_output", call_id: first.output[0].call_id, output: "2" };
    const second = await create({ previous_response_id: first.id, input: [output] });
    expect(second).toMatchObject({ previous_response_id: first.id, store });
    expect(answerOf(second)).toBe("Done.");
    expect(model.requests[1].messages.map(({ role }) => role))
      .toEqual(["user", "assistant", "tool"]);
    expect(model.requests[1]).not.toHaveProperty("type");

    socket.send({ type: "response.create", model: "m", previous_response_id: "resp_none" });
    await expect.poll(() => errors[0]?.error).toMatchObject({
      status: 400,
      error: { code: NOT_FOUND.code },
    });
  });
});

describe("a chain of unstored responses", () => {
  test("keeps what the model saw of a tool, and only this socket knows it", async () => {
    const { gateway, model, mcp } = await startWithTools([calling("word"), DONE, DONE, DONE], {
      word: () => "heron",
    });
    const socket = await connect(gateway);
    const first = await socket.create({ store: false });
    await socket.create(continuing(await socket.create(continuing(first, "two")), "three"));
    const [, before, , last] = model.requests;
    expect(resultsIn(last)).toEqual(["heron"]);
    expect(last.messages.slice(0, 3)).toEqual(before.messages);
    expect(contentsOf(last).slice(3)).toEqual(["Done.", "two", "Done.", "three"]);
    expect(mcp.calls).toHaveLength(1);

    expect(await (await connect(gateway)).refused(continuing(first, "x"))).toMatchObject(NOT_FOUND);
    expect(await gateway.refused(continuing(first, "x"))).toMatchObject(NOT_FOUND);
  });

  test("can follow a stored response, and be followed by one", async () => {
    const { gateway, model } = await startWithModel(() => DONE);
    const socket = await connect(gateway);
    const second = await socket.create(continuing(await gateway.create({ input: "one" }), "two"));
    const third = await socket.create(continuing(second, "three", { store: true }));
    await gateway.create(continuing(third, "four"));
    expect(contentsOf(model.requests[3]))
      .toEqual(["one", "Done.", "two", "Done.", "three", "Done.", "four"]);
  });

  test("carries an approval, whose call runs once however often it is answered", async () => {
    const { gateway, mcp } = await startWithTools([calling("pay"), DONE, DONE, DONE], {
      pay: () => "paid",
    }, { server: { attach: false } });
    const socket = await connect(gateway);
    const tools = [mcpTool("s", { require_approval: "always" })];
    const asked = await socket.create({ store: false, tools });
    const [{ id }] = itemsOf(asked, "mcp_approval_request");
    const yes = [{ type: "mcp_approval_response", approval_request_id: id, approve: true }];
    await socket.create(continuing(asked, yes, { tools }));
    const again = await socket.create(continuing(asked, yes, { tools }));
    expect(itemsOf(again, "mcp_call")).toMatchObject([{ output: "paid" }]);
    await socket.create(continuing(again, "Thanks.", { tools }));
    expect(mcp.calls).toHaveLength(1);
  });

  test.each([["is refused", refusal(400, "No.")], ["breaks off", BROKEN]])(
    "is evicted by a continuation that %s",
    async (_, failure) => {
      const { gateway } = await startWithModel([DONE, failure]);
      const socket = await connect(gateway);
      const first = await socket.create({ store: false });
      socket.send(continuing(first, "two"));
      expect((await socket.take()).at(-1).type).toMatch(/^(error|response.failed)$/);
      expect(await socket.refused(continuing(first, "two"))).toMatchObject(NOT_FOUND);
    },
  );

  test("can fork into another lane, and ends when each lane has begun another", async () => {
    const { gateway, model } = await startWithModel(() => DONE);
    const socket = await connect(gateway);
    const root = await socket.create({ store: false, input: "root" });
    await socket.create(continuing(root, "left"));
    await socket.create(continuing(root, "right", { stream_id: "b" }));
    expect(contentsOf(model.requests[2])).toEqual(["root", "Done.", "right"]);
    await socket.create({ store: false });
    await socket.create({ store: false, stream_id: "b" });
    expect(await socket.refused(continuing(root, "x"))).toMatchObject(NOT_FOUND);
  });

  test.each([
    ["size", { requestSize: "100KiB" }, 2, 60_000],
    ["memory", { inFlight: "400KiB", requestSize: "400KiB", messageSize: "1KiB" }, 3, 60_000],
    ["lanes", {}, 33, 1],
  ])("is evicted by newer ones past the limit on %s", async (_, limits, count, length) => {
    const { gateway } = await startWithModel(() => DONE, { limits });
    const socket = await connect(gateway);
    const made = [];
    for (let i = 0; i < count; i++) {
      made.push(
        await socket.create({ store: false, stream_id: `${i}`, input: "x".repeat(length) }),
      );
    }
    expect(await socket.refused(continuing(made[0], "x"))).toMatchObject(NOT_FOUND);
    expect(answerOf(await socket.create(continuing(made.at(-1), "x")))).toBe("Done.");
  });
});

test.each([[[], []], [[{ role: "user", content: "early" }], ["early"]], ["early", ["early"]]])(
  "generate: false with the input %j calls no model, and can be continued",
  async (input, kept) => {
    const { gateway, model } = await startWithModel([DONE]);
    const socket = await connect(gateway);
    expect(await socket.refused({ generate: false, top_p: 7 })).toMatchObject({ param: "top_p" });
    const warm = await socket.create({ generate: false, input });
    expect(warm).toMatchObject({ status: "completed", output: [], store: false });
    await socket.create(continuing(warm, "late"));
    expect(model.requests).toHaveLength(1);
    expect(JSON.stringify(contentsOf(model.requests[0])).match(/early|late|…/g))
      .toEqual([...kept, "late"]);
  },
);

test("a lane runs its responses in order, while other lanes run concurrently", async () => {
  const finish = latch();
  const slow = (response) =>
    finish.opened.then(() => response.end(sse(chunk({ content: "1" }, "stop"))));
  const script = (body) => contentsOf(body)[0] === "1" ? slow : { text: contentsOf(body)[0] };
  const { gateway, model } = await startWithModel(script);
  const socket = await connect(gateway);
  socket.send({ stream_id: "a", input: "1" });
  socket.send({ stream_id: "a", input: "2" });
  expect(answerOf(await socket.create({ stream_id: "b", input: "3" }))).toBe("3");
  expect(model.requests.flatMap(contentsOf)).not.toContain("2");
  finish.open();
  expect([await socket.response("a"), await socket.response("a")].map(answerOf)).toEqual([
    "1",
    "2",
  ]);
  expect(JSON.stringify(model.requests)).not.toContain("stream_id");
});

test("a failure after a tool has no status, since Codex would retry and repeat the tool", async () => {
  const { gateway } = await startWithTools([calling("pay"), BROKEN], { pay: () => "paid" });
  const socket = await connect(gateway, { headers: CODEX });
  expect((await socket.create()).error.code).toBe("invalid_prompt");
});

test("Codex's compaction is recognised by its message, not by the handshake", async () => {
  const { gateway, model } = await startWithTools(() => DONE, { pay: () => "paid" });
  const kind = (request_kind) => ({ "x-codex-turn-metadata": JSON.stringify({ request_kind }) });
  const socket = await connect(gateway, { headers: { ...CODEX, ...kind("compaction") } });
  await socket.create({ client_metadata: kind("turn") });
  await socket.create({ client_metadata: kind("compaction") });
  expect(model.requests.map((body) => toolNamesIn(body).includes("s__pay"))).toEqual([true, false]);
});

test("each response gets a log line while its socket is still open", async () => {
  const { gateway } = await startWithModel(() => DONE);
  const socket = await connect(gateway);
  for (const { id } of [await socket.create(), await socket.create()]) {
    await expect.poll(() => gateway.logs.find((line) => line.includes(id)))
      .toMatch(/response\.create.*outcome=completed/);
  }
});
