import { describe, expect, test } from "vitest";
import { itemsOf, mcpTool, startWithModel, typesOf } from "../support/gateway.ts";
import { noise, solid } from "../support/images.ts";
import { freePort } from "../support/loopback.ts";
import { DONE, imageBlock, startWithTools, thenAnswer } from "../support/mcp.ts";
import { APIS, imagesIn, resultsIn, sse, toolNamesIn } from "../support/model.ts";

const BYTES = await noise(96, 64).png().toBuffer();
const IMAGE = BYTES.toString("base64");
const PREVIEW = (await solid(32, 32).jpeg().toBuffer()).toString("base64");
/** A JPEG that ends just after its thumbnail, which has an end marker of its own. */
const CUT_JPEG = Buffer.from("ffd8" + "ffe10006ffd8ffd9" + "ffdb0043", "hex");
const TOOL = { type: "image_generation" };
const USER = { role: "user", content: "hi" };

const drawing = (args = { prompt: "A cat" }) => ({
  calls: [{ name: "image_generation", arguments: args }],
});
const asText = (text) => ({ content: [{ type: "text", text }] });
const rpc = (result) => ({ jsonrpc: "2.0", id: 1, result });

function start(paint, { mapping, server, script = thenAnswer(drawing()), ...config } = {}) {
  const builtinTools = { image_generation: { server: "s", tool: "paint", ...mapping } };
  return startWithTools(script, { paint, other: () => "other" }, {
    builtinTools,
    server: { attach: false, ...server },
    ...config,
  });
}

const paintsPng = () => ({ content: [imageBlock(BYTES)] });

test.each(APIS)(
  "the client gets the whole image and a %s model a summary, now and when it is replayed",
  async (api) => {
    const { gateway, model } = await start(paintsPng, { api, script: [drawing(), DONE, DONE] });
    const { response, events } = await gateway.stream({ tools: [TOOL] });

    expect(typesOf(events.filter(({ output_index }) => output_index === 0))).toEqual([
      "response.output_item.added",
      "response.image_generation_call.in_progress",
      "response.image_generation_call.generating",
      "response.image_generation_call.completed",
      "response.output_item.done",
    ]);
    const id = expect.stringMatching(/^ig_[0-9a-f]{48}$/);
    expect(events[2].item).toEqual({ id, type: "image_generation_call", status: "in_progress" });
    expect(response.output[0]).toEqual({
      id,
      type: "image_generation_call",
      status: "completed",
      result: IMAGE,
      revised_prompt: "A cat",
      size: "96x64",
      output_format: "png",
    });
    expect(toolNamesIn(model.requests[0])).toEqual(["image_generation", "read_tool_output"]);

    await gateway.stream({ input: [USER, ...response.output, USER] });
    expect(resultsIn(model.requests[1])).toEqual([
      expect.stringContaining("generated (96x64 png)"),
    ]);
    expect(resultsIn(model.requests[2])).toEqual(resultsIn(model.requests[1]));
    expect(JSON.stringify(model.requests)).not.toContain(IMAGE.slice(0, 60));
  },
);

test("an image with bytes after its end is whole", async () => {
  const padded = Buffer.concat([BYTES, Buffer.alloc(4096)]);
  const { gateway } = await start(() => ({ content: [imageBlock(padded)] }));
  const { output } = await gateway.create({ tools: [TOOL] });
  expect(output[0]).toMatchObject({ status: "completed", result: padded.toString("base64") });
});

const PAYLOADS = [
  ["an image block", { content: [imageBlock(BYTES, "image/jpeg")] }],
  ["an embedded resource", {
    content: [{ type: "resource", resource: { uri: "u:1", blob: IMAGE } }],
  }],
  ["structuredContent", {
    content: [{ type: "text", text: "Here" }],
    structuredContent: { images: [{ b64: IMAGE }] },
  }],
  [
    "JSON",
    asText(JSON.stringify({ error: null, data: [{ b64_json: IMAGE }] }).replaceAll("/", "\\/")),
  ],
  ["a data URL", asText(`data:image/png;base64,${IMAGE}`)],
  ["a data URL in prose", asText(`Here: ![cat](data:image/png;base64,${IMAGE}) Enjoy`)],
  ["wrapped base64", asText(IMAGE.replace(/.{76}/g, "$&\r\n"))],
];

