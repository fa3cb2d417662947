// OpenAI's built-in tools, each served by an MCP tool, as a tool source.
import { Effect } from "effect";
import { asNumber, type JsonObject } from "../../domain/json.ts";
import { quote } from "../../domain/text.ts";
import {
  type BuiltinUse,
  interpret,
  modelSchema,
  placeholderTool,
  serverArguments,
} from "../../domain/tools/builtins/use.ts";
import { NOT_STRICT } from "../../domain/tools/client_tools.ts";
import type { Listing } from "../../domain/tools/mcp_server.ts";
import { builtinAlias } from "../../domain/tools/names.ts";
import type { DeclaredTools, OfferedTool } from "../../domain/tools/toolset.ts";
import { mcpHandler } from "./mcp/source.ts";
import type { ListOptions, ToolCallOptions, ToolSource } from "./source.ts";

/** OpenAI's own limit. It also bounds the previews that are queued for a slow client. */
const MAX_PREVIEWS = 3;

export const builtinSource: ToolSource = {
  list: (options) => options.declared.builtins.map((use) => offerBuiltin(use, options)),
  handlerFor: ({ server, use }) =>
    server && use && {
      ...mcpHandler(server, (args, { onPreview }) => ({
        arguments: serverArguments(use, server.listed, args),
        onProgress: previewReader(use, onPreview),
      })),
      interpret: (result) => interpret(use, result),
    },
};

const offerBuiltin = (use: BuiltinUse, { listings, clientNames }: ListOptions): OfferedTool => {
  const { builtin, binding, route } = use;
  const listed = listings.find((listing) => listing.binding === binding)?.tools
    .find(({ name }) => name === route.tool) ?? placeholderTool(use);
  return {
    definition: {
      name: builtinAlias(builtin.name, clientNames),
      description: listed.description || builtin.description,
      parameters: modelSchema(use, listed.inputSchema),
      ...NOT_STRICT,
    },
    gateway: {
      label: binding.label,
      name: route.tool,
      server: { binding, listed },
      use,
      needsApproval: false,
    },
  };
};

/** Passes on the previews in a call's progress notifications, as many as the request asked for. */
const previewReader = (
  { builtin, overrides }: BuiltinUse,
  onPreview: ToolCallOptions["onPreview"],
) => {
  let wanted = Math.min(asNumber(overrides.partial_images) ?? 0, MAX_PREVIEWS);
  return (progress: JsonObject) => {
    const preview = wanted >= 1 ? builtin.preview?.(progress) : undefined;
    if (preview === undefined) return;
    wanted--;
    onPreview(preview);
  };
};

/** Logs each built-in tool that the config routes to a tool which this server does not list. */
export const warnOfMissingTools = Effect.fnUntraced(function* (
  { builtins }: DeclaredTools,
  { binding, tools }: Listing,
): Effect.fn.Return<void> {
  if (tools.length === 0) return;
  for (const { builtin, route } of builtins.filter((use) => use.binding === binding)) {
    if (tools.some(({ name }) => name === route.tool)) continue;
    yield* Effect.logWarning(
      `builtinTools.${builtin.name}.tool: MCP server ${quote(route.server)} lists no tool ` +
        `${quote(route.tool)}.`,
    );
  }
});
