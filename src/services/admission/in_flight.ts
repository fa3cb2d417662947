import { isAscii } from "node:buffer";
import { Context, Effect, Layer, type Scope } from "effect";
import { UnavailableError } from "../../domain/errors.ts";
import { VALUE_SIZE, valueCounter } from "../../domain/json_text.ts";
import { asBuffer } from "../../domain/media/media.ts";
import { formatSize } from "../../domain/text.ts";
import { Config } from "../config.ts";

/** One body's or message's share of the budget. It is synchronous, for use in socket callbacks. */
export interface Reservation {
  /** Grows the share to `size` bytes. If that does not fit, it returns false and changes nothing. */
  readonly tryReserve: (size: number) => boolean;
  /** Grows the share even past the limit, for bytes that are already in memory. */
  readonly forceReserve: (size: number) => void;
  /** Frees the share. The reservation can then be used again. */
  readonly release: () => void;
}

/** Counts the bytes of the bodies and messages in memory against a limit. */
export interface MemoryBudget {
  readonly limit: number;
  readonly used: () => number;
  readonly available: () => number;
  /** Makes an empty reservation. */
  readonly reservation: () => Reservation;
}

const makeMemoryBudget = (limit: number): MemoryBudget => {
  let used = 0;
  const reservation = (): Reservation => {
    let reserved = 0;
    const resize = (size: number) => {
      used += size - reserved;
      reserved = size;
    };
    return {
      tryReserve: (size) => {
        if (size > reserved && used + size - reserved <= limit) resize(size);
        return size <= reserved;
      },
      forceReserve: (size) => resize(Math.max(size, reserved)),
      release: () => resize(0),
    };
  };
  return { limit, reservation, used: () => used, available: () => Math.max(limit - used, 0) };
};

/** The budget that `limits.inFlight` sets. The default has no limit, so a stage can run alone. */
export class InFlight extends Context.Reference<InFlight>()("sluice/InFlight", {
  defaultValue: () => makeMemoryBudget(Infinity),
}) {
  static readonly layer: Layer.Layer<never, never, Config> = Layer.effect(
    InFlight,
    Effect.map(Config, ({ limits }) => makeMemoryBudget(limits.inFlight)),
  );
}

/** A reservation that is released when the scope closes. */
export const scopedReservation: Effect.Effect<Reservation, never, Scope.Scope> = Effect
  .acquireRelease(
    Effect.map(InFlight, ({ reservation }) => reservation()),
    ({ release }) => Effect.sync(release),
  );

export const overBudget = ({ limit }: MemoryBudget): UnavailableError =>
  new UnavailableError({
    code: "overloaded",
    message: `Sluice has no room for this among the ${formatSize(limit)} of bodies and messages ` +
      "that it holds at once (limits.inFlight).",
  });

/** A message up to this size is not counted, so that running responses can finish under load. */
export const SMALL_MESSAGE = 64 * 1024;

/** Matches a character beyond Latin-1, in UTF-8 or escaped. V8 then uses two bytes a character. */
const TWO_BYTE_CHARACTER = /[\xc4-\xff]|\\u(?!00)/;

/** Estimates the memory that a JSON message will take once parsed, and reserves it as it arrives. */
interface MessageMeter {
  /** Returns false if the message no longer fits in the budget with these bytes added. */
  readonly add: (bytes: Uint8Array) => boolean;
  /** Starts the count for the next message, and leaves the reservation as it is. */
  readonly reset: () => void;
}

export const messageMeter = (reservation: Reservation): MessageMeter => {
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
