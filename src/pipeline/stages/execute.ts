import { Channel, Chunk, Effect, Exit, Fiber, Mailbox, type Stream } from "effect";
import { argumentsOf } from "../../domain/conversation/context.ts";
import type { GatewayError, StoreError } from "../../domain/errors.ts";
import { asNumber, type JsonObject } from "../../domain/json.ts";
import { type BuiltinUse, serverArguments } from "../../domain/tools/builtins/use.ts";
import { failedResult, RpcCode } from "../../domain/tools/result.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { Store } from "../../services/store/store.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { readToolOutput } from "../../services/tools/read_tool_output.ts";
import type { ExecutedEvent, GatewayCall, InterceptedEvent } from "../events.ts";
import { feed, fusable, type Next, type Writing } from "../fusion.ts";
import type { Job } from "../job.ts";
import { forkFor, stop } from "../loop/hold.ts";
import { runOnce } from "../persist/run_once.ts";
import type { Round } from "../round.ts";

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

const INVALID_ARGUMENTS = failedResult({
  _tag: "Protocol",
  code: RpcCode.invalidArguments,
  message: "The arguments were cut off or are not a valid JSON object, so the tool did not run.",
});

/** OpenAI's own limit. It also bounds what waits for a slow client. */
const MAX_PREVIEWS = 3;

type Report = (event: ExecutedEvent) => void;

/** Runs one call, reporting its start, its previews and its result. */
export const runCall = Effect.fnUntraced(function* (
  round: Round,
  pending: GatewayCall,
  report: Report,
): Effect.fn.Return<void, StoreError, McpClients | MediaSpool | Store> {
  const args = argumentsOf(pending.call);
  if (args !== undefined) report({ _tag: "CallStarted", index: pending.index });
  const result = args === undefined
    ? INVALID_ARGUMENTS
    : yield* dispatch(round, pending, args, report);
  report({ _tag: "Returned", ...pending, result });
});

const dispatch = Effect.fnUntraced(function* (
  { job, state }: Round,
  { index, approvalId, tool: { server, use, label } }: GatewayCall,
  args: JsonObject,
  report: Report,
) {
  if (server === undefined) return yield* readToolOutput(job, args);
  const clients = yield* McpClients;
  const call = clients.callTool(server.binding, {
    tool: server.listed,
    arguments: use ? serverArguments(use, server.listed, args) : args,
    continues: state.context.some((entry) =>
      entry._tag === "Call" && entry.target?.label === label
    ),
    onProgress: use && previewer(use, index, report),
  });
  return yield* approvalId === undefined ? call : runOnce(job.tenant, approvalId, call);
});

const previewer = ({ builtin, overrides }: BuiltinUse, index: number, report: Report) => {
  let wanted = Math.min(asNumber(overrides.partial_images) ?? 0, MAX_PREVIEWS);
  return (progress: JsonObject) => {
    const preview = wanted >= 1 ? builtin.preview?.(progress) : undefined;
    if (preview === undefined) return;
    wanted--;
    report({ _tag: "Preview", index, preview });
  };
};

type Running<E> = Array<Fiber.Fiber<void, E>>;

/** The calls on one server that a new call may have to wait for. */
interface CallQueue<E> {
  readonly write: Running<E>;
  readonly readsSince: Running<E>;
}

/**
 * Calls run concurrently, except on one server: there a call that may write waits for those before
 * it and holds back those after it, since the model means "click, then look".
 */
export const runInOrder = Effect.fnUntraced(function* <E, R>(
  calls: ReadonlyArray<GatewayCall>,
  run: (call: GatewayCall) => Effect.Effect<void, E, R>,
): Effect.fn.Return<void, E, R> {
  if (calls.length === 1) return yield* Effect.forEach(calls, run, { discard: true });
  const lanes = new Map<string | undefined, CallQueue<E>>();
  const all: Running<E> = [];
  for (const call of calls) {
    const { server } = call.tool;
    const key = server?.binding.poolKey;
    const lane = lanes.get(key) ?? { write: [], readsSince: [] };
    // The gateway's own reads take turns too, since each holds a whole text in memory.
    const writes = server === undefined || !(server.listed.readOnly || server.binding.parallel);
    const before = writes ? [...lane.write, ...lane.readsSince] : lane.write;
    const fiber = yield* Effect.fork(Effect.zipRight(joinEach(before), run(call)));
    if (!writes) lane.readsSince.push(fiber);
    lanes.set(key, writes ? { write: [fiber], readsSince: [] } : lane);
    all.push(fiber);
  }
  yield* joinEach(all);
});

/** `Fiber.joinAll` forks workers of its own, and hangs if it is interrupted before they start. */
const joinEach = <E>(fibers: Running<E>) => Effect.forEach(fibers, Fiber.join, { discard: true });

type Work<A, E, R> = (report: (event: A) => void) => Effect.Effect<void, E, R>;

/** The events that `work` reports. It runs beside their reader, and stops when that does. */
export const reportsOf = <A, E, R>(
  job: Job,
  work: Work<A, E, R>,
): Stream.Stream<A, E | GatewayError, R> =>
  fusable((next) => Channel.unwrap(startRelay(job, work, next)));

const startRelay = Effect.fnUntraced(function* <A, E, R, B, E2, R2>(
  job: Job,
  work: Work<A, E, R>,
  next: Next<A, B, E2, R2>,
) {
  const reports = yield* Mailbox.make<A, E | GatewayError>();
  const fiber = yield* forkFor(job, work((event) => void reports.unsafeOffer(event)));
  fiber.addObserver((exit) => reports.unsafeDone(Exit.flatten(exit)));
  const relay: Writing<B, E | E2 | GatewayError, R2> = Channel.flatMap(
    Channel.fromEffect(reports.takeAll),
    ([chunk, isDone]) =>
      Channel.zipRight(next(Chunk.toReadonlyArray(chunk)), isDone ? Channel.void : relay),
  );
  return Channel.ensuring(relay, stop(fiber));
});
