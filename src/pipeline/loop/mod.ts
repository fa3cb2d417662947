import { Channel, Stream } from "effect";
import type { ContextWindow } from "../../domain/conversation/tokens.ts";
import type { GatewayError } from "../../domain/errors.ts";
import { NO_USAGE } from "../../domain/responses/usage.ts";
import type { Listing } from "../../domain/tools/mcp_server.ts";
import type { ImageBudget } from "../../services/media/images/image_budget.ts";
import type { MediaSpool } from "../../services/media/spool/media_spool.ts";
import type { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { gatewayTools } from "../../services/tools/mod.ts";
import type { Upstream } from "../../services/upstream/upstream.ts";
import type { GatewayCall, InterceptedEvent, LoopEvent, SettledEvent } from "../events.ts";
import { withRecentCuts } from "../fit_context/recent_cuts.ts";
import { type Job, type PreparedRequest, untilHalted } from "../job.ts";
import { firstState, planRound, type Round, type RoundState } from "../round.ts";
import type { Body } from "./call_model.ts";
import { decide } from "./decide.ts";
import type { Phase } from "./hold.ts";
import { refreshListings, showListings } from "./listings.ts";
import { modelRound, type RoundEnd, watchRound } from "./model_round.ts";

type Services = Upstream | McpClients | ImageBudget | MediaSpool;
type Sorted = Stream.Stream<InterceptedEvent, GatewayError>;
type Listings = ReadonlyArray<Listing>;

/** The stages of a round, in two halves, since approved calls enter at the second. */
export interface Stages<R> {
  readonly fromModel: (round: Round, body: Body) => Sorted;
  readonly fromCalls: (
    round: Round,
    sorted: Sorted,
  ) => Stream.Stream<SettledEvent, GatewayError, R>;
}

/**
 * Lists the tools, then runs `stages` on one model call after another until the response is over. Each
 * round follows the last on the channel's done value. Recursing inside `Stream.flatMap` would put
 * every later delta through one more layer for each round.
 */
export const loop = <R>(
  job: Job,
  { fromModel, fromCalls }: Stages<R>,
): Stream.Stream<LoopEvent, GatewayError, R | Services> => {
  const settle = (round: Round, sorted: Sorted) => decide(round)(fromCalls(round, sorted));
  const runRound = (
    round: Round,
    listings: Listings,
    learnt?: ContextWindow,
  ): Phase<RoundEnd, R | Services> =>
    round.state.roundsDone === 0 && job.approved.length > 0
      ? watchRound(settle(round, approvedCalls(job, listings)))
      : modelRound(round, learnt, (sent, body) => settle(sent, fromModel(sent, body)));

  const from = (
    state: RoundState,
    listings: Listings,
    learnt?: ContextWindow,
  ): Phase<void, R | Services> =>
    Channel.fromEffect(planRound(job, state, listings)).pipe(
      Channel.flatMap((round) => runRound(round, listings, learnt)),
      Channel.flatMap(({ next, learnt }) =>
        next === undefined ? Channel.void : Channel.flatMap(
          Channel.fromEffect(untilHalted(job, refreshListings(listings))),
          (fresh) => from(next, fresh, learnt),
        )
      ),
    );

  const listed: Phase<Listings, McpClients> = job.onlyCompacts && job.approved.length === 0
    ? Channel.succeed([])
    : showListings(job);
  return Stream.fromChannel(Channel.flatMap(listed, (listings) =>
    Channel.flatMap(
      Channel.fromEffect(withRecentCuts(job)),
      (context) => from({ ...firstState(job), context }, listings),
    )));
};

const WITHDRAWN = "The user approved this call, but the tool is no longer offered. It did not run.";

/** The calls that a request approves, as if the model had just made them. */
export const approvedCalls = (
  { approved, tools }: PreparedRequest,
  listings: ReadonlyArray<Listing>,
): Stream.Stream<InterceptedEvent> => {
  const offered = gatewayTools(tools, listings).flatMap(({ gateway }) => gateway ?? []);
  const calls: Array<GatewayCall> = [];
  const events = approved.flatMap((request, index): ReadonlyArray<InterceptedEvent> => {
    const { id: approvalId, label, name, call } = request;
    // A tool that now serves a built-in one is no longer the tool that was approved.
    const found = offered.find((tool) => tool.label === label && tool.name === name && !tool.use);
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
