// Reads a request's body and query string, within the configured limits.
import { IncomingMessage } from "node:http";
import { Readable } from "node:stream";
import { HttpServerRequest } from "@effect/platform";
import { Effect, Fiber, Option, Schema, type Scope, Stream } from "effect";
import { RequestError, type UnavailableError } from "../../domain/errors.ts";
import { parseJsonOrThrow } from "../../domain/json.ts";
import { sizeOnceParsed, textNestsDeeperThan, VALUE_SIZE } from "../../domain/json_text.ts";
import { decodeField } from "../../domain/responses/decode_field.ts";
import { integerFrom } from "../../domain/responses/fields.ts";
import { describeCause, formatSize, quote } from "../../domain/text.ts";
import { nestedTooDeep } from "../../pipeline/prepare/request.ts";
import {
  growTo,
  InFlight,
  type Reservation,
  reserveNow,
  scopedReservation,
  SMALL_MESSAGE,
} from "../../services/admission/in_flight.ts";
import { type Decompress, decompressorsFor } from "../../services/compression/mod.ts";
import { Config } from "../../services/config.ts";
import { awaitWithin, yieldIfLarge } from "../../services/fibers.ts";
import { CHECK_UPLOAD_EVERY, watchUpload } from "./deadlines.ts";

/**
 * How long the rest of a refused body is read and thrown away. Closing a socket with unread data
 * resets it, and the client would never see the error.
 */
const DISCARD_FOR = "30 seconds";

/**
 * A body up to this size is read with `arrayBuffer`, which is much cheaper than a stream. A larger
 * one is not, because `arrayBuffer` copies everything read so far for each chunk that arrives.
 */
const SMALL_BODY = 16 * 1024;

/**
 * For this long, an upload that is under way holds room for all of its declared length. Otherwise
 * many at once would fill the memory with halves. Any longer, and idle sockets could hold it all.
 */
const HOLD_DECLARED_FOR = "3 seconds";

/** What any handler may use: its request, the settings, and a scope that ends with the response. */
export type RequestServices = HttpServerRequest.HttpServerRequest | Config | Scope.Scope;

type BodyError = RequestError | UnavailableError;

/** Decodes the query string. An error names the parameter that is wrong. */
export const readQuery = <A, I>(
  schema: Schema.Schema<A, I>,
): Effect.Effect<A, RequestError, HttpServerRequest.ParsedSearchParams> =>
  Effect.flatMap(HttpServerRequest.ParsedSearchParams, (params) => decodeField(schema, params, []));

/** An integer in a query string or a form. */
export const integerText = (min: number, max: number): Schema.Schema<number, string> =>
  Schema.NumberFromString.annotations({ description: "an integer" }).pipe(
    Schema.compose(integerFrom(min)),
    Schema.lessThanOrEqualTo(max, {
      identifier: "integer_above_max_value",
      description: `an integer <= ${max}`,
    }),
  );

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

const readAndDecompress = Effect.fnUntraced(function* (rules: BodyRules, reservation: Reservation) {
  const request = yield* HttpServerRequest.HttpServerRequest;
  const { "content-length": length, "content-encoding": encoding = "" } = request.headers;
  if (Number(length) > rules.maxSize) return yield* rules.tooLarge();
  const decompressors = decompressorsFor(encoding);
  if (decompressors === undefined) return yield* unsupportedEncoding(encoding);
  let bytes = yield* Number(length) <= SMALL_BODY && hasReliableLength(request)
    ? readSmallBody(request, rules)
    : readBytes(request.stream, Number(length) || 0, rules, reservation);
  for (const decompress of decompressors) {
    bytes = yield* decompressBody(bytes, decompress, encoding, rules, reservation);
  }
  return bytes;
});

