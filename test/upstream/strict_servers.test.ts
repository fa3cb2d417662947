import { describe, expect, test } from "vitest";
import { functionTool, itemsOf, startGateway, startWithModel } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import {
  callChunk,
  chunk,
  imagesIn,
  raw,
  refusal,
  startModel,
  toolNamesIn,
} from "../support/model.ts";

const USER = { role: "user", content: "hi" };
const rolesIn = ({ messages }) => messages.map(({ role }) => role);
const idsIn = ({ messages }) =>
  messages.flatMap((message) =>
    message.tool_calls?.map(({ id }) => id) ?? message.tool_call_id ?? []
  );
const exchange = (call_id, name = "f") => [
  { type: "function_call", call_id, name, arguments: "{}" },
  { type: "function_call_output", call_id, output: "ok" },
];

test.each([
  ["nested", (message) => ({ error: { message } })],
  ["flat", (message) => ({ object: "error", message, code: 400 })],
])("a refusal inside a stream leads to an adaptation when its error is %s", async (_, errorOf) => {
  const { gateway, model } = await startWithModel((body) =>
    body.stream_options ? raw(errorOf("Unknown field: stream_options")) : DONE
  );
  expect((await gateway.create()).status).toBe("completed");
  expect(model.requests.map((body) => "stream_options" in body)).toEqual([true, false]);
});

describe("call ids", () => {
  test("a server that wants nine characters gets them, the same each time, and its own ids back", async () => {
    const { gateway, model } = await startWithModel((body) =>
      idsIn(body).every((id) => /^[a-zA-Z0-9]{9}$/.test(id))
        ? DONE
        : refusal(400, "Tool call id was call_abc but must be a-z, A-Z, 0-9, with a length of 9.")
    );
    const input = [USER, ...exchange("call_abc"), ...exchange("gSIMJiOkT")];
    await gateway.stream({ input });
    await gateway.stream({ input });
    expect(model.requests).toHaveLength(3);
    expect(idsIn(model.requests[2])).toEqual(idsIn(model.requests[1]));
    expect(idsIn(model.requests[2]).slice(2)).toEqual(["gSIMJiOkT", "gSIMJiOkT"]);
  });

  test("Kimi gets its own ids back, and foreign ones in its format", async () => {
    const { gateway, model } = await startWithTools([{
      calls: [{ name: "s__read", id: "functions.read:3" }],
    }, DONE], { read: () => "ok" });
    await gateway.stream({ model: "Kimi-K2", input: [USER, ...exchange("call_abc")] });
    expect(idsIn(model.requests[1])).toEqual([
      "functions.f:0",
      "functions.f:0",
      "functions.read:3",
      "functions.read:3",
    ]);
  });

  test("an id that the history repeats goes up as two, each with its own result", async () => {
    const { gateway, model } = await startWithModel([DONE]);
    await gateway.stream({ input: [USER, ...exchange("call_0"), ...exchange("call_0")] });
    const [a, b, c, d] = idsIn(model.requests[0]);
    expect([a, b, c === d, c === a]).toEqual(["call_0", "call_0", true, false]);
  });
});

test("MCP names that upstreams refuse get stable, distinct aliases", async () => {
  const names = ["docs.find", "docs_find", "x".repeat(70), `${"x".repeat(70)}y`, "own"];
  const tools = Object.fromEntries(names.map((name) => [name, () => name]));
  const aliases = (body) => toolNamesIn(body).slice(1, 1 + names.length);
  const { gateway, model } = await startWithTools(
    (body, position) => position % 2 ? DONE : { calls: aliases(body).map((name) => ({ name })) },
    tools,
  );
  const request = { tools: [functionTool("s__own")] };
  const { response } = await gateway.stream(request);
  await gateway.stream(request);

  expect(itemsOf(response, "mcp_call").map(({ name, output }) => [name, output])).toEqual(
    names.map((name) => [name, name]),
  );
  for (const alias of aliases(model.requests[0])) expect(alias).toMatch(/^[\w-]{1,64}$/);
  expect(aliases(model.requests[2])).toEqual(aliases(model.requests[0]));
});

