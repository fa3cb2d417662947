import type { ToolName } from "../conversation/context.ts";
import { RequestError } from "../errors.ts";
import type { ModelChoice } from "../protocols/protocol.ts";
import type { Typed } from "../responses/fields.ts";
import type { FunctionTool } from "../responses/tools.ts";
import type { BuiltinUse } from "./builtins/use.ts";
import type { ClientTool } from "./client_tools.ts";
import type { Binding, ListedTool } from "./mcp_server.ts";

/** The request's tools, by who runs them. */
export interface DeclaredTools {
  /** The client's tools of every kind, as the functions that the model is offered. */
  readonly functions: ReadonlyArray<FunctionTool>;
  /** What each of `functions` stands for, by its name. */
  readonly clientTools: ReadonlyMap<string, ClientTool>;
  readonly bindings: ReadonlyArray<Binding>;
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

/** Whether the gateway may run any tool for the request. Only then is `read_tool_output` offered. */
export const hasGatewayTools = ({ bindings }: DeclaredTools): boolean => bindings.length > 0;

export const tooManyTools = (count: number, limit: number): RequestError =>
  new RequestError({
    code: "array_above_max_length",
    param: "tools",
    message: `The request has ${count} tools, over the limit of ${limit} (limits.tools).`,
  });
