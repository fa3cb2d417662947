// What a reload does to MCP connections, approvals and retries.
import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { approvalResponse } from "../history/support.ts";
import { failingOnce, KEY, outputsOf, paying, RETRY } from "../retries/support.ts";
import { user } from "../support/codex.ts";
import { answerOf, itemsOf, mcpTool } from "../support/gateway.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, startMcp, thenAnswer } from "../support/mcp.ts";
import { heldTurn, resultsIn, startModel, toolNamesIn } from "../support/model.ts";
import { connect } from "../support/socket.ts";
import { startWatching } from "./support/watch.ts";

async function start(script, tools, server = {}) {
  const [model, mcp] = [await startModel(script), await startMcp(tools)];
  const config = (changes = {}, top = {}) => ({
    upstreams: { local: { url: model.url } },
    mcpServers: { s: { url: mcp.url, attach: true, ...server, ...changes } },
    ...top,
  });
  return { model, mcp, config, gateway: await startWatching(config()) };
}

test("a server keeps its connection and listing when only its rules change", async () => {
  const headers = { a: "1", b: "2" };
  const { model, mcp, config, gateway } = await start(() => DONE, { a: () => "", b: () => "" }, {
    headers,
  });
  await gateway.create();
  await gateway.reload(config({ allowedTools: ["b"], timeout: 5, headers: { b: "2", a: "1" } }));
  await gateway.create();
  expect(toolNamesIn(model.requests[1]).filter((name) => name.startsWith("s__"))).toEqual(["s__b"]);
  expect(mcp).toMatchObject({ handshakes: 1, listings: 1, terminations: 0 });
});

test("a changed server is closed though a socket and a response without it are open", async () => {
  const held = heldTurn("a", "b");
  const { mcp, config, gateway } = await start(
    (_, position) => position === 0 ? held.turn : thenAnswer(calling("who"))(_),
    { who: (_, { requestInfo }) => requestInfo.headers.token },
    { attach: false, headers: { token: "old" } },
  );
  const open = await gateway.post({ stream: true });
  const socket = await connect(gateway);
  expect(outputsOf(await socket.create({ tools: [mcpTool("s")] }))).toEqual(["old"]);
  await gateway.reload(config({ headers: { token: "new" } }));
  await expect.poll(() => mcp.terminations).toBe(1);
  expect(outputsOf(await socket.create({ tools: [mcpTool("s")] }))).toEqual(["new"]);
  expect(mcp).toMatchObject({ handshakes: 2, listings: 2 });
  held.release();
  await gateway.read(open);
});

test("a host that leaves allowNet is refused, and its connection is closed", async () => {
  const { mcp, config, gateway } = await start(() => DONE, { a: () => "" });
  const tools = [mcpTool("own", { server_url: mcp.url })];
  await gateway.reload(config({}, { mcpServers: {}, allowNet: [mcp.host] }));
  await gateway.create({ tools });
  await gateway.reload(config({}, { mcpServers: {} }));
  expect(await gateway.refused({ tools })).toMatchObject({ code: "address_not_allowed" });
  await expect.poll(() => mcp.terminations).toBe(1);
});

test("the limits on listings and calls apply to a connection that is kept", async () => {
  const endless = async (_, { progress, signal }) => {
    while (!signal.aborted) await setTimeout(10, progress());
    return "";
  };
  const { mcp, config, gateway } = await start(thenAnswer(calling("endless")), {
    endless,
    b: () => "",
  });
  await gateway.reload(config({}, { limits: { tools: 1 } }));
  expect((await gateway.refused()).message).toContain("lists more than 1 tools");
  await gateway.reload(config({ timeout: "1s" }, { limits: { toolTotal: "1s" } }));
  expect(outputsOf(await gateway.create())).toEqual([expect.stringContaining("1s")]);
  expect(mcp.handshakes).toBe(1);
});

const ASKING = [mcpTool("s", { require_approval: "always" })];

/** Asks for an approval, and gives a function that answers it as a stateless client does. */
async function pendingApproval(gateway) {
  const body = { tools: ASKING, store: false };
  const { output } = await gateway.create(body);
  const answer = approvalResponse(output.find(({ type }) => type === "mcp_approval_request"));
  return () => gateway.create({ ...body, input: [user("hi"), ...output, answer] });
}

test("an approval survives new credentials, and runs once", async () => {
  const { mcp, config, gateway } = await start(paying, { pay: () => "paid" });
  const approve = await pendingApproval(gateway);
  for (const token of ["second", "third"]) {
    await gateway.reload(config({ headers: { token } }));
    expect(outputsOf(await approve())).toEqual(["paid"]);
  }
  expect(mcp.calls).toMatchObject([{ headers: { token: "second" } }]);
});

test.each([[0, /server has been changed/], [1, /^paid$/]])(
  "an approval that has run %i times is not sent to its server's new address, and the model is told",
  async (runs, told) => {
    const { model, mcp, config, gateway } = await start(paying, { pay: () => "paid" });
    const other = await startMcp({ pay: () => "paid again" });
    const approve = await pendingApproval(gateway);
    if (runs > 0) await approve();
    await gateway.reload(config({ url: other.url }));
    expect(answerOf(await approve())).toBe(DONE.text);
    expect(resultsIn(model.requests.at(-1))).toEqual([expect.stringMatching(told)]);
    expect([mcp.calls.length, other.calls.length]).toEqual([runs, 0]);
    expect(gateway.logs().filter(({ approval }) => approval === "approved"))
      .toMatchObject([{ tool: "pay", outcome: runs > 0 ? "completed" : "refused" }]);
  },
);

test.each([
  ["has new credentials", { headers: { token: "new" } }],
  ["is sent one more of the caller's headers", { forwardHeaders: ["x-user"] }],
  ["offers the tool no more", { allowedTools: ["other"] }],
])("a retry runs no tool again after its server %s", async (_, changes) => {
  const { mcp, config, gateway } = await start(failingOnce(), {
    pay: () => "paid",
    other: () => "",
  });
  await (await gateway.post({}, { headers: { "x-user": "ann" } })).text();
  await gateway.reload(config(changes));
  expect(outputsOf(await gateway.create({}, { ...RETRY, "x-user": "ann" }))).toEqual(["paid"]);
  expect(mcp.calls).toHaveLength(1);
});

test("a retry joins a response that its client left before the server was removed", async () => {
  const [asked, answer] = [latch(), latch()];
  const pay = () => (asked.open(), answer.opened.then(() => "paid"));
  const { mcp, config, gateway } = await start(paying, { pay });
  const leaving = new AbortController();
  await gateway.post({ stream: true }, { headers: KEY, signal: leaving.signal });
  await asked.opened;
  leaving.abort();
  await gateway.reload(config({}, { mcpServers: {} }));
  const retry = gateway.stream({}, KEY);
  answer.open();
  expect(itemsOf((await retry).response, "mcp_call")).toMatchObject([{ output: "paid" }]);
  expect(mcp.calls).toHaveLength(1);
  await expect.poll(() => mcp.terminations).toBe(1);
});
