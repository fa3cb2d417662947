import { Effect, Exit, Fiber, Mailbox, Stream } from "effect";
import { argumentsOf } from "../../domain/conversation/context.ts";
import type { GatewayError, StoreError } from "../../domain/errors.ts";
import { failedResult, RpcCode } from "../../domain/tools/result.ts";
import { withStructuredText } from "../../domain/tools/structured_content.ts";
import { type CallPacer, makeCallPacer } from "../../services/admission/call_pacer.ts";
import { handlerFor } from "../../services/tools/mod.ts";
import type { ToolCallOptions, ToolHandler, ToolServices } from "../../services/tools/source.ts";
import type { ExecutedEvent, GatewayCall, InterceptedEvent } from "../events.ts";
import { fromProducer, liftWithEnd } from "../fusion.ts";
import { forkFor, stopFiber } from "../job.ts";
import { type CallAudit, makeCallAudit } from "../observe/call_audit.ts";
import { runOnce } from "../persist/run_once.ts";
import { type Round, textBudgetOf } from "../round.ts";

const INVALID_ARGUMENTS = failedResult({
  _tag: "Protocol",
  code: RpcCode.invalidArguments,
  message: "The arguments were cut off or are not a valid JSON object, so the tool did not run.",
});

const refusedResult = (reason: string) =>
  failedResult({
    _tag: "Protocol",
    code: RpcCode.refused,
    message: `This call was refused, so it did not run. ${reason}`.trim(),
    unsent: true,
  });

/**
 * Runs a round's gateway calls once the model has finished. Results leave as they finish.
 *
 * @example
 * ```ts
 * const run = (round: Round, events: Stream.Stream<InterceptedEvent>) => execute(round)(events);
 * ```
 */
export const execute = (round: Round) =>
<E, R>(
  events: Stream.Stream<InterceptedEvent, E, R>,
): Stream.Stream<ExecutedEvent, E | GatewayError, R | ToolServices> =>
  events.pipe(liftWithEnd(() => {
    let calls: ReadonlyArray<GatewayCall> = [];
    return {
      step: (event: InterceptedEvent, out: Array<ExecutedEvent>) => {
        if (event._tag !== "Sorted") return void out.push(event);
        calls = event.calls;
        out.push({ _tag: "ModelDone", outcome: event.outcome, usage: event.usage });
      },
      end: () => calls.length === 0 ? [] : fromProducer(startCalls(round, calls)),
    };
  }));

/** Starts the calls in a fiber, which reports their events to a mailbox. */
const startCalls = Effect.fnUntraced(function* (round: Round, calls: ReadonlyArray<GatewayCall>) {
  const mailbox = yield* Mailbox.make<ExecutedEvent, GatewayError>();
  const report = (event: ExecutedEvent) => void mailbox.unsafeOffer(event);
  const { pace, count } = yield* makeCallPacer(round.job.scope);
  const audit = yield* makeCallAudit(round.job, calls);
  const calledTools = calls.map(({ tool }) => tool);
  const queued = calls.map((call) => {
    const handler = handlerFor(call.tool);
    const queue = handler.queueFor?.(argumentsOf(call.call) ?? {}, round.resources);
    const run = pace(
      runCall(round, call, calledTools, handler, { report, audit, countInFlight: count }),
    );
    return { ...handler, queue: queue ?? handler.queue, run };
  });
  const fiber = yield* forkFor(round.job, Effect.ensuring(runQueued(queued), audit.cancelRest));
  fiber.addObserver((exit) => mailbox.unsafeDone(Exit.flatten(exit)));
  return { mailbox, stop: stopFiber(fiber) };
});

/** Those who are told of a round's calls. */
interface Listeners {
  readonly report: (event: ExecutedEvent) => void;
  readonly audit: CallAudit;
  readonly countInFlight: CallPacer["count"];
}

/** Runs one call, and reports its start, its previews and its result. */
const runCall = Effect.fnUntraced(function* (
  round: Round,
  pending: GatewayCall,
  calledTools: ToolCallOptions["calledTools"],
  handler: ToolHandler,
  { report, audit, countInFlight }: Listeners,
): Effect.fn.Return<void, StoreError, ToolServices> {
  const { index, approvalId, refusal } = pending;
  const { id: responseId, tenant, scope, limits, truncatedTexts, documents } = round.job;
  const args = argumentsOf(pending.call);
  if (args === undefined) {
    yield* audit.ended(pending, INVALID_ARGUMENTS, true);
    report({ _tag: "Returned", ...pending, result: INVALID_ARGUMENTS });
    return;
  }

  const recorded = yield* round.job.callLog.beforeCall(pending);
  if (refusal === undefined) report({ _tag: "CallStarted", index });
  const options: ToolCallOptions = {
    tenant,
    responseId,
    scope,
    limits,
    argumentsText: pending.call.arguments,
    context: round.state.context,
    calledTools,
    textBudget: textBudgetOf(round),
    truncatedTexts,
    documents,
    resources: round.resources,
    onPreview: (preview) => report({ _tag: "Preview", index, preview }),
  };
  // A refusal takes the call's path, since a call that ran before it was refused has a result.
  const call = refusal !== undefined
    ? Effect.succeed(refusedResult(refusal))
    : Effect.zipRight(audit.sending(pending), handler.call(args, options));
  const seen = { hasRun: false };
  const run = Effect.tap(call, () => void (seen.hasRun = true));
  const result = recorded ??
    (yield* approvalId === undefined ? run : runOnce(round.job, approvalId, run));
  yield* audit.ended(pending, result, refusal !== undefined && !result.final);
  // Here and not later, so that an `afterExecute` stage sees all the text that will be shown.
  report({
    _tag: "Returned",
    ...pending,
    ...!seen.hasRun && { isReplayed: true },
    result: result.final ? result : withStructuredText(result),
    ...yield* countInFlight(result),
  });
});

type QueuedCall = ToolHandler & { readonly run: ReturnType<typeof runCall> };
type Fibers = Array<Fiber.Fiber<void, StoreError>>;

/**
 * Runs calls concurrently, except within a queue. There an exclusive call waits for those before
 * it and holds back those after it, since the model means "click, then look".
 */
const runQueued = Effect.fnUntraced(function* (calls: ReadonlyArray<QueuedCall>) {
  if (calls.length === 1 && calls[0]) return yield* calls[0].run;
  // For each queue, its last exclusive call and the calls that have come since.
  const queues = new Map<string, { readonly exclusive: Fibers; readonly shared: Fibers }>();
  const all: Fibers = [];
  for (const call of calls) {
    const queue = queues.get(call.queue) ?? { exclusive: [], shared: [] };
    const before = call.exclusive ? [...queue.exclusive, ...queue.shared] : queue.exclusive;
    const fiber = yield* Effect.fork(Effect.zipRight(joinEach(before), call.run));
    if (!call.exclusive) queue.shared.push(fiber);
    queues.set(call.queue, call.exclusive ? { exclusive: [fiber], shared: [] } : queue);
    all.push(fiber);
  }
  yield* joinEach(all);
});

/** `Fiber.joinAll` forks workers of its own, and hangs if it is interrupted before they start. */
const joinEach = (fibers: Fibers) => Effect.forEach(fibers, Fiber.join, { discard: true });
