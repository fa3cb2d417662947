import { Socket } from "@effect/platform";
import { Effect, Fiber, Mailbox, type Scope } from "effect";

/** A message's text, or null for a binary one. */
export type Incoming = string | null;

/** An open WebSocket. Closing its scope closes it. */
export interface Link {
  /** The next message. */
  readonly receive: Effect.Effect<Incoming>;
  /** Sends each text as a message, and waits while the peer is slow to read. */
  readonly send: (texts: ReadonlyArray<string>) => Effect.Effect<void>;
  /** Completes when the peer has gone, or can no longer be listened to. */
  readonly lost: Effect.Effect<void>;
}

/** The close code for "going away", after which a client may connect again. */
export const GOING_AWAY = 1001;

/** A link over any platform's socket. Buffering and pings are then that platform's affair. */
export const platformLink = (socket: Socket.Socket): Effect.Effect<Link, never, Scope.Scope> =>
  Effect.gen(function* () {
    const inbox = yield* Mailbox.make<Incoming>();
    const write = yield* socket.writer;
    const reading = yield* Effect.forkScoped(Effect.ignore(
      socket.runRaw((data) => void inbox.unsafeOffer(typeof data === "string" ? data : null)),
    ));
    const lost = Effect.asVoid(Fiber.await(reading));
    // A write to a socket that has closed would wait for it to open again.
    const goodbye = Effect.race(Effect.ignore(write(new Socket.CloseEvent(GOING_AWAY))), lost);
    yield* Effect.addFinalizer(() => Effect.interruptible(goodbye));
    return {
      receive: Effect.orDie(inbox.take),
      send: (texts) => Effect.ignore(Effect.forEach(texts, write, { discard: true })),
      lost,
    };
  });