describe("tool schemas", () => {
  const schemaIn = (body, position = 0) => body.tools[position].function.parameters;

  test("get the missing properties and items at any depth, in the upstream's copy only", async () => {
    const inputSchema = {
      type: "object",
      properties: {
        list: { type: "array" },
        either: { anyOf: [{ type: "object", default: { type: "array" } }] },
      },
    };
    const { gateway, model } = await startWithTools([DONE], {
      bare: () => "",
      deep: { inputSchema },
    });
    const { response } = await gateway.stream();
    expect(schemaIn(model.requests[0])).toEqual({ type: "object", properties: {} });
    expect(schemaIn(model.requests[0], 1).properties).toEqual({
      list: { type: "array", items: {} },
      either: { anyOf: [{ type: "object", default: { type: "array" }, properties: {} }] },
    });
    expect(response.output[0].tools.map(({ input_schema }) => input_schema)).toEqual([{
      type: "object",
    }, inputSchema]);
  });

  const awkward = {
    type: "object",
    properties: {
      pattern: { type: "string", pattern: "[a-z]+" },
      any: true,
      lost: { $ref: "#/$defs/gone" },
      kept: { $ref: "#/$defs/here" },
    },
    $defs: { here: { type: "string" } },
  };
  const RELAXED = {
    pattern: { type: "string" },
    any: {},
    lost: {},
    kept: { $ref: "#/$defs/here" },
  };
  const NO_GRAMMAR = refusal(400, "Unable to generate parser: JSON schema conversion failed");

  test("are relaxed for a server that cannot compile them, from then on", async () => {
    const { gateway, model } = await startWithModel([NO_GRAMMAR, DONE, DONE]);
    await gateway.stream({ tools: [functionTool("f", awkward)] });
    await gateway.stream({ tools: [functionTool("f", awkward)] });
    expect(model.requests.map((body) => schemaIn(body).properties)).toEqual([
      awkward.properties,
      RELAXED,
      RELAXED,
    ]);
  });

  test("llama.cpp is recognised, and gets relaxed schemas and a choice that it obeys", async () => {
    const { gateway, model } = await startWithModel([DONE], {
      models: [{ id: "m", owned_by: "llamacpp" }],
    });
    await gateway.stream({
      tools: [functionTool("g"), functionTool("f", awkward)],
      tool_choice: { type: "function", name: "f" },
    });
    expect([toolNamesIn(model.requests[0]), model.requests[0].tool_choice]).toEqual([
      ["f"],
      "required",
    ]);
    expect(schemaIn(model.requests[0]).properties).toEqual(RELAXED);
  });

  test("the tool is named if the server still refuses", async () => {
    const { gateway } = await startWithModel((body) =>
      toolNamesIn(body).includes("d") ? NO_GRAMMAR : DONE
    );
    const error = await gateway.refused({
      tools: [..."abcdefg"].map((name) => functionTool(name)),
    });
    expect(error).toMatchObject({
      status: 400,
      message: expect.stringMatching(/tool 'd'.*conversion failed/),
    });
  });
});

