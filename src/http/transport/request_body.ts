import { IncomingMessage } from "node:http";
import { HttpServerRequest } from "@effect/platform";
import { Effect, Option, type Scope, Stream } from "effect";
import { RequestError, type UnavailableError } from "../../domain/errors.ts";
import { countValues, sizeInMemory, textNestsDeeperThan, VALUE_SIZE } from "../../domain/json.ts";
import { describeCause, formatSize, quote } from "../../domain/text.ts";
import { nestedTooDeep } from "../../pipeline/prepare/mod.ts";
import {
  InFlight,
  overBudget,
  type Reservation,
  scopedReservation,
} from "../../services/admission/in_flight.ts";
import { Config } from "../../services/config.ts";

/** Closing a socket on unread data resets it, and the client would never see the refusal. */
const DISCARD_FOR = "30 seconds";

/** Read in one step, which is much cheaper. That step copies all so far for each piece that comes. */
const SMALL_BODY = 16 * 1024;

type Refusal = RequestError | UnavailableError;

/** Reads the request's body as JSON, within the limits. It is in flight until the scope closes. */
export const readJsonBody: Effect.Effect<
  unknown,
  Refusal,
  HttpServerRequest.HttpServerRequest | Config | Scope.Scope
> = Effect.gen(function* () {
  const request = yield* HttpServerRequest.HttpServerRequest;
  const { requestSize } = (yield* Config).limits;
  const inFlight = yield* InFlight;
  const { "content-length": length, "content-encoding": encoding = "identity" } = request.headers;
  if (Number(length) > requestSize) return yield* tooLarge(requestSize);
  if (encoding !== "identity") {
    const message = `Content-Encoding ${quote(encoding)} is not supported. Send plain JSON.`;
    return yield* new RequestError({ status: 415, code: "unsupported_encoding", message });
  }
  // Only bytes that have come are counted, or a few idle sockets could claim all the room.
  if (Number(length) > inFlight.available()) return yield* overBudget(inFlight);

  const claim = yield* scopedReservation;
  const bytes = Number(length) <= SMALL_BODY && comesAsDeclared(request)
    ? yield* Effect.mapError(request.arrayBuffer, cutOff)
    : yield* readBytes(request.stream, requestSize, claim);
  const text = yield* Effect.try({
    try: () => new TextDecoder("utf-8", { fatal: true }).decode(bytes),
    catch: () => invalidJson("it is not UTF-8 text"),
  });
  return yield* parseBody(text, claim);
});

/** Node holds a body to its length. A web `Request` does not, and a body once read never comes. */
const comesAsDeclared = ({ source }: HttpServerRequest.HttpServerRequest) =>
  source instanceof IncomingMessage && source.readable;

/** Parses a request that has arrived whole, and raises `claim` to what it then takes. */
export const parseBody = Effect.fnUntraced(
  function* (text: string, claim: Reservation): Effect.fn.Return<unknown, Refusal, Config> {
    const { jsonDepth } = (yield* Config).limits;
    const inFlight = yield* InFlight;
    if (textNestsDeeperThan(text, jsonDepth)) return yield* nestedTooDeep(jsonDepth);
    const size = Math.max(sizeInMemory(text), countValues(text) * VALUE_SIZE);
    if (size > inFlight.limit) return yield* neverFits(size, inFlight.limit);
    if (!claim.tryReserve(size)) return yield* overBudget(inFlight);
    return yield* Effect.try({
      try: (): unknown => JSON.parse(text),
      // The parser quotes the body after its first comma, and the body may hold a secret.
      catch: (cause) => invalidJson(describeCause(cause).replace(/, (\.\.\.)?".*/s, "")),
    });
  },
);

const readBytes = Effect.fnUntraced(
  function* <E>(body: Stream.Stream<Uint8Array, E>, limit: number, claim: Reservation) {
    const pull = yield* Stream.toPull(body);
    const next = pull.pipe(
      Effect.map(Option.some),
      Effect.catchIf(Option.isNone, () => Effect.succeedNone),
      Effect.mapError(cutOff),
    );
    const pieces: Array<Uint8Array> = [];
    let size = 0;
    for (let chunk = yield* next; Option.isSome(chunk); chunk = yield* next) {
      for (const piece of chunk.value) {
        pieces.push(piece);
        size += piece.length;
      }
      if (size > limit || !claim.tryReserve(size)) {
        // At once, so that the bodies that are arriving beside this one can finish.
        claim.release();
        pieces.length = 0;
        const discard = Effect.interruptible(Effect.forever(pull));
        yield* Effect.addFinalizer(() => Effect.ignore(Effect.timeout(discard, DISCARD_FOR)));
        return yield* size > limit ? tooLarge(limit) : overBudget(yield* InFlight);
      }
    }
    return Buffer.concat(pieces.splice(0));
  },
);

const neverFits = (size: number, limit: number) =>
  new RequestError({
    status: 413,
    code: "request_too_large",
    message: `The request would take ${formatSize(size)} once parsed, at ${VALUE_SIZE} bytes or ` +
      `more for each JSON value. Sluice holds ${formatSize(limit)} at once (limits.inFlight).`,
  });

const tooLarge = (limit: number) =>
  new RequestError({
    status: 413,
    code: "request_too_large",
    message: `The request body is larger than ${formatSize(limit)} (limits.requestSize).`,
  });

const cutOff = () => invalidJson("it is empty or was cut off");

const invalidJson = (why: string) =>
  new RequestError({
    code: "invalid_json",
    message: `The request body is not valid JSON: ${why}.`,
  });
