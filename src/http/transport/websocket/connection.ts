import { Socket } from "@effect/platform";
import { Effect, Fiber, Mailbox, type Scope } from "effect";
import type { GatewayError } from "../../../domain/errors.ts";

/** An open WebSocket. Closing its scope closes it. */
export interface WebSocketConnection {
  /** The next message's text, or null if it is binary. */
  readonly receive: Effect.Effect<string | null>;
  /** Sends each text as a message, and waits while the peer is slow to read. */
  readonly send: (texts: ReadonlyArray<string>) => Effect.Effect<void>;
  /** Completes when the peer has gone, or its messages can no longer be read. */
  readonly disconnected: Effect.Effect<void>;
}

/** Writes an error as a message of the API that is served on the socket. */
export type FormatError = (error: GatewayError) => string;

/** The close code for "going away", after which a client may connect again. */
export const GOING_AWAY = 1001;

/** Wraps any platform's socket. That platform then decides on buffering and pings. */
export const platformConnection = Effect.fnUntraced(function* (
  socket: Socket.Socket,
): Effect.fn.Return<WebSocketConnection, never, Scope.Scope> {
  const inbox = yield* Mailbox.make<string | null>();
  const write = yield* socket.writer;
  const reading = yield* Effect.forkScoped(Effect.ignore(
    socket.runRaw((data) => void inbox.unsafeOffer(typeof data === "string" ? data : null)),
  ));
  const disconnected = Effect.asVoid(Fiber.await(reading));
  // A write to a socket that has closed would wait for it to open again.
  const close = Effect.ignore(write(new Socket.CloseEvent(GOING_AWAY)));
  yield* Effect.addFinalizer(() => Effect.interruptible(Effect.race(close, disconnected)));
  return {
    receive: Effect.orDie(inbox.take),
    send: (texts) => Effect.ignore(Effect.forEach(texts, write, { discard: true })),
    disconnected,
  };
});
