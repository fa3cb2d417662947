// The tools of MCP servers, as a tool source.
import { Effect } from "effect";
import { ListingError, RequestError } from "../../../domain/errors.ts";
import type { JsonObject } from "../../../domain/json.ts";
import {
  type Binding,
  isAppBinding,
  type ListedTool,
  type Listing,
  offeredTools,
} from "../../../domain/tools/mcp_server.ts";
import type { DeclaredTools, ServerTool } from "../../../domain/tools/toolset.ts";
import { offerUnderLabel } from "../offer.ts";
import type { ListOptions, ToolCallOptions, ToolHandler, ToolSource } from "../source.ts";
import type { ToolCall } from "./call.ts";
import { McpError, toFailedResult } from "./connection.ts";
import { McpClients } from "./mcp_clients.ts";
import { Outages } from "./outages.ts";

export const mcpSource: ToolSource = {
  list: (options) => options.listings.flatMap((listing) => offerListing(listing, options)),
  handlerFor: ({ server, use, isUnavailable }) => {
    if (isUnavailable) return UNAVAILABLE;
    return server && !use ? mcpHandler(server) : undefined;
  },
};

/** Runs a tool on its server. `adapt` changes the call, for a tool that stands in for another. */
export const mcpHandler = (
  { binding, listed }: ServerTool,
  adapt?: (args: JsonObject, options: ToolCallOptions) => Partial<ToolCall>,
): ToolHandler => ({
  queue: binding.poolKey,
  exclusive: !(listed.readOnly || binding.parallel),
  call: (args, options) =>
    Effect.flatMap(McpClients, (clients) =>
      clients.callTool(binding, {
        tool: listed,
        arguments: args,
        argumentsText: options.argumentsText,
        continues: options.context.some((entry) =>
          entry._tag === "Call" && entry.target?.label === binding.label
        ),
        ...adapt?.(args, options),
      })),
});

/** It is unsent, so its approval stays open. */
const UNAVAILABLE: ToolHandler = {
  queue: "",
  exclusive: false,
  call: () => {
    const error = new McpError({ reason: "Undelivered", message: "The server is unavailable." });
    return Effect.succeed(toFailedResult(error, false));
  },
};

/**
 * Asks a server for its tools. One that is optional lists none while it is down. So does one that
 * only serves built-in tools, since Codex asks for web search on every request. With `isNeeded`,
 * such a server is asked even if it was down a moment ago.
 */
export const listServer = Effect.fnUntraced(function* (
  binding: Binding,
  isNeeded: boolean,
): Effect.fn.Return<Listing, RequestError | ListingError, McpClients> {
  const listing = askServer(yield* McpClients, binding);
  if (!binding.optional && !binding.builtinsOnly) {
    return yield* Effect.mapError(listing, (error) => toGatewayError(binding, error));
  }
  const listUnlessDown = yield* Outages;
  return yield* Effect.catchAll(
    listUnlessDown(binding, listing, isNeeded),
    ({ message }) => Effect.succeed({ binding, tools: [], failure: message }),
  );
});

const askServer = Effect.fnUntraced(function* (clients: McpClients["Type"], binding: Binding) {
  const tools = yield* clients.listTools(binding);
  // The tools are of use without it.
  const server = yield* Effect.orElseSucceed(
    clients.serverInfo?.(binding) ?? Effect.succeed(undefined),
    () => undefined,
  );
  return { binding, tools, ...(server && { server }) } satisfies Listing;
});

const toGatewayError = (
  { label, configKey, param = "tools" }: Binding,
  { reason, message }: McpError,
) => {
  if (reason === "Forbidden") {
    return new RequestError({ code: "address_not_allowed", param: `${param}.server_url`, message });
  }
  const advice = label === configKey
    ? `To go on without this server, set mcpServers.${configKey}.optional to true.`
    : undefined;
  return new ListingError({ label, reason: message, advice });
};

/** The tools that a server offers as MCP tools. One that serves a built-in is not offered twice. */
export const mcpToolsOf = (
  { builtins }: DeclaredTools,
  { binding, tools }: Listing,
): ReadonlyArray<ListedTool> =>
  binding.builtinsOnly
    ? []
    : offeredTools(binding, tools).filter(({ name }) =>
      !builtins.some((use) => use.binding === binding && use.route.tool === name)
    );

const offerListing = (listing: Listing, { declared, clientNames }: ListOptions) => {
  const { binding } = listing;
  return isAppBinding(binding) ? [] : offerUnderLabel(
    binding,
    mcpToolsOf(declared, listing),
    clientNames,
    (listed) => ({ server: { binding, listed } }),
  );
};
