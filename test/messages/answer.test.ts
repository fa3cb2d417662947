// The message that a client gets, and what the model sees when that is sent back.
import { describe, expect, test } from "vitest";
import { pack } from "../../src/http/apis/messages/carried.ts";
import { wordsIn } from "../context/strict_model.ts";
import { typesOf } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { assistant, clientTool, resultsFor, user } from "../support/messages.ts";
import { callChunk, chunk, raw } from "../support/model.ts";
import { text, THINKS, WAYS, withModel } from "./support.ts";

const tools = [clientTool("read")];
const ending = (reason, delta = { content: "So" }) => raw(chunk(delta, reason), "[DONE]");

describe.each(Object.entries(WAYS))("a %s message", (_, ask) => {
  test("names the model as it was asked for, and leaves cached tokens out of its input", async () => {
    const usage = {
      prompt_tokens: 100,
      completion_tokens: 7,
      prompt_tokens_details: { cached_tokens: 60 },
    };
    const { client } = await withModel(
      [raw(chunk({ content: "Hi" }, "stop"), { usage }, "[DONE]")],
      {
        upstream: { aliases: { "claude-opus-5-6": "m" } },
      },
    );
    expect(await ask(client, { model: "claude-opus-5-6" })).toEqual({
      id: expect.any(String),
      type: "message",
      role: "assistant",
      model: "claude-opus-5-6",
      content: [text("Hi")],
      stop_reason: "end_turn",
      stop_sequence: null,
      usage: {
        input_tokens: 40,
        cache_read_input_tokens: 60,
        cache_creation_input_tokens: 0,
        output_tokens: 7,
      },
    });
  });

  test.each([
    ["max_tokens", ending("length")],
    ["refusal", ending("content_filter")],
    ["refusal", ending("stop", { refusal: "So" })],
  ])("stops for %s", async (stop_reason, turn) => {
    const { client } = await withModel([turn]);
    expect(await ask(client)).toMatchObject({ stop_reason, content: [text("So")] });
  });

  test("ends at a stop sequence", async () => {
    const { client } = await withModel([{ text: ["one E", "ND two"] }]);
    expect(await ask(client, { stop_sequences: ["STOP", "END"] }))
      .toMatchObject({
        stop_reason: "stop_sequence",
        stop_sequence: "END",
        content: [text("one ")],
      });
  });

  test.each([
    [{}, [text("Hi")]],
    [THINKS, [{ type: "thinking", thinking: "Let me see." }, text("Hi")]],
    [
      { thinking: { type: "adaptive", display: "summarized" } },
      [{ type: "thinking", thinking: "Let me see." }, text("Hi")],
    ],
    [
      { thinking: { type: "adaptive", display: "omitted" } },
      [{ type: "thinking", thinking: "" }, text("Hi")],
    ],
  ])("shows reasoning as %j asks", async (body, content) => {
    const { client } = await withModel([{ reasoning: ["Let me", " see."], text: "Hi" }]);
    expect((await ask(client, body)).content).toMatchObject(content);
  });

  test.each([
    undefined,
    { type: "adaptive" },
    { type: "adaptive", display: "summarized" },
    { type: "adaptive", display: "omitted" },
  ])("gives the model back its reasoning and its call's id, with thinking %j", async (thinking) => {
    const reasoning_details = [{ type: "reasoning.encrypted", data: "signed" }];
    const { client, model } = await withModel([
      raw(
        chunk({ reasoning: "Hm.", reasoning_details }),
        callChunk({ index: 0, id: "functions.read:0", name: "read", args: "{}" }),
        chunk({}, "tool_calls"),
      ),
      DONE,
    ]);
    const message = await ask(client, { tools, thinking });
    expect(message.content[0].type).toBe(thinking ? "thinking" : "tool_use");
    const messages = [user("hi"), assistant(message), resultsFor(message)];
    await ask(client, { tools, thinking, messages });
    expect(model.requests[1].messages.slice(1)).toMatchObject([
      { reasoning: "Hm.", reasoning_details, tool_calls: [{ id: "functions.read:0" }] },
      { tool_call_id: "functions.read:0", content: "ok" },
    ]);
  });

  test("has whole inputs when calls overlap, or have arguments in their first chunk", async () => {
    const { client } = await withModel([raw(
      callChunk({ index: 0, id: "a", name: "read", args: '{"n":' }),
      callChunk({ index: 1, id: "b", name: "read", args: '{"n":2}' }),
      callChunk({ index: 0, args: "1}" }),
      chunk({}, "tool_calls"),
    )]);
    expect(await ask(client, { tools }))
      .toMatchObject({
        stop_reason: "tool_use",
        content: [{ input: { n: 1 } }, { input: { n: 2 } }],
      });
  });

  test("does not ask for a call that was cut off to be run", async () => {
    const { client } = await withModel([
      raw(callChunk({ index: 0, id: "a", name: "read", args: '{"n":' }), chunk({}, "length")),
    ]);
    expect((await ask(client, { tools })).stop_reason).toBe("max_tokens");
  });

  test("has ids of its own, although the upstream repeats its ids", async () => {
    const { client } = await withModel(() => ({ calls: [{ name: "read", id: "call_0" }] }));
    const [first, second] = [await ask(client, { tools }), await ask(client, { tools })];
    expect(first.id).not.toBe(second.id);
    expect(first.content[0].id).not.toBe(second.content[0].id);
  });
});

test("text and arguments are streamed as they come", async () => {
  const { client } = await withModel([{ reasoning: ["a", "b"], text: ["c", "d"] }]);
  const { events } = await client.stream(THINKS);
  expect(typesOf(events.flatMap(({ delta }) => delta?.type ? delta : [])))
    .toEqual(["thinking_delta", "thinking_delta", "signature_delta", "text_delta", "text_delta"]);
});

test("foreign and damaged signatures do not fail a turn", async () => {
  const { client, model } = await withModel(() => ({ reasoning: "Hm.", text: "Hi" }));
  const { signature } = (await client.create(THINKS)).content[0];
  const sendBack = async (block) => {
    await client.create({
      messages: [user("hi"), assistant({ content: [block, text("Hi")] }), user("So?")],
    });
    return model.requests.at(-1);
  };
  for (const other of ["EqQBCkYI", "", signature.slice(0, -9), undefined]) {
    const body = await sendBack({ type: "thinking", thinking: "Hm.", signature: other });
    expect(body.messages[1]).toMatchObject({ content: "Hi", reasoning_content: "Hm." });
  }
  expect(wordsIn(await sendBack({ type: "redacted_thinking", data: "EqQBCkYI" }))).toBe(
    "hi\nHi\nSo?",
  );
  expect(wordsIn(await sendBack({ type: "redacted_thinking", data: signature.slice(0, -9) })))
    .toContain("could not be restored");
});

test("a block that would take far more memory than its text counts as damaged", async () => {
  const { client, model } = await withModel([DONE]);
  const data = pack({ items: Array(10_000).fill({ summary: [] }) });
  const content = [{ type: "redacted_thinking", data }, text("Hi")];
  await client.create({ messages: [user("hi"), assistant({ content }), user("So?")] });
  expect(wordsIn(model.requests[0])).toContain("could not be restored");
});
