// Reads a request's JSON and its query string.
import { HttpServerRequest } from "@effect/platform";
import { Effect, Schema } from "effect";
import { RequestError, type UnavailableError } from "../../domain/errors.ts";
import { parseJsonOrThrow } from "../../domain/json.ts";
import { sizeWithin, VALUE_SIZE } from "../../domain/json_text.ts";
import { decodeField } from "../../domain/responses/decode_field.ts";
import { integerFrom } from "../../domain/responses/fields.ts";
import { describeCause, formatSize } from "../../domain/text.ts";
import { nestedTooDeep } from "../../pipeline/prepare/request.ts";
import { InFlight, scopedReservation } from "../../services/admission/in_flight.ts";
import { Config } from "../../services/config.ts";
import { yieldIfLarge } from "../../services/fibers.ts";
import {
  type BodyError,
  readAndDecompress,
  type RequestServices,
  reserveOrWait,
} from "./request_body.ts";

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
    yield* yieldIfLarge(bytes.length);
    return yield* parseJsonBody(text, (size) => reserveOrWait(reservation, size));
  },
);

/** Parses a request's JSON text, once `reserve` has made room for the result. */
export const parseJsonBody = Effect.fnUntraced(
  function* (
    text: string,
    reserve: (size: number) => Effect.Effect<void, UnavailableError>,
  ): Effect.fn.Return<unknown, BodyError, Config> {
    const { jsonDepth } = (yield* Config).limits;
    const inFlight = yield* InFlight;
    const size = sizeWithin(text, jsonDepth);
    if (size === undefined) return yield* nestedTooDeep(jsonDepth);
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
