import { Context, Effect, Layer, type Scope } from "effect";
import { UnavailableError } from "../../domain/errors.ts";
import { formatSize } from "../../domain/text.ts";
import { Config } from "../config.ts";

/** One body's or message's share of the room. It is synchronous, for sockets' callbacks. */
export interface Reservation {
  /** Raises the share to `size` bytes. With no room for that it gives false and changes nothing. */
  readonly tryReserve: (size: number) => boolean;
  /** Raises it even past the limit, for bytes that are in memory already. */
  readonly forceReserve: (size: number) => void;
  /** Gives the share back. The claim can then be used again. */
  readonly release: () => void;
}

export interface MemoryBudget {
  readonly limit: number;
  readonly used: () => number;
  readonly available: () => number;
  readonly reservation: () => Reservation;
}

const makeMemoryBudget = (limit: number): MemoryBudget => {
  let used = 0;
  const reservation = (): Reservation => {
    let held = 0;
    const resize = (size: number) => {
      used += size - held;
      held = size;
    };
    return {
      tryReserve: (size) => {
        if (size > held && used + size - held <= limit) resize(size);
        return size <= held;
      },
      forceReserve: (size) => resize(Math.max(size, held)),
      release: () => resize(0),
    };
  };
  return { limit, reservation, used: () => used, available: () => Math.max(limit - used, 0) };
};

/** The bytes of the bodies and messages in memory. A stage that runs alone has no limit. */
export class InFlight extends Context.Reference<InFlight>()("sluice/InFlight", {
  defaultValue: () => makeMemoryBudget(Infinity),
}) {
  static readonly layer: Layer.Layer<never, never, Config> = Layer.effect(
    InFlight,
    Effect.map(Config, ({ limits }) => makeMemoryBudget(limits.inFlight)),
  );
}

/** A claim that is released when the scope closes. */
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
