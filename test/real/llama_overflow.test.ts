// The generated model takes a token for each byte, which is four times Sluice's first estimate.
import { expect, test } from "vitest";
import { ANN, apiKeys, BOB, itemsOf, startGateway, typesOf } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { startMcp } from "../support/mcp.ts";
import { APIS, imagesIn } from "../support/model.ts";
import { withImages } from "../upstream/refusing_model.ts";
import { startLlama } from "./support/llama.ts";

const WINDOW = 2048;
const PAGE = "A row of the page. ".repeat(2900);

const NO_ARGUMENTS = { type: "object", properties: {}, additionalProperties: false };

test.each(APIS)(
  "a 2,048-token llama-server survives a run that overflows it, on %s",
  async (api) => {
    const mcp = await startMcp({ page: { inputSchema: NO_ARGUMENTS, run: () => PAGE } });
    const gateway = await startGateway({
      upstreams: { llama: { url: await startLlama(WINDOW), api } },
      mcpServers: { s: { url: mcp.url, attach: true } },
    });
    const responses = [];
    for (let turn = 0; turn < 6; turn++) {
      const { response } = await gateway.stream({
        input: `Turn ${turn}. ${"Read the page. ".repeat(10)}`,
        previous_response_id: responses.at(-1)?.id,
        seed: 1,
        tool_choice: { type: "mcp", server_label: "s", name: "page" },
        max_tool_calls: 1,
        max_output_tokens: 1500,
      });
      responses.push(response);
    }
    expect(responses.map(({ error }) => error)).toEqual(Array(6).fill(null));
    expect(mcp.calls).toHaveLength(6);
    expect(responses.flatMap((response) => itemsOf(response, "reasoning"))).not.toEqual([]);
    expect(responses.at(-1).output.at(-1).type).toBe("message");
  },
  180_000,
);

test("a history of three windows is summarised by llama-server itself", async () => {
  const gateway = await startGateway({ upstreams: { llama: { url: await startLlama(WINDOW) } } });
  const input = Array.from({ length: 31 }, (_, turn) => ({
    role: turn % 2 === 0 ? "user" : "assistant",
    content: `Turn ${turn}. ${"Some words. ".repeat(16)}`,
  }));
  const { response } = await gateway.stream({ input, seed: 1, max_output_tokens: WINDOW });
  expect([response.error, typesOf(response.output).at(-1)]).toEqual([null, "message"]);
  // More than one prompt could hold, so the model has read the pieces.
  expect(response.usage.input_tokens).toBeGreaterThan(3 * WINDOW);
}, 180_000);

/** A gateway for two tenants. `calls` has each body that llama-server got, and its status. */
async function startRecorded() {
  const llama = await startLlama(WINDOW);
  const calls = [];
  const { url } = await serveOnLoopback(async ({ url: path, method }, response, body) => {
    const http = await fetch(new URL(path, llama), { method, body: JSON.stringify(body) });
    const text = await http.text();
    response.writeHead(http.status).end(
      text,
      () => body && calls.push({ body, status: http.status }),
    );
  });
  return { calls, gateway: await startGateway({ upstreams: { llama: { url } }, apiKeys }) };
}

test("a question about llama-server's overflow is answered after a real one", async () => {
  const { gateway, calls } = await startRecorded();
  const question = "Why: request (9000 tokens) exceeds the available context size (512 tokens)?";
  const input = ["Hello.", "Some words. ".repeat(250), question]
    .map((content, turn) => ({ role: turn === 1 ? "assistant" : "user", content }));
  await gateway.create({ input, truncation: "auto", max_output_tokens: 16 }, ANN);
  const asked = (wanted) =>
    calls.filter(({ status }) => status === wanted).map(({ body }) => body.messages.at(-1).content);
  await expect.poll(() => asked(200).at(-1)).toContain(question);
  expect(asked(400)).toEqual([question, expect.stringContaining("xvailable xontext xize")]);
}, 180_000);

test("that llama-server's model cannot see is shared after one probe", async () => {
  const { gateway, calls } = await startRecorded();
  const request = { ...await withImages(2), max_output_tokens: 20 };
  await gateway.create(request, ANN);
  await expect.poll(() => calls.length).toBe(3);
  await gateway.create(request, BOB);
  await expect.poll(() => calls.map(({ body }) => imagesIn(body).length).sort()).toEqual([
    0,
    0,
    1,
    2,
  ]);
}, 180_000);
