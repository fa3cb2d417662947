// What a Messages request becomes upstream.
import { describe, expect, test } from "vitest";
import { flawIn, turnsIn, wordsIn } from "../context/strict_model.ts";
import { functionTool } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { DONE } from "../support/mcp.ts";
import { assistant, clientTool, resultsFor, textOfMessage, user } from "../support/messages.ts";
import { APIS, imagesIn, refusal, resultsIn, toolNamesIn } from "../support/model.ts";
import { pdfOf } from "../support/pdfs.ts";
import { base64Source, text, THINKS, withModel } from "./support.ts";

const CACHED = { cache_control: { type: "ephemeral" } };
const CALL = { content: [{ type: "tool_use", id: "toolu_1", name: "read", input: {} }] };
const afterCall = (...args) => [user("hi"), assistant(CALL), resultsFor(CALL, ...args)];
const image = async () => ({
  type: "image",
  source: base64Source("image/png", await solid(64, 48).png().toBuffer()),
});

/** The upstream's request for each of these. */
async function sent(bodies, config) {
  const { client, model } = await withModel(() => DONE, config);
  for (const body of bodies) await client.stream(body);
  return model.requests;
}

describe.each(APIS)("to a %s upstream", (api) => {
  test("a conversation gives the same requests as through Responses", async () => {
    const first = { reasoning: "Hm.", text: "Looking.", calls: [{ name: "read", id: "c.1" }] };
    const script = (_, position) => position % 2 === 0 ? first : DONE;
    const { client, gateway, model } = await withModel(script, { api });
    const request = {
      system: "Be brief.",
      tools: [clientTool("read")],
      temperature: 0.5,
      top_k: 3,
    };
    const message = await client.create({ ...request, ...THINKS });
    const messages = [user("hi"), assistant(message), resultsFor(message)];
    await client.create({ ...request, ...THINKS, messages });

    const same = {
      instructions: "Be brief.",
      tools: [functionTool("read")],
      temperature: 0.5,
      top_k: 3,
      max_output_tokens: 1000,
      store: false,
    };
    const { output } = await gateway.create(same);
    const result = { type: "function_call_output", call_id: "c.1", output: "ok" };
    await gateway.create({ ...same, input: [user("hi"), ...output, result] });
    expect(model.requests.slice(0, 2)).toEqual(model.requests.slice(2));
  });

  test("a later system message stays in its place, as text that any template takes", async () => {
    const opening = [user("hi"), { role: "system", content: "It is Monday." }];
    const later = [...opening, assistant({ content: "Hello." }), user("So?")];
    const [first, second] = await sent([
      { system: "Be brief.", messages: opening },
      {
        system: "Be brief.",
        messages: [...later, { role: "system", content: [text("Tuesday.")] }],
      },
    ], { api });
    expect(flawIn(second)).toBeUndefined();
    expect(turnsIn(second).slice(0, 2)).toEqual(turnsIn(first));
    expect(turnsIn(first)[0].text).toBe("Be brief.");
    expect(turnsIn(first)[1].text).toMatch(/^hi\s+It is Monday\.$/);
    expect(turnsIn(second)[3].text).toMatch(/^So\?\s+Tuesday\.$/);
  });

  test("the billing line, cache marks and the form of content change nothing", async () => {
    const billing = "x-anthropic-billing-header: cc_version=2.1.358.79a; cc_entrypoint=sdk-cli;";
    const [plain, ...others] = await sent([
      { system: "Be brief.", tools: [clientTool("read")], messages: afterCall("ok") },
      { system: `${billing}\nBe brief.`, tools: [clientTool("read")], messages: afterCall("ok") },
      {
        ...CACHED,
        metadata: { user_id: "a session" },
        context_management: { edits: [{ type: "clear_thinking_20251015", keep: "all" }] },
        system: [text(billing), text("Be brief.", CACHED)],
        tools: [clientTool("read", CACHED)],
        messages: [user([text("hi", CACHED)]), ...afterCall([text("ok")], CACHED).slice(1)],
      },
    ], { api });
    expect(others).toEqual([plain, plain]);
  });

  test.each(["message", "result"])(
    "images, documents and search results in a %s",
    async (place) => {
      const picture = await image();
      const blocks = [
        picture,
        { type: "document", source: base64Source("application/pdf", pdfOf(["A heron."])) },
        { type: "document", source: { type: "text", data: "An égret." }, context: "From a diary." },
        {
          type: "document",
          source: { type: "content", content: [text("A crane.")] },
          title: "Log",
        },
        {
          type: "search_result",
          source: "https://a.example",
          title: "Ibis",
          content: [text("Red.")],
        },
      ];
      const messages = place === "message" ? [user(blocks)] : afterCall(blocks);
      const [body] = await sent([{ messages }], { api });
      expect(imagesIn(body)).toEqual([`data:image/png;base64,${picture.source.data}`]);
      expect(wordsIn(body)).toMatch(
        /A heron.*diary.*An égret.*Log.*A crane.*Ibis.*a\.example.*Red/s,
      );
      expect(wordsIn(body)).not.toContain(picture.source.data.slice(0, 40));
    },
  );
});

