import { Channel, Effect, Stream } from "effect";
import type { ContextWindow } from "../../domain/conversation/tokens.ts";
import type { GatewayError } from "../../domain/errors.ts";
import { NO_USAGE } from "../../domain/responses/usage.ts";
import type { Listing } from "../../domain/tools/mcp_server.ts";
import { searchToolIn } from "../../domain/tools/toolset.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { Store } from "../../services/store/store.ts";
import type { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { gatewayTools } from "../../services/tools/mod.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import type {
  GatewayCall,
  InterceptedEvent,
  LoopEvent,
  RoundState,
  SettledEvent,
} from "../events.ts";
import { withRecentCuts } from "../fit_context/recent_cuts.ts";
import { stricterWindow } from "../fit_context/window.ts";
import { type Job, type PreparedRequest, untilHalted } from "../job.ts";
import { firstState, planRound, type Round } from "../round.ts";
import type { UpstreamBody } from "./call_model.ts";
import { decide } from "./decide.ts";
import { fallBack } from "./fall_back.ts";
import type { Phase } from "./hold.ts";
import { refreshListings, showListings } from "./listings.ts";
import { modelRound, type RoundEnd, type Windows } from "./model_round.ts";
import { watchRound } from "./watch_round.ts";

type Services = Upstream | McpClients | ImageBudget | MediaSpool | Store;
type Intercepted = Stream.Stream<InterceptedEvent, GatewayError>;
type Listings = ReadonlyArray<Listing>;

/** The stages of a round, in two halves, since approved and replayed calls enter at the second. */
interface Stages<R> {
  readonly fromModel: (round: Round, body: UpstreamBody) => Intercepted;
  /** What approved and replayed calls pass through in place of `fromModel`. */
  readonly fromEarlier: (round: Round, calls: Intercepted) => Intercepted;
  readonly fromCalls: (
    round: Round,
    intercepted: Intercepted,
  ) => Stream.Stream<SettledEvent, GatewayError, R>;
}

/**
 * Lists the tools, then runs the stages on one model call after another until the response is over.
 * Rounds are chained on the channel's done value, because recursing inside `Stream.flatMap` would
 * put every later delta through one more channel for each round.
 */
export const loop = <R>(
  first: Job,
  { fromModel, fromEarlier, fromCalls }: Stages<R>,
): Stream.Stream<LoopEvent, GatewayError, R | Services> => {
  let replayedRounds = 0;
  const finishRound = (round: Round, intercepted: Intercepted) =>
    decide(round)(fromCalls(round, intercepted));
  const runRound = (
    round: Round,
    listings: Listings,
    windows: Windows,
  ): Phase<RoundEnd, R | Services> => {
    const { job } = round;
    const withoutModel = (calls: Intercepted) =>
      watchRound(finishRound(round, fromEarlier(round, calls)));
    const { roundsDone } = round.state;
    const withModel = () =>
      modelRound(
        round,
        { ...windows, hasOldResults: roundsDone === replayedRounds },
        (sent, body) => finishRound(sent, fromModel(sent, body)),
      );
    if (roundsDone === 0 && job.approved.length > 0) {
      return withoutModel(approvedCalls(job, listings));
    }
    const { replay } = job.callLog;
    return replay === undefined ? withModel() : Channel.unwrap(Effect.map(
      replay(() => runnableTools(job, listings).concat(searchToolIn(round.tools)?.gateway ?? [])),
      (events): Phase<RoundEnd, R | Services> => {
        if (events === undefined) return withModel();
        replayedRounds = roundsDone + 1;
        return withoutModel(Stream.fromIterable(events));
      },
    ));
  };

  const roundsFrom = (
    job: Job,
    state: RoundState,
    listings: Listings,
    learnedWindow?: ContextWindow,
  ): Phase<void, R | Services> =>
    Channel.fromEffect(planNext(job, state, listings, learnedWindow)).pipe(
      Channel.flatMap(({ round, windows }) => runRound(round, listings, windows)),
      Channel.flatMap(({ next, learnedWindow, outage }) => {
        if (outage) {
          return Channel.flatMap(
            Channel.fromEffect(untilHalted(job, fallBack(job, state, outage))),
            (moved) => roundsFrom(moved.job, moved.state, listings),
          );
        }
        return next === undefined ? Channel.void : Channel.flatMap(
          Channel.fromEffect(untilHalted(job, refreshListings(job, listings))),
          (fresh) => roundsFrom(job, next, fresh, learnedWindow),
        );
      }),
    );

  const listed: Phase<Listings, McpClients> = first.onlyCompacts && first.approved.length === 0
    ? Channel.succeed([])
    : showListings(first);
  return Stream.fromChannel(Channel.flatMap(listed, (listings) =>
    Channel.flatMap(
      Channel.fromEffect(withRecentCuts(first)),
      (context) => roundsFrom(first, { ...firstState(first), context }, listings),
    )));
};

/** A round's tools depend on the model's window, so that is looked up first. */
const planNext = Effect.fnUntraced(function* (
  job: Job,
  state: RoundState,
  listings: Listings,
  learnedWindow: ContextWindow | undefined,
) {
  const estimate = yield* (yield* Upstream).gauge(job);
  const round = yield* planRound(job, state, listings, stricterWindow(estimate, learnedWindow));
  return { round, windows: { estimate, learnedWindow } };
});

const runnableTools = ({ tools }: PreparedRequest, listings: Listings) =>
  gatewayTools(tools, listings).flatMap(({ gateway }) => gateway ?? []);

const WITHDRAWN = "The user approved this call, but the tool is no longer offered. It did not run.";

/** The calls that a request approves, as if the model had just made them. */
const approvedCalls = (prepared: PreparedRequest, listings: Listings): Intercepted => {
  const offered = runnableTools(prepared, listings);
  const calls: Array<GatewayCall> = [];
  const events = prepared.approved.flatMap((request, index): ReadonlyArray<InterceptedEvent> => {
    const { id: approvalId, label, name, call } = request;
    // A tool that now serves a built-in one is no longer the tool that was approved.
    const isDown = listings.some(({ binding, failure }) =>
      binding.label === label && failure !== undefined
    );
    const found = isDown
      ? { label, name, isUnavailable: true }
      : offered.find((tool) => tool.label === label && tool.name === name && !tool.use);
    if (!found) return [{ _tag: "CallRefused", index, call, approvalId, reason: WITHDRAWN }];

    const tool = { ...found, needsApproval: true };
    calls.push({ index, tool, call, approvalId });
    return [
      { _tag: "CallOpened", index, tool, approvalId },
      { _tag: "CallReady", index, tool, call, approvalId },
    ];
  });
  const outcome = { _tag: "Completed" } as const;
  return Stream.fromIterable([...events, { _tag: "Sorted", outcome, usage: NO_USAGE, calls }]);
};
