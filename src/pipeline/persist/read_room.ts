// Makes room in `limits.inFlight` for what is read from the store, before it is read.
import { Effect, Schedule, Scope, Stream } from "effect";
import type { UnavailableError } from "../../domain/errors.ts";
import {
  growTo,
  InFlight,
  scopedReservation,
  SMALL_MESSAGE,
} from "../../services/admission/in_flight.ts";

/** Lets go of what was read last, and waits for room to read `size` stored bytes. */
export type MakeRoom = (size: number) => Effect.Effect<void, UnavailableError>;

/** What may be read with no room made for it. */
export const SMALL_READ = SMALL_MESSAGE;

/** Text may take two bytes for each one stored, and that is not known until it has been read. */
const BYTES_IN_MEMORY = 2;

/** The room belongs to the current request, and lasts until the scope closes. */
export const scopedRoom: Effect.Effect<MakeRoom, never, Scope.Scope> = Effect.zipWith(
  InFlight,
  scopedReservation,
  (budget, reservation) =>
    Effect.fnUntraced(function* (size: number) {
      reservation.release();
      if (size <= SMALL_READ) return;
      // However large it is, there must be a time when it can be read.
      yield* growTo(reservation, Math.min(size * BYTES_IN_MEMORY, budget.limit / 2));
      reservation.forceReserve(size * BYTES_IN_MEMORY);
    }, Effect.provideService(InFlight, budget)),
);

/** A stream has its keepalives, so it can wait until clients that do not read have been cut off. */
const WHILE_FULL = Schedule.upTo(Schedule.spaced("100 millis"), "4 minutes");

/**
 * A stream that is counted for the current request, wherever it is run. Its reader asks for more
 * only once the client has taken what came before, so one room serves for all of its reads.
 */
export const countedStream = <A, E>(
  read: (makeRoom: MakeRoom) => Stream.Stream<A, E>,
): Effect.Effect<Stream.Stream<A, E>> =>
  Effect.map(
    Effect.context<never>(),
    (request) =>
      Effect.scopeWith((scope) => Effect.provide(Scope.extend(scopedRoom, scope), request)).pipe(
        Effect.map((makeRoom) => read((size) => Effect.retry(makeRoom(size), WHILE_FULL))),
        Stream.unwrapScoped,
      ),
  );
