import { Channel, type Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { Store } from "../../services/store/store.ts";
import type { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import type { ExecutedEvent, GatewayCall, InterceptedEvent } from "../events.ts";
import { feed, fusable } from "../fusion.ts";
import type { Round } from "../round.ts";
import { runInOrder } from "./lanes.ts";
import { reportsOf } from "./reports.ts";
import { runCall } from "./run_call.ts";

/** Runs a round's gateway calls once the model has finished. Results leave as they finish. */
export const execute = (round: Round) =>
<E, R>(
  events: Stream.Stream<InterceptedEvent, E, R>,
): Stream.Stream<ExecutedEvent, E | GatewayError, R | McpClients | MediaSpool | Store> =>
  fusable((next) => {
    let calls: ReadonlyArray<GatewayCall> = [];
    const note = (event: InterceptedEvent): ExecutedEvent => {
      if (event._tag !== "Sorted") return event;
      calls = event.calls;
      return { _tag: "ModelDone", outcome: event.outcome, usage: event.usage };
    };
    return Channel.flatMap(
      feed(events, (batch) => next(batch.map(note))),
      () => calls.length > 0 ? feed(runAll(round, calls), next) : Channel.void,
    );
  });

const runAll = (round: Round, calls: ReadonlyArray<GatewayCall>) =>
  reportsOf(
    round.job,
    (report: (event: ExecutedEvent) => void) =>
      runInOrder(calls, (call) => runCall(round, call, report)),
  );
