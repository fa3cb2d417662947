import { existsSync, readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { decodeConfig } from "../src/domain/config/decode.ts";
import { ROOT } from "./support/process.ts";

const PAGES = [
  "README.md",
  ...readdirSync(join(ROOT, "docs")).flatMap((name) => name.endsWith(".md") ? `docs/${name}` : []),
];
const read = (page) => readFileSync(join(ROOT, page), "utf8");
const found = (pattern) =>
  PAGES.flatMap((page) => [...read(page).matchAll(pattern)].map(([, text]) => [page, text]));

test.each(found(/```yaml\n([^]*?)```/g))("the config in %s is valid", (_, text) => {
  expect(decodeConfig(parse(text)).left).toBeUndefined();
});

test("every link leads somewhere", () => {
  const links = found(/\]\(([^)#]+)/g);
  expect(links.length).toBeGreaterThan(0);
  expect(links.filter(([page, path]) => !existsSync(join(ROOT, dirname(page), path)))).toEqual([]);
});

test("the configuration page names every top-level key and every limit", () => {
  const defaults = decodeConfig({}).right;
  const page = read("docs/configuration.md");
  const keys = [...Object.keys(defaults), ...Object.keys(defaults.limits)];
  expect(keys.filter((key) => !page.includes(`| \`${key}\``))).toEqual([]);
});

test("the architecture page shows the stage that its example runs", () => {
  const [, shown] = /```ts\n([^]*?)```/.exec(read("docs/architecture.md"));
  expect(read("examples/add_stage.ts")).toContain(shown);
});
