import { Effect, type Scope } from "effect";
import { formatSize } from "../../../domain/text.ts";
import type { MemoryBudget, Reservation } from "../../admission/in_flight.ts";
import { messageMeter } from "../../admission/message_meter.ts";
import { McpError } from "./connection.ts";

/** Holds the messages of one stream to the limits, as their bytes arrive. */
export interface MessageGate {
  /** Gives an error once the message is past a limit, and the same one until it ends. */
  readonly add: (bytes: Uint8Array) => McpError | undefined;
  /** The message has ended, or the stream has. */
  readonly end: () => void;
}

/** Makes gates for one connection. Closing the scope frees the room of any half-read message. */
export const messageGates = (
  messageSize: number,
  inFlight: MemoryBudget,
): Effect.Effect<() => MessageGate, never, Scope.Scope> =>
  Effect.acquireRelease(
    Effect.sync(() => new Set<Reservation>()),
    (claims) => Effect.sync(() => claims.forEach(({ release }) => release())),
  ).pipe(Effect.map((claims) => () => {
    const claim = inFlight.reservation();
    const meter = messageMeter(claim);
    let size = 0;
    let refusal: McpError | undefined;
    return {
      add: (bytes) => {
        if (refusal) return refusal;
        claims.add(claim);
        size += bytes.length;
        if (size > messageSize) refusal = tooLarge(messageSize);
        else if (!meter.add(bytes)) refusal = crowdedOut(inFlight.limit);
        if (refusal) claim.release();
        return refusal;
      },
      end: () => {
        size = 0;
        refusal = undefined;
        meter.next();
        claim.release();
        claims.delete(claim);
      },
    };
  }));

const tooLarge = (limit: number) =>
  new McpError({
    reason: "Limit",
    message: `The server's answer is larger than ${formatSize(limit)} (limits.messageSize).`,
  });

const crowdedOut = (limit: number) =>
  new McpError({
    reason: "Limit",
    message: `The server answered, but the answer was dropped: it did not fit in the ` +
      `${formatSize(limit)} that Sluice holds at once (limits.inFlight).`,
  });
