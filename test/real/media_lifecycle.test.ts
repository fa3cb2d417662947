import { readdirSync } from "node:fs";
import { Deferred, Effect, Fiber, Stream } from "effect";
import { expect, test, vi } from "vitest";
import { Gateway } from "../../src/mod.ts";
import { ScriptedUpstream } from "../../src/testing/mod.ts";
import { answerOf, startWithModel } from "../support/gateway.ts";
import { blankPng, solid } from "../support/images.ts";
import { calling, DONE, imageBlock, startMcp, stdioServer } from "../support/mcp.ts";
import { chunk, imagesIn, sse, startModel } from "../support/model.ts";
import { folderWith, isRunning, listening, scratchFolder, sluice } from "../support/process.ts";

/** Starts a process, and spools enough text to need a file. */
const WORK = calling("pid", ["repeat", { text: "word ", times: 60_000 }]);
const mcpServers = { s: stdioServer({ attach: true }) };

test("an embedder that is interrupted leaves no directory and no process", async () => {
  const temp = scratchFolder();
  vi.stubEnv("TMPDIR", temp);
  const hanging = Effect.runSync(Deferred.make());
  let pid;
  const fiber = Gateway.stream({ model: "m", input: "hi" }).pipe(
    Stream.runForEach(({ item }) => {
      pid ??= item?.output ?? undefined;
      return item?.name === "hang" ? Deferred.succeed(hanging, 1) : Effect.void;
    }),
    Effect.provide(
      Gateway.layer({ mcpServers }, { services: ScriptedUpstream.layer([WORK, calling("hang")]) }),
    ),
    Effect.runFork,
  );
  await Effect.runPromise(Deferred.await(hanging));
  vi.unstubAllEnvs();
  expect([readdirSync(temp).length, isRunning(pid)]).toEqual([1, true]);

  await Effect.runPromise(Fiber.interrupt(fiber));
  expect([readdirSync(temp).length, isRunning(pid)]).toEqual([0, false]);
});

test("sharp is loaded by the first image, and not by text", async () => {
  const image = await solid(64, 64).png().toBuffer();
  const mcp = await startMcp({
    text: () => "word ".repeat(60_000),
    image: () => ({ content: [imageBlock(image)] }),
  });
  const model = await startModel([calling("text"), DONE, calling("image"), DONE]);
  const cwd = folderWith({
    upstreams: { local: { url: model.url } },
    mcpServers: { s: { url: mcp.url, attach: true } },
  });
  const announce =
    "const { dlopen } = process; process.dlopen = (...args) => (console.error(args[1]), dlopen(...args))";
  const env = { NODE_OPTIONS: `--import=data:text/javascript,${encodeURIComponent(announce)}` };
  const gateway = await listening(sluice(["serve", "--port", "0"], { cwd, env }));

  await gateway.stream();
  expect(gateway.stderr).not.toContain("sharp");
  await gateway.stream();
  await expect.poll(() => gateway.stderr).toMatch(/sharp.*\.node/);
});

test("a text stream keeps flowing while 64 MP images are being fitted", async () => {
  const content = [8000, 7999, 7998].map((height) => imageBlock(blankPng(8000, height)));
  const mcp = await startMcp({ get: () => ({ content }) });
  let talker;
  const { gateway, model } = await startWithModel([
    (response) => (talker = response).write(sse(chunk({ content: "a" }))),
    calling("get"),
    DONE,
  ], { mcpServers: { s: { url: mcp.url, attach: true } } });

  const [stream, copy] = (await gateway.post({ stream: true })).body.tee();
  const reader = stream.getReader();
  const fitting = gateway.create();
  await expect.poll(() => mcp.calls.length).toBe(1);
  // Each delta is sent only once the last has come through, so these are whole round trips.
  let trips = 0;
  for (; model.requests.length < 3; trips++) {
    talker.write(sse(chunk({ content: "a" })));
    await reader.read();
  }
  talker.end(sse(chunk({}, "stop")));

  await fitting;
  expect(imagesIn(model.requests[2])).toHaveLength(3);
  expect(trips).toBeGreaterThan(20);
  expect(answerOf((await gateway.read(new Response(copy))).response)).toHaveLength(trips + 1);
});
