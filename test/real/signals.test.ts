// What the command leaves behind when a signal ends it.
import { readdirSync } from "node:fs";
import { expect, test } from "vitest";
import { itemsOf } from "../support/gateway.ts";
import { serveOnLoopback } from "../support/loopback.ts";
import { calling, DONE, stdioServer, thenAnswer } from "../support/mcp.ts";
import { chunk, sse, startModel } from "../support/model.ts";
import { folderWith, isRunning, listening, scratchFolder, sluice } from "../support/process.ts";

test.each(["SIGINT", "SIGTERM", "SIGHUP"])(
  "on %s it ends each stream properly, and leaves no process or file",
  async (signal) => {
    const model = await startModel([
      calling("spawn", ["repeat", { text: "word ", times: 300_000 }]),
      DONE,
      (response) => response.write(sse(chunk({ content: "Half" }))),
      calling("hang"),
    ]);
    const cwd = folderWith({
      upstreams: { local: { url: model.url } },
      mcpServers: { s: stdioServer({ attach: true }) },
      limits: { drain: signal === "SIGTERM" ? "200ms" : "1 hour" },
    });
    const temp = scratchFolder();
    const gateway = await listening(
      sluice(["serve"], { cwd, env: { SLUICE_PORT: "0", TMPDIR: temp } }),
    );
    const pids = JSON.parse(itemsOf(await gateway.create(), "mcp_call")[0].output);
    const open = [await gateway.post({ stream: true }), await gateway.post({ stream: true })];
    expect(readdirSync(temp)).toHaveLength(1);

    gateway.child.kill(signal);
    for (const http of open) {
      expect((await gateway.read(http)).response.error.code).toBe(
        "shutting_down",
      );
    }
    // An impatient second signal must not cut the clean-up short.
    gateway.child.kill(signal);
    expect(await gateway.exited).toBe(0);
    expect(readdirSync(temp)).toEqual([]);
    await expect.poll(() => pids.filter(isRunning)).toEqual([]);
  },
);

test("after SIGKILL the next start removes the directory, even a start that fails, and no live one", async () => {
  // It starts a process, and spools enough text to need a file.
  const work = calling("pid", ["repeat", { text: "word ", times: 60_000 }]);
  const model = await startModel(thenAnswer(work));
  const mcpServers = { s: stdioServer({ attach: true }) };
  const temp = scratchFolder();
  const options = {
    cwd: folderWith({ upstreams: { local: { url: model.url } }, mcpServers }),
    env: { TMPDIR: temp },
  };
  const working = async () => {
    const gateway = await listening(sluice(["serve", "--port", "0"], options));
    return { gateway, pid: itemsOf(await gateway.create(), "mcp_call")[0].output };
  };
  await working();
  const live = readdirSync(temp);
  const killed = await working();
  killed.gateway.child.kill("SIGKILL");
  await killed.gateway.exited;
  expect(readdirSync(temp)).toHaveLength(2);
  // The server reads the end of its input.
  await expect.poll(() => isRunning(killed.pid)).toBe(false);

  const taken = await serveOnLoopback(() => undefined);
  expect(await sluice(["serve", "--port", String(taken.port)], options).exited).toBe(1);
  expect(readdirSync(temp)).toEqual(live);
});
