// Each folder of `releases` holds programs that were written against that release. They must go
// on working as they are: if one fails, mend the package and not the program.
import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { launch, ROOT } from "./support/process.ts";
import { APP_TSCONFIG, EXAMPLE_CHECKS, outputOf, program } from "./support/programs.ts";

const prints = (...lines) => async (path) =>
  expect((await outputOf(program(path))).trim().split("\n")).toEqual(lines);

const RELEASES = {
  "0.1.0": {
    digest: "13956fa690226f546d679bdf6a2d55eaae8bbb955f4766370dc723e81fcf9042",
    checks: {
      ...EXAMPLE_CHECKS,
      "own_services.ts": prints(
        "call own patient=false",
        "begin 0 inherited, 1 new",
        "tool shop Stdio stock continues=false",
        "measured ann 20",
        "call own patient=true",
        "measured ann 20",
        "finish 2 rounds, 1 calls",
        "call own patient=false",
        "begin 4 inherited, 1 new",
        "measured ann 20",
        "finish 1 rounds, 0 calls",
      ),
      "stages.ts": prints(
        "shop__stock read_tool_output",
        "CallOpened CallReady ModelDone CallStarted Settled(shop stock) Next(1 1) " +
          "Open Delta(text) Close ModelDone Finish(Completed)",
        "mcp_call message",
      ),
    },
  },
  "0.2.0": {
    digest: "91d4618f35d39c6e482bed2d4f771550fe41b3736a001d3ce27c2778e66de3c1",
    checks: {
      ...EXAMPLE_CHECKS,
      "effect_config.ts": prints(`${"k".repeat(32)} 1m 30s`),
      "typed_services.ts": async (path) => {
        const printed = await outputOf(program(path));
        expect(JSON.parse(printed.trim().split("\n").at(-1))).toMatchObject({
          seen: [
            "begin with 1",
            "finish after 2",
            "image within 1024",
            "spool image/gif",
            "window of ann",
          ],
          answer: { content: [{ text: "PHOTO OF SHOP" }] },
        });
      },
    },
  },
};

test("the programs type-check against the built package", async () => {
  const tsc = join(ROOT, "node_modules/typescript/bin/tsc");
  expect(await outputOf(launch(process.execPath, [tsc, "--project", APP_TSCONFIG]))).toBe("");
});

describe.each(Object.entries(RELEASES))("written against %s", (version, { digest, checks }) => {
  const folder = join(ROOT, "test/releases", version);
  const names = readdirSync(folder).sort();

  test("no program has been edited", () => {
    const text = names.map((name) => readFileSync(join(folder, name), "utf8")).join("");
    expect(createHash("sha256").update(text.replaceAll("\r", "")).digest("hex")).toBe(digest);
  });

  test.each(names)("%s runs", (name) => checks[name](join(folder, name)));
});
