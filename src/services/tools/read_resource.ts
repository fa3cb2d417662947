// `read_resource`, with which a model opens a resource that a tool's result has linked to.
import { Effect, Either } from "effect";
import type { JsonObject } from "../../domain/json.ts";
import { quote } from "../../domain/text.ts";
import { type Binding, isAppBinding, type Listing } from "../../domain/tools/mcp_server.ts";
import { isReadResource, OWN_LABEL, READ_RESOURCE } from "../../domain/tools/names.ts";
import { findResource } from "../../domain/tools/resource_links.ts";
import { reportedFailure, type ToolResult } from "../../domain/tools/result.ts";
import type { DeclaredTools } from "../../domain/tools/toolset.ts";
import { McpClients } from "./mcp/mcp_clients.ts";
import { mcpToolsOf } from "./mcp/source.ts";
import { offerOwnTool } from "./offer.ts";
import type { ToolCallOptions, ToolHandler, ToolSource } from "./source.ts";

/** Short, since many servers declare resources and never link to one. */
const DEFINITION = {
  description: "Opens a resource that a tool result links to.",
  parameters: { type: "object", properties: { uri: { type: "string" } }, required: ["uri"] },
};

/** The servers whose links can be opened. One whose tools are all kept from the model is not. */
export const resourceServers = (
  declared: DeclaredTools,
  listings: ReadonlyArray<Listing>,
): ReadonlyArray<Binding> =>
  listings.flatMap((listing) =>
    listing.server?.hasResources && !isAppBinding(listing.binding) &&
      mcpToolsOf(declared, listing).length > 0
      ? [listing.binding]
      : []
  );

const readResource = Effect.fnUntraced(function* (
  args: JsonObject,
  { resources }: ToolCallOptions,
): Effect.fn.Return<ToolResult, never, McpClients> {
  const found = findResource(resources, args.uri);
  if (Either.isLeft(found)) return reportedFailure(found.left);
  const { binding, uri, isAmbiguous } = found.right;
  const clients = yield* McpClients;
  if (clients.readResource === undefined) {
    return reportedFailure("This gateway's MCP client cannot read resources.");
  }
  const result = yield* clients.readResource(binding, uri);
  const notice = `Several servers have linked to this URI. It was read from the latest, ${
    quote(binding.label)
  }.`;
  return isAmbiguous ? { ...result, notice } : result;
});

const HANDLER: ToolHandler = {
  queue: OWN_LABEL,
  // Like a read-only tool, it waits for the earlier calls that may change what it reads.
  queueFor: (args, resources) =>
    Either.getOrUndefined(findResource(resources, args.uri))?.binding.poolKey,
  exclusive: false,
  call: readResource,
};

export const resourceSource: ToolSource = {
  // It is offered before there is a link, so that the first link does not change the prompt's start.
  list: ({ declared, listings, clientNames }) =>
    resourceServers(declared, listings).length === 0
      ? []
      : [offerOwnTool(READ_RESOURCE, DEFINITION, clientNames)],
  handlerFor: (tool) => isReadResource(tool) ? HANDLER : undefined,
};
