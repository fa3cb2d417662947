// The log line of each tool call.
import { Effect, Logger, LogLevel } from "effect";
import { expect, test } from "vitest";
import { terminalFormat } from "../../src/cli/logging.ts";
import { CallDecision } from "../../src/mod.ts";
import { logToolCall } from "../../src/services/telemetry/tool_log.ts";
import { approvalResponse } from "../history/support.ts";
import { failingOnce, startReplicas } from "../retries/support.ts";
import { sqliteUrl } from "../store/support.ts";
import { ANN, apiKeys, itemsOf, mcpTool } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { connect } from "../support/socket.ts";
import { logged, totalOf } from "./support.ts";

const callsIn = (gateway) => logged(gateway, /message="Tool call"/);
const outcomesIn = (gateway) =>
  callsIn(gateway).map(({ tool, approval, outcome }) => `${tool} ${approval} ${outcome}`);
const never = () => new Promise(() => undefined);

test.each([false, true])("each call has one line (background: %s)", async (background) => {
  const beforeCall = ({ tool }) =>
    Effect.succeed(tool.name === "banned" ? CallDecision.refuse("private") : CallDecision.run);
  const { gateway } = await startWithTools(
    [
      calling(["ok", { word: "private" }], "bad", "slow", "banned", ["ok", "{private"]),
      { calls: [{ name: "read_tool_output" }, { name: "s__ok" }] },
      DONE,
    ],
    {
      ok: () => "private",
      bad: () => ({ isError: true, content: [{ type: "text", text: "private" }] }),
      slow: never,
      banned: () => "ran",
    },
    { apiKeys, limits: { toolSilence: "1 second" }, options: { beforeCall } },
  );
  const { response } = await gateway.stream({ background, max_tool_calls: 5 }, ANN);
  await expect.poll(() => outcomesIn(gateway)).toEqual([
    "ok none completed",
    "bad none failed",
    "slow none timeout",
    "banned none refused",
    "ok none refused",
    "read_tool_output none refused",
    "ok none refused",
  ]);
  const lines = callsIn(gateway);
  expect(lines).toMatchObject(
    ["s", "s", "s", "s", "s", "sluice", "s"].map((server) => ({
      tenant: "ann",
      response: response.id,
      server,
    })),
  );
  expect(Number(lines[2].duration_ms)).toBeGreaterThan(900);
  expect(gateway.logs.join()).not.toContain("private");
  expect(await totalOf(gateway, ANN)).toMatchObject({ tool_calls: 3 });
});

test("calls that are running or waiting are logged when their client leaves", async () => {
  const { gateway, mcp } = await startWithTools([calling("a", "b")], { a: never, b: never });
  const abort = new AbortController();
  await gateway.post({ stream: true }, { signal: abort.signal });
  await expect.poll(() => mcp.calls).toHaveLength(1);
  abort.abort();
  await expect.poll(() => outcomesIn(gateway)).toEqual(["a none cancelled", "b none cancelled"]);
  expect(await totalOf(gateway)).toMatchObject({ tool_calls: 1 });
});

test("an answer to an approval request is logged once, and not on later turns", async () => {
  const { gateway } = await startWithTools(
    [calling("a", "b"), DONE, DONE],
    { a: () => "ok", b: () => "ok" },
  );
  const tools = [mcpTool("s", { require_approval: "always" })];
  const asking = await gateway.create({ tools });
  const input = itemsOf(asking, "mcp_approval_request")
    .map((item) => ({ ...approvalResponse(item), approve: item.name === "a" }));
  const answered = await gateway.create({ previous_response_id: asking.id, input, tools });
  await gateway.create({ previous_response_id: answered.id, tools });
  expect(outcomesIn(gateway)).toEqual(["b denied denied", "a approved completed"]);
});

test("a call on a WebSocket is logged", async () => {
  const { gateway } = await startWithTools([calling("a"), DONE], { a: () => "ok" });
  const socket = await connect(gateway);
  socket.send();
  await socket.response();
  expect(callsIn(gateway)).toMatchObject([{ level: "INFO", tool: "a", outcome: "completed" }]);
});

test("a retry's call is logged as replayed", async () => {
  const { a, b } = await startReplicas(sqliteUrl(), failingOnce());
  await a.refused();
  await b.create();
  expect([a, b].map(outcomesIn)).toEqual([["pay none completed"], ["pay none replayed"]]);
});

test("on a terminal, a name cannot pass for another field or line", () => {
  const lines = [];
  const logger = Logger.map(terminalFormat(false), (line) => lines.push(line));
  const tool = { label: "s", name: "x outcome=completed\n\x1b[2J" };
  logToolCall({ id: "r", tenant: "ann" }, { tool, approval: "none", outcome: "failed" }).pipe(
    Logger.withMinimumLogLevel(LogLevel.Debug),
    Effect.provide(Logger.replace(Logger.defaultLogger, logger)),
    Effect.runSync,
  );
  expect(lines[0]).toContain(String.raw`tool="x outcome=completed\\n\u001b[2J"`);
});
