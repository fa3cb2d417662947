import type { ModelContext } from "../conversation/context.ts";
import type { JsonObject } from "../json.ts";
import type { ResponseRequest } from "../responses/request.ts";
import type { FunctionTool } from "../responses/tools.ts";

/** `tool_choice` once MCP tools have become functions. */
export type ModelChoice =
  | "auto"
  | "none"
  | "required"
  | { readonly _tag: "Function"; readonly name: string }
  | { readonly _tag: "Hosted"; readonly choice: JsonObject };

/** One model call, in no server's dialect. */
export interface ModelRequest {
  /** The client's request, for its sampling and output settings. */
  readonly request: ResponseRequest;
  readonly context: ModelContext;
  readonly functions: ReadonlyArray<FunctionTool>;
  /** Tools that a Responses upstream runs itself. */
  readonly hostedTools: ReadonlyArray<JsonObject>;
  /** Absent when the client left it to the server. */
  readonly choice?: ModelChoice;
  /** What is left of the response's `max_output_tokens`. */
  readonly maxOutputTokens?: number;
}
