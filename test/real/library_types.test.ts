import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { launch, ROOT } from "../support/process.ts";
import { outputOf } from "../support/programs.ts";

test("the built package infers what tools and policies take and need", async () => {
  const tsc = join(ROOT, "node_modules/typescript/bin/tsc");
  const project = join(ROOT, "test/library/types");
  expect(await outputOf(launch(process.execPath, [tsc, "--project", project]))).toBe("");
});

test("the built package's types hold nothing that is marked as internal", () => {
  const dist = join(ROOT, "dist");
  const declarations = readdirSync(dist, { recursive: true }).filter((f) => f.endsWith(".d.ts"));
  expect(declarations).toContain("mod.d.ts");
  expect(
    declarations.filter((file) => readFileSync(join(dist, file), "utf8").includes("@internal")),
  )
    .toEqual([]);
});
