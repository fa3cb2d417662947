import { expect, test } from "vitest";
import { decodeConfig } from "../../src/domain/config/decode.ts";
import { ANN, apiKeys, startWithModel } from "../support/gateway.ts";
import { DONE } from "../support/mcp.ts";

const APP = "https://app.example";
const REQUESTED_HEADERS = "authorization,content-type,x-stainless-lang,x-stainless-retry-count";

const start = async (config) => (await startWithModel(() => DONE, config)).gateway;

const preflight = ({ url }, origin) =>
  fetch(`${url}/v1/responses`, {
    method: "OPTIONS",
    headers: {
      origin,
      "access-control-request-method": "POST",
      "access-control-request-headers": REQUESTED_HEADERS,
    },
  });

const corsOf = ({ headers }) =>
  Object.fromEntries([...headers].filter(([name]) => name.startsWith("access-control-")));

test.each([
  ["nothing is configured", { apiKeys }, APP],
  [
    "its origin only starts with an allowed one",
    { apiKeys, allowOrigins: [APP] },
    `${APP}.evil.example`,
  ],
  ["its scheme differs", { apiKeys, allowOrigins: [APP] }, "http://app.example"],
])("a page gets no CORS headers if %s", async (_, config, origin) => {
  const gateway = await start(config);
  const preflightResponse = await preflight(gateway, origin);
  const response = await gateway.post({}, { headers: { ...ANN, origin } });
  expect([preflightResponse.status, corsOf(preflightResponse), corsOf(response)]).toEqual([
    403,
    {},
    {},
  ]);
  expect((await preflightResponse.json()).error.message).toContain("allowOrigins");
});

test.each([APP, "*"])("with %s allowed, a page may send and read everything", async (allowed) => {
  const gateway = await start({ apiKeys, allowOrigins: [allowed] });
  const preflightResponse = await preflight(gateway, APP);
  expect([preflightResponse.status, corsOf(preflightResponse)]).toMatchObject([204, {
    "access-control-allow-origin": APP,
    "access-control-allow-methods": "GET, POST, DELETE",
    "access-control-allow-headers": REQUESTED_HEADERS,
  }]);

  const responses = [
    await gateway.post({ stream: true }, { headers: { ...ANN, origin: APP } }),
    await gateway.post({}, { headers: { origin: APP } }),
    await fetch(`${gateway.url}/v1/nothing`, { headers: { origin: APP } }),
  ];
  expect(responses.map(({ status }) => status)).toEqual([200, 401, 404]);
  for (const response of responses) {
    expect([response.headers.get("vary"), corsOf(response)]).toEqual(["origin", {
      "access-control-allow-origin": APP,
      "access-control-expose-headers": expect.stringMatching(/x-request-id.*retry-after/),
    }]);
  }
});

test("with no keys, only an allowed origin gets past the Origin check", async () => {
  const gateway = await start({ allowOrigins: [APP, "chrome-extension://abc"] });
  const statuses = [APP, "chrome-extension://abc", "https://evil.example", "null"]
    .map(async (origin) => (await gateway.post({}, { headers: { origin } })).status);
  expect(await Promise.all(statuses)).toEqual([200, 200, 403, 403]);
});

test.each(["*", "null", "app.example", `${APP}/`, `${APP}:443`, "https://*.example"])(
  "with no keys, allowOrigins refuses %s",
  (origin) =>
    expect(decodeConfig({ allowOrigins: [origin] }).left.message).toMatch(/^allowOrigins/),
);
