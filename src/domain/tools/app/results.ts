// Turns what an application's tool gives, or fails with, into the result that the model reads.
import { Cause, Effect, Either, ParseResult } from "effect";
import { formatPath } from "../../decode.ts";
import { asObject, asString } from "../../json.ts";
import { toBase64 } from "../../media/media.ts";
import {
  type ContentBlock,
  protocolFailure,
  reportedFailure,
  RpcCode,
  textResult,
  type ToolResult,
} from "../result.ts";

export interface ResultFile {
  readonly bytes: Uint8Array;
  readonly mimeType: string;
  readonly name?: string;
}

/** A class, so that no data which a tool returns can pass for it. */
export class ContentParts {
  readonly parts: ReadonlyArray<string | ResultFile>;

  constructor(parts: ReadonlyArray<string | ResultFile>) {
    this.parts = parts;
  }
}

const UNWRITABLE = protocolFailure(
  RpcCode.internal,
  "The tool ran, but its result could not be written as JSON.",
);

export const fromSuccess = (value: unknown): Effect.Effect<ToolResult> =>
  Effect.catchAll(
    Effect.try(() => resultOf(value)),
    ({ error }) =>
      Effect.logError("A tool's result could not be written as JSON.", Cause.die(error)).pipe(
        Effect.as(UNWRITABLE),
      ),
  );

const resultOf = (value: unknown): ToolResult => {
  if (value === undefined) return { blocks: [] };
  if (value instanceof ContentParts) return { blocks: value.parts.map(toBlock) };
  return textResult(typeof value === "string" ? value : toJson(value));
};

const toBlock = (part: string | ResultFile): ContentBlock => {
  if (typeof part === "string") return { _tag: "Text", text: part };
  const { bytes, mimeType, name } = part;
  const base64 = toBase64(bytes);
  return { _tag: "Blob", base64, mimeType, image: mimeType.startsWith("image/"), name };
};

/** JSON would have these as `{}`, which the model would believe, or as a number for each byte. */
const NO_JSON_FORM =
  /^(Map|Set|Promise|Error|Blob|File|ArrayBuffer|Uint8Array|.*Generator|.*Iterator)$/;

const toJson = (whole: unknown): string => {
  function check(this: Record<string, unknown>, key: string, value: unknown) {
    // A Buffer has a `toJSON`, and so has a tagged error, which is then data like any other.
    const given = ArrayBuffer.isView(this[key]) ? this[key] : value;
    const type = Object.prototype.toString.call(given).slice("[object ".length, -1);
    if (NO_JSON_FORM.test(type)) throw new TypeError(`JSON has no form for the type ${type}.`);
    return typeof value === "bigint" ? String(value) : value;
  }
  const json: unknown = JSON.stringify(whole, check);
  if (typeof json === "string") return json;
  throw new TypeError(`JSON has no form for the type ${typeof whole}.`);
};

/** A defect outranks a failure that came with it, or it would never be logged. */
export const fromCause = (cause: Cause.Cause<unknown>): Effect.Effect<ToolResult> =>
  Either.match(Cause.failureOrCause(Cause.isDie(cause) ? Cause.stripFailures(cause) : cause), {
    // `Effect.validateAll` fails with a list.
    onLeft: (error) => Effect.succeed(reportedFailure([error].flat().map(describe).join("\n"))),
    onRight: Effect.failCause,
  });

/** Shows an error's tag with its message, or else with its fields. */
const describe = (error: unknown): string =>
  typeof error === "string"
    ? error
    : [tagOf(error), messageOf(error) || fieldsOf(error)].filter(Boolean).join(": ");

const tagOf = (error: unknown): string => asString(asObject(error)._tag);

/** A `Schema.TaggedError` with no message of its own prints all of its fields, even `cause`. */
const messageOf = (error: unknown): string => {
  const message = asString(asObject(error).message);
  return tagOf(error) !== "" && /^\{.*\}$/s.test(message) ? "" : message;
};

const HIDDEN_FIELDS = new Set(["_tag", "cause", "stack"]);

const fieldsOf = (error: unknown): string => {
  // An error within may have a `toJSON` that gives away its request's headers, as Axios's has.
  function replace(this: Record<string, unknown>, key: string, value: unknown) {
    if (HIDDEN_FIELDS.has(key)) return undefined;
    const original = this[key];
    if (original instanceof Error && original !== error) {
      return messageOf(original) || tagOf(original);
    }
    return typeof value === "bigint" ? String(value) : value;
  }
  const json = Either.getOrUndefined(Either.try(() => JSON.stringify(error, replace)));
  return json === undefined || json === "{}" ? "" : json;
};

export const fromInvalidArguments = (error: ParseResult.ParseError): Effect.Effect<ToolResult> =>
  Effect.map(ParseResult.ArrayFormatter.formatError(error), (issues) => {
    const lines = issues.map(({ path, message }) =>
      path.length === 0 ? message : `${formatPath(path)}: ${message}`
    );
    const message = ["The arguments are not valid, so the tool did not run.", ...lines].join("\n");
    return protocolFailure(RpcCode.invalidArguments, message);
  });
