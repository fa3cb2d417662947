// Reads a request's `tools` and `mcp_servers` as Responses tools.
import { Schema } from "effect";
import type { Path } from "../../../domain/decode.ts";
import { eitherFn, type EitherGen } from "../../../domain/either.ts";
import type { RequestError } from "../../../domain/errors.ts";
import { asObject, asString, stringifyJson, withoutEmpty } from "../../../domain/json.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { AnyObject, integerFrom, maybe, Name } from "../../../domain/responses/fields.ts";
import { quote } from "../../../domain/text.ts";
import { blocksOf, unsupported } from "./content.ts";
import type { Message, Translated } from "./history.ts";
import {
  type Change,
  changeServer,
  deferByTool,
  disabledTools,
  type McpServer,
  McpToolset,
  type NamedServer,
  toMcpTool,
} from "./mcp_servers.ts";
import {
  type KnownTools,
  referencesIn,
  type SearchName,
  searchNameOf,
  serverToolOf,
} from "./tool_search.ts";

const Flag = maybe(Schema.Boolean);
const Names = maybe(Schema.Array(Schema.String));

const ClientTool = Schema.Struct({
  name: Name,
  description: maybe(Schema.String),
  input_schema: AnyObject,
  input_examples: maybe(Schema.Array(AnyObject)),
  strict: Flag,
  defer_loading: Flag,
});

const WebSearch = Schema.Struct({
  allowed_domains: Names,
  blocked_domains: Names,
  user_location: maybe(AnyObject),
  max_uses: maybe(integerFrom(1)),
});

const ToolChange = Schema.Struct({
  tool: Schema.Union(
    Schema.Struct({ type: Schema.Literal("tool_reference"), name: Name }),
    Schema.Struct({ type: Schema.Literal("tool_definition"), definition: ClientTool }),
    Schema.Struct({ type: Schema.Literal("mcp_tool_reference"), server_name: Name, name: Name }),
    Schema.Struct({ type: Schema.Literal("mcp_toolset_reference"), server_name: Name }),
  ),
});

interface ToolFields {
  readonly messages: ReadonlyArray<Message>;
  readonly tools?: ReadonlyArray<typeof AnyObject.Type> | null;
  readonly mcp_servers?: ReadonlyArray<McpServer> | null;
  readonly tool_choice?: { readonly type: string; readonly name?: string } | null;
}

export interface Tools {
  readonly offered: ReadonlyArray<Translated>;
  readonly known: KnownTools;
  /** The tools that are turned off in each MCP server that the request names. */
  readonly disabled: ReadonlyMap<string, ReadonlyArray<string>>;
  readonly deferByTool: ReadonlyMap<string, ReadonlyMap<string, boolean>>;
  readonly webSearch?: typeof WebSearch.Type;
  readonly toolSearch?: SearchName;
}

/** The tools as they stand at some point of the conversation. */
interface ToolState {
  /** The client's own tools. */
  readonly defined: Map<string, Translated>;
  /** In order. A tool that is loaded later goes last, so that those before it stay cached. */
  readonly shown: Set<string>;
  /** Not even a search finds these. */
  readonly removed: Set<string>;
  readonly servers: Map<string, NamedServer & { readonly path: Path }>;
}

export const readTools = eitherFn(
  function* (request: ToolFields, canSearch: boolean): EitherGen<Tools, RequestError> {
    const state: ToolState = {
      defined: new Map(),
      shown: new Set(),
      removed: new Set(),
      servers: new Map(),
    };
    const { defined, shown, removed, servers } = state;
    const searches = new Map<SearchName, Path>();
    const others: Array<Translated> = [];
    const toolsets = new Map<string, { toolset: McpToolset; path: Path }>();
    let webSearch: Tools["webSearch"];

    for (const [at, tool] of (request.tools ?? []).entries()) {
      const [type, path] = [asString(tool.type ?? "custom"), ["tools", at]];
      const searchName = searchNameOf(type);
      if (type === "custom") {
        const decoded = yield* decodeField(ClientTool, tool, path);
        const { name, defer_loading } = decoded;
        if (defined.has(name)) yield* declaredTwice([...path, "name"], name);
        defined.set(name, toFunction(decoded, path));
        if (!defer_loading) shown.add(name);
      } else if (type === "mcp_toolset") {
        const toolset = yield* decodeField(McpToolset, tool, path);
        const name = toolset.mcp_server_name;
        if (toolsets.has(name)) yield* declaredTwice([...path, "mcp_server_name"], name);
        toolsets.set(name, { toolset, path });
      } else if (searchName) {
        yield* decodeField(Schema.Struct({ name: Schema.Literal(searchName) }), tool, path);
        if (!isRemoved(searchName, request.messages)) searches.set(searchName, path);
      } else if (type.startsWith("web_search_")) {
        if (!canSearch) yield* unsupported(path, NO_SEARCH);
        webSearch = yield* decodeField(WebSearch, tool, path);
        others.push({ value: toWebSearch(webSearch), path });
      } else {
        yield* unsupported([...path, "type"], `Sluice has no tool of the type ${quote(type)}.`);
      }
    }

    for (const [at, server] of (request.mcp_servers ?? []).entries()) {
      const [{ name }, path] = [server, ["mcp_servers", at]];
      if (servers.has(name)) yield* declaredTwice([...path, "name"], name);
      servers.set(name, { ...toolsets.get(name), server, path, changes: new Map() });
    }
    // A toolset on its own names a server of the config.
    for (const [name, toolset] of toolsets) {
      if (!servers.has(name)) servers.set(name, { ...toolset, changes: new Map() });
    }
    yield* applyHistory(state, request.messages, searches.size > 0);

    const chosen = request.tool_choice?.name;
    const usable = [...searches];
    const [toolSearch, searchPath] = usable.find(([name]) => name === chosen) ?? usable[0] ?? [];
    if (searchPath) others.push({ value: { type: "tool_search" }, path: searchPath });
    // The gateway's search loads a chosen tool itself, and keeps it loaded once it is called.
    if (chosen && (!toolSearch || removed.has(chosen))) shown.add(chosen);
    const deferred = [...toolSearch ? defined : []]
      .filter(([name]) => !shown.has(name) && !removed.has(name))
      .map(([, { value, path }]) => ({ value: { ...value, defer_loading: true }, path }));
    const functions = [...shown].flatMap((name) => defined.get(name) ?? []).concat(deferred);
    const byServer = <A>(f: (server: NamedServer) => A) =>
      new Map([...servers].map(([label, server]) => [label, f(server)]));
    return {
      offered: functions.concat(
        others,
        [...servers].map(([label, named]) => ({
          value: toMcpTool(label, named),
          path: named.path,
        })),
      ),
      known: {
        functions: new Set(functions.map(({ value }) => asString(value.name))),
        servers: new Set(servers.keys()),
      },
      disabled: byServer(disabledTools),
      deferByTool: byServer(deferByTool),
      webSearch,
      toolSearch,
    };
  },
);

