import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Clock, Effect, Layer } from "effect";
import { expect, test } from "vitest";
import { ANN, apiKeys, BOB, itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { calling, DONE, stdioServer, thenAnswer } from "../support/mcp.ts";
import { scratchFolder } from "../support/process.ts";

/** A clock whose time moves only by `advance`, though it sleeps in real time. */
function manualClock() {
  let now = 0;
  const clock = Object.create(Clock.make(), { unsafeCurrentTimeMillis: { value: () => now } });
  Object.defineProperty(clock, "currentTimeMillis", { value: Effect.sync(() => now) });
  return { around: Layer.setClock(clock), advance: (seconds) => now += seconds * 1000 };
}

/** The very first exit looks like an older server's exit on the probe, so it costs one more start. */
const PROBE = 1;

/** A server that records each start, and exits at once until `fix` is called. */
async function startBroken(fields) {
  const starts = join(scratchFolder(), "starts");
  writeFileSync(starts, "");
  const { command, args } = stdioServer();
  const script = 'printf x >> "$0"; [ -e "$0.fixed" ] && exec "$@"; exit 7';
  const { around, advance } = manualClock();
  const { gateway } = await startWithModel(() => DONE, {
    mcpServers: { s: { command: "sh", args: ["-c", script, starts, command, ...args], ...fields } },
    options: { around },
  });
  const request = { tools: [mcpTool("s")] };
  return {
    advance,
    use: () => gateway.stream(request),
    refusal: async () => (await gateway.refused(request)).message,
    starts: () => readFileSync(starts).length,
    fix: () => writeFileSync(`${starts}.fixed`, ""),
  };
}

test("a server that dies at once waits longer each time, and the error says why and how long", async () => {
  const server = await startBroken();
  await server.refusal();
  for (const [index, wait] of [1, 2, 4, 8, 16, 30, 30].entries()) {
    expect(await server.refusal()).toMatch(
      new RegExp(`exit code 7.*failed ${index + 2} times.*for ${wait} s`),
    );
    expect(server.starts()).toBe(PROBE + index + 2);
    server.advance(wait);
    if (index < 6) await server.refusal();
  }
  server.fix();
  expect((await server.use()).response.status).toBe("completed");
});

test("many conversations that each need a process share one attempt to start a failing server", async () => {
  const server = await startBroken({ isolation: "conversation" });
  await server.refusal();
  server.advance(1);
  await Promise.all(Array.from({ length: 20 }, server.refusal));
  expect(server.starts()).toBe(PROBE + 3);
});

test("a server that crashes in calls backs off too, and the back-off resets after a minute", async () => {
  const { around, advance } = manualClock();
  const crashing = thenAnswer(calling("crash", "crash", "count"));
  const { gateway } = await startWithModel(crashing, {
    mcpServers: { s: stdioServer({ attach: true }) },
    options: { around },
  });
  for (let run = 0; run < 2; run++) {
    const calls = itemsOf((await gateway.stream()).response, "mcp_call");
    expect(calls.map(({ error }) => error.message)).toEqual([
      expect.stringMatching(/exit code 3.*may have run/),
      expect.stringMatching(/exit code 3.*may have run/),
      expect.stringMatching(/exit code 3.*2 times.*for 1 s.*did not run/),
    ]);
    advance(61);
  }
});

test("one tenant's crashes do not keep another's process from starting", async () => {
  const script = (body) =>
    thenAnswer(body.user === "ann" ? calling("crash", "crash", "count") : calling("count"))(body);
  const { gateway } = await startWithModel(script, {
    apiKeys,
    mcpServers: { s: stdioServer({ attach: true }) },
    options: { around: manualClock().around },
  });
  const lastCall = async (user, headers) =>
    itemsOf(await gateway.create({ user }, headers), "mcp_call").at(-1);
  expect((await lastCall("ann", ANN)).error.message).toContain("2 times in a row");
  expect((await lastCall("bob", BOB)).output).toBe("1");
});
