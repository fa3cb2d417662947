import { once } from "node:events";
import { describe, expect, test } from "vitest";
import { itemsOf, mcpTool, startWithModel, typesOf } from "../support/gateway.ts";
import { freePort } from "../support/loopback.ts";
import { calling, DONE, READ_ONLY, startMcp, startWithTools, thenAnswer } from "../support/mcp.ts";
import { resultsIn, toolNamesIn } from "../support/model.ts";

const firstCall = async (gateway, request) =>
  itemsOf((await gateway.stream(request)).response, "mcp_call")[0];

describe.each(["http", "json", "sse"])("over %s", (transport) => {
  const start = (script, tools, { mcp, ...config } = {}) =>
    startWithTools(script, tools, { mcp: { transport, ...mcp }, ...config });

  test("concurrent responses share one handshake and one listing", async () => {
    const { gateway, mcp } = await start(thenAnswer(calling("ping")), { ping: () => "pong" });
    const calls = await Promise.all([1, 2, 3, 4].map(() => firstCall(gateway)));
    expect(calls.map(({ output }) => output)).toEqual(["pong", "pong", "pong", "pong"]);
    expect([mcp.handshakes, mcp.listings]).toEqual([1, 1]);
  });

  test("reports the three forms of error, and the model goes on", async () => {
    const tools = {
      reports: () => ({ isError: true, content: [{ type: "text", text: "No such row" }] }),
      throws: () => Promise.reject(Object.assign(new Error("Bad shape"), { code: -32602 })),
      crashes: () => "unreached",
    };
    const intercept = (_, response, body) =>
      body?.params?.name === "crashes" && response.writeHead(500).end("Oops");
    const { gateway, model } = await start([calling("reports", "throws", "crashes"), DONE], tools, {
      mcp: { intercept },
    });
    const { response } = await gateway.stream();

    expect(response.status).toBe("completed");
    expect(
      itemsOf(response, "mcp_call").map(({ status, output, error }) => [status, output, error]),
    ).toEqual([
      ["failed", null, {
        type: "mcp_tool_execution_error",
        content: [{ type: "text", text: "No such row", annotations: null, meta: null }],
      }],
      ["failed", null, { type: "mcp_protocol_error", code: -32602, message: "Bad shape" }],
      ["failed", null, {
        type: "http_error",
        code: 500,
        message: "The server answered HTTP 500: Oops",
      }],
    ]);
    expect(resultsIn(model.requests[1])).toEqual(
      ["No such row", "Bad shape", "Oops"].map((text) =>
        expect.stringMatching(new RegExp(`failed[^]*${text}`))
      ),
    );
  });

  test.each([404, 400])(
    "starts a new session when the old one gets %i, and runs the call once",
    async (staleStatus) => {
      const { gateway, mcp } = await start(thenAnswer(calling("write")), { write: () => "ok" }, {
        mcp: { staleStatus },
      });
      await firstCall(gateway);
      mcp.forgetSessions();
      expect((await firstCall(gateway)).output).toBe("ok");
      expect([mcp.handshakes, mcp.calls.length]).toEqual([2, 2]);
    },
  );

  test.each([
    ["a write is not sent again", {}, 1, {
      error: { message: expect.stringContaining("outcome of the call is unknown") },
    }],
    ["a read is sent again", READ_ONLY, 2, { output: "ok" }],
    ["an idempotent call is sent again", { annotations: { idempotentHint: true } }, 2, {
      output: "ok",
    }],
  ])("when the connection drops mid-call, %s", async (_, hints, runs, item) => {
    const run = () => mcp.calls.length > 1 ? "ok" : new Promise(() => mcp.cutConnections());
    const { gateway, mcp } = await start(thenAnswer(calling("count")), {
      count: { run, ...hints },
    });
    expect(await firstCall(gateway)).toMatchObject(item);
    expect(mcp.calls).toHaveLength(runs);
    expect((await firstCall(gateway)).output).toBe("ok");
  });

  test("a call with no progress is cancelled on the server, and the model is told", async () => {
    let cancelled = false;
    const hang = (_, { signal }) => once(signal, "abort").then(() => cancelled = true);
    const { gateway, model } = await start([calling("hang"), DONE], { hang }, {
      server: { timeout: "1500ms" },
    });
    expect((await firstCall(gateway)).error).toMatchObject({ code: -32001 });
    expect(resultsIn(model.requests[1])[0]).toContain("timed out");
    await expect.poll(() => cancelled).toBe(true);
  });

  test("a result of several megabytes arrives whole and once, and so does the next", async () => {
    const text = "é😀 words\n".repeat(300_000);
    const { gateway, mcp } = await start([calling("big"), calling("small"), DONE], {
      big: () => text,
      small: () => "ok",
    });
    const [big, small] = itemsOf((await gateway.stream()).response, "mcp_call");
    const [link] = /\/v1\/media\/\w+/.exec(big.output);
    expect(await (await fetch(gateway.url + link)).text() === text).toBe(true);
    expect([small.output, mcp.calls.length, mcp.handshakes]).toEqual(["ok", 2, 1]);
  });

  test("an answer past the size limit fails that call and names the limit, and the next one works", async () => {
    const tools = { big: () => "word ".repeat(100_000), small: () => "ok" };
    const { gateway } = await start([calling("big"), calling("small"), DONE], tools, {
      limits: { messageSize: "200 KiB" },
    });
    expect(itemsOf((await gateway.stream()).response, "mcp_call")).toMatchObject([
      { error: { message: expect.stringContaining("limits.messageSize") } },
      { output: "ok" },
    ]);
  });
});