/** Reads the request's body as JSON. It counts against `limits.inFlight` until the scope closes. */
export const readJsonBody: Effect.Effect<unknown, BodyError, RequestServices> = Effect.gen(
  function* () {
    const { requestSize } = (yield* Config).limits;
    const reservation = yield* scopedReservation;
    const bytes = yield* readAndDecompress({
      maxSize: requestSize,
      tooLarge: () => bodyTooLarge(requestSize),
      cutOff: () => invalidJson("it is empty or was cut off"),
    }, reservation);
    yield* yieldIfLarge(bytes.length);
    const text = yield* Effect.try({
      try: () => new TextDecoder("utf-8", { fatal: true }).decode(bytes),
      catch: () => invalidJson("it is not UTF-8 text"),
    });
    return yield* parseJsonBody(text, (size) => reserveOrWait(reservation, size));
  },
);

/** A small body is refused only when its tenant has very many, so it has no reason to wait. */
const reserveOrWait = (reservation: Reservation, size: number) =>
  size > SMALL_MESSAGE ? growTo(reservation, size) : reserveNow(reservation, size);

/**
 * Node enforces `Content-Length`, and a web `Request` does not. If the host application has already
 * read the body, `arrayBuffer` would wait for ever.
 */
const hasReliableLength = ({ source }: HttpServerRequest.HttpServerRequest) =>
  source instanceof IncomingMessage && source.readable;

/** Parses a request's JSON text, once `reserve` has made room for the result. */
export const parseJsonBody = Effect.fnUntraced(
  function* (
    text: string,
    reserve: (size: number) => Effect.Effect<void, UnavailableError>,
  ): Effect.fn.Return<unknown, BodyError, Config> {
    const { jsonDepth } = (yield* Config).limits;
    const inFlight = yield* InFlight;
    if (textNestsDeeperThan(text, jsonDepth)) return yield* nestedTooDeep(jsonDepth);
    const size = sizeOnceParsed(text);
    if (size > inFlight.limit) return yield* tooLargeOnceParsed(size, inFlight.limit);
    yield* reserve(size);
    yield* yieldIfLarge(size);
    const body = yield* Effect.try({
      try: () => parseJsonOrThrow(text),
      // The parser quotes the body after its first comma, and the body may hold a secret.
      catch: (cause) => invalidJson(describeCause(cause).replace(/, (\.\.\.)?".*/s, "")),
    });
    yield* yieldIfLarge(size);
    return body;
  },
);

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

const readSmallBody = (request: HttpServerRequest.HttpServerRequest, { cutOff }: BodyRules) => {
  const { socket } = request.source as IncomingMessage;
  const before = socket.bytesRead;
  const read = Effect.mapBoth(request.arrayBuffer, {
    onSuccess: (bytes): Uint8Array => Buffer.from(bytes),
    onFailure: cutOff,
  });
  return untilStalled(read, () => socket.bytesRead - before);
};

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
    return Buffer.concat(pieces.splice(0));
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
    return Buffer.concat(pieces.splice(0));
  },
);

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

/** A client that sends its history with each request would otherwise be refused for ever. */
export const HOW_TO_SHORTEN: string =
  "If the input is a long conversation, send its 'mcp_call' items with an " +
  "empty 'output' and its 'image_generation_call' items with an empty 'result', and keep the " +
  "'reasoning' items, from which Sluice restores the results. Or leave out the oldest turns.";

export const tooLarge = (problem: string): RequestError =>
  new RequestError({
    status: 413,
    code: "request_too_large",
    message: `${problem} ${HOW_TO_SHORTEN}`,
  });

const bodyTooLarge = (limit: number) =>
  tooLarge(`The request body is larger than ${formatSize(limit)} (limits.requestSize).`);

const tooLargeOnceParsed = (size: number, limit: number) =>
  tooLarge(
    `The request would take ${formatSize(size)} once parsed, at ${VALUE_SIZE} bytes or ` +
      `more for each JSON value. Sluice holds ${formatSize(limit)} at once (limits.inFlight).`,
  );

const invalidJson = (reason: string) =>
  new RequestError({
    code: "invalid_json",
    message: `The request body is not valid JSON: ${reason}.`,
  });
