import { Array, Either } from "effect";
import type { Api } from "../../domain/context.ts";
import { RequestError } from "../../domain/errors.ts";
import type { JsonObject } from "../../domain/json.ts";
import { isNameList } from "../../domain/mcp/policy.ts";
import { quote } from "../../domain/text.ts";
import { decodeField } from "../../domain/wire/decode_field.ts";
import type { Typed } from "../../domain/wire/fields.ts";
import type { ResponseRequest } from "../../domain/wire/request.ts";
import { FunctionTool, McpTool, type ToolFilter } from "../../domain/wire/tools.ts";
import type { DeclaredTools } from "../declared_tools.ts";
import { type Binder, bindServers, type NamedServer } from "./bindings.ts";
import { type Routed, routedBuiltins, useBuiltin } from "./builtins.ts";

const REDACTED = "<redacted>";

/** The types of ignored tools go in a header, which must stay short and on one line. */
const IGNORED_NAMED = 16;

/** Sorts the request's tools by who runs them. */
export const declareTools = (
  request: ResponseRequest,
  _items: ReadonlyArray<JsonObject>,
  api: Api,
  binder: Binder,
): Either.Either<DeclaredTools, RequestError> =>
  Either.gen(function* () {
    const functions = new Map<string, FunctionTool>();
    const servers: Array<NamedServer> = [];
    const routes = routedBuiltins(binder.settings);
    const builtins = new Map<Routed, Typed>();
    const others: Array<Typed> = [];
    const echo: Array<Typed> = [];

    for (const [position, tool] of (request.tools ?? []).entries()) {
      const param = `tools[${position}]`;
      if (tool.type === "function") {
        const definition = yield* decodeField(FunctionTool, tool, ["tools", position]);
        if (functions.has(definition.name)) yield* Either.left(repeated(definition.name, param));
        functions.set(definition.name, definition);
        echo.push({ description: null, parameters: null, strict: null, ...tool });
      } else if (tool.type === "mcp") {
        const server = yield* decodeField(McpTool, tool, ["tools", position]);
        servers.push({ tool: server, param });
        echo.push(echoOf(server));
      } else {
        const routed = routes.find(({ builtin }) => builtin.toolTypes.test(tool.type));
        if (routed) builtins.set(routed, tool);
        else others.push(tool);
        echo.push(tool);
      }
    }

    const bindings = yield* bindServers(servers, binder);
    const uses = [...builtins].map(([routed, tool]) =>
      useBuiltin(routed, tool, request, bindings.forBuiltin(routed.route.server))
    );
    const types = new Set(others.map(({ type }) => type.slice(0, 64).replace(/[^\w.-]/g, "_")));
    return {
      functions: [...functions.values()],
      bindings: bindings.all,
      builtins: uses,
      hosted: api === "responses" ? others : [],
      ignored: api === "responses" ? [] : Array.take(types, IGNORED_NAMED),
      echo,
    };
  });

const repeated = (name: string, param: string) =>
  new RequestError({
    code: "invalid_value",
    param: `${param}.name`,
    message: `Invalid '${param}.name': another function is also named ${quote(name)}.`,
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
    allowed_tools: allowed != null && isNameList(allowed) ? allowed : filledOut(allowed),
    require_approval: approval == null || typeof approval === "string"
      ? approval ?? "always"
      : { always: filledOut(approval.always), never: filledOut(approval.never) },
    headers: headers == null
      ? null
      : Object.fromEntries(Object.keys(headers).map((name) => [name, REDACTED])),
    ...(tool.authorization != null && { authorization: REDACTED }),
  };
};

const filledOut = (filter: ToolFilter | null | undefined) =>
  filter == null
    ? null
    : { read_only: filter.read_only ?? null, tool_names: filter.tool_names ?? [] };
