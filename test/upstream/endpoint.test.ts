import { expect, test } from "vitest";
import { startGateway } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";
import { refusal, startModel } from "../support/model.ts";

async function through(path, turn) {
  const model = await startModel([turn]);
  const url = model.url.replace(/\/v1$/, path);
  return { model, gateway: await startGateway({ upstreams: { local: { url } } }) };
}

test.each([
  ["", "/v1/chat/completions"],
  ["/", "/v1/chat/completions"],
  ["/v1", "/v1/chat/completions"],
  ["/v1/", "/v1/chat/completions"],
  ["/v1/models", "/v1/chat/completions"],
  ["/v1/chat/completions/", "/v1/chat/completions"],
  ["/chat/completions", "/chat/completions"],
  ["/v1beta/openai/", "/v1beta/openai/chat/completions"],
  ["/openai/v1?api-version=2", "/openai/v1/chat/completions?api-version=2"],
])("an upstream at '%s' is called at %s", async (path, called) => {
  const { model, gateway } = await through(path, DONE);
  await gateway.create();
  expect(model.calls.map(({ path }) => path)).toEqual([called]);
});

test("a 404 under a path with no version names the key", async () => {
  const { gateway } = await through("/api", refusal(404, "Not found"));
  expect((await gateway.refused()).message).toContain("upstreams.local.url may lack /v1");
});
