import { Record } from "effect";
import type { BuiltinRoute, Settings } from "../../domain/config/schema.ts";
import type { JsonObject } from "../../domain/json.ts";
import type { Typed } from "../../domain/responses/fields.ts";
import type { ResponseRequest } from "../../domain/responses/request.ts";
import type { Builtin } from "../../domain/tools/builtins/builtin.ts";
import { BUILTINS } from "../../domain/tools/builtins/table.ts";
import type { BuiltinUse } from "../../domain/tools/builtins/use.ts";
import type { Binding } from "../../domain/tools/mcp_server.ts";

export interface Routed {
  readonly builtin: Builtin;
  readonly route: BuiltinRoute;
}

/** The built-in tools that the config routes to an MCP tool. */
export const routedBuiltins = ({ builtinTools }: Settings): ReadonlyArray<Routed> =>
  BUILTINS.flatMap((builtin) => {
    const route = builtinTools[builtin.name];
    return route ? [{ builtin, route }] : [];
  });

export const useBuiltin = (
  { builtin, route }: Routed,
  tool: Typed,
  request: ResponseRequest,
  binding: Binding,
): BuiltinUse => ({
  builtin,
  route,
  binding,
  type: tool.type,
  overrides: setFields(tool, builtin.parameters),
  fallbacks: setFields(request, builtin.fromRequest ?? []),
});

const setFields = (fields: JsonObject, names: ReadonlyArray<string>): JsonObject =>
  Record.filter(fields, (value, name) => value != null && names.includes(name));
