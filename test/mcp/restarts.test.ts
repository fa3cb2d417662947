import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Clock, Effect, Layer } from "effect";
import { expect, test } from "vitest";
import { itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { calling, DONE, stdioServer, thenAnswer } from "../support/mcp.ts";
import { scratchFolder } from "../support/process.ts";

/** A clock that tells the time it is set to, and sleeps as the real one does. */
function stoppedClock() {
  let now = 0;
  const clock = Object.create(Clock.make(), { unsafeCurrentTimeMillis: { value: () => now } });
  Object.defineProperty(clock, "currentTimeMillis", { value: Effect.sync(() => now) });
  return { around: Layer.setClock(clock), pass: (seconds) => now += seconds * 1000 };
}

/** A server that notes each start, and exits at once until it is mended. */
async function startBroken(fields) {
  const starts = join(scratchFolder(), "starts");
  writeFileSync(starts, "");
  const { command, args } = stdioServer();
  const script = 'printf x >> "$0"; [ -e "$0.mended" ] && exec "$@"; exit 7';
  const { around, pass } = stoppedClock();
  const { gateway } = await startWithModel(() => DONE, {
    mcpServers: { s: { command: "sh", args: ["-c", script, starts, command, ...args], ...fields } },
    options: { around },
  });
  const request = { tools: [mcpTool("s")] };
  return {
    pass,
    use: () => gateway.stream(request),
    refusal: async () => (await gateway.refused(request)).message,
    starts: () => readFileSync(starts).length,
    mend: () => writeFileSync(`${starts}.mended`, ""),
  };
}

test("a server that dies at once waits longer each time, and the error says why and how long", async () => {
  const server = await startBroken();
  await server.refusal();
  for (const [index, wait] of [1, 2, 4, 8, 16, 30, 30].entries()) {
    expect(await server.refusal()).toMatch(
      new RegExp(`exit code 7.*failed ${index + 2} times.*for ${wait} s`),
    );
    expect(server.starts()).toBe(index + 2);
    server.pass(wait);
    if (index < 6) await server.refusal();
  }
  server.mend();
  expect((await server.use()).response.status).toBe("completed");
});

test("many conversations, each wanting a process, share one trial of a failing server", async () => {
  const server = await startBroken({ isolation: "conversation" });
  await server.refusal();
  server.pass(1);
  await Promise.all(Array.from({ length: 20 }, server.refusal));
  expect(server.starts()).toBe(3);
});

test("a server that crashes in calls backs off too, and is forgiven after a quiet minute", async () => {
  const { around, pass } = stoppedClock();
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
    pass(61);
  }
});
