import { join } from "node:path";
import { expect, test } from "vitest";
import { startWithModel } from "../support/gateway.ts";
import { startMcp } from "../support/mcp.ts";
import { resultsIn } from "../support/model.ts";
import { launch, ROOT } from "../support/process.ts";
import { clientSnippet } from "../support/programs.ts";

test.each([
  ["The openai SDK", {}],
  ["The openai SDK", { openai: "openai-7" }],
  ["The Agents SDK", {}],
  ["The AI SDK", {}],
  ["The AI SDK", { ai: "ai-7", "@ai-sdk/openai": "ai-sdk-openai-4" }],
])("the set-up printed under %s runs, with %j", async (heading, newer) => {
  const mcp = await startMcp({ list: () => "notes.txt" });
  const { gateway, model } = await startWithModel(
    [{ calls: [{ name: "files__list" }] }, { text: "Some notes." }],
    { mcpServers: { files: { url: mcp.url } } },
  );
  const code = clientSnippet(heading, gateway)
    .replace("http://127.0.0.1:3001/mcp", mcp.url)
    .replace(/from "(.+)"/g, (_, name) => `from "${newer[name] ?? name}"`);
  const run = launch(process.execPath, ["--input-type=module", "-e", code], {
    cwd: join(ROOT, "test/real"),
  });

  expect(await run.exited, run.stderr).toBe(0);
  expect(run.stdout.trim(), run.stderr).toBe("Some notes.");
  expect(resultsIn(model.requests[1])).toEqual(["notes.txt"]);
});
