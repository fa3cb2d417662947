// A WebSocket connection on Node, built on `ws`. The one in @effect/platform-node has no
// backpressure, no pings and a fixed size limit.
import type { IncomingMessage } from "node:http";
import {
  Deferred,
  Effect,
  type Fiber,
  FiberId,
  FiberSet,
  Mailbox,
  Option,
  Schedule,
  type Scope,
} from "effect";
import { WebSocket, WebSocketServer } from "ws";
import { type GatewayError, RequestError } from "../../../domain/errors.ts";
import { formatSize } from "../../../domain/text.ts";
import { InFlight, overBudget, scopedReservation } from "../../../services/admission/in_flight.ts";
import { Config } from "../../../services/config.ts";
import { makeIdleTimer, runDetached } from "../../../services/fibers.ts";
import { watchUpload } from "../deadlines.ts";
import { tooLarge } from "../request.ts";
import { type FormatError, GOING_AWAY, type WebSocketConnection } from "./connection.ts";
import { makeSender } from "./sender.ts";

const PING_INTERVAL = "30 seconds";
const IDLE_TIMEOUT = "2 minutes";

/** How long the peer has to read the last messages and answer the close. */
const CLOSE_TIMEOUT = "2 seconds";

/** A message this small is read even when memory is short, so that the socket can stay open. */
const SMALL_MESSAGE = 128 * 1024;

/** The bytes before the payload of a client's ping or pong. */
const CONTROL_HEADER_SIZE = 6;

// Close codes.
const POLICY_VIOLATION = 1008;
const TOO_BIG = 1009;
const TRY_LATER = 1013;

/** Completes the handshake. A message counts against `limits.inFlight` while it is arriving. */
export const nodeConnection = Effect.fnUntraced(function* (
  request: IncomingMessage,
  formatError: FormatError,
): Effect.fn.Return<WebSocketConnection, RequestError, Config | Scope.Scope> {
  const { socket } = request;
  const inFlight = yield* InFlight;
  const inbox = yield* Mailbox.make<string | null>();
  const disconnected = yield* Deferred.make<void>();
  const closed = yield* Deferred.make<void>();
  const idle = yield* makeIdleTimer(IDLE_TIMEOUT);
  const reservation = yield* scopedReservation;
  const ws = yield* handshake(request, (yield* Config).limits.requestSize, formatError);
  const disconnect = () => Deferred.unsafeDone(disconnected, Effect.void);

  const sender = yield* makeSender(ws, socket);
  // Half a message cannot be skipped, so refusing one ends the connection.
  const refuse = (error: GatewayError, closeCode: number) => {
    if (!sender.isMidMessage()) ws.send(formatError(error));
    ws.close(closeCode);
    ws.pause();
    disconnect();
  };

  let unread = 0;
  const fork = yield* FiberSet.makeRuntime<Config>();
  const refuseIfStalled = Effect.flip(watchUpload(() => unread)).pipe(
    Effect.map((error) => refuse(error, POLICY_VIOLATION)),
    Effect.interruptible,
  );
  let watching: Fiber.RuntimeFiber<void> | undefined;
  const addUnread = (bytes: number) => {
    unread = Math.max(unread + bytes, 0);
    reservation.release();
    const fits = reservation.tryReserve(unread);
    if (unread <= SMALL_MESSAGE) return;
    if (fits) watching ??= fork(refuseIfStalled);
    else refuse(overBudget(inFlight), TRY_LATER);
  };
  const onControlFrame = (payload: Buffer) => addUnread(-payload.length - CONTROL_HEADER_SIZE);
  socket.prependListener("data", (bytes: Buffer) => addUnread(bytes.length));
  // A ping queues behind all that a slow peer has yet to read, so a drain counts as activity.
  socket.on("data", idle.touch).on("drain", idle.touch);
  ws.on("ping", onControlFrame).on("pong", onControlFrame).on("error", disconnect);
  ws.on("message", (data: Buffer, isBinary) => {
    addUnread(-unread);
    watching?.unsafeInterruptAsFork(FiberId.none);
    watching = undefined;
    if (ws.readyState !== WebSocket.OPEN) return;
    ws.pause();
    inbox.unsafeOffer(isBinary ? null : data.toString());
  });
  ws.on("close", () => {
    disconnect();
    Deferred.unsafeDone(closed, Effect.void);
  });

  yield* Effect.addFinalizer(Effect.fnUntraced(function* () {
    if (ws.readyState === WebSocket.OPEN) ws.resume();
    ws.close(GOING_AWAY);
    yield* runDetached(Effect.interruptible(Effect.timeoutOption(closed, CLOSE_TIMEOUT)));
    ws.terminate();
  }));
  yield* Effect.sync(() => ws.ping()).pipe(
    Effect.schedule(Schedule.spaced(PING_INTERVAL)),
    Effect.interruptible,
    Effect.forkScoped,
  );

  return {
    receive: Effect.gen(function* () {
      const waiting = yield* inbox.size;
      if (Option.contains(waiting, 0)) ws.resume();
      return yield* Effect.orDie(inbox.take);
    }),
    send: sender.send,
    disconnected: Effect.raceAll([disconnected, idle.elapsed, sender.stalled]),
  };
}, Effect.uninterruptible);

const handshake = (request: IncomingMessage, maxPayload: number, formatError: FormatError) =>
  Effect.suspend(() => {
    /** `ws` closes the socket when a message is too large. This sends the reason first. */
    class ExplainingSocket extends WebSocket {
      override close(code?: number, reason?: string | Buffer): void {
        if (code === TOO_BIG && !reason) this.send(formatError(messageTooLarge(maxPayload)));
        super.close(code, reason);
      }
    }
    const server = new WebSocketServer({ noServer: true, maxPayload, WebSocket: ExplainingSocket });
    // With no `verifyClient`, the outcome is known before `handleUpgrade` returns.
    let outcome: Effect.Effect<WebSocket, RequestError> = badHandshake("The client has left");
    server.on("wsClientError", ({ message }) => outcome = badHandshake(message));
    server.handleUpgrade(request, request.socket, Buffer.alloc(0), (ws) => {
      outcome = Effect.succeed(ws);
    });
    return outcome;
  });

const badHandshake = (reason: string) => {
  const message = `The WebSocket handshake failed. ${reason}.`;
  return Effect.fail(new RequestError({ code: "invalid_handshake", message }));
};

const messageTooLarge = (limit: number) =>
  tooLarge(`The message is larger than ${formatSize(limit)} (limits.requestSize).`);
