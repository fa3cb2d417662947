import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { launch, scratchFolder } from "../../support/process.ts";
import { installedFile } from "./installed.ts";
import { requireLoopbackOnly } from "./network.ts";

/** Each would otherwise download something. */
const OFF = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE"];

/** With a title, opencode does not ask the model for one. */
export const TITLED = ["--title", "Tides"];

/**
 * The real opencode, in a folder that has only `files`, and with an empty environment. `settings`
 * replace those of its config.
 */
export function opencodeAt({ url }, context, files = {}, settings = {}) {
  requireLoopbackOnly();
  const [home, cwd] = [scratchFolder(), scratchFolder()];
  for (const [name, bytes] of Object.entries(files)) writeFileSync(join(cwd, name), bytes);
  const folder = join(home, ".config", "opencode");
  // It installs its plugin package in this folder, unless it finds it there.
  mkdirSync(join(folder, "node_modules"), { recursive: true });
  const packages = { "": { dependencies: { "@opencode-ai/plugin": "*" } } };
  writeFileSync(join(folder, "package-lock.json"), JSON.stringify({ packages }));
  const sluice = {
    npm: "@ai-sdk/openai",
    options: { baseURL: `${url}/v1`, apiKey: "none" },
    models: {
      m: {
        limit: { context, output: 2000 },
        modalities: { input: ["text", "pdf"], output: ["text"] },
      },
    },
  };
  const config = { provider: { sluice }, model: "sluice/m", share: "disabled", snapshot: false };
  writeFileSync(join(folder, "opencode.json"), JSON.stringify({ ...config, ...settings }));
  const env = [
    `HOME=${home}`,
    "PATH=/usr/bin:/bin",
    `npm_config_registry=${url}`,
    ...OFF.map((name) => `OPENCODE_DISABLE_${name}=1`),
  ];
  const program = installedFile("opencode-linux-x64", "bin/opencode");

  return async (...words) => {
    const run = launch("env", ["-i", ...env, program, "run", ...words], {
      cwd,
    });
    run.child.stdin.end();
    expect(await run.exited, run.stdout + run.stderr).toBe(0);
    return run.stdout;
  };
}
