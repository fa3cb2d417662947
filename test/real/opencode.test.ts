import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { wordsIn } from "../context/strict_model.ts";
import { filesIn } from "../documents/support.ts";
import { startWithModel } from "../support/gateway.ts";
import { calling, DONE, startWithTools } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";
import { launch, scratchFolder } from "../support/process.ts";
import { installedFile } from "./support/installed.ts";
import { requireLoopbackOnly } from "./support/network.ts";
import { TEXT_PAGES, textPdf } from "./support/pdfs.ts";

/** Each would otherwise download something. */
const OFF = ["AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE"];

/** The real opencode, in a folder that has only `files`, and with an empty environment. */
function opencodeAt({ url }, context, files = {}) {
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
  writeFileSync(join(folder, "opencode.json"), JSON.stringify(config));
  const env = [
    `HOME=${home}`,
    "PATH=/usr/bin:/bin",
    `npm_config_registry=${url}`,
    ...OFF.map((name) => `OPENCODE_DISABLE_${name}=1`),
  ];
  const program = installedFile("opencode-linux-x64", "bin/opencode");

  return async (...words) => {
    const run = launch("env", ["-i", ...env, program, "run", "--title", "Tides", ...words], {
      cwd,
    });
    run.child.stdin.end();
    expect(await run.exited, run.stdout + run.stderr).toBe(0);
    return run.stdout;
  };
}

test("opencode does not compact after many rounds, and the model keeps their results", async () => {
  const usage = { input: 8800, output: 10 };
  const script = [
    ...[1, 2, 3].map((day) => calling(["tide", { day }])),
    { text: "Low on each day." },
    { text: "You are welcome." },
  ].map((turn) => ({ ...turn, usage }));
  const { gateway, model } = await startWithTools(script, { tide: ({ day }) => `Low on ${day}.` });
  const opencode = opencodeAt(gateway, 32_000);

  expect(await opencode("When is low tide?")).toContain("Low on each day.");
  expect(model.requests).toHaveLength(4);
  expect(await opencode("--continue", "Thanks.")).toContain("You are welcome.");
  expect(resultsIn(model.requests[4])).toEqual(["Low on 1.", "Low on 2.", "Low on 3."]);
}, 120_000);

test("a PDF that opencode reads reaches the model as text, on later turns too", async () => {
  const filePath = "report.pdf";
  const script = [{ calls: [{ name: "read", arguments: { filePath } }] }, DONE, DONE];
  const { gateway, model } = await startWithModel(script);
  const opencode = opencodeAt(gateway, 32_000, { [filePath]: await textPdf() });

  await opencode("What is the code word?");
  await opencode("--continue", "Thanks.");
  for (const body of model.requests.slice(1)) {
    expect(filesIn(body)).toEqual([]);
    expect(wordsIn(body)).toContain(TEXT_PAGES[1][0]);
  }
  expect(model.requests).toHaveLength(3);
}, 120_000);
