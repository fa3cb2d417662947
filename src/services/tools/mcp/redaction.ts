// Takes a server's credentials out of what it says, before the model, a client or a store has it.
import { Effect } from "effect";
import { asObject, isObject } from "../../../domain/json.ts";
import { redact } from "../../../domain/text.ts";
import type { Binding, ListedTool } from "../../../domain/tools/mcp_server.ts";
import type { Block, ToolResult } from "../../../domain/tools/result.ts";
import { McpError } from "./mcp_error.ts";
import { type Secrets, secretsGivenTo } from "./secrets.ts";

/** Each costs a pass over every result, and a request chooses how many there are. */
const MAX_SECRETS = 256;

export const boundedSecrets = ({ endpoint }: Binding): Effect.Effect<Secrets, McpError> =>
  Effect.filterOrFail(
    Effect.sync(() => secretsGivenTo(endpoint)),
    ({ all }) => endpoint._tag === "Stdio" || all.length <= MAX_SECRETS,
    () =>
      new McpError({
        reason: "Limit",
        message: `Its headers and URL hold over ${MAX_SECRETS} values to keep secret.`,
      }),
  );

/** The depth of `value` must have been checked. */
const redactJson = (value: unknown, secrets: ReadonlyArray<string>): unknown => {
  if (typeof value === "string") return redact(value, secrets);
  if (Array.isArray(value)) return value.map((item) => redactJson(item, secrets));
  if (!isObject(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [redact(key, secrets), redactJson(item, secrets)]),
  );
};

const redactBlock = (block: Block, secrets: ReadonlyArray<string>): Block => {
  switch (block._tag) {
    case "Text":
      return { ...block, text: redact(block.text, secrets) };
    case "Link":
      return { ...block, uri: redact(block.uri, secrets), name: redact(block.name, secrets) };
    case "Omitted":
      return { ...block, reason: redact(block.reason, secrets) };
    case "Blob":
      return { ...block, mimeType: redact(block.mimeType, secrets) };
  }
};

export const redactResult = (
  result: ToolResult,
  { credentials, inFailures }: Secrets,
): ToolResult => {
  const secrets = result.failure ? inFailures : credentials;
  return secrets.length === 0 ? result : {
    ...result,
    blocks: result.blocks.map((block) => redactBlock(block, secrets)),
    structured: redactJson(result.structured, secrets),
  };
};

export const redactTool = (tool: ListedTool, { credentials }: Secrets): ListedTool =>
  credentials.length === 0 ? tool : {
    ...tool,
    description: redact(tool.description, credentials),
    inputSchema: asObject(redactJson(tool.inputSchema, credentials)),
  };
