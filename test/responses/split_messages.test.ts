import { FastCheck as fc } from "effect";
import OpenAI from "openai";
import { describe, expect, test } from "vitest";
import { user } from "../support/codex.ts";
import { functionTool, scrape, startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { APIS, callChunk, chunk, raw } from "../support/model.ts";
import { inPieces } from "../support/pieces.ts";

const tools = [functionTool("f")];

const ALTERNATING = [
  { reasoning: "Look" },
  { text: '{"tide":' },
  { reasoning: " it" },
  { text: '"lo' },
  { reasoning: " up." },
  { text: 'w"}' },
];

/** Each item as its type and its text. */
const outline = ({ output }) =>
  output.map(({ type, content, arguments: args }) =>
    `${type} ${args ?? content.map(({ text }) => text).join("|")}`
  );

const outlineOf = async (api, pieces, options) => {
  const { gateway } = await startWithModel([inPieces(api, pieces, options)], { api });
  return outline((await gateway.stream({ tools })).response);
};

describe.each(APIS)("over a %s upstream", (api) => {
  test("alternating reasoning and text give one message, and items never overlap", async () => {
    const { gateway } = await startWithModel(() => inPieces(api, ALTERNATING), { api });
    const { response, events } = await gateway.stream();
    expect(outline(response)).toEqual([
      "reasoning Look",
      'message {"tide":"low"}',
      "reasoning  it up.",
    ]);
    const indexes = events.flatMap(({ output_index }) => output_index ?? []);
    expect(indexes).toEqual(indexes.toSorted());
    expect(Object.keys(await scrape(gateway)).join()).toContain("split_message");

    const client = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "none" });
    const format = { type: "json_schema", name: "tide", schema: { type: "object" } };
    const stream = client.responses.stream({ model: "m", input: "hi", text: { format } });
    expect((await stream.finalResponse()).output[1].content[0].text).toBe('{"tide":"low"}');
  });

  test("the message and all of its reasoning go back in one turn", async () => {
    const { gateway, model } = await startWithModel([inPieces(api, ALTERNATING), DONE, DONE], {
      api,
    });
    const { id, output } = await gateway.create();
    await gateway.create({ previous_response_id: id, input: "More." });
    await gateway.create({ input: [user("hi"), ...output, user("More.")] });
    const [, stored, replayed] = model.requests.map((body) => body.messages ?? body.input);
    expect(replayed).toEqual(stored);
    expect(stored.slice(1, -1)).toMatchObject(
      api === "chat" ? [{ content: '{"tide":"low"}', reasoning: "Look it up." }] : [
        { content: [{ text: "Look" }] },
        { content: '{"tide":"low"}' },
        { content: [{ text: " it up." }] },
      ],
    );
  });

  test("repair: false leaves the pieces apart", async () => {
    const upstream = { repair: false };
    const { gateway } = await startWithModel([inPieces(api, ALTERNATING)], { api, upstream });
    expect((await gateway.stream()).response.output).toHaveLength(6);
  });

  test("a sentence that a call interrupts goes on in its message", async () => {
    const pieces = [{ text: "Let me " }, { name: "f", args: '{"a":1}' }, { text: "check." }];
    expect(await outlineOf(api, pieces))
      .toEqual(["message Let me check.", 'function_call {"a":1}']);
  });

  test("a message that ends its sentence is done before the call begins", async () => {
    const turn = inPieces(api, [{ text: "Let me check:" }, { name: "f", args: "{}" }]);
    const { gateway } = await startWithModel([turn], { api });
    const { events } = await gateway.stream({ tools });
    const indexes = events.flatMap(({ output_index }) => output_index ?? []);
    expect(indexes).toEqual(indexes.toSorted());
  });

  test("a message that is cut off in its reasoning is incomplete, and nothing is lost", async () => {
    const turn = inPieces(api, ALTERNATING.slice(0, -1), { isCutOff: true });
    const { gateway } = await startWithModel([turn], { api });
    const { response } = await gateway.stream();
    expect(outline(response).slice(1)).toEqual(['message {"tide":"lo', "reasoning  it up."]);
    expect(response.output[1].status).toBe("incomplete");
  });

  test("any mix of pieces keeps each kind's text whole and in order", async () => {
    let turn;
    const { gateway } = await startWithModel(() => turn, { api });
    const word = fc.constantFrom("a", "b ", "c.", "é:");
    const piece = fc.oneof(
      fc.record({ text: word }),
      fc.record({ reasoning: word }),
      fc.nat().map((n) => ({ name: "f", args: `{"n":${n}}` })),
    );
    const keepsAll = async (some) => {
      const pieces = [...some, { text: "End" }];
      turn = inPieces(api, pieces);
      const items = outline((await gateway.stream({ tools })).response);
      const kinds = { text: "message ", reasoning: "reasoning ", args: "function_call " };
      for (const [kind, type] of Object.entries(kinds)) {
        const texts = items.filter((item) => item.startsWith(type));
        expect(texts.map((item) => item.slice(type.length)).join(""))
          .toBe(pieces.map((one) => one[kind] ?? "").join(""));
      }
    };
    await fc.assert(fc.asyncProperty(fc.array(piece, { maxLength: 12 }), keepsAll), {
      seed: 1,
      numRuns: 60,
    });
  });
});

describe("over a Chat upstream", () => {
  test("whole sentences around reasoning are one message", async () => {
    expect(await outlineOf("chat", [{ text: "Low." }, { reasoning: "Hm" }, { text: " Go." }]))
      .toEqual(["message Low. Go.", "reasoning Hm"]);
  });

  test("white space amid the reasoning does not hold the reasoning back", async () => {
    const pieces = [{ text: "\n" }, { reasoning: "A" }, { text: " " }, { reasoning: "B" }];
    expect(await outlineOf("chat", [...pieces, { text: "Low." }]))
      .toEqual(["reasoning AB", "message \n Low."]);
  });

  test("white space between calls makes no message", async () => {
    const call = { name: "f", args: "{}" };
    expect(await outlineOf("chat", [call, { text: "\n" }, call, { text: "\n" }]))
      .toEqual(["function_call {}", "function_call {}"]);
  });

  test("text between the pieces of a call is one message", async () => {
    const { gateway } = await startWithModel([raw(
      callChunk({ index: 0, name: "f", args: '{"a"' }),
      chunk({ content: "One " }),
      callChunk({ index: 0, args: ":1}" }),
      chunk({ content: "moment." }, "tool_calls"),
    )]);
    expect(outline((await gateway.stream({ tools })).response))
      .toEqual(['function_call {"a":1}', "message One moment."]);
  });
});

test.each([
  ["have ended their sentences", [{ text: "I see." }, { reasoning: "Hm" }, { text: "Low" }]],
  ["have phases", [
    { text: "I see", fields: { phase: "commentary" } },
    { reasoning: "Hm" },
    { text: "Low", fields: { phase: "final_answer" } },
  ]],
  ["stand around signed reasoning", [
    { text: "I see" },
    { reasoning: "Hm", fields: { encrypted_content: "x" } },
    { text: "Low" },
  ]],
])("a Responses upstream's messages stay apart when they %s", async (_, pieces) => {
  expect(await outlineOf("responses", pieces))
    .toEqual([`message ${pieces[0].text}`, "reasoning Hm", "message Low"]);
});
