import { Either } from "effect";
import type { Limits } from "../../domain/config/schema.ts";
import { RequestError } from "../../domain/errors.ts";
import { asArray, asObject, nestsDeeperThan } from "../../domain/json.ts";
import { decodeField } from "../../domain/wire/decode_field.ts";
import { ResponseRequest } from "../../domain/wire/request.ts";
import { tooManyTools } from "../toolset.ts";

/** Fields whose meaning would be lost if they were ignored. */
const UNSUPPORTED = ["background", "prompt"] as const;

export const nestedTooDeep = (limit: number): RequestError =>
  new RequestError({
    code: "json_too_deep",
    message: `The request nests more than ${limit} levels deep (limits.jsonDepth).`,
  });

export const checkRequest = (
  body: unknown,
  limits: Limits,
): Either.Either<ResponseRequest, RequestError> => {
  const { length } = asArray(asObject(body).tools);
  if (length > limits.tools) return Either.left(tooManyTools(length, limits.tools));
  if (nestsDeeperThan(body, limits.jsonDepth)) return Either.left(nestedTooDeep(limits.jsonDepth));
  return Either.flatMap(decodeField(ResponseRequest, body, []), checkSupported);
};

const checkSupported = (request: ResponseRequest): Either.Either<ResponseRequest, RequestError> => {
  if (request.previous_response_id && request.conversation) {
    return Either.left(
      new RequestError({
        code: "mutually_exclusive_parameters",
        param: "conversation",
        message: "Give only one of 'previous_response_id' and 'conversation'.",
      }),
    );
  }
  const param = UNSUPPORTED.find((field) => request[field]);
  return param === undefined ? Either.right(request) : Either.left(
    new RequestError({
      code: "unsupported_parameter",
      param,
      message: `Unsupported parameter: Sluice does not support '${param}'.`,
    }),
  );
};
