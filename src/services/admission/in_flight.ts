import { Context, Effect, Layer, type Scope } from "effect";
import { UnavailableError } from "../../domain/errors.ts";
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
