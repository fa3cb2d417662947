import type { Settings } from "../../domain/config/schema.ts";
import { abbreviate } from "../../domain/text.ts";
import type { ToolFailure } from "../../domain/tools/result.ts";
import { metrics } from "../../services/telemetry/metrics.ts";
import type { TimedSpan } from "../../services/telemetry/spans.ts";
import type { GatewayCall } from "../events.ts";
import { statusIfUnfinished, type Watcher } from "./watcher.ts";

/** A span and metrics for each tool call, from its start until the model's view of it is ready. */
export const watchToolCalls = ({ mcpServers }: Settings, response: TimedSpan): Watcher => {
  const ready = new Map<number, GatewayCall>();
  const running = new Map<number, TimedSpan & { readonly label: string }>();

  /** Any tenant may read the metrics, so they name only the servers that every tenant has. */
  const serverOf = (label: string) =>
    Object.hasOwn(mcpServers, label) && mcpServers[label]?.tenants === undefined ? label : "other";

  const start = ({ index, call, tool }: GatewayCall) => {
    const name = abbreviate(tool.name);
    const timed = response.child(`execute_tool ${name}`, {
      "gen_ai.operation.name": "execute_tool",
      "gen_ai.tool.name": name,
      "gen_ai.tool.call.id": abbreviate(call.callId),
      "gen_ai.tool.type": "extension",
      "sluice.server": abbreviate(tool.label),
    });
    running.set(index, { ...timed, label: tool.label });
  };

  const stop = (index: number, status: string, error?: string) => {
    // A call whose arguments are broken settles without starting.
    const timed = running.get(index);
    if (timed === undefined) return;
    running.delete(index);
    const seconds = timed.end({ "sluice.status": status }, error);
    metrics.toolCall({ server: serverOf(timed.label), status }, seconds);
  };

  return {
    read: (event) => {
      if (event._tag === "CallReady") ready.set(event.index, event);
      else if (event._tag === "CallStarted") {
        const call = ready.get(event.index);
        if (call) start(call);
      } else if (event._tag === "Settled") {
        const { failure } = event.result;
        stop(event.index, failure ? "failed" : "completed", failure && errorOf(failure));
      }
    },
    abandon: (error) => {
      for (const index of running.keys()) stop(index, statusIfUnfinished(error), error);
    },
  };
};

const errorOf = (failure: ToolFailure) =>
  failure._tag === "Reported" ? "tool_error" : String(failure.code);
