import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { TAKES_EFFECT } from "../../src/domain/config/reload.ts";
import { ConfigKeys, Limits } from "../../src/domain/config/schema.ts";
import { ROOT } from "../support/process.ts";

test("every key is either reloaded or needs a restart, as the manual says", () => {
  const { limits: _, ...top } = ConfigKeys.fields;
  const keys = [...Object.keys(top), ...Object.keys(Limits.fields).map((key) => `limits.${key}`)];
  expect(Object.keys(TAKES_EFFECT).sort()).toEqual(keys.sort());

  const [, section] = readFileSync(join(ROOT, "docs/operation.md"), "utf8")
    .split("### Keys that need a restart");
  const rows = section.split("\n#")[0].split("\n").filter((line) => line.startsWith("|"));
  expect(rows.flatMap((row) => row.match(/(?<=`)[\w.]+(?=`)/g) ?? []).sort())
    .toEqual(keys.filter((key) => TAKES_EFFECT[key] === "restart"));
});
