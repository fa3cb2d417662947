import { describe, expect, test } from "vitest";
import { answerOf, itemsOf, mcpTool, startGateway } from "../support/gateway.ts";
import { startMcp } from "../support/mcp.ts";
import { APIS } from "../support/model.ts";
import { useOllama } from "./support/ollama.ts";

const ollama = useOllama();

const CITY = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };

describe.each(APIS)("Ollama's %s protocol", (api) => {
  const start = async (script, config = {}) => {
    const proxy = await ollama.proxy(script);
    const upstreams = { ollama: { url: proxy.url, api } };
    return { ...proxy, gateway: await startGateway({ upstreams, ...config }) };
  };

  test("shows the model an MCP tool, its call and its result", async () => {
    const weather = { inputSchema: CITY, run: ({ city }) => `Sunny in ${city} \u{1F31E}\u0007` };
    const mcp = await startMcp({ weather });
    const { gateway, prompts } = await start(
      [{ calls: [{ name: "sky__weather", arguments: { city: "Oslo" } }] }],
      { allowNet: [mcp.host] },
    );
    const { response } = await gateway.stream({
      model: "tiny",
      input: "How is Oslo?",
      tools: [mcpTool("sky", { server_url: mcp.url })],
    });

    expect(itemsOf(response, "mcp_call")).toMatchObject([{ status: "completed" }]);
    expect(answerOf(response)).not.toBe("");
    expect(prompts).toHaveLength(2);
    expect(prompts[1]).toContain('{"name":"sky__weather"');
    expect(prompts[1]).toContain(
      "<|im_start|>user\nHow is Oslo?<|im_end|>\n<|im_start|>assistant\n" +
        '<tool_call>{"name": "sky__weather", "arguments": {"city":"Oslo"}}</tool_call><|im_end|>\n' +
        "<|im_start|>tool\nSunny in Oslo \u{1F31E}\u0007<|im_end|>",
    );
  });
});