test("the call after one that timed out waits for a single ping", async () => {
  const methods = [];
  const tools = { hang: (_, { signal }) => once(signal, "abort").then(() => ""), ok: () => "ok" };
  const { gateway } = await startWithTools([calling("hang"), calling("ok"), DONE], tools, {
    mcp: { intercept: (_request, _response, body) => void methods.push(body?.method) },
    server: { timeout: "1500ms" },
  });
  expect(itemsOf((await gateway.stream()).response, "mcp_call")[1].output).toBe("ok");
  expect(methods.filter((method) => method === "ping" || method === "tools/call"))
    .toEqual(["tools/call", "ping", "tools/call"]);
});

test("a large event keeps its exact numbers, and its stream is not resumed", async () => {
  const resumed = [];
  const intercept = (request, response, body) => {
    if (request.headers["last-event-id"]) resumed.push(request.headers["last-event-id"]);
    if (body?.method !== "tools/call") return false;
    const result = `{"structuredContent":{"id":7301234567890123457},"x":"${"x".repeat(2e6)}"}`;
    const answer = `data: {"jsonrpc":"2.0","id":${body.id},\r\ndata: "result":${result}}`;
    return response.writeHead(200, { "content-type": "text/event-stream" })
      .end(`\uFEFF${answer}\r\nretry: 0\r\nid: 1\r\n\r\n`);
  };
  const { gateway } = await startWithTools(thenAnswer(calling("row")), { row: () => "" }, {
    mcp: { intercept },
  });
  for (const call of [await firstCall(gateway), await firstCall(gateway)]) {
    expect(call.output).toBe('{"id":7301234567890123457}');
  }
  expect(resumed).toEqual([]);
});

test("a tool that adds another is noticed between rounds, though the server did not declare listChanged", async () => {
  const tools = {
    unlock: async (_, { sendNotification }) => {
      tools.secret = () => "found";
      await sendNotification({ method: "notifications/tools/list_changed" });
      return "ok";
    },
  };
  const { gateway, model, mcp } = await startWithTools(
    [calling("unlock"), calling("secret"), DONE],
    tools,
  );
  expect(itemsOf((await gateway.stream()).response, "mcp_call")[1].output).toBe("found");
  expect(model.requests.map((body) => toolNamesIn(body).includes("s__secret"))).toEqual([
    false,
    true,
    true,
  ]);
  expect(mcp.listings).toBe(2);
});

test("follows a listing's pages, even if its cursors form a cycle", async () => {
  const page = (cursor = "a") => ({
    tools: [{ name: cursor }, { nameless: true }],
    nextCursor: { a: "b", b: "c", c: "b" }[cursor],
  });
  const intercept = (_, response, body) =>
    body?.method === "tools/list" &&
    response.writeHead(200, { "content-type": "application/json" }).end(
      JSON.stringify({ jsonrpc: "2.0", id: body.id, result: page(body.params.cursor) }),
    );
  const { gateway, model } = await startWithTools([DONE], {}, { mcp: { intercept } });
  await gateway.stream();
  expect(toolNamesIn(model.requests[0])).toEqual(["s__a", "s__b", "s__c", "read_tool_output"]);
});

