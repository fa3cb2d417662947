import { Either } from "effect";
import type { Job } from "../../pipeline/job.ts";
import type { ToolName } from "../conversation/context.ts";
import { RequestError } from "../errors.ts";
import type { ModelChoice } from "../protocols/protocol.ts";
import type { Typed } from "../responses/fields.ts";
import type { FunctionTool } from "../responses/tools.ts";
import { assumedTool, type BuiltinUse, modelSchema } from "./builtins/use.ts";
import { aboutGroup, type ClientTool, type ClientToolName, NOT_STRICT } from "./client_tools.ts";
import { READ_TOOL_OUTPUT_DEFINITION } from "./long_text.ts";
import {
  type Binding,
  type ListedTool,
  type Listing,
  needsApprovalIn,
  offeredTools,
} from "./mcp_server.ts";
import { aliasOf, builtinAlias, READ_TOOL_OUTPUT } from "./names.ts";

/** The request's tools, by who runs them. */
export interface DeclaredTools {
  /** Every function that the model is offered for the client, whatever kind of tool it stands for. */
  readonly functions: ReadonlyArray<FunctionTool>;
  /** What each of `functions` stands for, by its name. */
  readonly clientTools: ReadonlyMap<string, ClientTool>;
  /** The model's name for a tool of the client's, whether or not it is on offer. */
  readonly nameFor: (tool: ClientToolName) => string;
  readonly bindings: ReadonlyArray<Binding>;
  readonly builtins: ReadonlyArray<BuiltinUse>;
  readonly hosted: ReadonlyArray<Typed>;
  /** The types of the tools that neither Sluice nor the upstream can run. */
  readonly ignored: ReadonlyArray<string>;
  /** The tools as the response shows them, without secrets. */
  readonly echo: ReadonlyArray<Typed>;
}

/** A tool that the gateway runs. */
export interface GatewayTool extends ToolName {
  /** Absent for `read_tool_output`, which is the gateway's own. */
  readonly server?: { readonly binding: Binding; readonly listed: ListedTool };
  /** Set when the tool serves one of OpenAI's built-in tools. */
  readonly use?: BuiltinUse;
  readonly needsApproval: boolean;
}

/** A function that the model is offered. It stands for a tool of the gateway's or the client's. */
export interface OfferedTool {
  readonly definition: FunctionTool;
  readonly gateway?: GatewayTool;
  readonly client?: ClientTool;
}

/** The tools of one round. */
export interface Toolset {
  readonly offered: ReadonlyArray<OfferedTool>;
  readonly hosted: ReadonlyArray<Typed>;
  readonly choice?: ModelChoice;
}

type Names = ReadonlySet<string>;

export const tooManyTools = (count: number, limit: number): RequestError =>
  new RequestError({
    code: "array_above_max_length",
    param: "tools",
    message: `The request has ${count} tools, over the limit of ${limit} (limits.tools).`,
  });

/** @internal */
export const makeToolset = (
  { tools, limits }: Job,
  listings: ReadonlyArray<Listing>,
): Either.Either<Toolset, RequestError> => {
  const clientNames = new Set(tools.functions.map(({ name }) => name));
  const served = [
    ...tools.builtins.map((use) => offerBuiltin(use, listings, clientNames)),
    ...listings.flatMap((listing) => offerListing(tools, listing, clientNames)),
  ];
  const count = tools.functions.length + served.length;
  if (count > limits.tools) return Either.left(tooManyTools(count, limits.tools));
  const reader = {
    definition: { name: aliasOf(READ_TOOL_OUTPUT, clientNames), ...READ_TOOL_OUTPUT_DEFINITION },
    gateway: { ...READ_TOOL_OUTPUT, needsApproval: false },
  };
  return Either.right({
    offered: [
      ...tools.functions.map((definition) => ({
        definition,
        client: tools.clientTools.get(definition.name),
      })),
      ...(served.length > 0 ? [...served, reader] : []),
    ],
    hosted: tools.hosted,
  });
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

const offerListing = (
  declared: DeclaredTools,
  listing: Listing,
  clientNames: Names,
): ReadonlyArray<OfferedTool> => {
  const { binding } = listing;
  const needsApproval = needsApprovalIn(binding);
  return mcpToolsOf(declared, listing).map((listed, position) => {
    const name = { label: binding.label, name: listed.name };
    const about = position === 0 && binding.description
      ? `\n\n${aboutGroup(binding.label, binding.description)}`
      : "";
    return {
      definition: {
        name: aliasOf(name, clientNames),
        description: listed.description + about,
        parameters: listed.inputSchema,
        ...NOT_STRICT,
      },
      gateway: { ...name, server: { binding, listed }, needsApproval: needsApproval(listed) },
    };
  });
};

const offerBuiltin = (
  use: BuiltinUse,
  listings: ReadonlyArray<Listing>,
  clientNames: Names,
): OfferedTool => {
  const { builtin, binding, route } = use;
  const listed = listings.find((listing) => listing.binding === binding)?.tools
    .find(({ name }) => name === route.tool) ?? assumedTool(use);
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