describe("chat templates", () => {
  test("get one system message, with later ones as user text in place", async () => {
    const { gateway, model } = await startWithModel([DONE]);
    const said = (role, content) => ({ role, content });
    await gateway.stream({
      instructions: "I",
      input: [
        said("developer", "A"),
        said("system", "B"),
        said("user", "1"),
        said("user", "2"),
        said("assistant", "3"),
        said("assistant", "4"),
        said("developer", "C"),
        said("user", "5"),
      ],
    });
    expect(model.requests[0].messages).toEqual([
      said("system", "I\n\nA\n\nB"),
      said("user", "1\n\n2"),
      said("assistant", "3\n\n4"),
      said("user", "C\n\n5"),
    ]);
  });

  const withPicture = async (script) => {
    const png = await solid(64, 64).png().toBuffer();
    return {
      png,
      ...await startWithTools(script, {
        shot: () => ({ content: [imageBlock(png)] }),
        text: () => "words",
      }),
    };
  };

  test("get text-only tool messages, then one user message with the images", async () => {
    const { gateway, model, png } = await withPicture([calling("shot", "text"), DONE]);
    await gateway.stream();
    const sent = model.requests[1];
    expect(rolesIn(sent)).toEqual(["user", "assistant", "tool", "tool", "user"]);
    expect(sent.messages.slice(2, 4).map(({ content }) => content)).toEqual([
      expect.stringContaining("next user message"),
      "words",
    ]);
    expect(imagesIn(sent)).toEqual([`data:image/png;base64,${png.toString("base64")}`]);
  });

  test("get an assistant turn between a tool and a user where they demand one", async () => {
    const { gateway, model } = await withPicture((body, position) =>
      rolesIn(body).join().includes("tool,user")
        ? refusal(400, "Unexpected role 'user' after role 'tool'")
        : position === 0
        ? calling("shot")
        : DONE
    );
    expect((await gateway.stream()).response.status).toBe("completed");
    expect(rolesIn(model.requests.at(-1))).toEqual([
      "user",
      "assistant",
      "tool",
      "assistant",
      "user",
    ]);
  });

  test("get a result for a call that the client never answered", async () => {
    const { gateway, model } = await startWithModel([DONE]);
    await gateway.stream({ input: [USER, exchange("c")[0], USER] });
    expect(rolesIn(model.requests[0])).toEqual(["user", "assistant", "tool", "user"]);
  });
});

test.each([
  [
    "max_tokens",
    "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
  ],
  ["stream_options", "Unrecognized request argument supplied: stream_options"],
])("a server that refuses %s is sent it once", async (field, message) => {
  const { gateway, model } = await startWithModel((body) =>
    field in body ? refusal(400, message) : DONE
  );
  await gateway.stream({ max_output_tokens: 50 });
  await gateway.stream({ max_output_tokens: 50 });
  expect(model.requests.map((body) => body.max_tokens ?? body.max_completion_tokens)).toEqual([
    50,
    50,
    50,
  ]);
});

