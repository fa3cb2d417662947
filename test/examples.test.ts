import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { launch, ROOT } from "./support/process.ts";
import { EXAMPLE_CHECKS, outputOf } from "./support/programs.ts";

test.each(readdirSync(join(ROOT, "examples")))(
  "examples/%s runs",
  (name) => EXAMPLE_CHECKS[name](`examples/${name}`),
);

test.each([
  [
    "sluice-gateway",
    "AfterToolError Config ConfigError Gateway ImageBudget InternalError ListingError McpClients McpError MediaReadError MediaSpool OutputItem RequestError ResponseEvent ResponseObject ResponseRequest Sealer Store StoreError UnavailableError Upstream UpstreamError",
  ],
  ["sluice-gateway/pipeline", "budget compact emit execute intercept parse reorder"],
  ["sluice-gateway/http", "router toWebHandler"],
  [
    "sluice-gateway/testing",
    "ScriptedUpstream checkStream firstRound memoryMcpLayer memorySpoolLayer memoryStoreLayer",
  ],
])("%s exports what it promises and no more", async (entry, names) => {
  const script = `console.log(Object.keys(await import("${entry}")).join(" "))`;
  const run = launch(process.execPath, ["--input-type=module", "-e", script], { cwd: ROOT });
  expect(await outputOf(run)).toBe(`${names}\n`);
});
