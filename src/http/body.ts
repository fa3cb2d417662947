import { HttpServerRequest } from "@effect/platform";
import { Effect, Option, type Scope, Stream } from "effect";
import { RequestError } from "../domain/errors.ts";
import { textNestsDeeperThan } from "../domain/json.ts";
import { describeCause, formatSize, quote } from "../domain/text.ts";
import { nestedTooDeep } from "../pipeline/prepare/check_request.ts";
import { Config } from "../services/config.ts";

/** Closing a socket on unread data resets it, and the client would never see the refusal. */
const DISCARD_FOR = "2 seconds";

/** Reads the request's body as JSON, within the limits. */
export const readJsonBody: Effect.Effect<
  unknown,
  RequestError,
  HttpServerRequest.HttpServerRequest | Config | Scope.Scope
> = Effect.gen(function* () {
  const request = yield* HttpServerRequest.HttpServerRequest;
  const { requestSize, jsonDepth } = (yield* Config).limits;
  const { "content-length": length, "content-encoding": encoding = "identity" } = request.headers;
  if (Number(length) > requestSize) return yield* tooLarge(requestSize);
  if (encoding !== "identity") {
    const message = `Content-Encoding ${quote(encoding)} is not supported. Send plain JSON.`;
    return yield* new RequestError({ status: 415, code: "unsupported_encoding", message });
  }

  const text = new TextDecoder().decode(yield* readBytes(request.stream, requestSize));
  if (textNestsDeeperThan(text, jsonDepth)) return yield* nestedTooDeep(jsonDepth);
  return yield* Effect.try({
    try: (): unknown => JSON.parse(text),
    // The parser quotes the body after its first comma, and the body may hold a secret.
    catch: (cause) => invalidJson(describeCause(cause).replace(/, (\.\.\.)?".*/s, "")),
  });
});

const readBytes = Effect.fnUntraced(
  function* <E>(body: Stream.Stream<Uint8Array, E>, limit: number) {
    const pull = yield* Stream.toPull(body);
    const next = pull.pipe(
      Effect.map(Option.some),
      Effect.catchIf(Option.isNone, () => Effect.succeedNone),
      Effect.mapError(() => invalidJson("it is empty or was cut off")),
    );
    const pieces: Array<Uint8Array> = [];
    let size = 0;
    for (let chunk = yield* next; Option.isSome(chunk); chunk = yield* next) {
      for (const piece of chunk.value) {
        pieces.push(piece);
        size += piece.length;
      }
      if (size > limit) {
        const discard = Effect.interruptible(Effect.forever(pull));
        yield* Effect.addFinalizer(() => Effect.ignore(Effect.timeout(discard, DISCARD_FOR)));
        return yield* tooLarge(limit);
      }
    }
    return Buffer.concat(pieces);
  },
);

const tooLarge = (limit: number) =>
  new RequestError({
    status: 413,
    code: "request_too_large",
    message: `The request body is larger than ${formatSize(limit)} (limits.requestSize).`,
  });

const invalidJson = (why: string) =>
  new RequestError({
    code: "invalid_json",
    message: `The request body is not valid JSON: ${why}.`,
  });
