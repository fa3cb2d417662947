import { Channel, Effect, type Stream } from "effect";
import { type GatewayError, isOverflow, UpstreamError } from "../../domain/errors.ts";
import { Usage } from "../../domain/responses/usage.ts";
import type { LoopEvent, RoundState, Shrunk } from "../events.ts";
import { feed, write } from "../fusion.ts";
import type { Phase } from "./hold.ts";

/** What the loop needs to know of a round that is over. */
export interface RoundResult {
  /** Whether the model took the prompt and began to answer. */
  accepted: boolean;
  usage?: Usage;
  next?: RoundState;
  /** The server found the prompt too long. The round's `Finish` is left out. */
  overflow?: UpstreamError;
  /** The server refused the prompt for another reason, and nothing has been written. */
  refusal?: UpstreamError;
  /** The server answered a part of the prompt, and that showed too late to ask again. */
  truncation?: UpstreamError;
}

/**
 * Writes a round's events, and is done with its result. The `cuts` made for the round are written
 * only once the model answers, so that a failed call takes nothing from the conversation.
 */
export const watchRound = <R, R2 = never>(
  events: Stream.Stream<LoopEvent, GatewayError, R>,
  cuts: ReadonlyArray<Shrunk> = [],
  checkUsage?: (usage: Usage) => Effect.Effect<UpstreamError | undefined, never, R2>,
): Phase<RoundResult, R | R2> =>
  Channel.suspend(() => {
    const result: RoundResult = { accepted: false };
    const untilAccepted = (event: LoopEvent): ReadonlyArray<LoopEvent> => {
      if (result.accepted) return [event];
      result.accepted = errorIn(event) === undefined;
      if (result.accepted) return [...cuts, event];
      const error = event._tag === "Finish" ? errorIn(event) : undefined;
      if (error === undefined || !isOverflow(error)) return [event];
      result.overflow = error;
      return [];
    };
    const watch = (batch: ReadonlyArray<LoopEvent>) => {
      let usage: Usage | undefined;
      for (const event of batch) {
        if (event._tag === "ModelDone") usage = result.usage = event.usage;
        else if (event._tag === "Next") result.next = event.state;
      }
      const written = write(result.accepted ? batch : batch.flatMap(untilAccepted));
      if (usage === undefined || checkUsage === undefined) return written;
      // Before the round's last events, so that its report can tell of a truncation.
      return Channel.unwrap(Effect.map(checkUsage(usage), (truncation) => {
        result.truncation = truncation;
        return written;
      }));
    };
    return Channel.as(feed(events, watch), result);
  });

const errorIn = (event: LoopEvent): GatewayError | undefined =>
  "outcome" in event && event.outcome._tag === "Failed" ? event.outcome.error : undefined;
