// Reads the bytes of a request's body, within the configured limits.
import { IncomingMessage } from "node:http";
import { Readable } from "node:stream";
import { HttpServerRequest } from "@effect/platform";
import { Effect, Fiber, Option, type Scope, Stream } from "effect";
import { RequestError, type UnavailableError } from "../../domain/errors.ts";
import { concatInSlices } from "../../domain/slices.ts";
import { describeCause, quote } from "../../domain/text.ts";
import {
  growTo,
  type Reservation,
  reserveNow,
  scopedReservation,
  SMALL_MESSAGE,
} from "../../services/admission/in_flight.ts";
import { type Decompress, decompressorsFor } from "../../services/compression/mod.ts";
import type { Config } from "../../services/config.ts";
import { awaitWithin, runCooperatively } from "../../services/fibers.ts";
import { CHECK_UPLOAD_EVERY, watchUpload } from "./deadlines.ts";

/**
 * How long the rest of a refused body is read and thrown away. Closing a socket with unread data
 * resets it, and the client would never see the error.
 */
const DISCARD_FOR = "30 seconds";

/**
 * For this long, an upload that is under way holds room for all of its declared length. Otherwise
 * many at once would fill the memory with halves. Any longer, and idle sockets could hold it all.
 */
const HOLD_DECLARED_FOR = "3 seconds";

/** What any handler may use: its request, the settings, and a scope that ends with the response. */
export type RequestServices = HttpServerRequest.HttpServerRequest | Config | Scope.Scope;

export type BodyError = RequestError | UnavailableError;

/** How large one kind of body may be, and the errors that refuse it. */
interface BodyRules {
  readonly maxSize: number;
  readonly tooLarge: () => RequestError;
  readonly cutOff: () => RequestError;
}

/** Reads the request's body. It counts against `limits.inFlight` until the scope closes. */
export const readBody = Effect.fnUntraced(function* (
  rules: BodyRules,
): Effect.fn.Return<Uint8Array, BodyError, RequestServices> {
  const reservation = yield* scopedReservation;
  const bytes = yield* readAndDecompress(rules, reservation);
  yield* reserveOrWait(reservation, bytes.length);
  return bytes;
});

/** Like `readBody`, for a caller that goes on to grow the reservation for what it makes of the bytes. */
export const readAndDecompress = Effect.fnUntraced(function* (
  rules: BodyRules,
  reservation: Reservation,
): Effect.fn.Return<Uint8Array, BodyError, RequestServices> {
  const request = yield* HttpServerRequest.HttpServerRequest;
  const { "content-length": length, "content-encoding": encoding = "" } = request.headers;
  if (Number(length) > rules.maxSize) return yield* rules.tooLarge();
  const decompressors = decompressorsFor(encoding);
  if (decompressors === undefined) return yield* unsupportedEncoding(encoding);
  let bytes = (yield* takeIfArrived(request, Number(length))) ??
    (yield* readBytes(request.stream, Number(length) || 0, rules, reservation));
  for (const decompress of decompressors) {
    bytes = yield* decompressBody(bytes, decompress, encoding, rules, reservation);
  }
  return bytes;
});

/** A small body is refused only when its tenant has very many, so it has no reason to wait. */
export const reserveOrWait = (
  reservation: Reservation,
  size: number,
): Effect.Effect<void, UnavailableError> =>
  size > SMALL_MESSAGE ? growTo(reservation, size) : reserveNow(reservation, size);

/** A small body usually comes with its headers, and then there is no upload to watch. */
const takeIfArrived = ({ source }: HttpServerRequest.HttpServerRequest, length: number) =>
  // Node hands over the headers just before it reads on.
  Effect.map(Effect.yieldNow(), (): Uint8Array | undefined => {
    if (!(source instanceof IncomingMessage) || length === 0) return undefined;
    if (source.readableLength !== length || source.readableEncoding !== null) return undefined;
    const bytes = source.read() as Buffer;
    source.resume();
    return bytes;
  });

/**
 * Fails if the upload stalls. It is then left to the scope to stop `read`, because that closes the
 * connection, and the client is yet to be told why.
 */
