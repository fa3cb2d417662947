import { once } from "node:events";
import { mkdirSync, readFileSync, rmdirSync } from "node:fs";
import { join } from "node:path";
import { Stream } from "effect";
import { expect, test } from "vitest";
import { RequestError } from "../../src/mod.ts";
import { openDatabase } from "../store/support.ts";
import { user } from "../support/codex.ts";
import { itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { calling, DONE, stdioServer } from "../support/mcp.ts";
import { scratchFolder } from "../support/process.ts";
import { approvalResponse, startPersistent } from "./support.ts";

const tools = [mcpTool("s", { require_approval: "always" })];

/** Has the model ask to pay. `approve` sends the same answer each time, and gives the call's item. */
async function ask(config, pay = () => "paid with card 4242") {
  const script = (_, position) => position === 0 ? calling("pay") : DONE;
  const started = await startPersistent(script, { pay }, {
    server: { attach: false },
    ...config,
  });
  const [request] = itemsOf(
    await started.gateway.create({ tools }),
    "mcp_approval_request",
  );
  const body = { tools, input: [user("hi"), approvalResponse(request)] };
  const approve = async (gateway = started.gateway) =>
    itemsOf(await gateway.create(body), "mcp_call")[0];
  return { ...started, request, body, approve };
}

test("a call that could not connect runs when it is approved again", async () => {
  let moved;
  const intercept = (_, response, body) =>
    moved && body?.method === "tools/call" && Boolean(moved(response));
  const { approve, mcp } = await ask({ mcp: { intercept } });
  // The session is lost, and the server has stopped before a new one can be opened.
  moved = (response) => {
    mcp.server.close();
    return response.writeHead(404, { connection: "close" }).end();
  };
  expect((await approve()).error.message).toMatch(
    /Could not connect.*did not run/,
  );

  moved = undefined;
  await once(
    mcp.server.listen(new URL(mcp.url).port, "127.0.0.1"),
    "listening",
  );
  expect(await approve()).toMatchObject({ output: "paid with card 4242" });
  expect(await approve()).toMatchObject({ output: "paid with card 4242" });
  expect(mcp.calls).toHaveLength(1);
});

test("a call whose new connection was refused with 503 runs when it is approved again", async () => {
  let down = false;
  const intercept = (_, response, body) =>
    down && body?.method === "initialize" &&
    Boolean(response.writeHead(503).end());
  const { approve, mcp } = await ask({ mcp: { intercept } });
  mcp.forgetSessions();
  down = true;
  expect(await approve()).toMatchObject({
    error: { type: "http_error", code: 503 },
  });
  down = false;
  expect(await approve()).toMatchObject({ status: "completed" });
  expect(mcp.calls).toHaveLength(1);
});

test("a call whose server could not be started runs when it is approved again", async () => {
  const cwd = join(scratchFolder(), "server");
  mkdirSync(cwd);
  const script = (_, position) => position === 0 ? calling("crash", "count") : DONE;
  const { gateway } = await startWithModel(script, {
    mcpServers: { s: stdioServer({ cwd }) },
  });
  const requests = itemsOf(
    await gateway.create({ tools }),
    "mcp_approval_request",
  );
  const input = [
    user("hi"),
    ...requests.map((request) => approvalResponse(request)),
  ];
  const approve = async () => itemsOf(await gateway.create({ tools, input }), "mcp_call");

  // The first call ends the process, and a new one cannot start without its folder.
  rmdirSync(cwd);
  const [crash, count] = await approve();
  expect(count.error.message).toMatch(/Could not start.*did not run/);
  mkdirSync(cwd);
  await expect.poll(async () => (await gateway.post({ tools, input: "up?" })).status).not.toBe(424);
  expect(await approve()).toMatchObject([{ error: crash.error }, {
    output: "1",
  }]);
});

test.each([
  ["was answered with 500", [(response) => response.writeHead(500).end()]],
  ["lost its connection", [
    (response) => response.destroy(),
    (response) => response.destroy(),
  ]],
  ["lost its connection, and then could not be sent", [
    (response) => response.destroy(),
    (response) => response.writeHead(404).end(),
  ]],
])("a call that %s is not sent again", async (_, faults) => {
  const intercept = (_, response, body) =>
    body?.method === "tools/call" && Boolean(faults.shift()?.(response));
  const pay = { run: () => "paid", annotations: { idempotentHint: true } };
  const { approve, mcp } = await ask({ mcp: { intercept } }, pay);
  const { error } = await approve();
  expect(error.message).not.toContain("did not run");
  expect(await approve()).toMatchObject({ error });
  expect([faults, mcp.calls]).toEqual([[], []]);
});

const hideCard = (events) =>
  Stream.map(events, (event) => {
    if (event._tag !== "Returned") return event;
    const text = `Checked: ${event.result.blocks[0].text.replace("card 4242", "a card")}`;
    return { ...event, result: { blocks: [{ _tag: "Text", text }] } };
  });

const fileOf = (store) => readFileSync(store.slice("sqlite:".length), "latin1");

test("what afterExecute removes is not stored, and a replay is not changed twice", async () => {
  const { approve, restart, store, mcp } = await ask({
    options: { afterExecute: hideCard },
  });
  expect(await approve()).toMatchObject({
    output: "Checked: paid with a card",
  });
  const again = await restart();
  expect(await approve(again)).toMatchObject({
    output: "Checked: paid with a card",
  });
  await again.stop();
  expect(fileOf(store)).toContain("paid with a card");
  expect(fileOf(store)).not.toContain("card 4242");
  expect(mcp.calls).toHaveLength(1);
});

test("a result that was stored as the tool gave it still goes through afterExecute", async () => {
  const { approve, request, store } = await ask({
    options: { afterExecute: hideCard },
  });
  const { approvals } = (await (await openDatabase(store)).openStore())
    .forTenant("default");
  await approvals.claim(request.id);
  await approvals.recordResult(request.id, {
    blocks: [{ _tag: "Text", text: "card 4242" }],
  });
  expect(await approve()).toMatchObject({ output: "Checked: a card" });
});

test("a result that afterExecute fails on is not stored, and its call is not run again", async () => {
  const refusal = new RequestError({ code: "blocked", message: "Blocked." });
  const afterExecute = Stream.flatMap((event) =>
    event._tag === "Returned" && !event.result.failure ? Stream.fail(refusal) : Stream.make(event)
  );
  const { approve, body, gateway, store, mcp } = await ask({
    options: { afterExecute },
  });
  expect(await gateway.refused(body)).toMatchObject({ code: "blocked" });
  expect((await approve()).error.message).toContain("is not run again");
  await gateway.stop();
  expect(fileOf(store)).not.toContain("card 4242");
  expect(mcp.calls).toHaveLength(1);
});