test("one bad block does not lose the rest of a result", async () => {
  const content = [{ type: "text", text: "a" }, { type: "hologram" }, null, {
    type: "resource_link",
    uri: "file:///x (1)",
    name: "x]",
  }, { type: "resource", resource: { uri: "u:1", text: "b" } }];
  const tools = {
    mixed: () => ({ content, structuredContent: { a: 1 } }),
    data: () => ({ content: [], structuredContent: { a: 1 } }),
  };
  const { gateway, model } = await startWithTools([calling("mixed", "data"), DONE], tools);
  const outputs = itemsOf((await gateway.stream()).response, "mcp_call").map(({ output }) =>
    output
  );
  expect(outputs).toEqual([
    'a\n[x\\]](file:///x%20%281%29)\n[Resource](u:1)\nb\n{"a":1}',
    '{"a":1}',
  ]);
  expect(resultsIn(model.requests[1])[0]).toContain("unknown type 'hologram'");
});

test("a failed listing fails the request, names the cause, and is not cached", async () => {
  let healthy = false;
  const intercept = (_, response) =>
    !healthy && response.writeHead(401).end("Bad token hunter2-secret");
  const { gateway, model } = await startWithTools([DONE], {}, {
    mcp: { intercept },
    server: { headers: { authorization: "Bearer hunter2-secret" } },
  });
  const error = {
    type: "external_connector_error",
    code: "http_error",
    param: "tools",
    message: expect.stringMatching(/MCP server: 's'.*HTTP 401: Bad token <redacted>/),
  };

  expect(await gateway.refused()).toMatchObject({ status: 424, ...error });
  const { events, response } = await gateway.stream();
  expect(typesOf(events)).toContain("response.mcp_list_tools.failed");
  expect(response).toMatchObject({ error, output: [{ type: "mcp_list_tools", tools: [] }] });
  expect(model.requests).toEqual([]);
  healthy = true;
  expect((await gateway.create()).status).toBe("completed");
});

test("a server that has gone away fails the call, which did not run", async () => {
  const { gateway, mcp } = await startWithTools([DONE, calling("write"), DONE], {
    write: () => "ok",
  });
  await gateway.stream();
  await mcp.stop();
  expect((await firstCall(gateway)).error.message).toMatch(/ECONNREFUSED.*did not run/);
});

test("the error names a server that cannot be reached", async () => {
  const { gateway } = await startWithModel([], {
    mcpServers: { gone: { url: `http://127.0.0.1:${await freePort()}/mcp` } },
  });
  expect((await gateway.refused({ tools: [mcpTool("gone")] })).message).toMatch(
    /'gone'.*ECONNREFUSED/,
  );
});

test("ends its sessions when it stops", async () => {
  const mcp = await startMcp({});
  const { gateway } = await startWithModel([DONE], {
    mcpServers: { s: { url: mcp.url, attach: true } },
  });
  await gateway.stream();
  await gateway.stop();
  expect(mcp.terminations).toBe(1);
});

test("a 400 about some other session is the tool's own error, and is not sent again", async () => {
  let sent = 0;
  const intercept = (_, response, body) =>
    body?.method === "tools/call" && ++sent &&
    response.writeHead(400).end("Charged, but the checkout session_id has expired");
  const { gateway } = await startWithTools([calling("order"), DONE], { order: () => "" }, {
    mcp: { intercept },
  });
  expect([(await firstCall(gateway)).error.code, sent]).toEqual([400, 1]);
});

test("a long token and a key in the URL are removed from a server's error", async () => {
  const intercept = (request, response) =>
    response.writeHead(403).end(`No ${request.url} for ${request.headers.authorization}`);
  const mcp = await startMcp({}, { intercept });
  const mcpServers = {
    s: {
      url: `${mcp.url}?key=secret%2Fkey`,
      headers: { authorization: `Bearer ${"secret".repeat(90)}` },
    },
  };
  const { gateway } = await startWithModel([], { mcpServers });
  expect((await gateway.refused({ tools: [mcpTool("s")] })).message).toMatch(
    /No \/mcp\?key=<redacted> for <redacted>$/,
  );
});

test("a stream that breaks and cannot be resumed fails its call without waiting for the timeout", async () => {
  const intercept = (request, response, body) =>
    request.method === "GET" ? response.writeHead(405).end() : body?.method === "tools/call" &&
      response.writeHead(200, { "content-type": "text/event-stream" }).end(
        "id: 1\nretry: 10\ndata:\n\n",
      );
  const { gateway } = await startWithTools([calling("write"), DONE], { write: () => "" }, {
    mcp: { intercept },
  });
  expect((await firstCall(gateway)).error.message).toContain("outcome of the call is unknown");
});
