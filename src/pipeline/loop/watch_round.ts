import { Channel, type Stream } from "effect";
import { type GatewayError, isOverflow, type UpstreamError } from "../../domain/errors.ts";
import type { Usage } from "../../domain/responses/usage.ts";
import type { LoopEvent, Shrunk } from "../events.ts";
import { feed, write } from "../fusion.ts";
import type { RoundState } from "../round.ts";
import type { Phase } from "./hold.ts";

/** What the loop needs to know of a round that is over. */
export interface RoundResult {
  /** Whether the model took the prompt and began to answer. */
  accepted: boolean;
  usage?: Usage;
  next?: RoundState;
  /** The server found the prompt too long. The round's `Finish` is left out. */
  overflow?: UpstreamError;
}

/**
 * A round's events, and then what they showed. The `cuts` that led to it go out only once the model
 * answers, so that a call which fails anyway costs the conversation nothing.
 */
export const watchRound = <R>(
  events: Stream.Stream<LoopEvent, GatewayError, R>,
  cuts: ReadonlyArray<Shrunk> = [],
): Phase<RoundResult, R> =>
  Channel.suspend(() => {
    const seen: RoundResult = { accepted: false };
    const untilAccepted = (event: LoopEvent): ReadonlyArray<LoopEvent> => {
      if (seen.accepted) return [event];
      seen.accepted = isAnswer(event);
      if (seen.accepted) return [...cuts, event];
      const error = event._tag === "Finish" ? errorIn(event) : undefined;
      if (error === undefined || !isOverflow(error)) return [event];
      seen.overflow = error;
      return [];
    };
    const watch = (batch: ReadonlyArray<LoopEvent>) => {
      for (const event of batch) {
        if (event._tag === "ModelDone") seen.usage = event.usage;
        else if (event._tag === "Next") seen.next = event.state;
      }
      return write(seen.accepted ? batch : batch.flatMap(untilAccepted));
    };
    return Channel.as(feed(events, watch), seen);
  });

const errorIn = (event: LoopEvent): GatewayError | undefined =>
  "outcome" in event && event.outcome._tag === "Failed" ? event.outcome.error : undefined;

const isAnswer = (event: LoopEvent): boolean => errorIn(event) === undefined;
