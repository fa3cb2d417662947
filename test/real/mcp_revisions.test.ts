import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { PATH, revision } from "../support/current_server.js";
import { itemsOf, startWithModel } from "../support/gateway.ts";
import { calling, DONE, startCurrentMcp, thenAnswer } from "../support/mcp.ts";
import { resultsIn, startModel } from "../support/model.ts";
import { folderWith, listening, ROOT, scratchFolder, sluice } from "../support/process.ts";
import { startEverything } from "./support/everything.ts";

const FUSSY = join(ROOT, "test/real/support/fussy_server.js");
const ASK = thenAnswer(calling("revision"));

const callIn = async (gateway, body) => itemsOf(await gateway.create(body), "mcp_call")[0];

test("the built command uses servers of both revisions, on HTTP and stdio, in one response", async () => {
  const servers = {
    current_http: { url: (await startCurrentMcp({ revision })).url },
    current_stdio: { command: process.execPath, args: [PATH, "reject"] },
    older_http: (await startEverything("streamableHttp")).config,
    older_stdio: (await startEverything("stdio")).config,
  };
  const calls = Object.keys(servers).map((label) =>
    label.startsWith("current")
      ? { name: `${label}__revision` }
      : { name: `${label}__echo`, arguments: { message: label } }
  );
  const model = await startModel([{ calls }, DONE]);
  const mcpServers = Object.fromEntries(
    Object.entries(servers).map(([label, server]) => [label, { ...server, attach: true }]),
  );
  const cwd = folderWith({ port: 0, upstreams: { m: { url: model.url } }, mcpServers });
  await (await listening(sluice(["serve"], { cwd }))).create();
  expect(resultsIn(model.requests[1]))
    .toEqual(["2026-07-28", "2026-07-28", "Echo: older_http", "Echo: older_stdio"]);
});

test.each(["stdio", "streamableHttp"])(
  "server-everything's tool that requires a task runs as one on %s",
  async (mode) => {
    const { config } = await startEverything(mode);
    const script = [calling(["simulate-research-query", { topic: "tides" }]), DONE];
    const { gateway } = await startWithModel(script, {
      mcpServers: { s: { ...config, attach: true } },
    });
    expect((await callIn(gateway)).output).toContain("Research Report: tides");
  },
);

describe("over stdio", () => {
  async function startOnStdio(args, { script = ASK, env } = {}) {
    const STARTS = join(scratchFolder(), "starts");
    const s = { command: process.execPath, args, env: { STARTS, ...env } };
    const { gateway } = await startWithModel(script, {
      mcpServers: { s: { ...s, attach: true, isolation: "conversation" } },
    });
    return { gateway, starts: () => readFileSync(STARTS, "utf8").trim().split("\n").length };
  }

  test.each([
    ["speaks only the current revision", [PATH, "reject"], "2026-07-28"],
    ["speaks both", [PATH, "serve"], "2026-07-28"],
    ["is older", [FUSSY, "none"], "2025-11-25"],
    ["ignores the probe", [FUSSY, "ignores"], "2025-11-25"],
    ["names the one revision that it takes", [FUSSY, "names", "2024-11-05"], "2024-11-05"],
    ["takes one revision and does not name it", [FUSSY, "hides", "2025-03-26"], "2025-03-26"],
  ])("a server that %s is started once", async (_, args, expected) => {
    const { gateway, starts } = await startOnStdio(args);
    expect((await callIn(gateway)).output).toBe(expected);
    expect(starts()).toBe(1);
  });

  test("a server that exits on the probe is started again, but only the first time", async () => {
    const { gateway, starts } = await startOnStdio([FUSSY, "exits"]);
    for (const prompt_cache_key of ["a", "b", "c"]) {
      expect((await callIn(gateway, { prompt_cache_key })).output).toBe("2025-11-25");
    }
    expect(starts()).toBe(4);
    expect(gateway.logs.join("\n")).not.toContain("exit code");
  });

  test("a current server that starts too slowly for the probe is still started once", async () => {
    const { gateway, starts } = await startOnStdio([PATH, "reject"], { env: { DELAY: "5200" } });
    expect((await callIn(gateway)).output).toBe("2026-07-28");
    expect(starts()).toBe(1);
  });

  test("a tool that a current server announces can be called in the same response", async () => {
    const script = [calling("unlock"), calling("unlocked"), DONE];
    const { gateway } = await startOnStdio([PATH, "reject"], { script });
    const calls = itemsOf(await gateway.create(), "mcp_call");
    expect(calls.map(({ output }) => output)).toEqual(["Unlocked", "Open"]);
  });
});
