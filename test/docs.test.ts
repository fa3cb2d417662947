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

test("every link to a section names a heading", () => {
  const anchorsOf = (page) =>
    [...read(page).matchAll(/^#+ (.*)/gm)].map(([, heading]) =>
      heading.toLowerCase().replace(/[^\w -]/g, "").replaceAll(" ", "-")
    );
  const links = found(/\]\(([^)#]*#[^)]+)\)/g);
  expect(links.length).toBeGreaterThan(0);
  expect(links.filter(([page, link]) => {
    const [path, anchor] = link.split("#");
    return !anchorsOf(path === "" ? page : join(dirname(page), path)).includes(anchor);
  })).toEqual([]);
});

test("the configuration page names every top-level key and every limit", () => {
  const defaults = decodeConfig({}).right;
  const page = read("docs/configuration.md");
  const keys = [...Object.keys(defaults), ...Object.keys(defaults.limits)];
  expect(keys.filter((key) => !page.includes(`| \`${key}\``))).toEqual([]);
});

test("the library page shows the stage that its example runs", () => {
  const [shown] = /\/\/ Bounded[^]*?\n {2}\}\);\n/.exec(read("docs/library.md"));
  expect(read("examples/add_stage.ts")).toContain(shown);
});
