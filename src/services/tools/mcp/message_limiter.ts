// Holds what a server sends to the limits on size and memory, while it is still arriving.
import { Effect, Exit, type Scope } from "effect";
import { formatSize } from "../../../domain/text.ts";
import { growTo, type MemoryBudget, type Reservation } from "../../admission/in_flight.ts";
import { messageMeter } from "../../admission/meters.ts";
import { McpError } from "./connection.ts";

/**
 * How many times in a row a tool's answer may wait 10 seconds in a queue that does not move. On a
 * busy machine, the large results ahead of it can take that long to store. A listing waits only
 * once, since listings may be waiting for each other.
 */
const MAX_STALLS = 3;

/** Applies `limits.messageSize` and `limits.inFlight` to a stream's messages as they arrive. */
export interface MessageLimiter {
  /**
   * Waits for room, and the stream must not be read meanwhile. Gives an error once the message is
   * over a limit, and the same error until it ends.
   */
  readonly add: (bytes: Uint8Array) => Promise<McpError | undefined>;
  /** Call it when the message or the stream has ended. It also ends a wait. */
  readonly end: () => void;
}

/** The limiters of one connection. */
export interface MessageLimiters {
  readonly makeLimiter: () => MessageLimiter;
  /** The milliseconds since any of them last waited for room, which is 0 while one waits. */
  readonly sincePause: () => number;
  /** Runs a tool call, during which messages wait longer for room. */
  readonly duringCall: <A, E>(call: Effect.Effect<A, E>) => Effect.Effect<A, E>;
}

/** Makes limiters for a tenant's connection. Closing the scope releases any half-read message. */
export const messageLimiters = Effect.fnUntraced(function* (
  maxSize: number,
  budget: MemoryBudget,
  tenant: string,
): Effect.fn.Return<MessageLimiters, never, Scope.Scope> {
  const halfRead = new Set<() => void>();
  let isClosed = false;
  let calls = 0;
  let pauses = 0;
  let resumedAt = -Infinity;
  yield* Effect.addFinalizer(() =>
    Effect.sync(() => {
      isClosed = true;
      halfRead.forEach((end) => end());
    })
  );

  /** A tool's answer cannot be asked for again, so it waits for as long as the queue moves. */
  const growInTurn = (
    reservation: Reservation,
    size: number,
    stalls = 0,
  ): ReturnType<typeof growTo> => {
    const before = budget.grants(tenant);
    reservation.waited = 0;
    return Effect.catchAll(growTo(reservation, size), (error) => {
      const inARow = budget.grants(tenant) > before ? 0 : stalls + 1;
      const maxStalls = calls > 0 ? MAX_STALLS : 1;
      return inARow < maxStalls ? growInTurn(reservation, size, inARow) : Effect.fail(error);
    });
  };

  const makeLimiter = (): MessageLimiter => {
    let reservation = budget.account(tenant).reservation();
    let size = 0;
    let needed = 0;
    let error: McpError | undefined;
    let pause: AbortController | undefined;
    const meter = messageMeter({ tryReserve: (size) => reservation.tryReserve(needed = size) });

    const awaitRoom = async () => {
      const { signal } = pause = new AbortController();
      pauses++;
      const exit = await Effect.runPromiseExit(growInTurn(reservation, needed), { signal });
      pauses--;
      resumedAt = performance.now();
      // Room may be granted in the moment that the message ends.
      if (signal.aborted) reservation.release();
      else if (Exit.isFailure(exit)) error = overMemoryBudget(budget.limit);
    };
    const end = () => {
      size = 0;
      error = undefined;
      pause?.abort();
      meter.reset();
      reservation.release();
      halfRead.delete(end);
    };
    const add = async (bytes: Uint8Array) => {
      if (error || isClosed) return error;
      // An account for each message, so that its turn does not depend on the age of its stream.
      if (size === 0) reservation = budget.account(tenant).reservation();
      halfRead.add(end);
      size += bytes.length;
      if (size > maxSize) error = tooLarge(maxSize);
      else if (!meter.add(bytes)) await awaitRoom();
      if (error) reservation.release();
      return error;
    };
    return { add, end };
  };
  return {
    makeLimiter,
    sincePause: () => pauses > 0 ? 0 : performance.now() - resumedAt,
    duringCall: (call) =>
      Effect.acquireUseRelease(
        Effect.sync(() => calls++),
        () => call,
        () => Effect.sync(() => calls--),
      ),
  };
});

const tooLarge = (limit: number) =>
  new McpError({
    reason: "Limit",
    message: `The server's answer is larger than ${formatSize(limit)} (limits.messageSize).`,
  });

const overMemoryBudget = (limit: number) =>
  new McpError({
    reason: "Limit",
    message: `The server answered, but the answer was dropped: it did not fit in the ` +
      `${formatSize(limit)} that Sluice holds at once (limits.inFlight).`,
  });
