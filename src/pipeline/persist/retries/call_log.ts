// Records a request's rounds of calls with their results, and replays them for a retry. The model
// is not asked again for a recorded round, since it might word the same call in another way.
import { Effect, identity, type Stream } from "effect";
import { digestOfJson } from "../../../domain/canonical_json.ts";
import { argumentsOf } from "../../../domain/conversation/context.ts";
import type { StoreError } from "../../../domain/errors.ts";
import { jsonLengthUpTo } from "../../../domain/json_pieces.ts";
import { failedResult, RpcCode, type ToolResult } from "../../../domain/tools/result.ts";
import { type GatewayTool, listedToolOf } from "../../../domain/tools/toolset.ts";
import type { GatewayCall, InterceptedEvent, Returned } from "../../events.ts";
import { lift } from "../../fusion.ts";
import { type Attempt, warnOfFailedWrite } from "./attempt.ts";
import { type RecordedEvent, replayRound, toRecordedEvent } from "./recorded_round.ts";

/** What the loop and the stages tell of a response's calls. */
export interface CallLog {
  /** The next round that an earlier attempt recorded, if one is left. */
  readonly replay?: (
    offered: () => ReadonlyArray<GatewayTool>,
  ) => Effect.Effect<ReadonlyArray<InterceptedEvent> | undefined, StoreError>;
  /** Passes on the events of a new round, and records them. */
  readonly record: <E, R>(
    events: Stream.Stream<InterceptedEvent, E, R>,
  ) => Stream.Stream<InterceptedEvent, E, R>;
  /** Whether an earlier attempt started this call of a replayed round, so that it will not run. */
  readonly wasStarted: (call: GatewayCall) => Effect.Effect<boolean, StoreError>;
  /** Gives the result of a call that must not run. Otherwise it notes that the call is starting. */
  readonly beforeCall: (call: GatewayCall) => Effect.Effect<ToolResult | undefined, StoreError>;
  /** Records what `afterExecute` left of a result that needed no approval. Gives the one to use. */
  readonly afterCall: (event: Returned) => Effect.Effect<ToolResult>;
  /** Says whether the response may join its conversation, in the place of any earlier attempt. */
  readonly beforeCommit: (isWhole: boolean) => Effect.Effect<boolean, StoreError>;
}

/** A call that has an entry but no result was cut off. */
interface CallEntry {
  readonly result?: ToolResult;
}

const unknownOutcome = (message: string) =>
  failedResult({ _tag: "Protocol", code: RpcCode.connectionLost, message });

const CUT_OFF = unknownOutcome(
  "This call was cut off, and is not run again. Its outcome is unknown: it may have run.",
);
const REPEATS_CUT_OFF = unknownOutcome(
  "The same call was cut off earlier and may have run, so this one did not run. Tell the user.",
);

/**
 * Results are not written until a call that is not read-only begins. Past this many characters they
 * are not held until then either, and a retry runs their read-only calls again.
 */
const MAX_HELD_SIZE = 2 ** 20;

const changesNothing = ({ tool, refusal }: GatewayCall): boolean =>
  refusal !== undefined || (listedToolOf(tool)?.readOnly ?? true);

/**
 * A retry runs `removeEarlierTurn` once it has caught up with the earlier attempts. If it fails
 * before then, their turn is the one to keep.
 */
