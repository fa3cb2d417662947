// Models, MCP servers and conversations that never end, at the default limits and with 1 GiB of heap.
import { randomBytes } from "node:crypto";
import OpenAI from "openai";
import { expect, test } from "vitest";
import { answerOf, clientOf, itemsOf } from "../support/gateway.ts";
import { calling, DONE, endlessListing, READ_ONLY, startMcp, thenAnswer } from "../support/mcp.ts";
import { callChunk, chunk, endless, refusal, startModel } from "../support/model.ts";
import { countOutcomes, MiB, sendConcurrently, startWithSmallHeap } from "./support/load.ts";

const MEGABYTE = "word ".repeat(200_000);

/** A model with a window of about 100,000 tokens, which keeps nothing of what it is sent. */
async function startWindowed(script) {
  const model = await startModel((body, position) => {
    model.requests[position] = undefined;
    const tokens = Math.ceil(JSON.stringify(body).length / 4);
    return tokens <= 100_000 ? script(body, position) : refusal(
      400,
      `This model's maximum context length is 100000 tokens. However, your messages resulted in ${tokens} tokens.`,
    );
  });
  return model;
}

async function startWith(model, tools, options) {
  const mcp = await startMcp(tools, options);
  const gateway = await startWithSmallHeap(model, {
    store: "sqlite:sluice.db",
    mcpServers: { s: { url: mcp.url, attach: true } },
  });
  return { mcp, gateway, client: clientOf(gateway.url) };
}

test("listings of endless 1 MB pages are refused", async () => {
  const intercept = endlessListing((n) => ({ tools: [{ name: `t${n}`, description: MEGABYTE }] }));
  const { url } = await startMcp({}, { intercept });
  const gateway = await startWithSmallHeap(await startModel([]), {
    mcpServers: { s: { url, attach: true, isolation: "conversation" } },
  });
  expect(countOutcomes(await sendConcurrently(gateway, 1).all)).toEqual({ "424 messageSize": 1 });
  const { "424 messageSize": tooLarge = 0, "424 inFlight": noRoom = 0 } = countOutcomes(
    await sendConcurrently(gateway, 16).all,
  );
  expect(tooLarge + noRoom).toBe(16);
  await gateway.expectIdle();
});

const argument = (piece) => (n) =>
  callChunk({ index: 0, ...n ? { args: piece } : { name: "s__write", args: '{"a":"' } });

test.each([
  ["tokens", 1, endless(() => chunk({ content: " so" }))],
  ["tokens of arguments", 1, endless(argument(" so"))],
  ["paragraphs", 16, endless(() => chunk({ content: "語 word".repeat(1000) }))],
  ["paragraphs of reasoning", 1, endless(() => chunk({ reasoning: "word ".repeat(1000) }))],
  ["paragraphs of arguments", 1, endless(argument("word ".repeat(1000)))],
  ["calls", 1, endless((n) => callChunk({ index: n, name: "s__write", args: `{"n":${n}}` }))],
  ["empty chunks", 1, endless(() => ({ id: "x".repeat(200), ...chunk({}) }))],
  ["comments", 1, endless(() => `: ${"waiting ".repeat(10)}\n\n`, String)],
])("a model's endless %s end %i responses, and a later turn works", async (_, count, turn) => {
  const model = await startWindowed((_, position) => position < count ? turn : DONE);
  const { gateway, client, mcp } = await startWith(model, { write: () => "ok" });
  const answers = await sendConcurrently(gateway, count).all;
  expect(
    answers.map(({ status, body }) => body?.incomplete_details?.reason ?? body?.error ?? status),
  )
    .toEqual(Array(count).fill("max_output_tokens"));
  await expect.poll(() => model.calls.every(({ closed }) => closed)).toBe(true);

  const { id, output } = answers.at(-1).body;
  expect(answerOf(await client.create({ previous_response_id: id }))).toBe("Done.");
  const input = [{ role: "user", content: "hi" }, ...output, { role: "user", content: "Stop." }];
  expect(answerOf(await client.create({ store: false, input }))).toBe("Done.");
  expect(mcp.calls).toEqual([]);
  await gateway.expectIdle();
});

/** It compresses badly, as a seal's worst case. */
const FILLER = randomBytes(670_000).toString("base64").replace(/.{8}/g, "$& ");

const answering = (turn) => (body) =>
  body.tool_choice === "none" || !body.tools ? DONE : thenAnswer(turn)(body);

const reading = (count) => calling(...Array.from({ length: count }, (_, n) => ["read", { n }]));

async function expectWhole({ output }, text) {
  const link = /\((\S+)\)$/.exec(output)[1];
  expect(await (await fetch(link)).text() === text).toBe(true);
}

test("the openai SDK replays 100 results of 1 MB with store: false, and compacts them", async () => {
  const model = await startWindowed(answering(reading(5)));
  const { gateway, mcp } = await startWith(model, { read: () => FILLER });
  const { responses } = new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey: "-", maxRetries: 0 });
  const input = [];
  for (let turn = 0; turn < 20; turn++) {
    input.push({ role: "user", content: `Read ${turn}` });
    input.push(...(await responses.create({ model: "m", store: false, input })).output);
  }
  expect(mcp.calls).toHaveLength(100);
  expect(JSON.stringify(input).length).toBeLessThan(36 * MiB);
  await expectWhole(itemsOf({ output: input }, "mcp_call").at(-1), FILLER);
  expect((await responses.compact({ model: "m", input })).output.at(-1).type).toBe("compaction");
  await gateway.expectIdle();
});

test.each([
  ["together", READ_ONLY, false],
  ["one by one", {}, true],
])("one response takes 400 results of 1 MB from calls that run %s", async (_, hints, store) => {
  const model = await startWindowed((_, position) => position === 0 ? reading(400) : DONE);
  const { gateway, client } = await startWith(model, { read: { ...hints, run: () => FILLER } });
  const response = await client.create({ store });
  const items = itemsOf(response, "mcp_call");
  expect(items.map(({ status }) => status)).toEqual(Array(400).fill("completed"));
  await expectWhole(items.at(-1), FILLER);

  const input = [...response.output, { role: "user", content: "Thanks." }];
  expect(answerOf(await client.create({ store, input }))).toBe("Done.");
  await gateway.expectIdle();
});
