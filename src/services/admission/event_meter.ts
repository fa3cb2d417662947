import { Effect, type Scope } from "effect";
import type { UnavailableError } from "../../domain/errors.ts";
import { InFlight, overBudget, scopedReservation } from "./in_flight.ts";
import { endOfLastEvent, type MessageMeter, messageMeter, SMALL_MESSAGE } from "./message_meter.ts";

/** An event that had this many bytes before a read is counted to its end. */
const LONG_START = 4096;

/** Counts a read of server-sent events against the room in flight. Gives an error if it is full. */
export type EventMeter = (bytes: Uint8Array) => UnavailableError | undefined;

/**
 * Makes meters for one response's upstream bodies. The largest event stays counted until the scope
 * closes, since what it held is then part of the output.
 */
export const eventMeters: Effect.Effect<() => EventMeter, never, Scope.Scope> = Effect.zipWith(
  InFlight,
  scopedReservation,
  (inFlight, claim) => () => {
    let meter: MessageMeter | undefined;
    let unfinished = 0;
    const fits = (bytes: Uint8Array) => (meter ??= messageMeter(claim)).add(bytes);
    return (bytes) => {
      const end = endOfLastEvent(bytes);
      if (end > 0) {
        // Most reads are of small events, which need not be looked at.
        const isSmall = unfinished < LONG_START && end <= SMALL_MESSAGE;
        if (!isSmall && !fits(bytes.subarray(0, end))) return overBudget(inFlight);
        meter = undefined;
        unfinished = 0;
      }
      unfinished += bytes.length - end;
      return end === bytes.length || fits(bytes.subarray(end)) ? undefined : overBudget(inFlight);
    };
  },
);
