// Tells the playground whether a model can use a file, with the readers that a request would use.
import { Effect, Option, Schema } from "effect";
import { isSentWhole } from "../../domain/documents/parts.ts";
import { RequestError } from "../../domain/errors.ts";
import { formatSize, quote } from "../../domain/text.ts";
import { Config } from "../../services/config.ts";
import { DocumentReader } from "../../services/media/documents/document_reader.ts";
import { importSharp } from "../../services/media/images/codec.ts";
import { identify, mimeTypeOf, readHeader } from "../../services/media/images/source.ts";
import { Upstream } from "../../services/upstream/upstream.ts";
import { authenticate } from "../transport/auth.ts";
import { readQuery } from "../transport/request.ts";
import { readBody } from "../transport/request_body.ts";
import type { AttachmentLimits, FileCheck } from "./contract/attachments.ts";

export const getAttachmentLimits = Effect.zipWith(
  authenticate,
  Config,
  (_, { limits: { fileSize, requestSize } }): AttachmentLimits => ({ fileSize, requestSize }),
);

const FileQuery = Schema.Struct({ model: Schema.String });

const unusable = (reason: string): FileCheck => ({ kind: "unusable", reason });

const readFile = (maxSize: number) =>
  readBody({
    maxSize,
    tooLarge: () =>
      new RequestError({
        status: 413,
        code: "file_too_large",
        message: `The file is larger than ${formatSize(maxSize)} (limits.fileSize).`,
      }),
    cutOff: () => new RequestError({ code: "invalid_value", message: "The file was cut off." }),
  });

const checkImage = (bytes: Uint8Array): Effect.Effect<FileCheck> =>
  Effect.gen(function* () {
    const source = yield* identify(bytes);
    yield* readHeader(yield* importSharp, source);
    return { kind: "image", mimeType: mimeTypeOf(source.format) } satisfies FileCheck;
  }).pipe(Effect.catchAll(({ reason }) => Effect.succeed(unusable(reason))));

/** The request's body is the file. Nothing is stored. */
export const checkAttachment = Effect.gen(function* () {
  const { tenant } = yield* authenticate;
  const { model } = yield* readQuery(FileQuery);
  const { limits } = yield* Config;
  const bytes = yield* readFile(limits.fileSize);
  // A file may be attached before a model has been chosen.
  const route = Option.getOrUndefined(yield* Effect.option((yield* Upstream).route(model, tenant)));
  const document = yield* (yield* DocumentReader).read(bytes, limits);
  switch (document._tag) {
    case "Text":
      return { kind: "document" } satisfies FileCheck;
    case "Pdf":
      return { kind: "document", mimeType: "application/pdf" } satisfies FileCheck;
    case "Image":
      return route?.images.maxCount === 0
        ? unusable(`the model ${quote(model)} takes no images`)
        : yield* checkImage(bytes);
    case "Other":
      return isSentWhole({ document, size: bytes.length }, route?.files)
        ? { kind: "document" } satisfies FileCheck
        : unusable("Sluice reads only images, PDFs and text. Save it as one of those");
    case "Unreadable":
      return unusable(document.reason);
  }
});
