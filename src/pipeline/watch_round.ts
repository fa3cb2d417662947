import { Channel, Chunk, Stream } from "effect";
import { isOverflow, type UpstreamError } from "../domain/errors.ts";
import type { Usage } from "../domain/usage.ts";
import type { LoopEvent } from "./events.ts";
import type { RoundState } from "./round.ts";

/** What the loop needs to know of a round that is over. */
export interface Seen {
  usage?: Usage;
  next?: RoundState;
  /** The server found the prompt too long, and the round is to be tried again with less. */
  overflow?: UpstreamError;
}

/** A round's events, as a channel that is done with what they showed. */
export const watched = <E, R>(
  events: Stream.Stream<LoopEvent, E, R>,
  mayRetry: boolean,
): Channel.Channel<Chunk.Chunk<LoopEvent>, unknown, E, unknown, Seen, unknown, R> =>
  Channel.suspend(() => {
    const seen: Seen = {};
    let hasOutput = false;
    const watch = (chunk: Chunk.Chunk<LoopEvent>) => {
      for (const event of Chunk.toReadonlyArray(chunk)) {
        if (event._tag === "Open" || event._tag === "CallOpened") hasOutput = true;
        else if (event._tag === "ModelDone") seen.usage = event.usage;
        else if (event._tag === "Next") seen.next = event.state;
        else if (event._tag === "Finish" && event.outcome._tag === "Failed") {
          const { error } = event.outcome;
          if (mayRetry && !hasOutput && isOverflow(error)) seen.overflow = error;
        }
      }
      return seen.overflow ? Chunk.dropRight(chunk, 1) : chunk;
    };
    return Stream.toChannel(events).pipe(Channel.mapOut(watch), Channel.as(seen));
  });
