import { Deferred, Effect, Fiber, Mailbox, Stream } from "effect";
import { argumentsOf } from "../domain/context.ts";
import type { GatewayError } from "../domain/errors.ts";
import { failedResult, RpcCode } from "../domain/mcp/result.ts";
import { McpClients } from "../services/mcp/mcp_clients.ts";
import type { ExecutedEvent, GatewayCall, InterceptedEvent } from "./events.ts";
import type { Round } from "./round.ts";

const BAD_ARGUMENTS = failedResult({
  _tag: "Protocol",
  code: RpcCode.invalidArguments,
  message: "The arguments were cut off or are not a valid JSON object, so the tool did not run.",
});

/** Runs a round's gateway calls once the model has finished. Results leave as they finish. */
export const execute = (round: Round) =>
<E, R>(
  events: Stream.Stream<InterceptedEvent, E, R>,
): Stream.Stream<ExecutedEvent, E | GatewayError, R | McpClients> =>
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
    yield* inLanes(calls, (call) => runOne(round, call, out)).pipe(
      Effect.raceFirst(Deferred.await(round.job.halt)),
      Mailbox.into(out),
      Effect.interruptible,
      Effect.forkScoped,
    );
    return Mailbox.toStream(out);
  }));

/**
 * Calls run concurrently, except on one server: there a call that may write waits for those before
 * it and holds back those after it, since the model means "click, then look".
 */
const inLanes = Effect.fnUntraced(function* <R>(
  calls: ReadonlyArray<GatewayCall>,
  run: (call: GatewayCall) => Effect.Effect<void, never, R>,
) {
  type Running = Array<Fiber.Fiber<void>>;
  const lanes = new Map<string, { readonly write: Running; readonly reads: Running }>();
  const all: Running = [];
  for (const call of calls) {
    const { binding, listed } = call.tool;
    const lane = lanes.get(binding.poolKey) ?? { write: [], reads: [] };
    const writes = !listed.readOnly && !binding.parallel;
    const before = writes ? [...lane.write, ...lane.reads] : lane.write;
    const fiber = yield* Effect.fork(Effect.zipRight(Fiber.joinAll(before), run(call)));
    if (!writes) lane.reads.push(fiber);
    lanes.set(binding.poolKey, writes ? { write: [fiber], reads: [] } : lane);
    all.push(fiber);
  }
  yield* Fiber.joinAll(all);
});

const runOne = Effect.fnUntraced(function* (
  { state }: Round,
  { index, tool, call }: GatewayCall,
  out: Mailbox.Mailbox<ExecutedEvent, GatewayError>,
) {
  const clients = yield* McpClients;
  const args = argumentsOf(call);
  if (args !== undefined) yield* out.offer({ _tag: "CallStarted", index });
  const result = args === undefined ? BAD_ARGUMENTS : yield* clients.callTool(tool.binding, {
    tool: tool.listed,
    arguments: args,
    continues: state.context.some((entry) =>
      entry._tag === "Call" && entry.target?.label === tool.label
    ),
  });
  yield* out.offer({ _tag: "Returned", index, tool, call, result });
});
