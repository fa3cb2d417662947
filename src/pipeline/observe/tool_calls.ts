import type { Settings } from "../../domain/config/schema.ts";
import { abbreviate } from "../../domain/text.ts";
import { metrics } from "../../services/telemetry/metrics.ts";
import type { TimedSpan } from "../../services/telemetry/spans.ts";
import { errorOf, type ToolCallEntry } from "../../services/telemetry/tool_log.ts";
import type { GatewayCall, LoopEvent } from "../events.ts";
import { approvalOf } from "./call_audit.ts";

export interface ToolCallWatcher {
  readonly read: (event: LoopEvent) => void;
  readonly stopAll: (status: string, error?: string) => void;
  /** The calls that never came to `execute`, which logs all others. */
  readonly unexecuted: ReadonlyArray<ToolCallEntry>;
}

/** A span and metrics for each tool call, from its start until the model's view of it is ready. */
export const watchToolCalls = ({ mcpServers }: Settings, response: TimedSpan): ToolCallWatcher => {
  const ready = new Map<number, GatewayCall>();
  const unexecuted: Array<ToolCallEntry> = [];
  const running = new Map<number, TimedSpan & { readonly server: string }>();

  /** Any tenant may read the metrics, so they name only the servers that every tenant has. */
  const serverOf = ({ label, app }: GatewayCall["tool"]) =>
    app || (Object.hasOwn(mcpServers, label) && mcpServers[label]?.tenants === undefined)
      ? label
      : "other";

  const start = ({ index, call, tool }: GatewayCall) => {
    const name = abbreviate(tool.name);
    const span = response.child(`execute_tool ${name}`, {
      "gen_ai.operation.name": "execute_tool",
      "gen_ai.tool.name": name,
      "gen_ai.tool.call.id": abbreviate(call.callId),
      "gen_ai.tool.type": "extension",
      "sluice.server": abbreviate(tool.label),
    });
    running.set(index, { ...span, server: serverOf(tool) });
  };

  const stop = (index: number, status: string, error?: string) => {
    // A call whose arguments are broken settles without starting.
    const span = running.get(index);
    if (span === undefined) return;
    running.delete(index);
    const seconds = span.end({ "sluice.status": status }, error);
    metrics.toolCall({ server: span.server, status }, seconds);
  };

  return {
    read: (event: LoopEvent) => {
      if (event._tag === "CallReady") ready.set(event.index, event);
      else if (event._tag === "CallStarted") {
        const call = ready.get(event.index);
        if (call) start(call);
      } else if (event._tag === "CallRefused" && event.call.target) {
        unexecuted.push({
          tool: event.call.target,
          approval: approvalOf(event),
          outcome: "refused",
        });
      } else if (event._tag === "Settled") {
        const { failure } = event.result;
        stop(event.index, failure ? "failed" : "completed", failure && errorOf(failure));
      }
    },
    stopAll: (status: string, error?: string) => {
      for (const index of running.keys()) stop(index, status, error);
    },
    unexecuted,
  };
};
