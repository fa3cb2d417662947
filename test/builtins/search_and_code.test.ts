import OpenAI from "openai-7";
import { expect, test } from "vitest";
import { decodeConfig } from "../../src/domain/config/decode.ts";
import { checkStream } from "../../src/testing/mod.ts";
import { typesOf } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import { imagesIn, resultsIn } from "../support/model.ts";

const USER = { role: "user", content: "hi" };

/** Runs one built-in call through the SDK's own stream reader, which refuses unknown events. */
async function callBuiltin(name, args, serve, request, defaultHeaders) {
  const builtinTools = { [name]: { server: "s", tool: "serve" } };
  const script = [{ calls: [{ name, arguments: args }] }, DONE, DONE];
  const started = await startWithTools(script, { serve }, {
    builtinTools,
    server: { attach: false },
  });
  const client = new OpenAI({
    baseURL: `${started.gateway.url}/v1`,
    apiKey: "none",
    defaultHeaders,
  });
  const events = [];
  for await (const event of client.responses.stream({ model: "m", input: "hi", ...request })) {
    events.push(structuredClone(event));
  }
  const { output } = checkStream(events);

  await started.gateway.stream({ input: [USER, ...output, USER] });
  const own = events.filter(({ item_id }) => item_id === output[0].id);
  return {
    ...started,
    item: output[0],
    phases: typesOf(own).map((type) => type.replace(`response.${output[0].type}`, "")),
  };
}

test.each(["web_search", "web_search_preview", "web_search_preview_2025_03_11"])(
  "%s reports its query and sources",
  async (type) => {
    const found =
      "1. [Otters](https://a.example/otters).\n2. See https://b.example/?q=1, or https://a.example/otters.";
    const request = {
      tools: [{ type, search_context_size: "low" }],
      tool_choice: { type },
      include: ["web_search_call.action.sources"],
    };
    const { item, phases, mcp, model } = await callBuiltin(
      "web_search",
      { query: "otters" },
      () => found,
      request,
    );

    expect(phases).toEqual([".in_progress", ".searching", ".completed"]);
    expect(item).toEqual({
      id: expect.stringMatching(/^ws_/),
      type: "web_search_call",
      status: "completed",
      action: {
        type: "search",
        query: "otters",
        queries: ["otters"],
        sources: ["https://a.example/otters", "https://b.example/?q=1"].map((url) => ({
          type: "url",
          url,
        })),
      },
    });
    expect(mcp.calls[0].args).toEqual({ query: "otters", search_context_size: "low" });
    expect(resultsIn(model.requests[1])).toEqual([found]);
    expect(model.requests[2].messages[1].tool_calls[0].function).toEqual({
      name: "web_search",
      arguments: '{"query":"otters"}',
    });
  },
);

const HIT = {
  file_id: "f1",
  filename: "a.md",
  score: 0.5,
  text: "Otters swim",
  attributes: { year: 2020 },
};
const FILE_SEARCH = { type: "file_search", vector_store_ids: ["vs_1"] };

test.each([
  ["a list of hits", JSON.stringify({ results: [HIT] }), ["file_search_call.results"], [HIT]],
  ["plain text", "Otters swim", ["file_search_call.results"], [{
    file_id: "",
    filename: "",
    score: 0,
    text: "Otters swim",
    attributes: {},
  }]],
  ["results that were not asked for", JSON.stringify([HIT]), [], null],
])("file_search, with %s", async (_, text, include, results) => {
  const { item, phases, mcp } = await callBuiltin(
    "file_search",
    { query: "otters", vector_store_ids: ["vs_other"] },
    () => text,
    { tools: [FILE_SEARCH], include },
  );
  expect(phases).toEqual([".in_progress", ".searching", ".completed"]);
  expect(item).toEqual({
    id: expect.stringMatching(/^fs_/),
    type: "file_search_call",
    status: "completed",
    queries: ["otters"],
    results,
  });
  expect(mcp.calls[0].args.vector_store_ids).toEqual(["vs_1"]);
});

test("code_interpreter gives its logs and plots to the client and the model", async () => {
  const plot = await solid(64, 64).png().toBuffer();
  const serve = () => ({ content: [{ type: "text", text: "4" }, imageBlock(plot)] });
  const { item, phases, model } = await callBuiltin(
    "code_interpreter",
    { code: "print(2+2)" },
    serve,
    {
      tools: [{ type: "code_interpreter", container: { type: "auto" } }],
    },
  );

  expect(phases).toEqual([
    ".in_progress",
    "_code.delta",
    "_code.done",
    ".interpreting",
    ".completed",
  ]);
  expect(item).toEqual({
    id: expect.stringMatching(/^ci_/),
    type: "code_interpreter_call",
    status: "completed",
    code: "print(2+2)",
    container_id: expect.stringMatching(/^cntr_/),
    outputs: [{ type: "logs", logs: "4" }, { type: "image", url: expect.any(String) }],
  });
  expect(Buffer.from(await (await fetch(item.outputs[1].url)).arrayBuffer())).toEqual(plot);
  expect(imagesIn(model.requests[1])).toHaveLength(1);
  expect(resultsIn(model.requests[2])).toEqual(resultsIn(model.requests[1]));
  expect(imagesIn(model.requests[2])).toEqual(imagesIn(model.requests[1]));
});

test.each(["web_search", "file_search", "code_interpreter"])(
  "a failed %s is a failed item, and the model is told",
  async (type) => {
    const { item, phases, model } = await callBuiltin(
      type,
      { q: "x" },
      () => '{"error":"No backend"}',
      {
        tools: [{ type }],
      },
    );
    expect([item.status, phases.includes(".completed")]).toEqual(["failed", false]);
    expect(resultsIn(model.requests[1])[0]).toMatch(/failed[^]*No backend/);
  },
);

test.each([
  [{ web_serch: { server: "s", tool: "t" } }, {}, /builtinTools.web_serch .* 'web_search'/],
  [
    { web_search: { server: "x", tool: "t" } },
    {},
    /builtinTools.web_search.server: 'x' is not in mcpServers/,
  ],
  [
    { web_search: { server: "s", tool: "t" } },
    { requireApproval: "always" },
    /cannot ask for approval/,
  ],
])("a wrong builtinTools entry is refused (%#)", (builtinTools, server, message) => {
  expect(
    decodeConfig({ builtinTools, mcpServers: { s: { command: "x", ...server } } }).left.message,
  ).toMatch(message);
});

const TRACEBACK = '{"stdout":"so far","error":{"name":"NameError"}}';

test.each([
  ['{"mean":4.2,"error":0.03}', {}, "completed"],
  ['{"error":"0.03","n":5}', {}, "completed"],
  [TRACEBACK, {}, "failed"],
  [TRACEBACK, { "user-agent": "Agents/JavaScript 0.20.0" }, "completed"],
])("the model reads all of the code's output %s, with %j", async (text, headers, status) => {
  const { item, model } = await callBuiltin("code_interpreter", { code: "x" }, () => text, {
    tools: [{ type: "code_interpreter" }],
  }, headers);
  expect(item).toMatchObject({ status, outputs: [{ logs: text }] });
  expect(resultsIn(model.requests[1])[0]).toContain(text);
});

test("a builtinTools entry for a tool that the server lacks is logged", async () => {
  const builtinTools = { web_search: { server: "s", tool: "serch" } };
  const { gateway } = await startWithTools([DONE], { search: () => "" }, { builtinTools });
  await gateway.stream({ tools: [{ type: "web_search" }] });
  expect(gateway.logs.join()).toMatch(/builtinTools.web_search.tool.*'serch'/);
});
