// The log line of a tool call. It holds names and codes, and never arguments or results.
import type { Effect } from "effect";
import type { ToolName } from "../../domain/conversation/context.ts";
import { abbreviate } from "../../domain/text.ts";
import type { ToolFailure } from "../../domain/tools/result.ts";
import { logForAudit } from "./logging.ts";

export interface ToolCallEntry {
  readonly tool: ToolName;
  readonly approval: "none" | "approved" | "denied";
  readonly outcome:
    | "completed"
    | "failed"
    | "timeout"
    | "cancelled"
    | "refused"
    | "denied"
    | "replayed";
  readonly failure?: ToolFailure;
  /** Absent if the tool did not run. */
  readonly millis?: number;
}

export const errorOf = (failure: ToolFailure): string =>
  failure._tag === "Reported" ? "tool_error" : String(failure.code);

export const logToolCall = (
  response: { readonly id: string; readonly tenant: string },
  { tool, approval, outcome, failure, millis = 0 }: ToolCallEntry,
): Effect.Effect<void> =>
  logForAudit("Tool call", {
    tenant: response.tenant,
    response: response.id,
    server: abbreviate(tool.label),
    tool: abbreviate(tool.name),
    approval,
    outcome,
    ...(failure && { error: errorOf(failure) }),
    duration_ms: millis,
  });