const untilStalled = Effect.fnUntraced(
  function* <A>(
    read: Effect.Effect<A, BodyError, Scope.Scope>,
    received: () => number | undefined,
  ) {
    const reading = yield* Effect.forkScoped(Effect.either(read));
    // Nearly every body has arrived by the first check, and this wait is cheaper than a race.
    const exit = (yield* awaitWithin(reading, CHECK_UPLOAD_EVERY)) ??
      (yield* Effect.raceFirst(Fiber.await(reading), watchUpload(received)));
    return yield* Effect.flatten(exit);
  },
);

const readBytes = Effect.fnUntraced(
  function* <E>(
    body: Stream.Stream<Uint8Array, E>,
    declared: number,
    rules: BodyRules,
    reservation: Reservation,
  ) {
    const pull = yield* Stream.toPull(body);
    const next = pull.pipe(
      Effect.map(Option.some),
      Effect.catchIf(Option.isNone, () => Effect.succeedNone),
      Effect.mapError(rules.cutOff),
    );
    const pieces: Array<Uint8Array> = [];
    let size = 0;
    let isWaiting = false;
    const waitForRoom = (total: number) =>
      Effect.suspend(() => {
        isWaiting = true;
        return Effect.map(reserveOrWait(reservation, total), () => void (isWaiting = false));
      });
    const giveBackRest = Effect.sync(() => reservation.shrinkTo(size));
    const holdDeclared = yield* Effect.once(Effect.zipRight(
      waitForRoom(declared),
      Effect.fork(Effect.delay(giveBackRest, HOLD_DECLARED_FOR)),
    ));
    const keep = (chunk: Iterable<Uint8Array>): Effect.Effect<void, BodyError, Scope.Scope> => {
      for (const piece of chunk) {
        pieces.push(piece);
        size += piece.length;
      }
      if (size > rules.maxSize) return rules.tooLarge();
      return Effect.flatMap(
        size > SMALL_MESSAGE ? holdDeclared : Effect.void,
        () => reservation.tryReserve(size) ? Effect.void : waitForRoom(size),
      );
    };
    const readRest: Effect.Effect<void, BodyError, Scope.Scope> = Effect.flatMap(
      next,
      (chunk) => Option.isSome(chunk) ? Effect.zipRight(keep(chunk.value), readRest) : Effect.void,
    );
    const readAll = readRest.pipe(Effect.tapError(() => {
      // Free the memory now, so that other bodies that are still arriving can finish.
      reservation.release();
      pieces.length = 0;
      const discard = Effect.interruptible(Effect.forever(pull));
      return Effect.addFinalizer(() => Effect.ignore(Effect.timeout(discard, DISCARD_FOR)));
    }));
    // The pieces are not the fiber's result, which would keep the body until the response ends.
    yield* untilStalled(readAll, () => isWaiting ? undefined : size);
    return yield* join(pieces);
  },
);

/** Stops as soon as the output passes a limit. The body is whole, so no slow client holds a decoder. */
const decompressBody = Effect.fnUntraced(
  function* (
    body: Uint8Array,
    decompress: Decompress,
    encoding: string,
    rules: BodyRules,
    reservation: Reservation,
  ) {
    const pieces: Array<Uint8Array> = [];
    let size = 0;
    const keep = (piece: Uint8Array): Effect.Effect<void, BodyError> => {
      pieces.push(piece);
      size += piece.length;
      if (size > rules.maxSize) return rules.tooLarge();
      return reserveOrWait(reservation, size);
    };
    const output = decompress(Readable.from([body]), { live: false });
    const corrupt = (cause: unknown) => corruptEncoding(encoding, cause);
    yield* Stream.runForEach(Stream.fromAsyncIterable(output, corrupt), keep);
    return yield* join(pieces);
  },
);

/** Empties the list, so that no closure keeps the pieces. */
const join = (pieces: Array<Uint8Array>) =>
  runCooperatively(() => concatInSlices(pieces.splice(0)));

const unsupportedEncoding = (encoding: string) =>
  new RequestError({
    status: 415,
    code: "unsupported_encoding",
    message: `Content-Encoding ${quote(encoding)} is not supported. ` +
      "Use gzip, deflate, br or zstd, or send plain JSON.",
  });

const corruptEncoding = (encoding: string, cause: unknown) =>
  new RequestError({
    code: "invalid_encoding",
    message: `The request body cannot be read as ${quote(encoding)}, its Content-Encoding: ` +
      `${describeCause(cause)}.`,
  });
