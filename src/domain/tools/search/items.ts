// OpenAI's two items for a search that ran on the server, and the tools that the second one lists.
import { Array } from "effect";
import { asObjects, asString, type JsonObject } from "../../json.ts";
import type { HostedType, OutputItem } from "../../responses/items.ts";
import type { ClientToolName } from "../client_tools.ts";
import { aliasOf } from "../names.ts";
import type { OfferedTool } from "../toolset.ts";

type Status = "in_progress" | "completed" | "incomplete";

const ON_SERVER = { call_id: null, execution: "server" } as const;

export const searchCallItem = (id: string, status: Status, args: JsonObject = {}): OutputItem => ({
  id,
  type: "tool_search_call",
  ...ON_SERVER,
  status,
  arguments: args,
});

export const searchOutputItem = (
  id: string,
  status: Status,
  tools: ReadonlyArray<JsonObject> = [],
): OutputItem => ({ id, type: "tool_search_output" as HostedType, ...ON_SERVER, status, tools });

/** OpenAI loads the tools of an MCP server as a namespace with this before its label. */
const MCP_PREFIX = "mcp_";

const namespaceOf = ({ group, gateway }: OfferedTool): string | undefined =>
  group && (gateway ? MCP_PREFIX : "") + group.name;

/** The label of the server that a namespace stands for, unless it is one of the client's. */
export const serverOfNamespace = (namespace: string | undefined): string | undefined =>
  namespace?.startsWith(MCP_PREFIX) ? namespace.slice(MCP_PREFIX.length) : undefined;

const declarationOf = ({ client, gateway, definition }: OfferedTool): JsonObject =>
  client?.spec ?? { type: "function", ...definition, name: gateway?.name, defer_loading: true };

/**
 * Tools as a request would declare them. Only neighbours share a namespace, since a history that has
 * nothing but these must load them in the same order again.
 */
export const toDeclarations = (tools: ReadonlyArray<OfferedTool>): ReadonlyArray<JsonObject> =>
  neighboursIn(tools).map((members) => {
    const [first] = members;
    return first.group === undefined ? declarationOf(first) : {
      type: "namespace",
      name: namespaceOf(first),
      description: first.group.description ?? "",
      tools: members.map(declarationOf),
    };
  });

const neighboursIn = (tools: ReadonlyArray<OfferedTool>) =>
  Array.isNonEmptyReadonlyArray(tools)
    ? Array.groupWith(tools, (a, b) => a.group !== undefined && namespaceOf(a) === namespaceOf(b))
    : [];

interface Names {
  readonly nameFor: (tool: ClientToolName) => string;
  readonly clientNames: ReadonlySet<string>;
}

/** The reverse of `toDeclarations`, as far as the model's names for the tools. */
export const namesInDeclarations = (
  declarations: unknown,
  { nameFor, clientNames }: Names,
): ReadonlyArray<string> => {
  const nameOf = (tool: JsonObject, namespace?: string): string => {
    const name = asString(tool.name);
    const own = nameFor({ type: tool.type === "custom" ? "custom" : "function", name, namespace });
    const label = serverOfNamespace(namespace);
    return label === undefined || clientNames.has(own)
      ? own
      : aliasOf({ label, name }, clientNames);
  };
  return asObjects(declarations).flatMap((declared) => {
    const name = asString(declared.name);
    if (declared.type !== "namespace") return name === "" ? [] : [nameOf(declared)];
    return asObjects(declared.tools).map((tool) => nameOf(tool, name));
  });
};
