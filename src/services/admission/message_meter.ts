import { isAscii } from "node:buffer";
import { Effect, type Scope } from "effect";
import type { UnavailableError } from "../../domain/errors.ts";
import { VALUE_SIZE, valueCounter } from "../../domain/json.ts";
import { asBuffer } from "../../domain/media/media.ts";
import { InFlight, overBudget, type Reservation, scopedReservation } from "./in_flight.ts";

/** Up to this size a message is not counted, so a full gateway still finishes what it has begun. */
export const SMALL_MESSAGE = 64 * 1024;

/** In UTF-8, the start of a character past Latin-1, which doubles the size of its string. */
const WIDE = /[\xc4-\xff]|\\u(?!00)/;

const LINE_FEED = 0x0a;
const CARRIAGE_RETURN = 0x0d;

/** Counts JSON messages, one after another, against the room in flight as they arrive. */
export interface MessageMeter {
  /** Gives false if there is no room for the message with these bytes added. */
  readonly add: (bytes: Uint8Array) => boolean;
  /** Counts from nothing again, though the text runs on. The claim stays as it is. */
  readonly next: () => void;
}

export const messageMeter = (claim: Reservation): MessageMeter => {
  const countValues = valueCounter();
  let size = 0;
  let values = 0;
  let isWide = false;
  return {
    add: (bytes) => {
      size += bytes.length;
      const text = asBuffer(bytes).toString("latin1");
      values += countValues(text);
      isWide ||= (!isAscii(bytes) || text.includes("\\u")) && WIDE.test(text);
      const weight = Math.max(isWide ? size * 2 : size, values * VALUE_SIZE);
      return weight <= SMALL_MESSAGE || claim.tryReserve(weight);
    },
    next: () => {
      size = 0;
      values = 0;
      isWide = false;
    },
  };
};

/** Where the last blank line is, which ends a server-sent event: the offset past it, or else 0. */
export const endOfLastEvent = (bytes: Uint8Array): number => {
  for (let at = bytes.length - 2; at >= 0; at--) {
    if (bytes[at] !== LINE_FEED) at = bytes.lastIndexOf(LINE_FEED, at);
    if (at === -1) break;
    if (bytes[at + 1] === LINE_FEED || bytes[at + 1] === CARRIAGE_RETURN) return at + 2;
  }
  return 0;
};

export const endsEvent = (bytes: Uint8Array): boolean => endOfLastEvent(bytes) > 0;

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
