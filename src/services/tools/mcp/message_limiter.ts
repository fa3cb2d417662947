import { Effect, type Scope } from "effect";
import { formatSize } from "../../../domain/text.ts";
import { type MemoryBudget, messageMeter, type Reservation } from "../../admission/in_flight.ts";
import { McpError } from "./connection.ts";

/** Applies `limits.messageSize` and `limits.inFlight` to a stream's messages as they arrive. */
export interface MessageLimiter {
  /** Returns an error once the message is over a limit, and the same error until it ends. */
  readonly add: (bytes: Uint8Array) => McpError | undefined;
  /** Call it when the message or the stream has ended. */
  readonly end: () => void;
}

/** Makes limiters for a tenant's connection. Closing the scope releases any half-read message. */
export const messageLimiters = Effect.fnUntraced(function* (
  maxSize: number,
  budget: MemoryBudget,
  tenant: string,
): Effect.fn.Return<() => MessageLimiter, never, Scope.Scope> {
  const reservations = new Set<Reservation>();
  yield* Effect.addFinalizer(() =>
    Effect.sync(() => reservations.forEach(({ release }) => release()))
  );
  return () => {
    const reservation = budget.account(tenant).reservation();
    const meter = messageMeter(reservation);
    let size = 0;
    let error: McpError | undefined;
    return {
      add: (bytes) => {
        if (error) return error;
        reservations.add(reservation);
        size += bytes.length;
        if (size > maxSize) error = tooLarge(maxSize);
        else if (!meter.add(bytes)) error = overMemoryBudget(budget.limit);
        if (error) reservation.release();
        return error;
      },
      end: () => {
        size = 0;
        error = undefined;
        meter.reset();
        reservation.release();
        reservations.delete(reservation);
      },
    };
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