describe("reasoning", () => {
  const assistantIn = ({ messages }) => messages.find(({ role }) => role === "assistant");
  const thenCall = (name, ...deltas) =>
    raw(
      ...deltas.map((delta) => chunk(delta)),
      callChunk({ index: 0, id: "c", name, args: "{}" }),
      chunk({}, "tool_calls"),
    );
  const DETAILS = [{ type: "reasoning.text", index: 0, text: "Hmm", signature: "sig" }, {
    type: "reasoning.encrypted",
    data: "blob",
  }];
  const THINKING = { type: "thinking", thinking: [{ type: "text", text: "Hmm" }] };

  const cases = [
    ["reasoning_content", [{ reasoning_content: "Hmm" }], { reasoning_content: "Hmm" }],
    ["reasoning", [{ reasoning: "Hmm" }], { reasoning: "Hmm" }],
    ["both names", [{ reasoning: "Hmm", reasoning_content: "Hmm" }], { reasoning: "Hmm" }],
    ["a content part", [{ content: [THINKING] }], { content: [THINKING] }],
    ["signed blocks", [
      { reasoning: "Hm", reasoning_details: [{ ...DETAILS[0], text: "Hm", signature: "" }] },
      { reasoning: "m", reasoning_details: [{ ...DETAILS[0], text: "m" }, DETAILS[1]] },
    ], { reasoning: "Hmm", reasoning_details: DETAILS }],
  ];

  test.each(cases)(
    "sent as %s goes back that way with the call, in the next round and the next turn",
    async (_, deltas, fields) => {
      const { gateway, model } = await startWithTools([
        thenCall("s__look", ...deltas),
        DONE,
        thenCall("f", ...deltas),
        DONE,
      ], { look: () => "ok" });
      await gateway.stream();
      const tools = [functionTool("f")];
      const { response } = await gateway.stream({ tools });
      await gateway.stream({ tools, input: [USER, ...response.output, exchange("c")[1]] });

      expect(itemsOf(response, "reasoning")[0].content[0].text).toBe("Hmm");
      for (const sent of [model.requests[1], model.requests[3]]) {
        expect(assistantIn(sent)).toEqual({
          role: "assistant",
          content: null,
          tool_calls: [expect.anything()],
          ...fields,
        });
      }
    },
  );

  test("an upstream's encrypted reasoning goes back to it, and to no other upstream or tenant", async () => {
    const thought = {
      type: "reasoning",
      id: "rs_theirs",
      summary: [{ type: "summary_text", text: "Hm" }],
      encrypted_content: "their-blob",
    };
    const first = raw({
      type: "response.completed",
      response: { output: [thought, exchange("c")[0]] },
    });
    const model = await startModel((_, position) => position === 0 ? first : DONE);
    const upstream = (name) => ({ url: model.url, api: "responses", models: [name] });
    const gateway = await startGateway({
      upstreams: { a: upstream("a"), b: upstream("b") },
      apiKeys: { ann: "k1", bob: "k2" },
    });
    const ask = (name, key, input) =>
      gateway.stream({ model: name, input, tools: [functionTool("f")] }, {
        authorization: `Bearer ${key}`,
      });

    const { response, body } = await ask("a", "k1", "hi");
    expect(body).not.toContain("their-blob");
    const input = [USER, ...response.output, exchange("c")[1]];
    for (const [name, key] of [["a", "k1"], ["b", "k1"], ["a", "k2"]]) await ask(name, key, input);
    expect(
      model.requests.slice(1).map((sent) => sent.input.filter(({ type }) => type === "reasoning")),
    ).toEqual([[thought], [], []]);
  });
});

test("half of a surrogate pair never reaches the upstream, which would refuse it on every turn", async () => {
  const half = "cut 😀".slice(0, 5);
  const { gateway, model } = await startWithTools([calling(["get", { half }]), DONE], {
    get: () => `${half} 😀 \\ud83d`,
  });
  const { response } = await gateway.stream({ input: half });
  const [user, assistant, tool] = model.requests[1].messages;
  expect([user.content, assistant.tool_calls[0].function.arguments]).toEqual([
    "cut \uFFFD",
    '{"half":"cut \uFFFD"}',
  ]);
  expect([tool.content, response.output[1].output]).toEqual(Array(2).fill("cut \uFFFD 😀 \\ud83d"));
});

test("the calls of one turn come back together with its reasoning", async () => {
  const turn = {
    reasoning: "Hm",
    calls: [{ name: "s__get" }, { name: "s__get" }, { name: "f", id: "c" }],
  };
  const { gateway, model } = await startWithTools([turn, DONE], { get: () => "got" });
  const tools = [functionTool("f")];
  const { response } = await gateway.stream({ tools });
  await gateway.stream({ tools, input: [USER, ...response.output, exchange("c")[1]] });
  expect(rolesIn(model.requests[1])).toEqual(["user", "assistant", "tool", "tool", "tool"]);
  expect(model.requests[1].messages[1].reasoning_content).toBe("Hm");
});

test("a late round asks for no fewer tokens than the server takes", async () => {
  const tooFew = refusal(
    400,
    "Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, but got 5 instead.",
  );
  const script = [{ ...calling("get"), usage: { input: 1, output: 15 } }, tooFew, DONE];
  const { gateway, model } = await startWithTools(script, { get: () => "got" }, {
    api: "responses",
  });
  await gateway.stream({ max_output_tokens: 20 });
  expect(model.requests.map((body) => body.max_output_tokens)).toEqual([20, 5, 16]);
});
