import type { BuiltinUse } from "../domain/builtins/use.ts";
import type { Binding } from "../domain/mcp/server.ts";
import type { Typed } from "../domain/wire/fields.ts";
import type { FunctionTool } from "../domain/wire/tools.ts";

/** The request's tools, by who runs them. */
export interface DeclaredTools {
  readonly functions: ReadonlyArray<FunctionTool>;
  readonly bindings: ReadonlyArray<Binding>;
  readonly builtins: ReadonlyArray<BuiltinUse>;
  readonly hosted: ReadonlyArray<Typed>;
  /** The types of the tools that neither Sluice nor the upstream can run. */
  readonly ignored: ReadonlyArray<string>;
  /** The tools as the response shows them, without secrets. */
  readonly echo: ReadonlyArray<Typed>;
}