test.each([
  ...PAYLOADS,
  ...PAYLOADS.map((
    [name, result],
  ) => [`${name}, in SSE framing`, asText(`: hi\nevent: message\n${sse(rpc(result), "[DONE]")}`)]),
  [
    "bare SSE data over several lines",
    asText(`${IMAGE.match(/.{1,100}/g).map((line) => `data: ${line}\r\n`).join("")}\r\n`),
  ],
  ["a block that follows a cut-off preview", {
    content: [
      ...asText(`data:image/png;base64,${IMAGE.slice(0, 100)}...`).content,
      imageBlock(BYTES),
    ],
  }],
  ["an SSE-framed data URL", asText(`data: data:image/png;base64,${IMAGE}\n\n`)],
  ["an image block that holds SSE", {
    content: [{ type: "image", mimeType: "image/png", data: sse({ result: IMAGE }) }],
  }],
  [
    "a relayed stream with previews",
    asText(
      sse({ type: "image_generation.partial_image", b64_json: PREVIEW }, {
        type: "image_generation.completed",
        b64_json: IMAGE,
      }),
    ),
  ],
])("finds the image in %s", async (_, result) => {
  const { gateway, model } = await start(() => result);
  const { response } = await gateway.stream({ tools: [TOOL] });
  expect([response.output[0].status, response.output[0].result === IMAGE]).toEqual([
    "completed",
    true,
  ]);
  expect(resultsIn(model.requests[1])[0].length).toBeLessThan(200);
});

describe("the item fails and the model is told why, after", () => {
  async function expectFailure({ gateway, model }, cause) {
    const { response, events } = await gateway.stream({ tools: [TOOL] });
    expect(response).toMatchObject({
      status: "completed",
      output: [
        { status: "failed", result: "", error: { message: expect.stringMatching(cause) } },
        {},
      ],
    });
    expect(typesOf(events)).not.toContain("response.image_generation_call.completed");
    await gateway.stream({ input: [USER, ...response.output, USER], tools: [TOOL] });
    for (const sent of model.requests.slice(1, 3)) {
      expect(resultsIn(sent)[0]).toMatch(/failed/);
      expect(resultsIn(sent)[0]).toMatch(cause);
      expect(imagesIn(sent)).toEqual([]);
    }
  }

  test.each([
    ["isError", {
      isError: true,
      content: [{ type: "text", text: "Unsafe prompt" }, imageBlock(BYTES)],
    }, /Unsafe prompt/],
    ["an error payload", asText('{"error": "Out of credit"}'), /Out of credit/],
    ["an error object beside an image", {
      content: [imageBlock(BYTES)],
      structuredContent: { error: { message: "Blocked" } },
    }, /Blocked/],
    ["an error in SSE framing", asText(sse(rpc(asText('{"error":{"message":"Quota"}}')))), /Quota/],
    ["an SSE error event", asText("event: error\ndata: Overloaded\n\n"), /Overloaded/],
    ["no image", asText("Saved to cat.png"), /no image.*Saved to cat.png/],
    ["a truncated image", { content: [imageBlock(BYTES.subarray(0, 60))] }, /broken/],
    ["an image cut after its thumbnail", { content: [imageBlock(CUT_JPEG)] }, /broken/],
    [
      "bytes that are no image",
      { content: [imageBlock(Buffer.from("just some words"))] },
      /no image/,
    ],
  ])("%s", async (_, result, cause) => expectFailure(await start(() => result), cause));

  test("a dropped connection", async () => {
    const started = await start(() => new Promise(() => started.mcp.cutConnections()), {
      script: [drawing(), DONE, DONE],
    });
    await expectFailure(started, /outcome of the call is unknown/);
  });

  test("a server that is down", async () => {
    const mcpServers = { s: { url: `http://127.0.0.1:${await freePort()}/mcp` } };
    const builtinTools = { image_generation: { server: "s", tool: "paint" } };
    await expectFailure(
      await startWithModel(thenAnswer(drawing()), { mcpServers, builtinTools }),
      /ECONNREFUSED/,
    );
  });
});

