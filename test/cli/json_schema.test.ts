import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Ajv } from "ajv";
import { expect, test, vi } from "vitest";
import { parse } from "yaml";
import { ROOT, scratchFolder } from "../support/process.ts";

const readJson = (path) => JSON.parse(readFileSync(path, "utf8"));
const schema = readJson(join(ROOT, "sluice.schema.json"));
const validate = new Ajv().compile(schema);

test("sluice.schema.json is what `npm run schema` writes", async () => {
  const fresh = join(scratchFolder(), "schema.json");
  vi.spyOn(process, "argv", "get").mockReturnValue(["node", "config_schema.ts", fresh]);
  await import("../../scripts/config_schema.ts");
  expect(schema).toEqual(readJson(fresh));
});

test("it accepts the manual's examples, and variables in place of values", () => {
  const page = readFileSync(join(ROOT, "docs/configuration.md"), "utf8");
  const examples = [...page.matchAll(/```yaml\n([^]*?)```/g)].map(([, text]) => parse(text));
  expect(examples).not.toEqual([]);
  const variables = { $schema: "x", sealKeys: ["${KEY}"], logLevel: "${LEVEL}", port: "${PORT}" };
  const editors = { mcpServers: { s: { command: "x", disabled: true, envFile: ".env" } } };
  expect([...examples, variables, editors].filter((config) => !validate(config))).toEqual([]);
});

test.each([
  { upstream: {} },
  { upstreams: { a: {} } },
  { upstreams: { a: { url: "http://a.example", api: "grpc" } } },
  { mcpServers: { s: { command: "x", args: "a b" } } },
  { sealKeys: ["short"] },
])("it refuses %j", (config) => {
  expect(validate(config)).toBe(false);
});

test("it describes every top-level key", () => {
  expect(Object.entries(schema.properties).filter(([, { description }]) => !description)).toEqual(
    [],
  );
});
