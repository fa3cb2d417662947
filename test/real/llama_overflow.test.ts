// The generated model takes a token for each byte, which is four times Sluice's first estimate.
import { expect, test } from "vitest";
import { itemsOf, startGateway, typesOf } from "../support/gateway.ts";
import { startMcp } from "../support/mcp.ts";
import { APIS } from "../support/model.ts";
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
