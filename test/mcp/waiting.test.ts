// An MCP message that finds no room in `limits.inFlight` waits for it.
import { Duration, Effect, Fiber, Redacted, TestClock, TestContext } from "effect";
import { expect, test } from "vitest";
import { InFlight } from "../../src/services/admission/in_flight.ts";
import { makeMemoryBudget } from "../../src/services/admission/memory_budget.ts";
import { Config } from "../../src/services/config.ts";
import { McpClients } from "../../src/services/tools/mcp/mcp_clients.ts";
import { startMcp, stdioServer } from "../support/mcp.ts";

const MiB = 2 ** 20;
const SIZE = 600_000;
const WHOLE = [{ _tag: "Text", text: "x".repeat(SIZE) }];
const TRANSPORTS = ["stdio", "http", "json", "sse"];

async function endpointOver(transport) {
  if (transport === "stdio") return { _tag: "Stdio", ...stdioServer(), env: Redacted.make({}) };
  const { url } = await startMcp({ repeat: ({ text, times }) => text.repeat(times) }, {
    transport,
  });
  return { _tag: "Http", url: new URL(url), headers: Redacted.make({}), trusted: true };
}

const until = (read, value) => Effect.promise(() => expect.poll(read).toBe(value));

/** Gives `check` a budget of 1 MiB, and a call whose result takes more than half of it. */
function withServer(endpoint, check) {
  const budget = makeMemoryBudget(MiB, () => false);
  const binding = { label: "s", poolKey: "s", endpoint, silence: Duration.seconds(30) };
  return Effect.gen(function* () {
    const clients = yield* McpClients;
    const call = clients.callTool(binding, {
      tool: { name: "repeat" },
      arguments: { text: "x", times: SIZE },
    });
    const other = budget.account("").reservation();
    /** Starts a call while `other` holds most of the budget, and returns once its answer waits. */
    const startPaused = Effect.gen(function* () {
      other.forceReserve(800_000);
      const fiber = yield* Effect.fork(call);
      yield* until(() => budget.shortages() > 0, true);
      return fiber;
    });
    const ping = clients.ping(binding);
    yield* Effect.gen(() => check({ call, ping, other, startPaused }));
    yield* until(budget.used, 0);
  }).pipe(
    Effect.provide(McpClients.layer),
    Effect.provide(Config.layer()),
    Effect.provideService(InFlight, budget),
    Effect.provide(TestContext.TestContext),
    Effect.runPromise,
  );
}

test.each(TRANSPORTS)(
  "a result over %s waits for room, and no timeout counts that",
  async (kind) =>
    withServer(await endpointOver(kind), function* ({ ping, other, startPaused }) {
      const call = yield* startPaused;
      const pinging = yield* Effect.fork(ping);
      yield* TestClock.adjust("1 minute");
      other.release();
      expect((yield* Fiber.join(call)).blocks).toEqual(WHOLE);
      yield* Fiber.join(pinging);
    }),
);

test.each(TRANSPORTS)(
  "results over %s that do not fit together all arrive",
  async (kind) =>
    withServer(await endpointOver(kind), function* ({ call }) {
      const results = yield* Effect.all([call, call, call], { concurrency: "unbounded" });
      expect(results.map(({ blocks }) => blocks)).toEqual([WHOLE, WHOLE, WHOLE]);
    }),
);
