// The tools of a request and of each round.
import type { ToolName } from "../conversation/context.ts";
import { RequestError } from "../errors.ts";
import type { ModelChoice } from "../protocols/protocol.ts";
import type { Typed } from "../responses/fields.ts";
import type { FunctionTool } from "../responses/tools.ts";
import type { BuiltinUse } from "./builtins/use.ts";
import { type ClientTool, NOT_STRICT } from "./client_tools.ts";
import type { AnyBinding, AppTool, Binding, ListedTool } from "./mcp_server.ts";

/** The request's tools, by who runs them. */
export interface DeclaredTools {
  /** The client's tools of every kind, as the functions that the model is offered. */
  readonly functions: ReadonlyArray<FunctionTool>;
  /** What each of `functions` stands for, by its name. */
  readonly clientTools: ReadonlyMap<string, ClientTool>;
  /** The names of the `functions` that the model must search for. */
  readonly deferred: ReadonlySet<string>;
  /** Whether the request asks for OpenAI's `tool_search` on the server, and so expects its items. */
  readonly hasServerSearch: boolean;
  /** The MCP servers, and the labels of the application's own tools. */
  readonly bindings: ReadonlyArray<AnyBinding>;
  readonly builtins: ReadonlyArray<BuiltinUse>;
  /** The tools that the upstream runs itself. */
  readonly hosted: ReadonlyArray<Typed>;
  /** The types of the tools that neither Sluice nor the upstream can run. */
  readonly ignored: ReadonlyArray<string>;
  /** The tools as the response shows them, without secrets. */
  readonly echo: ReadonlyArray<Typed>;
}

export interface ServerTool {
  readonly binding: Binding;
  readonly listed: ListedTool;
}

/** A tool that the gateway runs. */
export interface GatewayTool extends ToolName {
  /** Set when an MCP server runs the tool. */
  readonly server?: ServerTool;
  /** @internal Set when it is one of the application's own. */
  readonly app?: AppTool;
  /** Set when the tool serves one of OpenAI's built-in tools. */
  readonly use?: BuiltinUse;
  readonly needsApproval: boolean;
  /** @internal Set on an approved tool whose optional server is down. It has no `server` then. */
  readonly isUnavailable?: boolean;
  /** @internal Set on `search_tools`. */
  readonly search?: ToolSearch;
}

/** @internal What `search_tools` searches in one round. */
export interface ToolSearch extends Pick<DeclaredTools, "hasServerSearch"> {
  /** The deferred tools, by the model's names for them. */
  readonly tools: ReadonlyMap<string, OfferedTool>;
  /** The tools that the model sees without a search. */
  readonly shown: ReadonlyArray<OfferedTool>;
  /** The estimated tokens that the loaded ones may take. */
  readonly budget: number;
}

/** A function that the model is offered. It stands for a tool of the gateway's or the client's. */
export interface OfferedTool {
  readonly definition: FunctionTool;
  readonly gateway?: GatewayTool;
  readonly client?: ClientTool;
  /** @internal Its server or namespace. */
  readonly group?: { readonly name: string; readonly description?: string };
  /** @internal Whether the model must search for it. If unset, a server's size decides. */
  readonly defer?: boolean;
}

/** The tools of one round. */
export interface Toolset {
  readonly offered: ReadonlyArray<OfferedTool>;
  readonly hosted: ReadonlyArray<Typed>;
  readonly choice?: ModelChoice;
  /**
   * @internal By name, the tools behind `search_tools`. Those that are loaded are offered too. It is
   * kept when a forced call takes the search out of `offered`.
   */
  readonly deferred?: ReadonlyMap<string, OfferedTool>;
}

/** @internal A deferred tool may be called unloaded. Loaded, it may be shown in a shorter form. */
export const callableTools = ({ offered, deferred }: Toolset): ReadonlyArray<OfferedTool> =>
  deferred === undefined
    ? offered
    : [...offered.filter(({ definition }) => !deferred.has(definition.name)), ...deferred.values()];

/** @internal How many of the deferred tools are not loaded, if any are deferred. */
export const countUnloaded = ({ offered, deferred }: Toolset): number | undefined =>
  deferred &&
  deferred.size - offered.filter(({ definition }) => deferred.has(definition.name)).length;

/** @internal The tool as its server or the application lists it. Sluice's own have no listing. */
export const listedToolOf = ({ app, server }: GatewayTool): ListedTool | undefined =>
  app ?? server?.listed;

/** @internal The function that stands for a listed tool. */
export const asDefinition = (
  { description, inputSchema }: ListedTool,
  name: string,
): FunctionTool => ({ name, description, parameters: inputSchema, ...NOT_STRICT });

/** @internal `search_tools`, if it is offered. */
export const searchToolIn = ({ offered }: Toolset): OfferedTool | undefined =>
  offered.find(({ gateway }) => gateway?.search);

/** @internal A tool's name without its server or namespace. */
export const ownName = ({ gateway, client, definition }: OfferedTool): string =>
  (gateway ?? client ?? definition).name;

/** Whether the request has tools that the gateway runs. `read_tool_output` comes with them. */
export const hasGatewayTools = ({ bindings }: DeclaredTools): boolean => bindings.length > 0;

/** The names of the client's own functions, which no other tool may take. */
export const namesOf = ({ functions }: DeclaredTools): ReadonlySet<string> =>
  new Set(functions.map(({ name }) => name));

/** @internal One of the client's own tools. */
export const offerFunction = (
  { clientTools, deferred }: DeclaredTools,
  definition: FunctionTool,
): OfferedTool => {
  const client = clientTools.get(definition.name);
  if (!deferred.has(definition.name)) return { definition, client };
  const group = client?.namespace === undefined
    ? undefined
    : { name: client.namespace, description: client.about };
  return { definition, client, group, defer: true };
};

/** Finds the tool that a model means by a name. */
export const toolFinder = (
  offered: ReadonlyArray<OfferedTool>,
): (name: string) => OfferedTool | undefined => {
  const byName = new Map<string, OfferedTool | undefined>();
  // Small models drop a prefix or write it with a dot, which is harmless unless two tools match.
  // A model that calls a deferred tool has to guess its name, which may really end in a hash.
  for (const tool of offered) {
    const name = ownName(tool);
    const group = tool.gateway?.label ?? tool.client?.namespace;
    const prefixed = group === undefined ? [] : [`${group}.${name}`, `${group}__${name}`];
    for (const loose of [name, ...prefixed]) {
      byName.set(loose, byName.has(loose) ? undefined : tool);
    }
  }
  for (const tool of offered) byName.set(tool.definition.name, tool);
  // gpt-oss can leave a control token or its namespace attached: "functions.lookup<|channel|>…".
  // Kimi's name for a call ends in its number: "functions.lookup:0".
  return (name) =>
    byName.get(name) ??
      byName.get((name.split("<|")[0] ?? "").trim().replace(/^functions\.|:\d+$/g, ""));
};

export const tooManyTools = (count: number, limit: number): RequestError =>
  new RequestError({
    code: "array_above_max_length",
    param: "tools",
    message: `The request has ${count} tools, over the limit of ${limit} (limits.tools).`,
  });
