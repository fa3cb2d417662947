import { runInNewContext } from "node:vm";
import { Validator } from "@cfworker/json-schema";
import { Either } from "effect";
import { isObject, type JsonObject, stringifyJson } from "../json.ts";
import type { ResponseRequest } from "./request.ts";

type TextFormat = NonNullable<NonNullable<ResponseRequest["text"]>["format"]>;

export type JsonFormat = Exclude<TextFormat, { readonly type: "text" }>;

/** The client writes the schema, and one of its patterns could backtrack for ever. */
const MAX_VALIDATION_MILLIS = 200;

export const jsonFormatOf = ({ text }: ResponseRequest): JsonFormat | undefined =>
  text?.format == null || text.format.type === "text" ? undefined : text.format;

/** Whether an answer is known to follow a format. When that cannot be checked, it is not. */
export const followsFormat = (answer: string, format: JsonFormat): boolean =>
  Either.try(() => {
    const value: unknown = JSON.parse(answer);
    return format.type === "json_object" ? isObject(value) : isValid(value, format.schema);
  }).pipe(Either.getOrElse(() => false));

const isValid = (value: unknown, schema: JsonObject): boolean => {
  // The validator writes into its schema, so it gets a copy.
  const copy = JSON.parse(stringifyJson(schema)) as object;
  const validate = () => new Validator(copy, "2020-12").validate(value).valid;
  return runInNewContext("validate()", { validate }, { timeout: MAX_VALIDATION_MILLIS }) === true;
};
