// The tools of MCP servers, as a tool source.
import { Effect } from "effect";
import { ListingError, RequestError } from "../../../domain/errors.ts";
import type { JsonObject } from "../../../domain/json.ts";
import { quote } from "../../../domain/text.ts";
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
import type { McpError } from "./connection.ts";
import { McpClients } from "./mcp_clients.ts";

const BUILTIN_LISTING_WAIT = "10 seconds";

export const mcpSource: ToolSource = {
  list: (options) => options.listings.flatMap((listing) => offerListing(listing, options)),
  handlerFor: ({ server, use }) => server && !use ? mcpHandler(server) : undefined,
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

/** Asks a server for its tools. If one that only serves built-in tools is down, it lists none. */
export const listServer = Effect.fnUntraced(function* (
  binding: Binding,
): Effect.fn.Return<Listing, RequestError | ListingError, McpClients> {
  const listing = askServer(binding);
  return yield* binding.builtinsOnly
    ? orNoTools(binding, listing)
    : Effect.mapError(listing, (error) => toGatewayError(binding, error));
});

const askServer = Effect.fnUntraced(function* (binding: Binding) {
  const clients = yield* McpClients;
  const tools = yield* clients.listTools(binding);
  // The tools are of use without it.
  const server = yield* Effect.orElseSucceed(
    clients.serverInfo?.(binding) ?? Effect.succeed(undefined),
    () => undefined,
  );
  return { binding, tools, ...(server && { server }) } satisfies Listing;
});

/** Codex asks for web search on every request, and must not depend on that server being up. */
const orNoTools = (binding: Binding, listing: Effect.Effect<Listing, McpError, McpClients>) =>
  listing.pipe(
    Effect.timeout(BUILTIN_LISTING_WAIT),
    Effect.catchAll(({ message }) =>
      Effect.as(
        Effect.logWarning(`MCP server ${quote(binding.label)} was not listed: ${message}`),
        { binding, tools: [] },
      )
    ),
  );

const toGatewayError = ({ label, param = "tools" }: Binding, { reason, message }: McpError) =>
  reason === "Forbidden"
    ? new RequestError({ code: "address_not_allowed", param: `${param}.server_url`, message })
    : new ListingError({ label, reason: message });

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
