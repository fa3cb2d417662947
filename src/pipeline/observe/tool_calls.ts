import { Effect, Metric } from "effect";
import type { ToolFailure } from "../../domain/mcp/result.ts";
import { abbreviate } from "../../domain/text.ts";
import { Config } from "../../services/config.ts";
import { labelled, metrics } from "../../services/telemetry/metrics.ts";
import { startSpan, type Timed } from "../../services/telemetry/spans.ts";
import type { GatewayCall } from "../events.ts";
import { cutShort, type Watcher } from "./watcher.ts";

/** A span and metrics for each tool call, from its start until the model's view of it is ready. */
export const watchToolCalls: Effect.Effect<Watcher, never, Config> = Effect.map(
  Config,
  ({ mcpServers }) => {
    const ready = new Map<number, GatewayCall>();
    const running = new Map<number, Timed & { readonly label: string }>();

    /** Any tenant may read the metrics, so they name only the servers that every tenant has. */
    const serverOf = (label: string) =>
      Object.hasOwn(mcpServers, label) && mcpServers[label]?.tenants === undefined
        ? label
        : "other";

    const start = Effect.fnUntraced(function* ({ index, call, tool }: GatewayCall) {
      const name = abbreviate(tool.name);
      const timed = yield* startSpan(`execute_tool ${name}`, {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.call.id": abbreviate(call.callId),
        "gen_ai.tool.type": "extension",
        "sluice.server": abbreviate(tool.label),
      });
      running.set(index, { ...timed, label: tool.label });
    });

    const stop = Effect.fnUntraced(function* (index: number, status: string, error?: string) {
      // A call whose arguments are broken settles without starting.
      const timed = running.get(index);
      if (timed === undefined) return;
      running.delete(index);
      const seconds = yield* timed.end({ "sluice.status": status }, error);
      const server = serverOf(timed.label);
      yield* Metric.update(labelled(metrics.toolCall, { server, status }), seconds);
    });

    return {
      read: (event) => {
        if (event._tag === "CallReady") ready.set(event.index, event);
        if (event._tag === "CallStarted") {
          const call = ready.get(event.index);
          return call && start(call);
        }
        if (event._tag !== "Settled") return undefined;
        const { failure } = event.result;
        return stop(event.index, failure ? "failed" : "completed", failure && errorOf(failure));
      },
      abandon: (error) =>
        Effect.forEach([...running.keys()], (index) => stop(index, cutShort(error), error), {
          discard: true,
        }),
    };
  },
);

const errorOf = (failure: ToolFailure) =>
  failure._tag === "Reported" ? "tool_error" : String(failure.code);
