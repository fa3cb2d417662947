// Counts a round's tool calls, and logs each of them once. `execute` reports to it, since the events
// do not tell a call that ran from one that was replayed, and an `afterExecute` stage may drop them.
import { Effect } from "effect";
import { RpcCode, type ToolResult } from "../../domain/tools/result.ts";
import { logToolCall, type ToolCallEntry } from "../../services/telemetry/tool_log.ts";
import type { GatewayCall } from "../events.ts";
import type { Job } from "../job.ts";

export interface CallAudit {
  /** The call is being sent to its tool. */
  readonly sending: (call: GatewayCall) => Effect.Effect<void>;
  /** With `isRefusal`, the result is Sluice's reason for not running the call. */
  readonly ended: (
    call: GatewayCall,
    result: ToolResult,
    isRefusal: boolean,
  ) => Effect.Effect<void>;
  /** Logs the calls that have not ended, whether or not they had started. */
  readonly cancelRest: Effect.Effect<void>;
}

export const makeCallAudit = (
  job: Job,
  calls: ReadonlyArray<GatewayCall>,
): Effect.Effect<CallAudit> =>
  Effect.map(Effect.clock, (clock) => {
    const unlogged = new Set(calls);
    const sentAt = new Map<GatewayCall, bigint>();

    const log = (call: GatewayCall, ending: Pick<ToolCallEntry, "outcome" | "failure">) =>
      Effect.suspend(() => {
        if (!unlogged.delete(call)) return Effect.void;
        const now = clock.unsafeCurrentTimeNanos();
        const millis = Math.round(Number(now - (sentAt.get(call) ?? now)) / 1e6);
        return logToolCall(job, { tool: call.tool, approval: approvalOf(call), ...ending, millis });
      });

    return {
      sending: (call) =>
        Effect.sync(() => {
          sentAt.set(call, clock.unsafeCurrentTimeNanos());
          job.usage.addToolCall(job.route);
        }),
      ended: (call, result, isRefusal) =>
        log(call, {
          outcome: sentAt.has(call) ? outcomeOf(result) : isRefusal ? "refused" : "replayed",
          failure: result.failure,
        }),
      cancelRest: Effect.forEach(calls, (call) => log(call, { outcome: "cancelled" }), {
        discard: true,
      }),
    };
  });

export const approvalOf = ({ approvalId }: Pick<GatewayCall, "approvalId">): "none" | "approved" =>
  approvalId === undefined ? "none" : "approved";

const outcomeOf = ({ failure }: ToolResult): ToolCallEntry["outcome"] => {
  if (failure === undefined) return "completed";
  return failure._tag === "Protocol" && failure.code === RpcCode.timeout ? "timeout" : "failed";
};
