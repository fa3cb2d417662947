import { expect, test } from "vitest";
import { ANN, apiKeys, BOB, itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, startWithTools, stdioServer, thenAnswer } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";
import { isRunning } from "../support/process.ts";

const USER = { role: "user", content: "hi" };
const SESSION = { session: (_, { sessionId }) => sessionId };

const outputOf = ({ response }) => itemsOf(response, "mcp_call")[0].output;

test.each([[undefined, 2], ["shared", 1], ["conversation", 3]])(
  "with isolation %s, three conversations of two tenants have %i sessions",
  async (isolation, count) => {
    const { gateway } = await startWithTools(thenAnswer(calling("session")), SESSION, {
      server: { isolation },
      apiKeys,
    });
    const sessions = new Set();
    for (const [tenant, prompt_cache_key] of [[ANN, "a"], [ANN, "b"], [BOB, "a"], [ANN, "a"]]) {
      sessions.add(outputOf(await gateway.stream({ prompt_cache_key }, tenant)));
    }
    expect(sessions.size).toBe(count);
  },
);

test("a conversation is recognised by the items that it sends back, and is told when its state is gone", async () => {
  const { gateway, model, mcp } = await startWithTools(thenAnswer(calling("session")), SESSION, {
    server: { isolation: "conversation" },
  });
  const first = await gateway.stream();
  const input = [USER, ...first.response.output, USER];
  expect(outputOf(await gateway.stream({ input }))).toBe(outputOf(first));
  expect(outputOf(await gateway.stream())).not.toBe(outputOf(first));
  expect(JSON.stringify(model.requests)).not.toContain("is gone");

  mcp.forgetSessions();
  await gateway.stream({ input });
  expect(resultsIn(model.requests.at(-1)).at(-1)).toContain("is gone");
});

test("an idle process is stopped, and started again when it is needed", async () => {
  const mcpServers = { s: stdioServer({ attach: true }) };
  const { gateway } = await startWithModel(thenAnswer(calling("pid")), {
    mcpServers,
    limits: { mcpIdle: "300ms" },
  });
  const pid = outputOf(await gateway.stream());
  await expect.poll(() => isRunning(pid)).toBe(false);
  expect(outputOf(await gateway.stream())).not.toBe(pid);
});

test("at the limit on processes, an unused one is stopped for a new one", async () => {
  const mcpServers = { s: stdioServer({ attach: true }) };
  const { gateway } = await startWithModel(thenAnswer(calling("pid")), {
    mcpServers,
    apiKeys,
    limits: { stdioProcesses: 1 },
  });
  const anns = outputOf(await gateway.stream({}, ANN));
  const bobs = outputOf(await gateway.stream({}, BOB));
  await expect.poll(() => [anns, bobs].map(isRunning)).toEqual([false, true]);
});

test("at the limit on connections, a busy one is kept and the error for a new one names the limit", async () => {
  const finish = latch();
  const { gateway, mcp } = await startWithTools([calling("slow"), DONE], {
    slow: () => finish.opened,
  }, { apiKeys, limits: { mcpConnections: 1 } });
  const anns = gateway.stream({}, ANN);
  await expect.poll(() => mcp.calls.length).toBe(1);
  expect((await gateway.refused({ tools: [mcpTool("s")] }, BOB)).message).toContain(
    "limits.mcpConnections",
  );
  finish.open("finished");
  expect(outputOf(await anns)).toBe("finished");
});

test.each([
  ["is replaced if it does not survive a cancellation", true, 2],
  ["is kept if it survives a cancellation", false, 1],
])("a session %s, and the next call runs once", async (_, isFragile, sessions) => {
  const cancelled = latch();
  const dead = new Set();
  // Python's SDK 1.9 ends each later stream of the session with no answer.
  const intercept = ({ headers: { "mcp-session-id": id } }, response, body) => {
    if (dead.has(id)) return response.writeHead(200, { "content-type": "text/event-stream" }).end();
    if (body?.method !== "notifications/cancelled") return false;
    if (isFragile) dead.add(id);
    cancelled.open();
  };
  const client = new AbortController();
  const { gateway, mcp } = await startWithTools(
    [calling("slow"), calling("pay"), DONE],
    { slow: () => new Promise(() => client.abort()), pay: () => "Paid" },
    { mcp: { intercept } },
  );
  await expect(gateway.post({}, { signal: client.signal })).rejects.toThrow();
  await cancelled.opened;
  expect(outputOf(await gateway.stream({ input: "Pay." }))).toBe("Paid");
  expect([mcp.calls.length, mcp.handshakes]).toEqual([2, sessions]);
});
