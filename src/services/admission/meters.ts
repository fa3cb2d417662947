// Counts a message against `limits.inFlight` while its bytes arrive.
import { isAscii } from "node:buffer";
import { Effect, type Scope } from "effect";
import type { UnavailableError } from "../../domain/errors.ts";
import { VALUE_SIZE, valueCounter } from "../../domain/json_text.ts";
import { asBuffer } from "../../domain/media/media.ts";
import {
  InFlight,
  overBudget,
  type Reservation,
  scopedReservation,
  SMALL_MESSAGE,
} from "./in_flight.ts";

/** Matches a character beyond Latin-1, in UTF-8 or escaped. V8 then uses two bytes a character. */
const TWO_BYTE_CHARACTER = /[\xc4-\xff]|\\u(?!00)/;

/** Estimates the memory that a JSON message will take once parsed, and reserves it as it arrives. */
interface MessageMeter {
  /** Returns false if the message no longer fits in the budget with these bytes added. */
  readonly add: (bytes: Uint8Array) => boolean;
  /** Starts the count for the next message, and leaves the reservation as it is. */
  readonly reset: () => void;
}

export const messageMeter = (reservation: Pick<Reservation, "tryReserve">): MessageMeter => {
  const countValues = valueCounter();
  let size = 0;
  let values = 0;
  let isTwoByte = false;
  return {
    add: (bytes) => {
      size += bytes.length;
      const text = asBuffer(bytes).toString("latin1");
      values += countValues(text);
      isTwoByte ||= (!isAscii(bytes) || text.includes("\\u")) && TWO_BYTE_CHARACTER.test(text);
      const estimate = Math.max(isTwoByte ? size * 2 : size, values * VALUE_SIZE);
      return estimate <= SMALL_MESSAGE || reservation.tryReserve(estimate);
    },
    reset: () => {
      size = 0;
      values = 0;
      isTwoByte = false;
    },
  };
};

/** Meters one chunk of server-sent events, and returns an error if the budget is full. */
export type EventMeter = (bytes: Uint8Array) => UnavailableError | undefined;

/** Once earlier chunks held this much of an event, its last chunk is metered however small. */
const LONG_EVENT = 4096;

/**
 * Makes meters for one response's upstream bodies. The largest event stays reserved until the scope
 * closes, because its content is by then part of the output.
 */
export const eventMeters: Effect.Effect<() => EventMeter, never, Scope.Scope> = Effect.zipWith(
  InFlight,
  scopedReservation,
  (budget, reservation) => () => {
    let meter: MessageMeter | undefined;
    let unfinished = 0;
    const fits = (bytes: Uint8Array) => (meter ??= messageMeter(reservation)).add(bytes);
    return (bytes) => {
      const end = endOfLastEvent(bytes);
      if (end > 0) {
        // Most chunks hold only small events, which need no scanning.
        const isSmall = unfinished < LONG_EVENT && end <= SMALL_MESSAGE;
        if (!isSmall && !fits(bytes.subarray(0, end))) return overBudget(budget);
        meter = undefined;
        unfinished = 0;
      }
      unfinished += bytes.length - end;
      return end === bytes.length || fits(bytes.subarray(end)) ? undefined : overBudget(budget);
    };
  },
);

const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;

/** Returns the offset after the last blank line, which ends a server-sent event, or 0 if none. */
export const endOfLastEvent = (bytes: Uint8Array): number => {
  for (let at = bytes.length - 2; at >= 0; at--) {
    if (bytes[at] !== LINE_FEED) at = bytes.lastIndexOf(LINE_FEED, at);
    if (at === -1) break;
    if (bytes[at + 1] === LINE_FEED || bytes[at + 1] === CARRIAGE_RETURN) return at + 2;
  }
  return 0;
};
