import { Stream } from "effect";
import { NO_USAGE } from "../../domain/responses/usage.ts";
import type { Listing } from "../../domain/tools/mcp_server.ts";
import { mcpToolsOf } from "../../domain/tools/toolset.ts";
import type { GatewayCall, InterceptedEvent } from "../events.ts";
import type { Job } from "../job.ts";

const WITHDRAWN = "The user approved this call, but the tool is no longer offered. It did not run.";

/** The calls that a request approves, as if the model had just made them. */
export const approvedCalls = (
  { approved, tools }: Job,
  listings: ReadonlyArray<Listing>,
): Stream.Stream<InterceptedEvent> => {
  const calls: Array<GatewayCall> = [];
  const events = approved.flatMap((request, index): ReadonlyArray<InterceptedEvent> => {
    const { id: approvalId, label, name, call } = request;
    const listing = listings.find(({ binding }) => binding.label === label);
    const listed = listing && mcpToolsOf(tools, listing).find((tool) => tool.name === name);
    if (!listed) return [{ _tag: "CallRefused", index, call, approvalId, reason: WITHDRAWN }];
    const tool = { label, name, server: { binding: listing.binding, listed }, needsApproval: true };
    calls.push({ index, tool, call, approvalId });
    return [
      { _tag: "CallOpened", index, tool, approvalId },
      { _tag: "CallReady", index, tool, call, approvalId },
    ];
  });
  const outcome = { _tag: "Completed" } as const;
  return Stream.fromIterable([...events, { _tag: "Sorted", outcome, usage: NO_USAGE, calls }]);
};
