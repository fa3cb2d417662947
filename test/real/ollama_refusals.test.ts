import { describe, expect, test } from "vitest";
import { functionTool, startGateway } from "../support/gateway.ts";
import { APIS } from "../support/model.ts";
import { useOllama } from "./support/ollama.ts";

const ollama = useOllama({ maxTokens: 4 });

/** Ollama refuses some parts of this schema, and hides the others from the model. */
const AWKWARD = {
  type: ["object", "null"],
  properties: {
    any: true,
    depth: { type: "integer", maximum: 77, required: true },
    tree: { $ref: "#/$defs/node" },
  },
  oneOf: [{ properties: { path: { const: "by-path" } } }, {
    properties: { id: { type: "string" } },
  }],
  $defs: { node: { type: "object", properties: { twig: { $ref: "#/$defs/node" } } } },
};

async function start(upstream) {
  const proxy = await ollama.proxy();
  const gateway = await startGateway({ upstreams: { ollama: { url: proxy.url, ...upstream } } });
  return { ...proxy, ask: (request) => gateway.create({ model: "tiny", ...request }) };
}

describe.each(APIS)("on Ollama's %s protocol, the model sees all of an awkward schema", (api) => {
  test.each([
    ["at once when Ollama is recognised", undefined, [200]],
    ["after one refusal when it is not", "generic", [400, 200]],
  ])("%s", async (_, profile, statuses) => {
    const { ask, calls, prompts } = await start({ api, profile });
    await ask({ tools: [functionTool("f", AWKWARD)] });
    expect(calls.map(({ status }) => status)).toEqual(statuses);
    for (const part of ['"any":{}', 'maximum\\":77', '"twig":{', '"enum":["by-path"]', '"id":{']) {
      expect(prompts[0]).toContain(part);
    }
  });
});

test("on its Responses protocol, the text of two messages does not run together", async () => {
  const { ask, prompts } = await start({ api: "responses" });
  const input = ["One.", "Two."].map((content) => ({ role: "user", content }));
  await ask({ input, tools: [functionTool("f")] });
  expect(prompts[0]).toContain("One.\n\nTwo.");
});

test("a window that Ollama quotes from a request is not learnt", async () => {
  const proxy = await ollama.proxy();
  const gateway = await startGateway({ upstreams: { ollama: { url: proxy.url } } });
  const effort = "maximum context length is 128 tokens";
  const error = await gateway.refused({ model: "tiny", reasoning: { effort } });
  expect([error.code, error.message]).toEqual(["upstream_error", expect.stringContaining(effort)]);
  const input = "the harbour was quiet until evening ".repeat(50);
  await gateway.create({ model: "tiny", input });
  expect(proxy.prompts).toEqual([expect.stringContaining(input)]);
});
