import { type Chunk, Effect, Scope, Stream } from "effect";
import type { GatewayError } from "../domain/errors.ts";
import { InFlight, noRoom, scopedClaim } from "../services/in_flight.ts";
import { endsEvent, messageMeter } from "../services/message_meter.ts";
import type { Job } from "./job.ts";

type Body = Stream.Stream<Uint8Array, GatewayError>;

/**
 * Gives a step that counts a response's upstream events against the room in flight. The largest
 * stays counted until the response ends, since what it held is then part of the output.
 */
export const meterUpstream = (job: Job): Effect.Effect<(body: Body) => Body> =>
  Effect.gen(function* () {
    const inFlight = yield* InFlight;
    const meter = messageMeter(yield* Scope.extend(scopedClaim, job.scope));
    const count = (chunk: Chunk.Chunk<Uint8Array>) => {
      for (const bytes of chunk) {
        if (!meter.add(bytes)) return Effect.fail(noRoom(inFlight));
        if (endsEvent(bytes)) meter.next();
      }
      return Effect.succeed(chunk);
    };
    return (body) => {
      meter.next();
      return Stream.mapChunksEffect(body, count);
    };
  });
