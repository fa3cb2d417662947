// Reads the form that uploads a file, and decides the file's name, type and lifetime.
import { HttpServerRequest } from "@effect/platform";
import { Clock, Effect, Schema } from "effect";
import mime from "mime/lite";
import type { Media } from "../../../domain/conversation/history.ts";
import { newFileId, type Upload } from "../../../domain/documents/uploads.ts";
import { RequestError, type UnavailableError } from "../../../domain/errors.ts";
import { sniffImageType } from "../../../domain/media/image_format.ts";
import { asBuffer } from "../../../domain/media/media.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { formatSize, headBytes, tailBytes } from "../../../domain/text.ts";
import { PDF_TYPE, UNKNOWN_TYPE } from "../../../domain/tools/decode_blocks.ts";
import { InFlight } from "../../../services/admission/in_flight.ts";
import { Config } from "../../../services/config.ts";
import {
  boundaryOf,
  formCutOff,
  type FormEntry,
  type FormFile,
  invalidForm,
  parseForm,
} from "../../transport/multipart.ts";
import { integerText } from "../../transport/request.ts";
import { readBody, type RequestServices } from "../../transport/request_body.ts";

/** What a form may hold beside its file: the other fields, and each part's headers. */
const FORM_OVERHEAD = 16 * 1024;

const HOUR = 3600;
const MONTH = 30 * 24 * HOUR;

const Fields = Schema.Struct({
  purpose: Schema.Literal("assistants", "batch", "fine-tune", "vision", "user_data", "evals"),
  expires_after: Schema.optional(Schema.Struct({
    anchor: Schema.Literal("created_at"),
    seconds: integerText(HOUR, MONTH),
  })),
});

/** Reads a new file from the request. It counts against `limits.inFlight` until the scope closes. */
export const readUpload: Effect.Effect<
  { readonly upload: Upload; readonly content: Media },
  RequestError | UnavailableError,
  RequestServices
> = Effect.gen(function* () {
  const { headers } = yield* HttpServerRequest.HttpServerRequest;
  const boundary = boundaryOf(headers["content-type"]);
  if (boundary === undefined) {
    return yield* invalidForm("its Content-Type must be that type, with a boundary");
  }
  const { maxSize, tooLarge } = yield* sizeLimit;
  const body = yield* readBody({ maxSize: maxSize + FORM_OVERHEAD, tooLarge, cutOff: formCutOff });
  const form = yield* parseForm(body, boundary);
  const file = yield* fileIn(form);
  if (file.bytes.length > maxSize) return yield* tooLarge();
  const { purpose, expires_after } = yield* decodeField(Fields, fieldsIn(form), []);

  const createdAt = yield* Clock.currentTimeMillis;
  // OpenAI keeps the input of a batch for a month by default, and any other file for ever.
  const seconds = expires_after?.seconds ?? (purpose === "batch" ? MONTH : undefined);
  const upload = {
    id: newFileId(createdAt),
    filename: cleanName(file.name),
    purpose,
    size: file.bytes.length,
    createdAt,
    ...(seconds !== undefined && { expiresAt: createdAt + seconds * 1000 }),
  };
  return { upload, content: { mimeType: typeOf(file), bytes: file.bytes } };
});

/** A file that can never fit in memory must not be told to try again. */
const sizeLimit = Effect.zipWith(Config, InFlight, ({ limits: { fileSize } }, inFlight) => {
  const maxSize = Math.min(fileSize, inFlight.limit);
  const name = maxSize === fileSize ? "limits.fileSize" : "limits.inFlight";
  const message = `The file is larger than ${formatSize(maxSize)} (${name}).`;
  const tooLarge = () =>
    new RequestError({ status: 413, code: "file_too_large", param: "file", message });
  return { maxSize, tooLarge };
});

const fileIn = (form: ReadonlyArray<FormEntry>): Effect.Effect<FormFile, RequestError> => {
  const [file, ...others] = form.flatMap(([key, value]) => key === "file" ? [value] : []);
  if (typeof file === "object" && others.length === 0) return Effect.succeed(file);
  const [code, message] = file === undefined
    ? ["missing_required_parameter", "Missing required parameter: 'file'."]
    : ["invalid_value", "Invalid 'file': expected one file, with a filename."];
  return new RequestError({ code, param: "file", message });
};

/** The SDKs send an object's members as `expires_after[seconds]`. */
const fieldsIn = (form: ReadonlyArray<FormEntry>) => {
  const values = new Map(form);
  const defined = (...entries: ReadonlyArray<readonly [string, unknown]>) =>
    Object.fromEntries(entries.filter(([, value]) => value !== undefined));
  const member = (name: string) => [name, values.get(`expires_after[${name}]`)] as const;
  const expiry = defined(member("anchor"), member("seconds"));
  return defined(
    ["purpose", values.get("purpose")],
    // In any other form it is refused, so that a file is not kept longer than its owner meant.
    ["expires_after", Object.keys(expiry).length > 0 ? expiry : values.get("expires_after")],
  );
};

const MAX_NAME_BYTES = 1024;
const KEPT_ENDING_BYTES = 32;

/** A name on one line, with no NUL, which PostgreSQL refuses. A long one keeps its extension. */
const cleanName = (given: string): string => {
  const name = given.replace(/[\p{Cc}\p{Zl}\p{Zp}]/gu, " ").trim() || "upload";
  if (Buffer.byteLength(name) <= MAX_NAME_BYTES) return name;
  const ending = `…${tailBytes(name, KEPT_ENDING_BYTES)}`;
  return headBytes(name, MAX_NAME_BYTES - Buffer.byteLength(ending)) + ending;
};

/** The type ends up in headers and data URLs. Those with `x-sluice` have a meaning in the store. */
const PLAIN_TYPE = /^[\w.+-]{1,64}\/(?!x-sluice)[\w.+-]{1,128}$/;

/** The declared type comes last, since the SDKs declare most files to be `application/octet-stream`. */
const typeOf = ({ name, declaredType, bytes }: FormFile): string => {
  if (asBuffer(bytes).toString("latin1", 0, 5) === "%PDF-") return PDF_TYPE;
  return sniffImageType(bytes) ?? (name.includes(".") ? mime.getType(name) : null) ??
    (PLAIN_TYPE.test(declaredType) ? declaredType : UNKNOWN_TYPE);
};
