// Writes response bodies, with backpressure and a deadline.
import { IncomingMessage, type ServerResponse } from "node:http";
import { type HttpApp, HttpBody, HttpServerRequest, HttpServerResponse } from "@effect/platform";
import * as NodeHttpServerRequest from "@effect/platform-node/NodeHttpServerRequest";
import { Effect, ExecutionStrategy, Exit, Fiber, Mailbox, Scope, Stream } from "effect";
import type { UnavailableError } from "../../domain/errors.ts";
import {
  currentAccount,
  InFlight,
  overBudget,
  scopedReservation,
} from "../../services/admission/in_flight.ts";
import { Config } from "../../services/config.ts";
import { makeWriteTimer, MAX_WRITE, splitWrite, type WriteTimer } from "./deadlines.ts";

/** Completes when the client is ready for more. It is `Effect.void` if there is no need to wait. */
export type Write = (data: string | Uint8Array) => Effect.Effect<void>;

/** Writes a whole response body. */
type BodyWriter = (write: Write) => Effect.Effect<void>;

/** How many writes are queued for a slow client before the writer has to wait. */
const MAX_QUEUED_WRITES = 2;

const WRITER = Symbol("writer");

/** A body that any server can read as a Stream. It also carries its writer, for `sendDirectly`. */
export const streamOf = (writer: BodyWriter): Stream.Stream<Uint8Array> => {
  const stream = Stream.unwrapScoped(Effect.gen(function* () {
    const queue = yield* Mailbox.make<Uint8Array>(MAX_QUEUED_WRITES);
    const write: Write = (data) => queue.offer(typeof data === "string" ? Buffer.from(data) : data);
    yield* Effect.forkScoped(Mailbox.into(writer(write), queue));
    return Mailbox.toStream(queue);
  }));
  return Object.assign(stream, { [WRITER]: writer });
};

const writerOf = ({ stream }: HttpBody.Stream): BodyWriter =>
  (stream as { [WRITER]?: BodyWriter })[WRITER] ??
    ((write) => Effect.orDie(Stream.runForEach(stream, write)));

/**
 * Cuts off a client that stops reading the handler's response. That closes the handler's scope,
 * which frees its memory and its place among the open responses.
 */
export const withWriteDeadline = Effect.fnUntraced(function* <E, R>(
  handler: HttpApp.Default<E, R>,
): Effect.fn.Return<
  HttpServerResponse.HttpServerResponse,
  E | UnavailableError,
  R | Config | Scope.Scope | HttpServerRequest.HttpServerRequest
> {
  const request = yield* HttpServerRequest.HttpServerRequest;
  const scope = yield* Scope.fork(yield* Effect.scope, ExecutionStrategy.sequential);
  const response = yield* Scope.extend(handler, scope);
  const { body } = response;
  const isNode = request.source instanceof IncomingMessage;
  // Any other server takes a body in one piece off our hands at once.
  const isLarge = isNode && body._tag === "Uint8Array" && body.contentLength > MAX_WRITE;
  if (request.method === "HEAD" || !(isLarge || body._tag === "Stream")) return response;
  if (isLarge) yield* Scope.extend(countAnswer(request.method, body.contentLength), scope);
  const writer: BodyWriter = body._tag === "Stream" ? writerOf(body) : (write) => write(body.body);

  const timer = yield* makeWriteTimer;
  const cutOff = Effect.suspend(() => {
    if (isNode) NodeHttpServerRequest.toServerResponse(request).destroy();
    return Scope.close(scope, Exit.void);
  });
  yield* Effect.forkScoped(
    Effect.zipRight(Effect.interruptible(timer.stalled), Effect.uninterruptible(cutOff)),
  );
  // The timer also runs until the server begins to read the body, and until it has read the end.
  timer.start();
  const stream = streamOf((write) =>
    Effect.sync(timer.stop).pipe(
      Effect.zipRight(Effect.forkIn(writer(timed(write, timer)), scope)),
      // `Fiber.join` would also merge the fiber's services into this one's, at some cost.
      Effect.flatMap(Fiber.await),
      Effect.flatten,
      Effect.map(timer.start),
    )
  );
  const { contentType, contentLength } = body;
  return HttpServerResponse.setBody(response, HttpBody.stream(stream, contentType, contentLength));
});

/** Only a GET can be refused now. The client would repeat any other request, and its tool calls. */
const countAnswer = Effect.fnUntraced(function* (method: string, length: number) {
  // All that a GET holds is the room that it made to read its answer from the store.
  const size = method === "GET" ? length - (yield* currentAccount).held() : length;
  const inFlight = yield* InFlight;
  const reservation = yield* scopedReservation;
  // However large an answer is, there must be a time when it can be read.
  const fits = method !== "GET" || reservation.tryReserve(Math.min(size, inFlight.limit / 2));
  if (!fits) return yield* overBudget(inFlight);
  reservation.forceReserve(size);
});

const timed = (write: Write, timer: WriteTimer): Write => {
  const writeOne: Write = (data) => {
    const ready = write(data);
    if (ready === Effect.void) return ready;
    timer.start();
    return Effect.map(ready, timer.stop);
  };
  return (data) =>
    data.length <= MAX_WRITE
      ? writeOne(data)
      : Effect.forEach(splitWrite(data), writeOne, { discard: true });
};

/**
 * Writes a response straight to Node's socket, which saves each write a queue and a second fiber.
 * The server then sees that the response has ended.
 */
export const sendDirectly = Effect.fnUntraced(function* (
  { status, headers, body }: HttpServerResponse.HttpServerResponse,
): Effect.fn.Return<void, never, HttpServerRequest.HttpServerRequest | Config> {
  if (body._tag !== "Stream" && body._tag !== "Uint8Array") return;
  const request = yield* HttpServerRequest.HttpServerRequest;
  const response = NodeHttpServerRequest.toServerResponse(request).writeHead(status, headers);
  if (body._tag === "Uint8Array") response.end(body.body);
  else {
    yield* Effect.interruptible(writerOf(body)(writeTo(response))).pipe(
      // A body that broke off must not look whole.
      Effect.onError(() => Effect.sync(() => response.destroy())),
      // End it even if the client has left, or the server would try to send a second status.
      Effect.ensuring(Effect.sync(() => response.end())),
    );
  }
  if (!response.writableFinished && !response.closed) yield* awaitLastWrite(response);
});

const awaitLastWrite = Effect.fnUntraced(function* (response: ServerResponse) {
  yield* Effect.async<void>((resume) => {
    if (response.closed) resume(Effect.void);
    else response.once("close", () => resume(Effect.void));
  }).pipe(
    Effect.timeout((yield* Config).limits.clientSilence),
    Effect.catchAll(() => Effect.sync(() => response.destroy())),
    Effect.interruptible,
  );
});

const writeTo = (response: ServerResponse): Write => {
  const drained = Effect.unsafeMakeLatch();
  response.on("drain", () => drained.unsafeOpen());
  return (data) => {
    if (response.write(data)) return Effect.void;
    drained.unsafeClose();
    return drained.await;
  };
};
