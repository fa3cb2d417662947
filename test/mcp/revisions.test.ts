// Both revisions of MCP over HTTP. test/real/mcp_revisions.test.ts has stdio.
import { expect, test } from "vitest";
import { revision } from "../support/current_server.js";
import { itemsOf, startWithModel } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import {
  calling,
  DONE,
  startCurrentMcp,
  startMcp,
  startWithCurrentTools,
  startWithTools,
  thenAnswer,
} from "../support/mcp.ts";

const ASK = thenAnswer(calling("revision"));

const callIn = async (gateway, body) => itemsOf(await gateway.create(body), "mcp_call")[0];

const answerWith = (status, error) => (_, response, { id }) =>
  response.writeHead(status, { "content-type": "application/json" })
    .end(JSON.stringify({ jsonrpc: "2.0", id, error }));

const onMethod = (method, intercept) => (request, response, body) =>
  body?.method === method && intercept(request, response, body);

test.each(["reject", "stateless"])(
  "a server whose answer to older clients is %s gets the current revision, and one request once warm",
  async (legacy) => {
    const { gateway, mcp } = await startWithCurrentTools(ASK, { revision }, { mcp: { legacy } });
    expect((await callIn(gateway)).output).toBe("2026-07-28");
    await callIn(gateway);
    expect(mcp.methods()).toEqual(
      ["server/discover", "subscriptions/listen", "tools/list", "tools/call", "tools/call"],
    );
  },
);

test.each(["http", "json", "sse"])(
  "an older %s server is probed only once",
  async (transport) => {
    const methods = [];
    const { gateway } = await startWithTools(ASK, { revision: () => "older" }, {
      mcp: { transport, intercept: (_, __, body) => void methods.push(body?.method) },
      server: { isolation: "conversation" },
    });
    for (const prompt_cache_key of ["a", "b"]) {
      expect((await callIn(gateway, { prompt_cache_key })).output).toBe("older");
    }
    expect(methods.filter((method) => method === "server/discover")).toHaveLength(1);
  },
);

test.each([
  ["500", (_, response) => response.writeHead(500).end()],
  ["403", (_, response) => response.writeHead(403).end()],
  ["202 and nothing more", (_, response) => response.writeHead(202).end()],
  ["a page", (_, response) => response.writeHead(200, { "content-type": "text/html" }).end("Hi")],
  ["a cut connection", (_, response) => response.destroy()],
  ["an unknown method", answerWith(200, { code: -32601, message: "Method not found" })],
])("an older server that answers the probe with %s works", async (_, answer) => {
  const { gateway } = await startWithTools(ASK, { revision: () => "older" }, {
    mcp: { intercept: onMethod("server/discover", answer) },
  });
  expect((await callIn(gateway)).output).toBe("older");
});

test.each([400, 200])(
  "a server that refuses any revision but its own with status %i works",
  async (status) => {
    const refuse = answerWith(status, { code: -32000, message: "Unsupported protocol version" });
    const { gateway, mcp } = await startWithTools(ASK, { revision: () => "older" }, {
      mcp: {
        intercept: onMethod(
          "initialize",
          (request, response, body) =>
            body.params.protocolVersion !== "2025-03-26" && refuse(request, response, body),
        ),
      },
    });
    await callIn(gateway);
    expect(mcp.calls[0].headers["mcp-protocol-version"]).toBe("2025-03-26");
  },
);

test("a server that refuses every revision fails the request with its own words", async () => {
  const error = { code: -32602, message: "Only version 1999-01-01 will do" };
  const { gateway } = await startWithTools(ASK, {}, {
    mcp: { intercept: onMethod("initialize", answerWith(200, error)) },
  });
  expect(await gateway.refused()).toMatchObject({
    status: 424,
    message: expect.stringContaining(error.message),
  });
});

test("a current server whose probe fails is reported by that failure", async () => {
  const intercept = onMethod("server/discover", (_, response) => response.writeHead(503).end());
  const { gateway } = await startWithCurrentTools(ASK, {}, { mcp: { intercept } });
  expect((await gateway.refused()).message).toContain("HTTP 503");
});

test("a server may be replaced by one of the other revision, and back, with no failed call", async () => {
  const older = await startMcp({ revision: () => "older" });
  const port = Number(new URL(older.url).port);
  const { gateway } = await startWithModel(ASK, {
    mcpServers: { s: { url: older.url, attach: true } },
  });
  const outputs = [(await callIn(gateway)).output];
  await older.stop();
  const current = await startCurrentMcp({ revision }, { port });
  outputs.push((await callIn(gateway)).output);
  await current.stop();
  await startMcp({ revision: () => "older" }, { port });
  outputs.push((await callIn(gateway)).output);
  expect(outputs).toEqual(["older", "2026-07-28", "older"]);
});

test("a call that times out is cancelled by closing its request, and the next one runs", async () => {
  const cancelled = latch();
  const hang = (_, { mcpReq: { signal } }) =>
    new Promise(() => signal.addEventListener("abort", cancelled.open));
  const { gateway, mcp } = await startWithCurrentTools(
    [calling("hang"), calling("revision"), DONE],
    { hang, revision },
    { server: { timeout: "1s" } },
  );
  const [first, second] = itemsOf(await gateway.create(), "mcp_call");
  await cancelled.opened;
  expect([first.error.code, second.output]).toEqual([-32001, "2026-07-28"]);
  expect(mcp.methods()).not.toContain("notifications/cancelled");
});

test("a call whose connection breaks is not sent again", async () => {
  let runs = 0;
  const pay = () => new Promise(() => (runs++, mcp.cutConnections()));
  const { gateway, mcp } = await startWithCurrentTools(thenAnswer(calling("pay")), { pay });
  expect((await callIn(gateway)).error.message).toContain("it may have run");
  expect(runs).toBe(1);
});

test("one bad block does not cost the rest of a result, and a result needs no type", async () => {
  const content = [{ type: "hologram" }, { type: "text", text: "Kept" }];
  const intercept = onMethod(
    "tools/call",
    (_, response, { id }) =>
      response.writeHead(200, { "content-type": "application/json" })
        .end(JSON.stringify({ jsonrpc: "2.0", id, result: { content } })),
  );
  const { gateway } = await startWithCurrentTools(ASK, { revision }, { mcp: { intercept } });
  expect((await callIn(gateway)).output).toContain("Kept");
});

test.each(["eu", "", " padded ", "Zürich", "a\r\nX-Other: 1", "=?base64?eA==?="])(
  "the marked argument %j reaches a server that compares it with its header",
  async (region) => {
    const where = { properties: { region: { type: "string", "x-mcp-header": "Region" } } };
    const { gateway, mcp } = await startWithCurrentTools(
      thenAnswer(calling(["echo", { where: { region } }])),
      {
        echo: {
          inputSchema: { type: "object", properties: { where } },
          run: (args) => JSON.stringify(args.where.region),
        },
      },
    );
    expect((await callIn(gateway)).output).toBe(JSON.stringify(region));
    expect(mcp.requests.at(-1).headers).toHaveProperty("mcp-param-region");
  },
);
