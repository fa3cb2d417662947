import { readFileSync } from "node:fs";
import { join } from "node:path";
import { stripVTControlCharacters } from "node:util";
import { expect, test } from "vitest";
import { onTerminal } from "../cli/support.ts";
import { latch } from "../support/loopback.ts";
import { calling, DONE, startMcp, stdioServer } from "../support/mcp.ts";
import { resultsIn, startModel } from "../support/model.ts";
import { isRunning, ROOT, sluice } from "../support/process.ts";

async function runWith(script, server, env = {}) {
  const model = await startModel(script);
  const config = { upstreams: { local: { url: model.url } }, mcpServers: { s: server } };
  return Object.assign(onTerminal(["run", "hi"], config, env), { model });
}

/** The lines that are left, once each status line has been written over. */
const linesLeft = ({ stdout }) =>
  stdout.split("\r\n").map((line) => stripVTControlCharacters(line.split("\r").at(-1)));

test("shows a call while it runs, and leaves a line for it", async () => {
  const { open, opened } = latch();
  const mcp = await startMcp({
    slow: () => opened,
    broken: () => ({ isError: true, content: [{ type: "text", text: "No such file" }] }),
  });
  const script = [{ text: "Looking.", ...calling(["slow", { a: 1 }]) }, calling("broken"), {
    ...DONE,
    usage: { input: 30, output: 2 },
  }];
  const run = await runWith(script, { url: mcp.url, attach: true });
  await run.shows("Calling s.slow");
  open("Found\nit");

  expect(await run.exited).toBe(0);
  expect(linesLeft(run)).toEqual([
    "· s: 2 tools",
    "Looking.",
    '✓ s.slow {"a":1}',
    "  Found it",
    "✗ s.broken {}",
    "  No such file",
    "Done.",
    "· m: 30 tokens in, 2 out",
    "",
  ]);
});

test("asks about each call, and runs only what is approved", async () => {
  const mcp = await startMcp({ a: () => "A", b: () => "B", c: () => "C" });
  const long = "x".repeat(500);
  const run = await runWith([calling(["a", { long }], "b"), calling("c"), DONE], { url: mcp.url });
  await run.shows("Run s.a? [y/N]");
  expect(run.stdout).toContain(long);
  expect(mcp.calls).toEqual([]);
  run.type("y\n");
  await run.shows("Run s.b? [y/N]");
  run.type("\n");
  await run.shows("Run s.c? [y/N]");
  run.type("\x04");

  expect(await run.exited).toBe(0);
  expect(mcp.calls.map(({ name }) => name)).toEqual(["a"]);
  expect(resultsIn(run.model.requests[2]).map((text) => /denied/.test(text) ? "no" : text).sort())
    .toEqual(["A", "no", "no"]);
  expect(linesLeft(run)).toEqual(expect.arrayContaining(["  Run s.c? [y/N] ", "Done."]));
});

test("neither a model nor a tool can drive the terminal", async () => {
  const text = "\x1b]0;title\x07\x1b[2J\x9b2J\b";
  const mcp = await startMcp({ t: () => text });
  const script = [{ text, ...calling(["t", { text, path: "\u202Etxt.exe" }]) }, { text }];
  const run = await runWith(script, { url: mcp.url }, { NO_COLOR: "1" });
  await run.shows("[y/N]");
  expect(run.stdout).toContain(String.raw`"\u202etxt.exe"`);
  run.type("y\n");

  expect(await run.exited).toBe(0);
  const rest = ["\x1b[K", "\x1b[?7l", "\x1b[?7h"]
    .reduce((output, own) => output.replaceAll(own, ""), run.stdout);
  expect(rest).toMatch(/✓ s.t .*\r\n.*title/);
  expect(rest).not.toMatch(/[^\P{Cc}\r\n]/u);
});

test.each([["a call", true, "Calling s.hang"], ["a question", false, "[y/N]"]])(
  "Ctrl-C during %s stops the servers, and exits with 130",
  async (_, isApproved, sign) => {
    const server = stdioServer({
      requireApproval: isApproved ? "never" : { always: { tool_names: ["hang"] } },
    });
    const run = await runWith([calling("pid"), calling("hang")], server);
    await run.shows(sign);
    run.type("\x03");
    expect(await run.exited).toBe(130);
    expect(isRunning(resultsIn(run.model.requests[1])[0])).toBe(false);
  },
);

test("the manual's examples run as they are printed", async () => {
  const page = readFileSync(join(ROOT, "docs/cli.md"), "utf8");
  const examples = [...page.matchAll(/^\$ sluice (.*--demo.*)\n([^`]*)/gm)];
  expect(examples).toHaveLength(2);
  const withoutSizes = (text) => text.replace(/[\d.]+ KiB/g, "");
  for (const [, command, output] of examples) {
    const args = command.match(/"[^"]*"|\S+/g).map((word) => word.replaceAll('"', ""));
    const run = sluice(args);
    expect([await run.exited, withoutSizes(run.stdout)]).toEqual([0, withoutSizes(output)]);
  }
});