test("the request's parameters override the model's arguments, which override the config's, all in the server's names", async () => {
  const string = { type: "string" };
  const inputSchema = {
    type: "object",
    properties: { text: string, dimensions: string, steps: {}, style: string },
    required: ["text", "dimensions", "steps"],
  };
  const mapping = {
    arguments: { prompt: "text", size: "dimensions", moderation: null },
    defaults: { steps: 20, style: "flat" },
  };
  const script = [
    drawing({ prompt: "A cat", size: "1x1", quality: "low", style: "oil", background: "opaque" }),
    DONE,
  ];
  const { gateway, model, mcp } = await start({ run: paintsPng, inputSchema }, { mapping, script });
  const tool = { ...TOOL, size: "512x512", quality: "auto", background: null, moderation: "low" };
  const { response } = await gateway.stream({ tools: [tool], tool_choice: TOOL, user: "u1" });

  expect(mcp.calls[0].args).toEqual({
    text: "A cat",
    dimensions: "512x512",
    quality: "auto",
    background: "opaque",
    steps: 20,
    style: "oil",
    user: "u1",
  });
  expect(model.requests[0].tools[0].function.parameters).toEqual({
    type: "object",
    properties: { prompt: string, steps: {}, style: string },
    required: ["prompt"],
  });
  expect(model.requests[0].tool_choice).toEqual({
    type: "function",
    function: { name: "image_generation" },
  });
  expect(response.output[0]).toMatchObject({ quality: "auto", background: "opaque" });
});

test("a server that refuses unknown arguments is sent none", async () => {
  const inputSchema = { type: "object", properties: { prompt: {} }, additionalProperties: false };
  const { gateway, mcp } = await start({ run: paintsPng, inputSchema });
  await gateway.stream({ tools: [{ ...TOOL, quality: "high" }], user: "u1" });
  expect(mcp.calls[0].args).toEqual({ prompt: "A cat" });
});

test.each([[undefined, 0], [2, 2], [3, 3]])(
  "with partial_images: %s, %i previews are streamed",
  async (partial_images, count) => {
    const { gateway } = await start(async (_, { progress }) => {
      await progress({ message: "Warming up" });
      await progress({ message: `data:image/jpeg;base64,${PREVIEW}` });
      await progress({ _meta: { preview: PREVIEW } });
      await progress({ message: PREVIEW });
      return paintsPng();
    });
    const { events } = await gateway.stream({ tools: [{ ...TOOL, partial_images }] });
    expect(events.filter(({ type }) => type.endsWith("partial_image"))).toMatchObject(
      Array.from(
        { length: count },
        (_, partial_image_index) => ({
          partial_image_index,
          partial_image_b64: PREVIEW,
          size: "32x32",
          output_format: "jpeg",
        }),
      ),
    );
  },
);

test.each(["label", "URL"])(
  "a server also named by %s has one binding, no duplicate tool, and always gets the forwarded headers",
  async (way) => {
    const script = thenAnswer({ calls: [...drawing().calls, { name: "other" }] });
    const { gateway, model, mcp } = await start(paintsPng, {
      script,
      server: { forwardHeaders: ["x-compartment"] },
    });
    const tools = [
      mcpTool("s", way === "URL" ? { server_url: mcp.url, server_label: "mine" } : {}),
      TOOL,
    ];
    for (const compartment of ["a", "b", "a"]) {
      const { response } = await gateway.stream({ tools }, { "x-compartment": compartment });
      expect(typesOf(response.output)).toEqual([
        "mcp_list_tools",
        "image_generation_call",
        "mcp_call",
        "message",
      ]);
      expect(itemsOf(response, "mcp_list_tools")[0].tools).toMatchObject([{ name: "other" }]);
    }
    expect(toolNamesIn(model.requests[0]).join()).not.toContain("paint");
    expect(mcp.calls.map(({ headers }) => headers["x-compartment"])).toEqual([..."aabbaa"]);
    const sessions = mcp.calls.map(({ headers }) => headers["mcp-session-id"]);
    expect(sessions.map((session) => sessions.indexOf(session))).toEqual([0, 0, 2, 2, 0, 0]);
  },
);
