import { Effect, Mailbox, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import type { McpClients } from "../../services/mcp/mcp_clients.ts";
import type { MediaSpool } from "../../services/spool/media_spool.ts";
import type { Store } from "../../services/store/store.ts";
import type { ExecutedEvent, GatewayCall, InterceptedEvent } from "../events.ts";
import type { Round } from "../round.ts";
import { untilHalted } from "../waiting.ts";
import { inLanes } from "./lanes.ts";
import { runCall } from "./run_call.ts";

/** Runs a round's gateway calls once the model has finished. Results leave as they finish. */
export const execute = (round: Round) =>
<E, R>(
  events: Stream.Stream<InterceptedEvent, E, R>,
): Stream.Stream<ExecutedEvent, E | GatewayError, R | McpClients | MediaSpool | Store> =>
  Stream.suspend(() => {
    let calls: ReadonlyArray<GatewayCall> = [];
    return events.pipe(
      Stream.map((event): ExecutedEvent => {
        if (event._tag !== "Sorted") return event;
        calls = event.calls;
        return { _tag: "ModelDone", outcome: event.outcome, usage: event.usage };
      }),
      Stream.concat(Stream.suspend(() => calls.length > 0 ? runAll(round, calls) : Stream.empty)),
    );
  });

const runAll = (round: Round, calls: ReadonlyArray<GatewayCall>) =>
  Stream.unwrapScoped(Effect.gen(function* () {
    const out = yield* Mailbox.make<ExecutedEvent, GatewayError>();
    const report = (event: ExecutedEvent) => void out.unsafeOffer(event);
    yield* untilHalted(round.job, inLanes(calls, (call) => runCall(round, call, report))).pipe(
      Mailbox.into(out),
      Effect.interruptible,
      Effect.forkScoped,
    );
    return Mailbox.toStream(out);
  }));
