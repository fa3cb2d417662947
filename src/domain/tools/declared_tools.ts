import type { Typed } from "../responses/fields.ts";
import type { FunctionTool } from "../responses/tools.ts";
import type { BuiltinUse } from "./builtins/use.ts";
import type { ClientTool, ClientToolName } from "./client_tools.ts";
import type { Binding } from "./mcp_server.ts";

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
