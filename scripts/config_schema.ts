// Writes the JSON Schema with which editors complete and check a config file.
import { writeFileSync } from "node:fs";
import { JSONSchema, Schema } from "effect";
import { FileServerKeys } from "../src/cli/config/editors.ts";
import { named } from "../src/domain/config/fields.ts";
import { ConfigKeys, McpServerKeys } from "../src/domain/config/schema.ts";
import { asArray, asNumber, asObject, isObject, type JsonObject } from "../src/domain/json.ts";

const ConfigFile = Schema.Struct({
  ...ConfigKeys.fields,
  mcpServers: named(
    Schema.Struct({ ...McpServerKeys.fields, ...FileServerKeys.fields }),
    "MCP servers by label.",
  ),
});

const VARIABLE = { type: "string", pattern: "\\$\\{.+\\}" };

/** An editor sees the file before `${NAME}` is expanded, so that must pass for any text. */
const orVariable = (node: JsonObject): JsonObject =>
  "enum" in node || "pattern" in node || (asNumber(node.minLength) ?? 0) > 1
    ? { anyOf: [node, VARIABLE] }
    : node;

const membersOf = (node: unknown): ReadonlyArray<unknown> =>
  asObject(node).anyOf ? asArray(asObject(node).anyOf) : [node];

const tidy = (key: string, node: unknown): unknown => {
  // Effect gives every value of unknown type the same id, which validators refuse.
  if (key === "$id") return;
  if (key === "anyOf") return asArray(node).flatMap(membersOf);
  if (["required", "properties"].includes(key) && Object.keys(node ?? {}).length === 0) return;
  return isObject(node) ? orVariable(node) : node;
};

const generated = JSON.stringify({ ...JSONSchema.make(ConfigFile), title: "Sluice configuration" });
writeFileSync(process.argv[2] ?? "", JSON.stringify(JSON.parse(generated, tidy), null, 2));
