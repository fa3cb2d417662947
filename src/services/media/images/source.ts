import { Buffer } from "node:buffer";
import { Either } from "effect";
import { sniffImageType } from "../../../domain/media/image_format.ts";
import { asBuffer } from "../../../domain/media/media.ts";

const FORMATS = ["PNG", "JPEG", "WebP", "GIF", "TIFF", "AVIF", "BMP"] as const;

/** A format that can be decoded, spelt as notes spell it. */
export type Format = typeof FORMATS[number];

/** Bytes whose magic number has been checked. Nothing else reaches a decoder, least of all SVG. */
export interface Source {
  readonly format: Format;
  readonly bytes: Buffer;
}

export const mimeTypeOf = (format: Format): string => `image/${format.toLowerCase()}`;

/** Recognises a source by its bytes, or says why it is not one. */
export function identify(bytes: Uint8Array): Either.Either<Source, string> {
  if (bytes.length === 0) return Either.left("the image is empty");
  const type = sniffImageType(bytes);
  if (type === "image/heic") return Either.left("HEIC cannot be decoded; use PNG or JPEG");
  const format = FORMATS.find((format) => mimeTypeOf(format) === type);
  return format === undefined
    ? Either.left("the data is not in a supported image format")
    : Either.right({ format, bytes: asBuffer(bytes) });
}
