// Checks the body of a request.
import { Effect, Either, Schema, Struct } from "effect";
import type { Limits } from "../../domain/config/schema.ts";
import type { InputItem } from "../../domain/conversation/history.ts";
import { eitherFn, type EitherGen } from "../../domain/either.ts";
import { RequestError } from "../../domain/errors.ts";
import { asArray, asObject, nestsDeeperThan } from "../../domain/json.ts";
import { decodeField } from "../../domain/responses/decode_field.ts";
import { ResponseRequest, withRoundedSettings } from "../../domain/responses/request.ts";
import { tooManyTools } from "../../domain/tools/toolset.ts";
import type { PreparedRequest } from "../job.ts";

export const checkRequest = (
  body: unknown,
  limits: Limits,
): Either.Either<ResponseRequest, RequestError> => {
  const { length } = asArray(asObject(body).tools);
  if (length > limits.tools) return Either.left(tooManyTools(length, limits.tools));
  if (nestsDeeperThan(body, limits.jsonDepth)) return Either.left(nestedTooDeep(limits.jsonDepth));
  const decoded = decodeField(ResponseRequest, withRoundedSettings(body), []);
  return Either.flatMap(decoded, checkSupported);
};

const checkSupported = (request: ResponseRequest): Either.Either<ResponseRequest, RequestError> => {
  const refuse = (code: string, param: string, message: string) =>
    Either.left(new RequestError({ code, param, message }));
  if (request.previous_response_id && request.conversation) {
    const message = "Give only one of 'previous_response_id' and 'conversation'.";
    return refuse("mutually_exclusive_parameters", "conversation", message);
  }
  if (request.background && request.store === false) {
    const message = "A background response is stored, so 'store' must be true.";
    return refuse("invalid_value", "store", message);
  }
  // A stored prompt cannot be ignored, since the request would lose its meaning.
  if (!request.prompt) return Either.right(request);
  const message = "Unsupported parameter: Sluice does not support 'prompt'.";
  return refuse("unsupported_parameter", "prompt", message);
};

const ConfigurationUpdate = Schema.Struct(Struct.pick(ResponseRequest.fields, "reasoning", "text"));

/** Each `configuration_update` item overrides the request's settings, until a later one does. */
export const withConfigurationUpdates = eitherFn(function* (
  request: ResponseRequest,
  items: ReadonlyArray<InputItem>,
): EitherGen<ResponseRequest, RequestError> {
  let { reasoning, text } = request;
  for (const { item, position } of items) {
    if (item.type !== "configuration_update") continue;
    const decoded = decodeField(ConfigurationUpdate, item, ["input", position ?? 0]);
    // The client cannot correct an item that it has inherited.
    if (position === undefined && Either.isLeft(decoded)) continue;
    const update = yield* decoded;
    if (update.reasoning?.effort) reasoning = { ...reasoning, effort: update.reasoning.effort };
    if (update.text?.format) text = { ...text, format: update.text.format };
  }
  return { ...request, ...(reasoning && { reasoning }), ...(text && { text }) };
});

export const invalidParam = (param: string, why: string, code = "invalid_value"): RequestError =>
  new RequestError({ code, param, message: `Invalid '${param}': ${why}` });

export const nestedTooDeep = (limit: number): RequestError =>
  new RequestError({
    code: "json_too_deep",
    message: `The request nests more than ${limit} levels deep (limits.jsonDepth).`,
  });

export const requireInput = (prepared: PreparedRequest): Effect.Effect<void, RequestError> =>
  prepared.context.length + prepared.approved.length > 0 ? Effect.void : NO_INPUT;

const NO_INPUT = new RequestError({
  code: "missing_required_parameter",
  param: "input",
  message: "Missing required parameter: 'input'. There is nothing for the model to read.",
});
