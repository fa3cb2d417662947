// test/real/ollama_items.test.ts shows what Ollama 0.24 makes of a built-in tool.
import { expect, test } from "vitest";
import { encodeAnswer } from "../../src/testing/scripted_upstream.ts";
import { functionTool, startGateway } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";

test.each([
  ["0.24.0", ["function"]],
  ["0.32.9", ["function"]],
  ["0.32.10", ["function", "web_search"]],
  [undefined, ["function", "web_search"]],
])("the Responses API of Ollama %s is sent the tools %j", async (version, types) => {
  const sent = [];
  const { url } = await serveOnLoopback((request, response, body) => {
    const json = (value) => response.end(JSON.stringify(value));
    if (request.url === "/v1/models") return json({ data: [{ id: "m", owned_by: "library" }] });
    if (request.url === "/api/version" && version) return json({ version });
    if (request.url !== "/v1/responses") return response.writeHead(404).end();
    sent.push(body.tools.map(({ type }) => type));
    response.end(encodeAnswer("responses", { text: "Done." }));
  });
  const gateway = await startGateway({
    upstreams: { ollama: { url: `${url}/v1`, api: "responses" } },
  });
  await gateway.create({ tools: [functionTool("f"), { type: "web_search" }] });
  expect(sent).toEqual([types]);
});
