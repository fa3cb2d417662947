import { Cause, Channel, Chunk, Option, Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import type { ModelEvent } from "../events.ts";
import type { Round } from "../round.ts";
import { RoundParser } from "./round_parser.ts";

type Bytes = Chunk.Chunk<Uint8Array>;

/**
 * Turns an upstream's body, in either dialect, into model events. However the body ends, every
 * item is closed and the last event is one `End` with the outcome.
 */
export const parse =
  (round: Round) =>
  <R>(body: Stream.Stream<Uint8Array, GatewayError, R>): Stream.Stream<ModelEvent, never, R> =>
    Stream.suspend(() => {
      const { route, limits } = round.job;
      const parser = new RoundParser(route, limits, round.outputLimit);
      const flush = () => Channel.write(Chunk.unsafeFromArray(parser.take()));
      const end = (error?: GatewayError) => {
        parser.end(error);
        return flush();
      };
      // A channel can stop at the last event, without waiting for the server to hang up.
      const read: Channel.Channel<Chunk.Chunk<ModelEvent>, Bytes, never, GatewayError> = Channel
        .readWithCause({
          onInput: (chunk: Bytes) => {
            for (const bytes of chunk) parser.feed(bytes);
            return parser.ended ? flush() : Channel.zipRight(flush(), read);
          },
          onFailure: (cause: Cause.Cause<GatewayError>) =>
            Option.match(Cause.failureOption(cause), {
              onSome: end,
              onNone: () => Channel.failCause(Cause.stripFailures(cause)),
            }),
          onDone: () => end(),
        });
      return Stream.pipeThroughChannel(body, read);
    });
