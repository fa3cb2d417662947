import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { stdioServer } from "../../support/mcp.ts";
import { launch, scratchFolder } from "../../support/process.ts";
import { dataPath } from "./data.ts";
import { installedFile } from "./installed.ts";
import { requireLoopbackOnly } from "./network.ts";

const CODEX = installedFile("@openai/codex", "bin/codex.js");

/**
 * The real Codex CLI in an empty folder, with an MCP server of its own under the name "own".
 * `amend` changes its config, in which everything that would call home is off.
 */
export function codexAt(gateway, model, amend = (config) => config) {
  requireLoopbackOnly();
  const [home, cwd] = [scratchFolder(), scratchFolder()];
  const { command, args } = stdioServer();
  writeFileSync(
    join(home, "config.toml"),
    [
      amend(readFileSync(dataPath("tools", "codex-config.toml"), "utf8"))
        .replaceAll("http://127.0.0.1:8080", gateway.url),
      "[mcp_servers.own]",
      `command = ${JSON.stringify(command)}`,
      `args = ${JSON.stringify(args)}`,
      "required = true",
      'default_tools_approval_mode = "approve"',
    ].join("\n"),
  );

  /** Runs `codex exec`, which must succeed, and gives the items that it showed. */
  const exec = async (...words) => {
    const options = ["--skip-git-repo-check", "--json", "-m", model, "-s", "workspace-write"];
    const run = launch(process.execPath, [CODEX, "exec", ...options, ...words], {
      cwd,
      env: { CODEX_HOME: home, GW_KEY: "none", SLUICE_KEY: "none" },
    });
    run.child.stdin.end();
    expect(await run.exited, run.stdout + run.stderr).toBe(0);
    return run.stdout.trim().split("\n").map((line) => JSON.parse(line))
      .flatMap(({ type, item }) => type === "item.completed" ? [item] : []);
  };
  return { cwd, exec };
}