export const makeCallLog = (
  attempt: Attempt,
  removeEarlierTurn?: Effect.Effect<void, StoreError>,
  roundsSeen = 0,
): CallLog => {
  let pendingRemoval = removeEarlierTurn;
  const catchUp = Effect.suspend(() =>
    pendingRemoval
      ? Effect.map(pendingRemoval, () => void (pendingRemoval = undefined))
      : Effect.void
  );
  let round = roundsSeen;
  let isReplaying = true;
  let heldSize = 0;
  /** The results that this round's calls had in an earlier attempt, by the calls' indexes. */
  const replayed = new Map<number, ToolResult>();
  /** A digest of each call whose outcome is unknown. */
  const cutOff = new Set<string>();
  const nameOf = ({ index }: GatewayCall) => `call ${round}.${index}`;

  const earlierResult = Effect.fnUntraced(function* (call: GatewayCall) {
    if (!isReplaying) {
      return cutOff.size > 0 && cutOff.has(digestOf(call)) ? REPEATS_CUT_OFF : undefined;
    }
    const entry = yield* attempt.read<CallEntry | null>(nameOf(call));
    if (entry == null) return undefined;
    if (entry.result === undefined) cutOff.add(digestOf(call));
    replayed.set(call.index, entry.result ?? CUT_OFF);
    return replayed.get(call.index);
  });

  return {
    replay: Effect.fnUntraced(function* (offered) {
      replayed.clear();
      const recorded = isReplaying
        ? yield* attempt.read<ReadonlyArray<RecordedEvent>>(`round ${round + 1}`)
        : undefined;
      isReplaying = recorded !== undefined;
      if (recorded) round++;
      else yield* catchUp;
      return recorded && replayRound(recorded, offered());
    }),

    record: lift<InterceptedEvent, InterceptedEvent>(() => {
      const events: Array<RecordedEvent> = [];
      return (event, out) => {
        out.push(event);
        if (event._tag === "Delta") return;
        if (event._tag !== "Sorted") events.push(toRecordedEvent(event));
        else if (event.calls.length > 0) attempt.add(`round ${++round}`, events);
      };
    }),

    wasStarted: (call) =>
      Effect.map(attempt.read<CallEntry | null>(nameOf(call)), (entry) => entry != null),

    beforeCall: Effect.fnUntraced(function* (call) {
      // An approved call is recorded with its approval, which lets it run only once.
      const isApproved = call.approvalId !== undefined;
      const earlier = isApproved ? undefined : yield* earlierResult(call);
      if (earlier || changesNothing(call)) return earlier;
      attempt.ranTool = true;
      if (isApproved) return yield* Effect.as(attempt.flush, undefined);
      yield* catchUp;
      const name = nameOf(call);
      attempt.add(name, {} satisfies CallEntry);
      // A call that is stopped here has not started, so a retry may run it.
      yield* Effect.onError(attempt.flush, () => Effect.sync(() => attempt.add(name, null)));
      return undefined;
    }),

    afterCall: Effect.fnUntraced(function* (event) {
      const { index, result } = event;
      const earlier = replayed.get(index);
      // The stage has seen a recorded result before, and must not change it twice.
      if (earlier) return earlier;
      if (!attempt.ranTool) {
        heldSize += jsonLengthUpTo(result, MAX_HELD_SIZE);
        if (heldSize > MAX_HELD_SIZE) return result;
      }
      attempt.add(nameOf(event), { result: { ...result, final: true } } satisfies CallEntry);
      if (attempt.ranTool) yield* Effect.catchAll(attempt.flush, warnOfFailedWrite);
      return result;
    }),

    beforeCommit: (isWhole) =>
      Effect.map(isWhole ? catchUp : Effect.void, () => pendingRemoval === undefined),
  };
};

/** For a request that has no record. */
export const NO_CALL_LOG: CallLog = {
  record: identity,
  wasStarted: () => Effect.succeed(false),
  beforeCall: () => Effect.succeed(undefined),
  afterCall: ({ result }) => Effect.succeed(result),
  beforeCommit: () => Effect.succeed(true),
};

/** For a request whose record could not be made. It may answer, but must change nothing. */
export const readOnlyCallLog = (error: StoreError): CallLog => ({
  ...NO_CALL_LOG,
  beforeCall: (call) => changesNothing(call) ? Effect.succeed(undefined) : Effect.fail(error),
});

const digestOf = ({ tool, call }: GatewayCall): string =>
  digestOfJson([tool.label, tool.name, argumentsOf(call)]);
