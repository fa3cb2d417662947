// Lists the tools of all the sources, and finds the one that runs a call.
import { Effect, Either } from "effect";
import type { ListingError, RequestError } from "../../domain/errors.ts";
import type { Interpreted } from "../../domain/tools/builtins/builtin.ts";
import { type AnyBinding, isAppBinding, type Listing } from "../../domain/tools/mcp_server.ts";
import { OWN_LABEL } from "../../domain/tools/names.ts";
import { reportedFailure, type ToolResult } from "../../domain/tools/result.ts";
import {
  type DeclaredTools,
  type GatewayTool,
  namesOf,
  type OfferedTool,
  offerFunction,
  type Toolset,
  tooManyTools,
} from "../../domain/tools/toolset.ts";
import { appSource } from "./app_tools.ts";
import { builtinSource } from "./builtins.ts";
import type { McpClients } from "./mcp/mcp_clients.ts";
import { listServer, mcpSource } from "./mcp/source.ts";
import { resourceSource } from "./read_resource.ts";
import { longOutputSource } from "./read_tool_output.ts";
import { searchSource } from "./search_tools.ts";
import type { ToolHandler, ToolSource } from "./source.ts";

/** The model is offered their tools in this order, after the client's own. */
const SOURCES: ReadonlyArray<ToolSource> = [
  builtinSource,
  mcpSource,
  appSource,
  longOutputSource,
  resourceSource,
  searchSource,
];

/** The tools under a label. Only a real server has to be asked. */
export const listTools = (
  binding: AnyBinding,
  isNeeded = false,
): Effect.Effect<Listing, RequestError | ListingError, McpClients> =>
  isAppBinding(binding)
    ? Effect.succeed({ binding, tools: binding.tools })
    : listServer(binding, isNeeded);

/** The tools that the gateway can run for a request. */
export const gatewayTools = (
  declared: DeclaredTools,
  listings: ReadonlyArray<Listing>,
): ReadonlyArray<OfferedTool> => {
  const clientNames = namesOf(declared);
  return SOURCES.reduce<ReadonlyArray<OfferedTool>>(
    (earlier, source) => earlier.concat(source.list({ declared, listings, clientNames, earlier })),
    [],
  );
};

/** All the tools of a round. Sluice's own do not count towards `limit`. */
export const makeToolset = (
  declared: DeclaredTools,
  listings: ReadonlyArray<Listing>,
  limit: number,
): Either.Either<Toolset, RequestError> => {
  const offered: ReadonlyArray<OfferedTool> = [
    ...declared.functions.map((definition) => offerFunction(declared, definition)),
    ...gatewayTools(declared, listings),
  ];
  const { length } = offered.filter(({ gateway }) => gateway?.label !== OWN_LABEL);
  return length > limit
    ? Either.left(tooManyTools(length, limit))
    : Either.right({ offered, hosted: declared.hosted });
};

const UNKNOWN_TOOL: ToolHandler = {
  queue: "",
  exclusive: false,
  call: () => Effect.succeed(reportedFailure("The gateway has no such tool, so nothing ran.")),
};

/** How to run a tool, wherever it lives. */
export const handlerFor = (tool: GatewayTool): ToolHandler =>
  SOURCES.map((source) => source.handlerFor(tool)).find(Boolean) ?? UNKNOWN_TOOL;

/** Separates what a call's output item needs from what the model should see. */
export const interpretResult = (tool: GatewayTool, result: ToolResult): Interpreted =>
  handlerFor(tool).interpret?.(result) ?? { result };
