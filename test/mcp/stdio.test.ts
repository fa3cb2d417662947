import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { lineSplitter } from "../../src/services/tools/mcp/stdio/lines.ts";
import { itemsOf, mcpTool, startWithModel } from "../support/gateway.ts";
import { stdioServer } from "../support/mcp.ts";
import { isRunning, scratchFolder } from "../support/process.ts";
import { calling, DONE } from "../support/tools.ts";

/** Makes each call in a round of its own, and gives their items. */
async function run(calls, { server, ...config } = {}) {
  const script = [...calls.map((call) => calling(call)), DONE];
  const { gateway } = await startWithModel(script, {
    mcpServers: { s: stdioServer({ attach: true, ...server }) },
    ...config,
  });
  return { gateway, items: itemsOf((await gateway.stream()).response, "mcp_call") };
}

test("a server gets an allow-listed environment and its own variables", async () => {
  vi.stubEnv("GATEWAY_SECRET", "private");
  const { items } = await run(["env"], { server: { env: { PORT: 8080 } } });
  const env = JSON.parse(items[0].output);
  expect(env).toMatchObject({ PATH: process.env.PATH, PORT: "8080" });
  expect(env).not.toHaveProperty("GATEWAY_SECRET");
});

test("a 30 MB result arrives whole, and the client gets a link past 1 MiB", async () => {
  const { items } = await run([["repeat", { text: "é word ", times: 3_750_000 }]]);
  const [, head, link] = /^([^]*)\n\[The whole text, 28\.6 MiB\]\((.*)\)$/.exec(items[0].output);
  expect(Buffer.byteLength(head)).toBe(2 ** 20);
  expect(await (await fetch(link)).text() === "é word ".repeat(3_750_000)).toBe(true);
});

test("a result past the limit fails that call, and the process keeps its state", async () => {
  const { items } = await run(["count", ["repeat", { text: "x", times: 300_000 }], "count"], {
    limits: { messageSize: 100_000 },
  });
  expect(items.map(({ output, error }) => output ?? error.message)).toEqual([
    "1",
    expect.stringContaining("limits.messageSize"),
    "2",
  ]);
});

test("a crash fails the call and is logged, and the next call starts a new process", async () => {
  const { items, gateway } = await run(["count", "crash", "count"], {
    server: { env: { TOKEN: "top-secret" } },
  });
  expect(items.map(({ output, error }) => output ?? error.message)).toEqual([
    "1",
    expect.stringMatching(/exit code 3.*unknown/),
    "1",
  ]);
  await expect.poll(() => gateway.logs.join()).toContain("dying with <redacted>");
});

test("stopping ends the whole process tree, across groups", async () => {
  const { items, gateway } = await run(["spawn"]);
  const pids = JSON.parse(items[0].output);
  expect(pids.map(isRunning)).toEqual([true, true, true]);
  await gateway.stop();
  await expect.poll(() => pids.map(isRunning)).toEqual([false, false, false]);
});

test.each([["never answers", ""], ["exits", "process.exit(1)"]])(
  "a wrapper that %s at start-up leaves no child behind",
  async (_, ending) => {
    const file = join(scratchFolder(), "pid");
    const wrapper = `
    const child = require("child_process").spawn("sleep", ["120"], { stdio: "inherit" });
    require("fs").writeFileSync(process.argv[1], String(child.pid));
    ${ending}`;
    const { gateway } = await startWithModel([], {
      mcpServers: { s: { command: process.execPath, args: ["-e", wrapper, file] } },
      limits: { toolSilence: 2 },
    });
    expect((await gateway.refused({ tools: [mcpTool("s")] })).status).toBe(424);
    expect(existsSync(file)).toBe(true);
    await expect.poll(() => isRunning(readFileSync(file, "utf8"))).toBe(false);
  },
);

test("a command that does not exist is named", async () => {
  const { gateway } = await startWithModel([], {
    mcpServers: { s: { command: "no-such-program" } },
  });
  expect((await gateway.refused({ tools: [mcpTool("s")] })).message).toMatch(
    /Could not start 'no-such-program'.*ENOENT/,
  );
});

test.each([1, 7, 1000])("lines are split the same in pieces of %i bytes", (size) => {
  const long = `head${"x".repeat(400)}tail`;
  const bytes = Buffer.from(`é\n${long}\n${"y".repeat(200)}\n`);
  const seen = [];
  let count = 0;
  const gate = {
    add: ({ length }) => (count += length) > 201 ? "too long" : undefined,
    end: () => count = 0,
  };
  const feed = lineSplitter(gate, {
    onLine: (line) => seen.push(line),
    onRefused: (head, tail) => seen.push([head.slice(0, 4), tail.slice(-4)]),
  });
  for (let at = 0; at < bytes.length; at += size) feed(bytes.subarray(at, at + size));
  expect(seen).toEqual(["é", ["head", "tail"], "y".repeat(200)]);
});

const OK = '"content":[{"type":"text","text":"ok"}]';

test.each([
  ["a null error", `{"jsonrpc":"2.0","id":ID,"result":{${OK}},"error":null}`, { output: "ok" }],
  [
    "a log of the request before it",
    `got {"method":"x","jsonrpc":"2.0","id":ID}\n{"jsonrpc":"2.0","id":ID,"result":{${OK}}}`,
    { output: "ok" },
  ],
  ["a null _meta", `{"jsonrpc":"2.0","id":ID,"result":{${OK},"_meta":null}}`, { output: "ok" }],
  ["a null result", '{"jsonrpc":"2.0","id":ID,"result":null}', { output: "" }],
  ["a bare error", '{"jsonrpc":"2.0","id":ID,"error":"No"}', { error: { message: "No" } }],
  ["NaN", '{"jsonrpc":"2.0","id":ID,"result":{"a":NaN}}', {
    error: { message: expect.stringContaining("not valid JSON") },
  }],
  [
    "a deeply nested stray before it",
    `{"jsonrpc":"2.0","id":999,"result":{"a":${"[".repeat(20_000)}${
      "]".repeat(20_000)
    }}}\n{"jsonrpc":"2.0","id":ID,"result":{${OK}}}`,
    { output: "ok" },
  ],
])("an answer with %s settles its call", async (_, lines, item) => {
  expect((await run([["write", { lines }]])).items).toMatchObject([item]);
});

test.each([["hang", "2"], ["freeze", "1"]])(
  "after a call to %s times out, the server is replaced only if it is frozen",
  async (tool, count) => {
    const { items } = await run(["count", tool, "count"], { server: { timeout: 2 } });
    expect(items).toMatchObject([{ output: "1" }, { error: { code: -32001 } }, { output: count }]);
  },
);
