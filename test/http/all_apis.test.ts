// What must be alike on the three APIs that Sluice serves.
import { describe, expect, test } from "vitest";
import { inputFile } from "../documents/support.ts";
import { chatOf } from "../support/chat.ts";
import { ANN, apiKeys, BOB, itemsOf, scrape } from "../support/gateway.ts";
import { solid } from "../support/images.ts";
import { calling, DONE, imageBlock, startWithTools } from "../support/mcp.ts";
import { messagesClientOf, resultsFor } from "../support/messages.ts";
import { APIS, imagesIn, resultsIn, toolNamesIn } from "../support/model.ts";
import { pdfOf } from "../support/pdfs.ts";

const PNG = await solid(3000, 2000).png().toBuffer();
const PDF = pdfOf(["High tide is at noon."]);
const IMAGE_URL = inputFile("", PNG, "image/png").file_data;
const FILE = inputFile("tides.pdf", PDF, "application/pdf");
const base64 = (media_type, bytes) => ({
  type: "base64",
  media_type,
  data: bytes.toString("base64"),
});

const RULES = "Be brief.";
const OWN = { name: "own", description: "The client's tool." };
const SCHEMA = { type: "object", properties: { day: { type: "integer" } } };
const SETTINGS = { temperature: 0.5, top_k: 20 };

/** Each takes three turns: a question with a file and an image, a tool's result, and thanks. */
const CONVERSATIONS = {
  async responses(gateway) {
    const input = [];
    const send = async (...items) => {
      input.push(...items);
      const tools = [{ type: "function", ...OWN, parameters: SCHEMA }];
      const { response } = await gateway.stream({
        ...SETTINGS,
        instructions: RULES,
        input,
        tools,
        max_output_tokens: 1000,
        store: false,
      });
      input.push(...response.output);
      return response;
    };
    const content = [{ type: "input_text", text: "When?" }, FILE, {
      type: "input_image",
      image_url: IMAGE_URL,
    }];
    const [{ call_id }] = itemsOf(await send({ role: "user", content }), "function_call");
    await send({ type: "function_call_output", call_id, output: "Sunny." });
    await send({ role: "user", content: "Thanks." });
  },

  async chat(gateway) {
    const messages = [{ role: "system", content: RULES }];
    const send = async (message) => {
      messages.push(message);
      const tools = [{ type: "function", function: { ...OWN, parameters: SCHEMA } }];
      messages.push(
        await chatOf(gateway).answer({
          ...SETTINGS,
          messages,
          tools,
          max_tokens: 1000,
          stream: true,
        }),
      );
      return messages.at(-1);
    };
    const { type, ...file } = FILE;
    const content = [{ type: "text", text: "When?" }, { type: "file", file }, {
      type: "image_url",
      image_url: { url: IMAGE_URL },
    }];
    const { tool_calls: [{ id }] } = await send({ role: "user", content });
    await send({ role: "tool", tool_call_id: id, content: "Sunny." });
    await send({ role: "user", content: "Thanks." });
  },

  async messages(gateway) {
    const messages = [];
    const send = async (next) => {
      messages.push(next);
      const tools = [{ ...OWN, input_schema: SCHEMA }];
      const { message } = await messagesClientOf(gateway).stream({
        ...SETTINGS,
        system: RULES,
        thinking: { type: "adaptive" },
        messages,
        tools,
        max_tokens: 1000,
      });
      messages.push({ role: "assistant", content: message.content });
      return message;
    };
    const content = [
      { type: "text", text: "When?" },
      { type: "document", title: FILE.filename, source: base64("application/pdf", PDF) },
      { type: "image", source: base64("image/png", PNG) },
    ];
    await send(resultsFor(await send({ role: "user", content }), "Sunny."));
    await send({ role: "user", content: "Thanks." });
  },
};

