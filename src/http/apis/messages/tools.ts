// Reads a request's `tools` and `mcp_servers` as Responses tools.
import { Either, Schema } from "effect";
import type { Path } from "../../../domain/decode.ts";
import { HeaderValue, HttpUrl } from "../../../domain/headers.ts";
import { asObjects, asString, stringifyJson, withoutEmpty } from "../../../domain/json.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { AnyObject, integerFrom, maybe, Name } from "../../../domain/responses/fields.ts";
import { quote } from "../../../domain/text.ts";
import { blocksOf, type Checked, unsupported } from "./content.ts";
import type { Message, Translated } from "./history.ts";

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

const McpToolset = Schema.Struct({
  mcp_server_name: Name,
  default_config: maybe(Schema.Struct({ enabled: Flag })),
  configs: maybe(Schema.Record({ key: Schema.String, value: Schema.Struct({ enabled: Flag }) })),
  tools: maybe(Schema.Array(Schema.Struct({ name: Name }))),
});
type McpToolset = typeof McpToolset.Type;

export const McpServer = Schema.Struct({
  type: Schema.Literal("url"),
  name: Name,
  url: HttpUrl,
  authorization_token: maybe(HeaderValue),
  tool_configuration: maybe(Schema.Struct({ enabled: Flag, allowed_tools: Names })),
});
type McpServer = typeof McpServer.Type;

const ToolChange = Schema.Struct({
  tool: Schema.Union(
    Schema.Struct({ type: Schema.Literal("tool_reference"), name: Name }),
    Schema.Struct({ type: Schema.Literal("tool_definition"), definition: ClientTool }),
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
  /** The tools that are turned off in each MCP server that the request names. */
  readonly disabled: ReadonlyMap<string, ReadonlyArray<string>>;
  readonly webSearch?: typeof WebSearch.Type;
}

export const readTools = (request: ToolFields, canSearch: boolean): Checked<Tools> =>
  Either.gen(function* () {
    const functions: Functions = { defined: new Map(), offered: new Set() };
    const others: Array<Translated> = [];
    const toolsets = new Map<string, { toolset: McpToolset; path: Path }>();
    let webSearch: Tools["webSearch"];

    for (const [at, tool] of (request.tools ?? []).entries()) {
      const [type, path] = [asString(tool.type ?? "custom"), ["tools", at]];
      if (type === "custom") {
        const decoded = yield* decodeField(ClientTool, tool, path);
        const { name, defer_loading } = decoded;
        if (functions.defined.has(name)) yield* declaredTwice([...path, "name"], name);
        functions.defined.set(name, toFunction(decoded, path));
        if (!defer_loading) functions.offered.add(name);
      } else if (type === "mcp_toolset") {
        const toolset = yield* decodeField(McpToolset, tool, path);
        const name = toolset.mcp_server_name;
        if (toolsets.has(name)) yield* declaredTwice([...path, "mcp_server_name"], name);
        toolsets.set(name, { toolset, path });
      } else if (type.startsWith("web_search_")) {
        if (!canSearch) yield* unsupported(path, NO_SEARCH);
        webSearch = yield* decodeField(WebSearch, tool, path);
        others.push({ value: toWebSearch(webSearch), path });
      } else {
        yield* unsupported([...path, "type"], `Sluice has no tool of the type ${quote(type)}.`);
      }
    }

    const disabled = new Map<string, ReadonlyArray<string>>();
    const addServer = (name: string, path: Path, server?: McpServer) => {
      const toolset = toolsets.get(name)?.toolset;
      others.push({ value: toMcpTool(name, server, toolset), path });
      disabled.set(name, configured(toolset, false));
    };
    request.mcp_servers?.forEach((server, at) =>
      addServer(server.name, ["mcp_servers", at], server)
    );
    // A toolset on its own names a server of the config.
    for (const [name, { path }] of toolsets) if (!disabled.has(name)) addServer(name, path);

    yield* applyHistory(functions, request.messages);
    if (request.tool_choice?.name) functions.offered.add(request.tool_choice.name);
    const offered = [...functions.offered].flatMap((name) => functions.defined.get(name) ?? []);
    return { offered: offered.concat(others), disabled, webSearch };
  });

const NO_SEARCH = "web search is not set up on this gateway. Its operator can route it to an MCP " +
  "tool with builtinTools.web_search.";

const declaredTwice = (path: Path, name: string) =>
  unsupported(path, `${quote(name)} is declared twice.`);

/** The client's own tools. */
interface Functions {
  readonly defined: Map<string, Translated>;
  /** In order. A tool that is loaded later goes last, so that those before it stay cached. */
  readonly offered: Set<string>;
}

/** Loads the deferred tools that the conversation has named, and applies its changes of tools. */
const applyHistory = ({ defined, offered }: Functions, messages: ReadonlyArray<Message>) =>
  Either.gen(function* () {
    for (const [index, { content }] of messages.entries()) {
      for (const [at, block] of blocksOf(content).entries()) {
        if (block.type === "tool_result") {
          for (const { type, tool_name } of asObjects(block.content)) {
            if (type === "tool_reference") offered.add(asString(tool_name));
          }
        } else if (block.type === "tool_addition" || block.type === "tool_removal") {
          const path = ["messages", index, "content", at];
          const { tool } = yield* decodeField(ToolChange, block, path);
          const { name } = tool.type === "tool_reference" ? tool : tool.definition;
          if (tool.type === "tool_definition") defined.set(name, toFunction(tool.definition, path));
          if (block.type === "tool_addition") offered.add(name);
          else offered.delete(name);
        }
      }
    }
  });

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

/** The names of the tools that a toolset turns on, or off, one by one. */
const configured = (toolset: McpToolset | undefined, enabled: boolean) =>
  Object.entries(toolset?.configs ?? {})
    .flatMap(([name, config]) => config.enabled === enabled ? [name] : []);

const toMcpTool = (name: string, server?: McpServer, toolset?: McpToolset) => {
  const { enabled, allowed_tools } = server?.tool_configuration ?? {};
  const lists = [
    enabled === false ? [] : allowed_tools,
    toolset?.tools?.map(({ name }) => name),
    toolset?.default_config?.enabled === false ? configured(toolset, true) : undefined,
  ].filter((list) => list != null).map((list) => new Set(list));
  const [first] = lists;
  return withoutEmpty({
    type: "mcp",
    server_label: name,
    server_url: server?.url,
    authorization: server?.authorization_token,
    allowed_tools: first && [...first].filter((tool) => lists.every((list) => list.has(tool))),
    require_approval: "never",
  });
};
