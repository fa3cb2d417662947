import { expect, test } from "vitest";
import { answerOf, functionTool, mcpTool, startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";

const nested = (depth) =>
  `{"model":"m","input":"hi","x":${"[".repeat(depth - 1)}${"]".repeat(depth - 1)}}`;
const part = (fields) => ({ input: [{ role: "user", content: [fields] }] });
const remote = (fields) => ({
  tools: [mcpTool("s", { server_url: "https://tools.example", ...fields })],
});

const CASES = [
  [
    '{"model": "m", "authorization": secret}',
    null,
    "invalid_json",
    /not valid JSON: Unexpected token 's'\.$/,
  ],
  ["", null, "invalid_json", /not valid JSON/],
  ["[]", null, "invalid_type", /must be a JSON object, but it is an array/],
  [nested(129), null, "json_too_deep", /limits.jsonDepth/],
  [{ model: undefined }, "model", "missing_required_parameter", /Missing/],
  [{ model: "other" }, "model", "model_not_found", /'other'.*serve: m/],
  [{ input: 5 }, "input", "invalid_type", /expected a string or an array, but got a number/],
  [{ input: [] }, "input", "missing_required_parameter", /nothing/],
  [{ input: ["hi"] }, "input[0]", "invalid_type", /expected an object/],
  [{ stream: "yes" }, "stream", "invalid_type", /expected a boolean, but got a string/],
  [{ temperature: -1 }, "temperature", "decimal_below_min_value", /from 0 to 2, but got -1/],
  [{ max_tool_calls: 0 }, "max_tool_calls", "integer_below_min_value", />= 1/],
  [{ max_tool_calls: 1.5 }, "max_tool_calls", "invalid_type", /an integer/],
  [
    { text: { format: { type: "json_schema", name: "x" } } },
    "text.format.schema",
    "missing_required_parameter",
    /Missing/,
  ],
  [
    { input: [{ role: "robot", content: "" }] },
    "input[0].role",
    "invalid_value",
    /'user' or 'assistant'.*got 'robot'/,
  ],
  [part({ type: "input_text", text: 1 }), "input[0].content[0].text", "invalid_type", /a string/],
  [part({ type: "input_video" }), "input[0].content[0].type", "invalid_value", /'input_image'/],
  [
    part({ type: "input_image", file_id: "f" }),
    "input[0].content[0].file_id",
    "file_not_found",
    /'f' not found/,
  ],
  [
    part({ type: "input_file", file_id: "f" }),
    "input[0].content[0].file_id",
    "file_not_found",
    /'f' not found/,
  ],
  [
    part({ type: "input_image" }),
    "input[0].content[0].image_url",
    "missing_required_parameter",
    /Missing/,
  ],
  [
    { input: [{ type: "function_call_output", call_id: "x", output: "" }] },
    "input[0].call_id",
    "invalid_value",
    /No tool call found/,
  ],
  [{ input: [{ type: "novelty" }] }, "input[0]", "unsupported_value", /'novelty'/],
  [{ input: [{ id: "msg_1" }] }, "input[0]", "item_not_found", /'msg_1'/],
  [
    { previous_response_id: "resp_1" },
    "previous_response_id",
    "previous_response_not_found",
    /'resp_1'/,
  ],
  [{ tools: [{ type: "function" }] }, "tools[0].name", "missing_required_parameter", /Missing/],
  [
    { tools: [functionTool("f"), functionTool("f")] },
    "tools[1].name",
    "invalid_value",
    /also named 'f'/,
  ],
  [
    { tools: Array(2001).fill(functionTool("f")) },
    "tools",
    "array_above_max_length",
    /limits.tools/,
  ],
  [{ tools: [mcpTool("nope")] }, "tools[0].server_label", "invalid_value", /no MCP server 'nope'/],
  [
    { tools: [...remote().tools, ...remote().tools] },
    "tools[1].server_label",
    "invalid_value",
    /named twice/,
  ],
  [
    remote({ server_url: "file:///etc" }),
    "tools[0].server_url",
    "invalid_value",
    /http:\/\/ or https:\/\//,
  ],
  [
    remote({ headers: { a: "secret\r\nb: 1" } }),
    "tools[0].headers.a",
    "invalid_value",
    /on one line\.$/,
  ],
  [remote({ headers: { Host: "a" } }), "tools[0].headers", "invalid_value", /none of .*host/],
  [
    remote({ require_approval: "maybe" }),
    "tools[0].require_approval",
    "invalid_value",
    /'always' or 'never'/,
  ],
  [
    { tool_choice: { type: "function", name: "f" } },
    "tool_choice",
    "invalid_value",
    /'function f'/,
  ],
];

test.each(CASES)(
  "bad input %# names its field and cause, and the gateway keeps serving",
  async (body, param, code, message) => {
    const { gateway, model } = await startWithModel([DONE], { upstream: { models: ["m"] } });
    const error = await gateway.refused(
      typeof body === "string" ? body : { stream: true, ...body },
    );
    expect(error).toMatchObject({
      status: 400,
      type: "invalid_request_error",
      param,
      code,
      message: expect.stringMatching(message),
    });
    expect(model.requests).toEqual([]);
    expect(answerOf(await gateway.create())).toBe("Done.");
  },
);

test("takes JSON at the depth limit, brackets inside strings, and a byte-order mark", async () => {
  const { gateway } = await startWithModel(() => DONE);
  for (const body of [nested(128), { input: `\\"${"[".repeat(500)}` }, `\uFEFF${nested(2)}`]) {
    expect(answerOf(await gateway.create(body))).toBe("Done.");
  }
});

test("a body past the limit is refused, with or without a length", async () => {
  const { gateway } = await startWithModel([DONE], { limits: { requestSize: "1 KiB" } });
  const padded = (size) => '{"model":"m","input":"hi"}'.padEnd(size);
  expect(await gateway.refused(padded(1025))).toMatchObject({
    status: 413,
    message: expect.stringMatching(/1 KiB.*limits.requestSize/),
  });
  const chunked = await gateway.post("", {
    body: new Blob([padded(5_000_000)]).stream(),
    duplex: "half",
  });
  expect([chunked.status, (await chunked.json()).error.code]).toEqual([413, "request_too_large"]);
  expect(answerOf(await gateway.create(padded(1024)))).toBe("Done.");
});

const BODY = '{\r\n"model": "m",\r\n"input": "café"\r\n}\r\n';

test("a body may have a byte-order mark and CRLF", async () => {
  const { gateway, model } = await startWithModel([DONE]);
  expect((await gateway.post(`\uFEFF${BODY}`)).status).toBe(200);
  expect(model.requests[0].messages).toEqual([{ role: "user", content: "café" }]);
});

test("a body in another encoding is refused, and not passed on garbled", async () => {
  const { gateway, model } = await startWithModel([DONE]);
  const http = await gateway.post("", { body: Buffer.from(BODY, "latin1") });
  expect([http.status, (await http.json()).error.message])
    .toEqual([400, expect.stringContaining("not UTF-8")]);
  expect(model.requests).toEqual([]);
});
