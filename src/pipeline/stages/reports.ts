import { Channel, Chunk, Effect, Exit, Mailbox, type Stream } from "effect";
import type { GatewayError } from "../../domain/errors.ts";
import { fusable, type Next, type Writing } from "../fusion.ts";
import type { Job } from "../job.ts";
import { forkFor, stop } from "../loop/hold.ts";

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