const NO_SEARCH = "web search is not set up on this gateway. Its operator can route it to an MCP " +
  "tool with builtinTools.web_search.";

const declaredTwice = (path: Path, name: string) =>
  unsupported(path, `${quote(name)} is declared twice.`);

const isRemoved = (name: string, messages: ReadonlyArray<Message>): boolean =>
  messages.flatMap(({ content }) => blocksOf(content)).findLast(({ tool }) =>
    asObject(tool).type === "tool_reference" && asObject(tool).name === name
  )?.type === "tool_removal";

/** Loads the deferred tools that the conversation has named, and applies its changes of tools. */
const applyHistory = eitherFn(
  function* (state: ToolState, messages: ReadonlyArray<Message>, hasSearch: boolean) {
    const { defined, shown, removed, servers } = state;
    const known = { functions: new Set(defined.keys()), servers: new Set(servers.keys()) };
    const changeOwn = (change: Change, name: string) => {
      (change === "added" ? shown : removed).add(name);
      (change === "added" ? removed : shown).delete(name);
    };
    const changeMcp = (change: Change, label: string, name?: string) => {
      const server = servers.get(label);
      if (server) changeServer(server, change, name);
    };
    // Where the request has a search, the gateway reads from the history what that has loaded.
    const loaders = ["tool_result", ...hasSearch ? [] : ["tool_search_tool_result"]];

    for (const [index, { content }] of messages.entries()) {
      for (const [at, block] of blocksOf(content).entries()) {
        for (const reference of loaders.includes(block.type) ? referencesIn(block) : []) {
          const tool = serverToolOf(reference, known);
          if (tool) changeMcp("added", tool.label, tool.name);
          else changeOwn("added", reference);
        }
        if (block.type !== "tool_addition" && block.type !== "tool_removal") continue;
        const change = block.type === "tool_addition" ? "added" : "removed";
        const path = ["messages", index, "content", at];
        const { tool } = yield* decodeField(ToolChange, block, path);
        if (tool.type === "tool_reference") changeOwn(change, tool.name);
        else if (tool.type === "mcp_tool_reference") changeMcp(change, tool.server_name, tool.name);
        else if (tool.type === "mcp_toolset_reference") changeMcp(change, tool.server_name);
        else {
          defined.set(tool.definition.name, toFunction(tool.definition, path));
          known.functions.add(tool.definition.name);
          changeOwn(change, tool.definition.name);
        }
      }
    }
  },
);

const toFunction = (tool: typeof ClientTool.Type, path: Path): Translated => {
  const { name, input_schema: parameters, strict, input_examples: examples } = tool;
  const description = examples?.length
    ? [
      tool.description ?? "",
      "Examples of its input:",
      ...examples.map((one) => stringifyJson(one)),
    ]
      .join("\n").trimStart()
    : tool.description;
  return { value: withoutEmpty({ type: "function", name, description, parameters, strict }), path };
};

const toWebSearch = ({ allowed_domains, blocked_domains, user_location }: typeof WebSearch.Type) =>
  withoutEmpty({
    type: "web_search",
    filters: allowed_domains?.length || blocked_domains?.length
      ? withoutEmpty({ allowed_domains, blocked_domains })
      : undefined,
    user_location,
  });
