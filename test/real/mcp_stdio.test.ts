import { expect, test, vi } from "vitest";
import { lineSplitter } from "../../src/services/tools/mcp/stdio/messages.ts";
import { mcpTool, startWithModel } from "../support/gateway.ts";
import { runStdioCalls } from "../support/mcp.ts";
import { isRunning } from "../support/process.ts";

test("a server gets an allow-listed environment and its own variables", async () => {
  vi.stubEnv("GATEWAY_SECRET", "private");
  const { items } = await runStdioCalls(["env"], { server: { env: { PORT: 8080 } } });
  const env = JSON.parse(items[0].output);
  expect(env).toMatchObject({ PATH: process.env.PATH, PORT: "8080" });
  expect(env).not.toHaveProperty("GATEWAY_SECRET");
});

test("a 30 MB result arrives whole, and the client gets a link past 1 MiB", async () => {
  const { items } = await runStdioCalls([["repeat", { text: "é word ", times: 3_750_000 }]]);
  const [, head, link] = /^([^]*)\n\[The whole text, 28\.6 MiB\]\((.*)\)$/.exec(items[0].output);
  expect(Buffer.byteLength(head)).toBe(2 ** 20);
  expect(await (await fetch(link)).text() === "é word ".repeat(3_750_000)).toBe(true);
});

test("a result past the limit fails that call, and the process keeps its state", async () => {
  const { items } = await runStdioCalls([
    "count",
    ["repeat", { text: "x", times: 300_000 }],
    "count",
  ], {
    limits: { messageSize: 100_000 },
  });
  expect(items.map(({ output, error }) => output ?? error.message)).toEqual([
    "1",
    expect.stringContaining("limits.messageSize"),
    "2",
  ]);
});

test("a crash fails the call and is logged, and the next call starts a new process", async () => {
  const { items, gateway } = await runStdioCalls(["count", "crash", "count"], {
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
  const { items, gateway } = await runStdioCalls(["spawn"]);
  const pids = JSON.parse(items[0].output);
  expect(pids.map(isRunning)).toEqual([true, true, true]);
  await gateway.stop();
  await expect.poll(() => pids.map(isRunning)).toEqual([false, false, false]);
});

test("the error names a command that does not exist", async () => {
  const { gateway } = await startWithModel([], {
    mcpServers: { s: { command: "no-such-program" } },
  });
  expect((await gateway.refused({ tools: [mcpTool("s")] })).message).toMatch(
    /Could not start 'no-such-program'.*ENOENT/,
  );
});

test.each([1, 7, 1000])("lines are split the same in chunks of %i bytes", async (size) => {
  const long = `head${"x".repeat(400)}tail`;
  const bytes = Buffer.from(`é\n${long}\n${"y".repeat(200)}\n`);
  const seen = [];
  let count = 0;
  const limiter = {
    add: ({ length }) => (count += length) > 201 ? "too long" : undefined,
    end: () => count = 0,
  };
  const feed = lineSplitter(limiter, {
    onLine: (line) => seen.push(line),
    onOverLimit: (head, tail) => seen.push([head.slice(0, 4), tail.slice(-4)]),
  });
  for (let at = 0; at < bytes.length; at += size) await feed(bytes.subarray(at, at + size));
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
    "a deeply nested stray message before it",
    `{"jsonrpc":"2.0","id":999,"result":{"a":${"[".repeat(20_000)}${
      "]".repeat(20_000)
    }}}\n{"jsonrpc":"2.0","id":ID,"result":{${OK}}}`,
    { output: "ok" },
  ],
])("an answer with %s settles its call", async (_, lines, item) => {
  expect((await runStdioCalls([["write", { lines }]])).items).toMatchObject([item]);
});
