import { Either, type Schema } from "effect";
import { decode, type DecodeIssue, formatPath, kindOf, type Path } from "../decode.ts";
import { RequestError } from "../errors.ts";
import { abbreviate, quote } from "../text.ts";

/** Decodes the part of a request at `path`, failing in OpenAI's words and with its codes. */
export const decodeField = <A, I>(
  schema: Schema.Schema<A, I>,
  value: unknown,
  path: Path,
): Either.Either<A, RequestError> =>
  Either.mapLeft(
    decode(schema, value),
    (issue) => toRequestError(issue, abbreviate(formatPath([...path, ...issue.path]))),
  );

const toRequestError = (issue: DecodeIssue, param: string): RequestError => {
  if (issue._tag === "Missing" || issue._tag === "Unknown") {
    const message = `Missing required parameter: '${param}'.`;
    return new RequestError({ code: "missing_required_parameter", param, message });
  }
  const { expected, actual } = issue;
  if (param === "") {
    const message = `The request body must be a JSON object, but it is ${kindOf(actual)}.`;
    return new RequestError({ code: "invalid_type", message });
  }
  const wrongChoice = typeof actual === "string" && expected.includes("'");
  if (issue._tag === "WrongType" && !wrongChoice) {
    const kind = kindOf(actual);
    const message = `Invalid type for '${param}': expected ${expected}, but got ${kind} instead.`;
    return new RequestError({ code: "invalid_type", param, message });
  }
  // Any other string may be a secret, so it is not echoed.
  const got = wrongChoice ? quote(actual) : typeof actual === "number" ? actual : undefined;
  const butGot = got === undefined ? "" : `, but got ${got} instead`;
  const message = `Invalid '${param}': expected ${expected}${butGot}.`;
  return new RequestError({ code: issue.code ?? "invalid_value", param, message });
};
