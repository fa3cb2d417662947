// The socket that @effect/platform-node offers has no backpressure, no pings and a fixed size limit.
import type { IncomingMessage } from "node:http";
import { Deferred, Effect, Mailbox, Option, type Scope } from "effect";
import { WebSocket, WebSocketServer } from "ws";
import { RequestError } from "../../../domain/errors.ts";
import { InFlight, overBudget, scopedReservation } from "../../../services/admission/in_flight.ts";
import { Config } from "../../../services/config.ts";
import { makeIdleTimer, runDetached } from "../../../services/fibers.ts";
import { errorFrame, messageTooLarge } from "../../apis/responses/websocket/messages.ts";
import { GOING_AWAY, type Incoming, type Link } from "./connection.ts";

const PING_EVERY = "30 seconds";
const DEAD_AFTER = "2 minutes";

/** How long the peer has to read the last messages and answer the close. */
const GOODBYE = "2 seconds";

/** A message this small is read even when there is no room, so that only it is refused. */
const ALWAYS_READ = 128 * 1024;

/** The bytes before the payload of a client's ping or pong. */
const CONTROL_HEADER = 6;

const TOO_BIG = 1009;
const TRY_LATER = 1013;

export const nodeLink = (
  request: IncomingMessage,
): Effect.Effect<Link, RequestError, Config | Scope.Scope> =>
  Effect.gen(function* () {
    const { socket } = request;
    const inFlight = yield* InFlight;
    const inbox = yield* Mailbox.make<Incoming>();
    const [lost, closed] = [yield* Deferred.make<void>(), yield* Deferred.make<void>()];
    const silence = yield* makeIdleTimer(DEAD_AFTER);
    const arriving = yield* scopedReservation;
    const ws = yield* handshake(request, (yield* Config).limits.requestSize);
    const lose = () => Deferred.unsafeDone(lost, Effect.void);

    let unread = 0;
    const count = (bytes: number) => {
      unread = Math.max(unread + bytes, 0);
      arriving.release();
      if (arriving.tryReserve(unread) || unread <= ALWAYS_READ) return;
      // Half a message cannot be skipped.
      ws.send(errorFrame(overBudget(inFlight)));
      ws.close(TRY_LATER);
      ws.pause();
      lose();
    };
    const countControl = (payload: Buffer) => count(-payload.length - CONTROL_HEADER);
    socket.prependListener("data", (bytes: Buffer) => count(bytes.length));
    // A pong waits behind all that a slow reader has yet to read, so reading is a sign of life too.
    socket.on("data", silence.touch).on("drain", silence.touch);
    ws.on("ping", countControl).on("pong", countControl).on("error", lose);
    ws.on("message", (data: Buffer, isBinary) => {
      count(-unread);
      if (ws.readyState !== WebSocket.OPEN) return;
      ws.pause();
      inbox.unsafeOffer(isBinary ? null : data.toString());
    });
    ws.on("close", () => {
      lose();
      Deferred.unsafeDone(closed, Effect.void);
    });

    yield* Effect.addFinalizer(Effect.fnUntraced(function* () {
      if (ws.readyState === WebSocket.OPEN) ws.resume();
      ws.close(GOING_AWAY);
      yield* runDetached(Effect.interruptible(Effect.timeoutOption(closed, GOODBYE)));
      ws.terminate();
    }));
    const ping = Effect.sync(() => ws.ping());
    yield* Effect.forkScoped(Effect.interruptible(Effect.forever(Effect.delay(ping, PING_EVERY))));

    return {
      receive: Effect.gen(function* () {
        const waiting = yield* inbox.size;
        if (Option.contains(waiting, 0)) ws.resume();
        return yield* Effect.orDie(inbox.take);
      }),
      send: (texts) =>
        Effect.async((resume) => {
          const written = () => resume(Effect.void);
          if (texts.length === 0) written();
          socket.cork();
          texts.forEach((text, i) => ws.send(text, i === texts.length - 1 ? written : undefined));
          socket.uncork();
        }),
      lost: Effect.race(lost, silence.elapsed),
    } satisfies Link;
  }).pipe(Effect.uninterruptible);

const handshake = (request: IncomingMessage, maxPayload: number) =>
  Effect.suspend(() => {
    /** `ws` closes on the header of a message that is too large, and would not say why. */
    class Explaining extends WebSocket {
      override close(code?: number, reason?: string | Buffer): void {
        if (code === TOO_BIG && !reason) this.send(errorFrame(messageTooLarge(maxPayload)));
        super.close(code, reason);
      }
    }
    const server = new WebSocketServer({ noServer: true, maxPayload, WebSocket: Explaining });
    // With no `verifyClient`, the outcome is known before `handleUpgrade` returns.
    let outcome: Effect.Effect<WebSocket, RequestError> = badHandshake("The client has left");
    server.on("wsClientError", ({ message }) => outcome = badHandshake(message));
    server.handleUpgrade(request, request.socket, Buffer.alloc(0), (ws) => {
      outcome = Effect.succeed(ws);
    });
    return outcome;
  });

const badHandshake = (why: string) =>
  Effect.fail(
    new RequestError({
      code: "invalid_handshake",
      message: `The WebSocket handshake failed. ${why}.`,
    }),
  );
