// The messages of WebSocket mode: `response.create` from the client, events and errors to it.
import { Either, Schema, Struct } from "effect";
import type { ApiCaller, Caller } from "../../../../domain/caller.ts";
import { type GatewayError, RequestError, toHttpError } from "../../../../domain/errors.ts";
import type { HeaderMap } from "../../../../domain/headers.ts";
import { asObject, type JsonObject, stringifyJson } from "../../../../domain/json.ts";
import { decodeField } from "../../../../domain/responses/decode_field.ts";
import { maybe } from "../../../../domain/responses/fields.ts";
import { quote } from "../../../../domain/text.ts";
import { KEY_HEADER, RETRY_COUNT_HEADER } from "../../../../pipeline/persist/retries/identity.ts";
import { type Lane, StreamId } from "./lanes.ts";

/** A `response.create` message. */
export interface CreateMessage {
  readonly lane: Lane;
  /** False for a warm-up, which is checked and can be continued, but calls no model. */
  readonly generate: boolean;
  /** The body that `POST /v1/responses` would take. */
  readonly body: JsonObject;
  readonly caller: ApiCaller;
}

const Envelope = Schema.Struct({
  type: Schema.String,
  stream_id: maybe(StreamId),
  generate: maybe(Schema.Boolean),
});

export const decodeCreateMessage = (
  message: unknown,
  socketCaller: Required<Caller>,
): Either.Either<CreateMessage, RequestError> =>
  Either.flatMap(decodeField(Envelope, message, []), (envelope) => {
    const { type, stream_id, generate, ...fields } = asObject(message);
    if (envelope.type !== "response.create") return Either.left(unsupportedEvent(envelope.type));
    if (fields.background) return Either.left(NO_BACKGROUND);
    const lane = envelope.stream_id ?? undefined;
    const body = { ...fields, stream: true };
    // These two describe the handshake alone, and would make each message a repeat of the first.
    const shared = Struct.omit(socketCaller.headers, KEY_HEADER, RETRY_COUNT_HEADER);
    const headers = headersFor(body, shared);
    const caller: ApiCaller = { ...socketCaller, headers, client: { api: "websocket" } };
    return Either.right({ lane, generate: generate !== false, body, caller });
  });

const CODEX_METADATA = "x-codex-turn-metadata";

/** A socket's headers are sent only once, so Codex puts this one's new value in each message. */
const headersFor = (body: JsonObject, handshake: HeaderMap): HeaderMap => {
  const metadata = asObject(body.client_metadata)[CODEX_METADATA];
  return typeof metadata === "string" && /^[ -~]*$/.test(metadata)
    ? { ...handshake, [CODEX_METADATA]: metadata }
    : handshake;
};

export const eventMessage = (event: object, lane: Lane): string =>
  stringifyJson(lane === undefined ? event : { ...event, stream_id: lane });

/** An error that HTTP would have answered with a status. */
export const errorMessage = (cause: GatewayError, lane?: Lane): string => {
  const { status, error, retryAfter } = toHttpError(cause);
  const headers = retryAfter === undefined ? undefined : { "retry-after": retryAfter };
  return eventMessage({ type: "error", status, error, headers }, lane);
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
