// Parses a multipart/form-data body that is already in memory, without copying its files.
import { Multipart } from "@effect/platform";
import { Chunk, Effect, Stream } from "effect";
import { RequestError } from "../../domain/errors.ts";
import { asBuffer } from "../../domain/media/media.ts";

export interface FormFile {
  readonly name: string;
  readonly declaredType: string;
  readonly bytes: Uint8Array;
}

export type FormEntry = readonly [key: string, value: string | FormFile];

const MAX_PARTS = 32;

const FORM_TYPE = /^multipart\/form-data\s*;(?:.*;)?\s*boundary="?([^";]{0,199}[^";\s])/i;

/** The boundary between a form's parts, if this `Content-Type` is that of a form. */
export const boundaryOf = (contentType = ""): string | undefined =>
  FORM_TYPE.exec(contentType)?.[1];

export const parseForm = Effect.fnUntraced(function* (
  body: Uint8Array,
  boundary: string,
): Effect.fn.Return<ReadonlyArray<FormEntry>, RequestError> {
  const end = yield* findEnd(asBuffer(body), boundary);
  // The parser copies its first chunk, so that one has only the first delimiter.
  const first = `--${boundary}`.length;
  const headers = { "content-type": `multipart/form-data; boundary="${boundary}"` };
  return yield* Stream.make(body.subarray(0, first), body.subarray(first, end)).pipe(
    Stream.pipeThroughChannel(Multipart.makeChannel(headers)),
    Stream.runCollect,
    Effect.flatMap(Effect.forEach(toEntry)),
    // By default, a JSON file would be taken for a field.
    Multipart.withFieldMimeTypes([]),
    Effect.mapError(({ reason }) => reason === "Parse" ? BAD_HEADERS : "a field is too long"),
    // The parser throws if a name's percent-encoding is wrong.
    Effect.catchAllDefect(() => Effect.fail(BAD_HEADERS)),
    Effect.mapError(invalidForm),
  );
});

const BAD_HEADERS = "the headers of a part cannot be read";

/**
 * Where the closing delimiter ends. The parser must not be given a form without one, on which it
 * would spin for ever, or one with very many parts, which it reads whatever its limits are.
 */
const findEnd = (body: Buffer, boundary: string): Effect.Effect<number, RequestError> => {
  const delimiter = Buffer.from(`\r\n--${boundary}`);
  for (let end = 0, parts = 0; parts < MAX_PARTS; parts++) {
    const at = body.indexOf(delimiter, end);
    if (at === -1) return formCutOff();
    end = at + delimiter.length;
    if (body.toString("latin1", end, end + 2) === "--") return Effect.succeed(end + 2);
  }
  return invalidForm(`it has more than ${MAX_PARTS} parts`);
};

const toEntry = (part: Multipart.Part): Effect.Effect<FormEntry, Multipart.MultipartError> =>
  Multipart.isField(part)
    ? Effect.succeed([part.key, part.value])
    : Effect.map(Stream.runCollect(part.content), (pieces) => [part.key, {
      // Clients escape a quotation mark in one of these two ways.
      name: part.name.replace(/%22|\\"/g, '"'),
      declaredType: part.contentType,
      bytes: pieces.length === 1 ? Chunk.unsafeHead(pieces) : Buffer.concat([...pieces]),
    }]);

export const formCutOff = (): RequestError => invalidForm("it is empty or was cut off");

export const invalidForm = (reason: string): RequestError =>
  new RequestError({
    code: "invalid_form",
    message: `The request body is not valid multipart/form-data: ${reason}.`,
  });
