// When a server that is down is tried again, on a test clock.
import {
  Clock,
  Effect,
  Exit,
  Fiber,
  Logger,
  Redacted,
  Scope,
  TestClock,
  TestContext,
} from "effect";
import { expect, test } from "vitest";
import { McpError } from "../../src/services/tools/mcp/connection.ts";
import { makeOutages } from "../../src/services/tools/mcp/outages.ts";
import {
  makeServerVersions,
  ServerVersions,
} from "../../src/services/tools/mcp/server_versions.ts";

const BINDING = { label: "s", configKey: "s", poolKey: "s", tenant: "ann" };
const REFUSED = new McpError({ reason: "Undelivered", message: "Refused." });
const NO_SIGN_IN = new McpError({ reason: "Http", code: 401, message: "Run sluice login s." });

/** `server.answer` is what a listing does. `ask` gives the tools, or the error's message. */
function withOutages(answer, check) {
  const logs = [];
  const server = { answer, triedAt: [] };
  const list = Effect.flatMap(Clock.currentTimeMillis, (now) => {
    server.triedAt.push(now);
    return server.answer;
  });
  const logger = Logger.make(({ message }) => logs.push(String(message)));
  return Effect.gen(function* () {
    const versions = yield* makeServerVersions;
    const listUnlessDown = yield* Effect.provideService(makeOutages, ServerVersions, versions);
    const ask = (binding = BINDING, isNeeded = false) =>
      listUnlessDown(binding, list, isNeeded).pipe(
        Effect.catchAll(({ message }) => Effect.succeed(message)),
      );
    /** Lets time pass, with a request at the start of each minute. */
    const keepAsking = (minutes) =>
      Effect.repeatN(Effect.zipRight(ask(), TestClock.adjust("1 minute")), minutes - 1);
    yield* Effect.gen(() => check({ server, ask, keepAsking, logs, versions }));
  }).pipe(
    Effect.scoped,
    Effect.provide(Logger.replace(Logger.defaultLogger, logger)),
    Effect.provide(TestContext.TestContext),
    Effect.runPromise,
  );
}

const gapsOf = (times) => times.slice(1).map((time, at) => (time - times[at]) / 1000);

function expectAbout(gaps, expected) {
  expect(gaps.length).toBeGreaterThanOrEqual(expected.length);
  for (const [at, gap] of gaps.entries()) {
    const seconds = expected[at] ?? expected.at(-1);
    expect(Math.abs(gap / seconds - 1), `retry ${at} came after ${gap} s`).toBeLessThan(0.21);
  }
}

test("the delay doubles up to 30 seconds, and each change of state is logged once", () =>
  withOutages(REFUSED, function* ({ server, ask, keepAsking, logs }) {
    yield* keepAsking(10);
    expectAbout(gapsOf(server.triedAt), [1, 2, 4, 8, 16, 30, 30]);
    server.answer = Effect.succeed("tools");
    expect(yield* ask()).toBe("Refused.");
    yield* TestClock.adjust("37 seconds");
    expect([yield* ask(), yield* ask()]).toEqual(["tools", "tools"]);
    expect(logs).toEqual([
      "MCP server 's' of tenant 'ann' is unavailable, so requests go on without it: Refused.",
      "MCP server 's' of tenant 'ann' is available again.",
    ]);
  }));

test("a server that wants a sign-in is tried every 5 seconds", () =>
  withOutages(NO_SIGN_IN, function* ({ server, keepAsking }) {
    yield* keepAsking(2);
    expectAbout(gapsOf(server.triedAt), [1, 2, 4, 5, 5]);
  }));

test("only the first request waits for a server that hangs", () =>
  withOutages(Effect.never, function* ({ server, ask }) {
    const first = yield* Effect.fork(ask());
    yield* TestClock.adjust("11 seconds");
    const timedOut = "The server did not list its tools in 10s.";
    expect([yield* Fiber.join(first), yield* ask()]).toEqual([timedOut, timedOut]);
    expect(server.triedAt).toEqual([0, 11_000]);
  }));

test("a server that is slow to start comes back when it has", () =>
  withOutages(Effect.delay(Effect.succeed("tools"), "20 seconds"), function* ({ ask, logs }) {
    yield* Effect.fork(ask());
    yield* TestClock.adjust("31 seconds");
    expect(logs).toEqual([expect.stringMatching(/unavailable/), expect.stringMatching(/again/)]);
  }));

test("the retries pause when nobody asks, and the next request waits only 2 seconds", () =>
  withOutages(REFUSED, function* ({ server, ask, logs }) {
    yield* ask();
    yield* TestClock.adjust("1 hour");
    expect(server.triedAt.at(-1)).toBeLessThan(6 * 60_000);
    server.answer = Effect.never;
    const next = yield* Effect.fork(ask());
    yield* TestClock.adjust("2 seconds");
    expect(yield* Fiber.join(next)).toMatch(/in 2s/);
    server.answer = Effect.succeed("tools");
    yield* TestClock.adjust("1 second");
    expect([yield* ask(), logs.length]).toEqual(["tools", 2]);
  }));

test("a request that needs the server asks it at once, which ends the retries", () =>
  withOutages(REFUSED, function* ({ server, ask, logs }) {
    yield* ask();
    server.answer = Effect.succeed("tools");
    expect(yield* ask(BINDING, true)).toBe("tools");
    yield* TestClock.adjust("1 minute");
    expect([server.triedAt, logs.length]).toEqual([[0, 0], 2]);
  }));

test("conversations share an outage, but tenants and credentials do not", () =>
  withOutages(REFUSED, function* ({ server, ask }) {
    const bind = (poolKey, tenant, headers = {}) => ({
      ...BINDING,
      perConversation: true,
      poolKey,
      tenant,
      endpoint: { _tag: "Http", headers: Redacted.make(headers) },
    });
    yield* ask(bind("1", "ann"));
    server.answer = Effect.succeed("tools");
    expect(yield* ask(bind("2", "ann"))).toBe("Refused.");
    expect(yield* ask(bind("3", "bob"))).toBe("tools");
    expect(yield* ask(bind("4", "ann", { authorization: "x" }))).toBe("tools");
  }));

test("a server that a reload has changed is not tried again", () =>
  withOutages(REFUSED, function* ({ server, ask, versions }) {
    const inConfig = yield* Scope.make();
    yield* Scope.extend(versions.hold(["old"]), inConfig);
    yield* ask({ ...BINDING, version: "old" });
    yield* TestClock.adjust("1 second");
    expect(server.triedAt).toHaveLength(2);
    yield* Scope.close(inConfig, Exit.void);
    yield* TestClock.adjust("1 minute");
    expect(server.triedAt).toHaveLength(2);
  }));