test("a failed result says so, and a block that cannot be read does not fail the turn", async () => {
  const [failed, odd] = await sent([
    { messages: afterCall("No such file.", { is_error: true }) },
    { messages: afterCall([text("ok"), { type: "browser_state" }]) },
  ]);
  expect(resultsIn(failed)).toEqual(["[The tool call failed.]\nNo such file."]);
  expect(resultsIn(odd)).toEqual(["ok\n[A 'browser_state' block is left out here.]"]);
});

test("a system message is cleared by the next user message if it asks to be", async () => {
  const once = { role: "system", content: "Whisper.", clear_at: "next_user_message" };
  const [first, second] = await sent([
    { messages: [user("hi"), once] },
    { messages: [user("hi"), once, assistant({ content: "Hello." }), user("So?")] },
  ]);
  expect([first, second].map((body) => wordsIn(body).includes("Whisper."))).toEqual([true, false]);
});

test("the model is asked to go on from a prefill, which the answer does not repeat", async () => {
  const { client, model } = await withModel([{ text: " blue." }]);
  const messages = [user("Colour?"), assistant({ content: "It is" })];
  expect(textOfMessage(await client.create({ messages }))).toBe(" blue.");
  expect(wordsIn(model.requests[0])).toMatch(/^Colour\?\nIt is\n\[Go on from where/);
});

test.each([
  [{}, undefined],
  [THINKS, undefined],
  [{ thinking: { type: "between_tools" } }, undefined],
  [{ thinking: { type: "disabled" }, output_config: { effort: "high" } }, "none"],
  [{ thinking: { type: "enabled", budget_tokens: 1024 } }, "low"],
  [{ thinking: { type: "enabled", budget_tokens: 10_000 } }, "medium"],
  [{ thinking: { type: "enabled", budget_tokens: 31_999 } }, "high"],
  [{ thinking: { type: "enabled", budget_tokens: 1024 }, output_config: { effort: "max" } }, "max"],
  [{ messages: [user("hi"), { role: "system", output_config: { effort: "low" } }] }, "low"],
])("%j asks for the effort %s", async (body, effort) => {
  expect((await sent([body]))[0].reasoning_effort).toBe(effort);
});

test("an effort that the template refuses is changed", async () => {
  const refused = refusal(
    500,
    "Unexpected reasoning effort high. Supported types are xhigh (default), medium, and low.",
  );
  const { client } = await withModel((body) => body.reasoning_effort === "high" ? refused : DONE);
  expect(textOfMessage(await client.create({ output_config: { effort: "high" } }))).toBe("Done.");
});

test("a huge maxLength does not stop a server that builds a grammar", async () => {
  const refused = refusal(400, "Failed to initialize samplers: failed to parse grammar");
  const { client } = await withModel((body) =>
    /524288/.test(JSON.stringify(body)) ? refused : DONE
  );
  const input_schema = {
    type: "object",
    properties: { a: { type: "string", maxLength: 524_288 } },
  };
  const message = await client.create({ tools: [{ name: "run", input_schema }] });
  expect(textOfMessage(message)).toBe("Done.");
});

test("a format, in either of its fields, is enforced", async () => {
  const format = { type: "json_schema", schema: { type: "object" } };
  for (const body of await sent([{ output_config: { format } }, { output_format: format }])) {
    expect(body.response_format.json_schema).toMatchObject({ schema: format.schema, strict: true });
  }
});

test.each([
  [{ type: "auto" }, { tool_choice: "auto" }],
  [{ type: "any" }, { tool_choice: "required" }],
  [{ type: "tool", name: "read" }, { tool_choice: { function: { name: "read" } } }],
  [{ type: "auto", disable_parallel_tool_use: true }, { parallel_tool_calls: false }],
])("the tool_choice %j", async (tool_choice, expected) => {
  const { client, model } = await withModel([{ calls: [{ name: "read" }] }]);
  await client.create({ tools: [clientTool("read")], tool_choice });
  expect(model.requests[0]).toMatchObject(expected);
});

test("a deferred tool is hidden until a reference names it, and then goes last", async () => {
  const deferred = (name) => clientTool(name, { defer_loading: true });
  const tools = [deferred("fetch"), deferred("placeholder"), clientTool("read")];
  const [before, after] = await sent([
    { tools },
    { tools, messages: afterCall([{ type: "tool_reference", tool_name: "fetch" }]) },
  ]);
  expect([before, after].map(toolNamesIn)).toEqual([["read"], ["read", "fetch"]]);
  expect(resultsIn(after)).toEqual(["[You can now call the tool fetch.]"]);
});

test("a system message adds and removes tools", async () => {
  const content = [
    { type: "tool_removal", tool: { type: "tool_reference", name: "read" } },
    { type: "tool_addition", tool: { type: "tool_reference", name: "fetch" } },
    { type: "tool_addition", tool: { type: "tool_definition", definition: clientTool("write") } },
  ];
  const tools = [clientTool("read"), clientTool("fetch", { defer_loading: true })];
  const [body] = await sent([{ tools, messages: [user("hi"), { role: "system", content }] }]);
  expect(toolNamesIn(body)).toEqual(["fetch", "write"]);
});

test("a tool's examples join its description", async () => {
  const tool = clientTool("read", { description: "Reads.", input_examples: [{ path: "a" }] });
  const [{ tools }] = await sent([{ tools: [tool] }]);
  expect(tools[0].function.description).toBe('Reads.\nExamples of its input:\n{"path":"a"}');
});

test("a large integer keeps its digits in both directions", async () => {
  const args = '{"id":12345678901234567891}';
  const { client, model } = await withModel([{ calls: [{ name: "read", arguments: args }] }, DONE]);
  const body = JSON.stringify({
    model: "m",
    max_tokens: 9,
    tools: [clientTool("read")],
    messages: afterCall("ok"),
  }).replace('"input":{}', `"input":${args}`);
  expect(await (await client.post(body)).text()).toContain(`"input":${args}`);
  expect(turnsIn(model.requests[0])[1].calls[0].arguments).toBe(args);
});

test("count_tokens counts the system prompt, tools and images, and calls no model", async () => {
  const { client, model } = await withModel([]);
  const long = "Say it in few words. ".repeat(100);
  const bare = await client.count();
  expect(bare).toBeGreaterThan(0);
  expect(await client.count({ system: long })).toBeGreaterThan(bare + 300);
  expect(await client.count({ tools: [clientTool("a", { description: long })] }))
    .toBeGreaterThan(bare + 300);
  expect(await client.count({ messages: [user([text("hi"), await image()])] })).toBeGreaterThan(
    bare,
  );
  expect(await Promise.all(Array.from({ length: 24 }, () => client.count())))
    .toEqual(Array(24).fill(bare));
  expect(model.requests).toEqual([]);
});