test.each(APIS)(
  "one conversation gives a %s upstream the same requests through every API",
  async (api) => {
    const script = [
      {
        reasoning: "I need a chart.",
        text: "Looking.",
        calls: [{ id: "call_1", name: "s__chart" }],
      },
      { calls: [{ id: "call_2", name: "own", arguments: { day: 1 } }] },
      { reasoning: "Now I know.", text: "At noon." },
      DONE,
    ];
    const chart = () => ({ content: [{ type: "text", text: "A chart." }, imageBlock(PNG)] });
    const sent = {};
    for (const [name, converse] of Object.entries(CONVERSATIONS)) {
      const { gateway, model, mcp } = await startWithTools(script, { chart }, { api });
      await converse(gateway);
      expect(mcp.calls).toHaveLength(1);
      // The spool gives each file a random id.
      sent[name] = JSON.parse(JSON.stringify(model.requests).replace(/media_\w+/g, "media"));
    }
    const last = sent.responses.at(-1);
    expect([sent.responses.length, imagesIn(last).length]).toEqual([4, 2]);
    expect(resultsIn(last)).toEqual([expect.stringContaining("A chart."), "Sunny."]);
    expect(JSON.stringify(last)).toContain("High tide is at noon.");
    expect(sent.chat).toEqual(sent.responses);
    expect(sent.messages).toEqual(sent.responses);
  },
);

test.each([
  [chatOf, { tools: [{ type: "function", function: OWN }], tool_choice: "required" }],
  [messagesClientOf, { tools: [{ ...OWN, input_schema: SCHEMA }], tool_choice: { type: "any" } }],
])(
  "a call that the client does not see leaves its forced choice in force: %#",
  async (clientOf, fields) => {
    const script = [calling("pay"), { calls: [{ name: "own" }] }];
    const { gateway, model } = await startWithTools(script, { pay: () => "Paid." });
    await clientOf(gateway).create(fields);
    expect(model.requests.map(({ tool_choice }) => tool_choice)).toEqual(["required", "required"]);
  },
);

describe.each([
  ["/v1/responses", (gateway) => gateway, "none"],
  ["/v1/chat/completions", chatOf, "none"],
  ["/v1/messages", messagesClientOf, { type: "none" }],
])("%s", (route, clientOf, none) => {
  async function start(script, config) {
    const started = await startWithTools(script, { pay: () => "Paid." }, config);
    return { ...started, client: clientOf(started.gateway) };
  }

  test("leaves attached servers alone when a request opts out", async () => {
    const { client, model, mcp } = await start(() => DONE);
    await client.create({}, { "x-sluice-attach": "false" });
    await client.create({ tool_choice: none });
    expect([mcp.handshakes, ...model.requests.flatMap(toolNamesIn)]).toEqual([0]);
    await client.create();
    expect(toolNamesIn(model.requests[2])).toContain("s__pay");
  });

  test("needs a key, and holds each tenant to its limits", async () => {
    const { client } = await start(() => DONE, {
      apiKeys,
      tenantLimits: { ann: { responsesPerMinute: 1 } },
    });
    expect((await client.refused()).status).toBe(401);
    await client.create({}, ANN);
    const { status, headers } = await client.refused({}, ANN);
    expect([status, headers.has("retry-after")]).toEqual([429, true]);
    await client.create({}, BOB);
  });

  test.each([{ "idempotency-key": "k" }, { "x-stainless-retry-count": "1" }])(
    "runs no tool again for a repeat with %j",
    async (headers) => {
      const { client, mcp } = await start((body) =>
        resultsIn(body).length > 0 ? DONE : calling("pay")
      );
      await client.create({}, headers);
      await client.stream({}, headers);
      expect(mcp.calls).toHaveLength(1);
    },
  );

  test("refuses a body past the limit, with advice that its client can follow", async () => {
    const { client } = await start([], { limits: { requestSize: "1 KiB" } });
    const { status, message } = await client.refused({ padding: "x".repeat(2000) });
    expect([status, message.includes("limits.requestSize")]).toEqual([413, true]);
    expect(message.includes("mcp_call")).toBe(route === "/v1/responses");
  });

  test("is logged and counted", async () => {
    const { client, gateway } = await start([{ ...DONE, usage: { input: 7, output: 2 } }]);
    const count = async () =>
      (await scrape(gateway))[`sluice_http_requests_total{route="${route}",status="200"}`] ?? 0;
    const before = await count();
    await client.create();
    await expect.poll(count).toBe(before + 1);
    const line = gateway.logs.find((line) => line.includes(`POST ${route}`));
    for (const field of ["input_tokens=7", "output_tokens=2", "model=m", "outcome=completed"]) {
      expect(line).toContain(field);
    }
  });
});
