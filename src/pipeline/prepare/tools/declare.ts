// Sorts a request's tools by who runs them: the client, an MCP server, Sluice or the upstream.
import { Array, Either, Record } from "effect";
import type { BuiltinToolConfig, Settings } from "../../../domain/config/schema.ts";
import { formatPath } from "../../../domain/decode.ts";
import { eitherFn, type EitherGen } from "../../../domain/either.ts";
import type { RequestError } from "../../../domain/errors.ts";
import type { JsonObject } from "../../../domain/json.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import type { Typed } from "../../../domain/responses/fields.ts";
import type { ResponseRequest } from "../../../domain/responses/request.ts";
import { McpTool, type ToolFilter } from "../../../domain/responses/tools.ts";
import { REDACTED } from "../../../domain/text.ts";
import { actionToolOf } from "../../../domain/tools/action_tools.ts";
import type { Builtin } from "../../../domain/tools/builtins/builtin.ts";
import { BUILTINS } from "../../../domain/tools/builtins/table.ts";
import type { BuiltinUse } from "../../../domain/tools/builtins/use.ts";
import { TOOL_SEARCH } from "../../../domain/tools/client_tools.ts";
import { isNameList } from "../../../domain/tools/mcp_server.ts";
import type { DeclaredTools } from "../../../domain/tools/toolset.ts";
import { invalidParam } from "../request.ts";
import { type BindOptions, bindServers, type NamedServer } from "./bindings.ts";
import {
  type Declaration,
  declarationsInItems,
  isClientTool,
  type NameFor,
  offerClientTools,
  readClientTools,
  runsOnClient,
} from "./client_tools.ts";

const FUNCTION_DEFAULTS = { description: null, parameters: null, strict: null };

/** The types of ignored tools go in a header, which must stay short and on one line. */
const MAX_IGNORED_TYPES = 16;

/** What an upstream takes beyond messages and functions. */
export interface UpstreamSupport {
  readonly hasHostedTools: boolean;
  /** Whether it is OpenAI, whose models are trained on tools such as `shell` as they are. */
  readonly nativeTools: boolean;
}

/** Reads the tools of a request, and those that the items of its conversation add. */
export const declareTools = eitherFn(function* (
  request: ResponseRequest,
  items: ReadonlyArray<JsonObject>,
  { hasHostedTools, nativeTools }: UpstreamSupport,
  options: BindOptions & { readonly isCompaction: boolean },
): EitherGen<{ readonly tools: DeclaredTools; readonly nameFor: NameFor }, RequestError> {
  const limit = options.settings.limits.tools;
  const declarations: ReadonlyArray<Declaration> = [
    ...(request.tools ?? []).map((tool, at): Declaration => ({
      tool,
      source: "request",
      path: ["tools", at],
    })),
    // A request for a summary gets no tools beyond those that it names.
    ...(options.isCompaction ? [] : yield* declarationsInItems(items, limit)),
  ];
  const becomesFunction = ({ tool }: Declaration) =>
    isClientTool(tool) && !(nativeTools && actionToolOf(tool));
  const client = yield* readClientTools(declarations.filter(becomesFunction), limit);
  const servers: Array<NamedServer> = [];
  const routes = routedBuiltins(options.settings);
  const builtins = new Map<RoutedBuiltin, Typed>();
  const others: Array<Typed> = [];
  const seenTypes = new Set<string>();
  const echo: Array<Typed> = [];

  for (const declaration of declarations) {
    const { tool, source, path } = declaration;
    const inRequest = source === "request";
    if (tool.type === "mcp") {
      const server = yield* decodeField(McpTool, tool, path);
      if (inRequest) {
        servers.push({ tool: server, param: formatPath(path) });
        echo.push(echoOf(server));
      } else if (!servers.some((named) => named.tool.server_label === server.server_label)) {
        // Input items are stored and listed unchanged, which would expose a server's credentials.
        const why = "an input item cannot add an MCP server. Put it in 'tools'.";
        yield* Either.left(invalidParam(formatPath(path), why, "unsupported_value"));
      }
      continue;
    }
    if (inRequest) echo.push(tool.type === "function" ? { ...FUNCTION_DEFAULTS, ...tool } : tool);
    if (becomesFunction(declaration)) continue;
    const routed = routes.find(({ builtin }) => builtin.toolTypes.test(tool.type));
    if (routed) builtins.set(routed, tool);
    else if (inRequest || !seenTypes.has(tool.type)) others.push(tool);
    seenTypes.add(tool.type);
  }

  const bindings = yield* bindServers(servers, options);
  const uses = [...builtins].map(([{ builtin, route }, tool]): BuiltinUse => ({
    builtin,
    route,
    binding: bindings.forBuiltin(route.server),
    type: tool.type,
    overrides: definedFields(tool, builtin.parameters),
    fallbacks: definedFields(request, builtin.fromRequest ?? []),
  }));
  const types = new Set(others.map(({ type }) => type.slice(0, 64).replace(/[^\w.-]/g, "_")));
  const hasServerSearch = declarations.some(({ tool }) =>
    tool.type === TOOL_SEARCH.type && !runsOnClient(tool)
  );
  const { nameFor, ...ofClient } = offerClientTools(client, hasServerSearch);
  const tools = {
    ...ofClient,
    hasServerSearch,
    bindings: bindings.all,
    builtins: uses,
    hosted: hasHostedTools ? others : [],
    ignored: hasHostedTools ? [] : Array.take(types, MAX_IGNORED_TYPES),
    echo,
  };
  return { tools, nameFor };
});

/** As OpenAI shows an MCP tool: absent values null, filters filled out, secrets hidden. */
const echoOf = (tool: McpTool): Typed => {
  const { allowed_tools: allowed, require_approval: approval, headers } = tool;
  return {
    type: "mcp",
    server_label: tool.server_label,
    // A query string often holds a token.
    server_url: tool.server_url?.replace(/\?.*/s, `?${REDACTED}`) ?? null,
    server_description: tool.server_description ?? null,
    allowed_tools: allowed != null && isNameList(allowed) ? allowed : withDefaults(allowed),
    require_approval: approval == null || typeof approval === "string"
      ? approval ?? "always"
      : { always: withDefaults(approval.always), never: withDefaults(approval.never) },
    headers: headers == null
      ? null
      : Object.fromEntries(Object.keys(headers).map((name) => [name, REDACTED])),
    ...(tool.authorization != null && { authorization: REDACTED }),
    ...(tool.defer_loading && { defer_loading: true }),
  };
};

const withDefaults = (filter: ToolFilter | null | undefined) =>
  filter == null
    ? null
    : { read_only: filter.read_only ?? null, tool_names: filter.tool_names ?? [] };

interface RoutedBuiltin {
  readonly builtin: Builtin;
  readonly route: BuiltinToolConfig;
}

/** The built-in tools that the config routes to an MCP tool. */
export const routedBuiltins = ({ builtinTools }: Settings): ReadonlyArray<RoutedBuiltin> =>
  BUILTINS.flatMap((builtin) => {
    const route = builtinTools[builtin.name];
    return route ? [{ builtin, route }] : [];
  });

const definedFields = (fields: JsonObject, names: ReadonlyArray<string>): JsonObject =>
  Record.filter(fields, (value, name) => value != null && names.includes(name));
