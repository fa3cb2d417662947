// What travels on the socket.
import { Either, Schema } from "effect";
import { type GatewayError, RequestError, toHttpError } from "../../../../domain/errors.ts";
import type { HeaderMap } from "../../../../domain/headers.ts";
import { asObject, type JsonObject } from "../../../../domain/json.ts";
import { decodeField } from "../../../../domain/responses/decode_field.ts";
import { maybe } from "../../../../domain/responses/fields.ts";
import { formatSize, quote } from "../../../../domain/text.ts";

/** A `stream_id`. Messages without one share a lane. */
export type Lane = string | undefined;

/** A `response.create` message. */
export interface Create {
  readonly lane: Lane;
  /** False for a warm-up, which is checked and can be continued, but calls no model. */
  readonly generate: boolean;
  /** As `POST /v1/responses` takes it. */
  readonly body: JsonObject;
}

const StreamId = Schema.String.pipe(
  Schema.length({ min: 1, max: 256 }, { description: "a text of 1 to 256 characters" }),
);

const Envelope = Schema.Struct({
  type: Schema.String,
  stream_id: maybe(StreamId),
  generate: maybe(Schema.Boolean),
});

/** The lane to answer a message on, whatever else is wrong with it. */
export const laneOf = (message: unknown): Lane => {
  const { stream_id } = asObject(message);
  return Schema.is(StreamId)(stream_id) ? stream_id : undefined;
};

export const readCreate = (message: unknown): Either.Either<Create, RequestError> =>
  Either.flatMap(decodeField(Envelope, message, []), (envelope) => {
    const { type, stream_id, generate, ...body } = asObject(message);
    if (envelope.type !== "response.create") return Either.left(unsupportedEvent(envelope.type));
    if (body.background) return Either.left(NO_BACKGROUND);
    const lane = envelope.stream_id ?? undefined;
    return Either.right({ lane, generate: generate !== false, body: { ...body, stream: true } });
  });

const TURN_HEADER = "x-codex-turn-metadata";

/** The handshake's headers outlast a turn, so Codex repeats this one in each message. */
export const headersFor = ({ body }: Create, handshake: HeaderMap): HeaderMap => {
  const turn = asObject(body.client_metadata)[TURN_HEADER];
  return typeof turn === "string" && /^[ -~]*$/.test(turn)
    ? { ...handshake, [TURN_HEADER]: turn }
    : handshake;
};

export const eventFrame = (event: object, lane: Lane): string =>
  JSON.stringify(lane === undefined ? event : { ...event, stream_id: lane });

/** What HTTP would have answered with a status. */
export const errorFrame = (cause: GatewayError, lane?: Lane): string => {
  const { status, error, retryAfter } = toHttpError(cause);
  const headers = retryAfter === undefined ? undefined : { "retry-after": retryAfter };
  return eventFrame({ type: "error", status, error, headers }, lane);
};

const unsupportedEvent = (type: string) =>
  new RequestError({
    code: "unsupported_event",
    param: "type",
    message: `Sluice does not support the event ${quote(type)}. Send 'response.create'.`,
  });

const NO_BACKGROUND = new RequestError({
  code: "unsupported_parameter",
  param: "background",
  message: "A WebSocket does not take 'background'. Use POST /v1/responses.",
});

export const NOT_TEXT = new RequestError({
  code: "invalid_json",
  message: "The message is binary. Send JSON in a text message.",
});

export const messageTooLarge = (limit: number): RequestError =>
  new RequestError({
    status: 413,
    code: "request_too_large",
    message: `The message is larger than ${formatSize(limit)} (limits.requestSize).`,
  });
