import OpenAI from "openai";
import { expect, test } from "vitest";
import { apiKeys, inFlightOf, startGateway } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";

const VECTOR = [0.5, -0.25, 1];
const ANSWER = {
  object: "list",
  model: "server-name",
  data: [{ object: "embedding", index: 0, embedding: VECTOR }],
  usage: { prompt_tokens: 3, total_tokens: 3 },
};

/** A server that always sends numbers, behind the alias "small". */
async function start({ status = 200, answer = JSON.stringify(ANSWER), ...config } = {}) {
  const requests = [];
  const { url } = await serveOnLoopback((request, response, body) => {
    requests.push({ path: request.url, key: request.headers.authorization, body });
    response.writeHead(status).end(answer);
  });
  const upstreams = {
    chat: { url: `${url}/chat/v1`, models: ["qwen*"] },
    vectors: { url, apiKey: "upstream-key", models: [], aliases: { small: "server-name" } },
  };
  const gateway = await startGateway({ upstreams, apiKeys, ...config });
  const create = (fields, apiKey = apiKeys.ann) =>
    new OpenAI({ baseURL: `${gateway.url}/v1`, apiKey, maxRetries: 0 }).embeddings
      .create({ model: "small", input: "tide", ...fields });
  return { gateway, requests, create };
}

test.each([{}, { encoding_format: "float" }])(
  "the SDK gets its model's vectors, with %j",
  async (fields) => {
    const { gateway, requests, create } = await start();
    expect(await create({ dimensions: 3, ...fields })).toEqual({ ...ANSWER, model: "small" });
    expect(requests).toMatchObject([{
      path: "/v1/embeddings",
      key: "Bearer upstream-key",
      body: { model: "server-name", input: "tide", dimensions: 3 },
    }]);
    await expect.poll(() => gateway.logs.join()).toMatch(/v1\/embeddings.*input_tokens=3/);
  },
);

test("it needs a key, and counts toward the tenant's limits", async () => {
  const { create, requests } = await start({ tenantLimits: { ann: { responsesPerMinute: 1 } } });
  await expect(create({}, "wrong")).rejects.toMatchObject({ status: 401 });
  await create();
  await expect(create()).rejects.toMatchObject({ status: 429 });
  await create({}, apiKeys.bob);
  expect(requests).toHaveLength(2);
});

test.each([
  [{ model: "absent" }, { status: 400, code: "model_not_found" }],
  [{ input: undefined }, { status: 400, param: "input" }],
])("%j is refused", async (fields, error) => {
  await expect((await start()).create(fields)).rejects.toMatchObject(error);
});

test.each([
  [
    { status: 400, answer: '{"error":{"message":"Too long for upstream-key."}}' },
    400,
    /Too long for <redacted>/,
  ],
  [{ answer: '{"error":{"message":"No such model."}}' }, 502, /No such model/],
  [{ answer: "<html>" }, 502, /no embeddings that Sluice can read/],
  [{ answer: " ".repeat(3000), limits: { messageSize: 2000 } }, 502, /limits.messageSize/],
])("a server's failure is an error that names it: %#", async (options, status, message) => {
  const { gateway, create } = await start({ ...options, apiKeys: {} });
  await expect(create()).rejects.toMatchObject({ status, message: expect.stringMatching(message) });
  await expect.poll(() => inFlightOf(gateway)).toBe(0);
});
