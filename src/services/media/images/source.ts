// What can be learnt about a source image without decoding it: its format and its header.
import { Effect } from "effect";
import type { SharpConstructor } from "sharp";
import { checkStructure, sniffImageType } from "../../../domain/media/image_format.ts";
import { asBuffer } from "../../../domain/media/media.ts";
import { runCooperatively } from "../../fibers.ts";
import { readBmpSize } from "./bmp.ts";
import { type ImageRefused, refuse, sharpJob } from "./codec.ts";
import { formatDimensions, type Size } from "./geometry.ts";

const FORMATS = ["PNG", "JPEG", "WebP", "GIF", "TIFF", "AVIF", "BMP"] as const;
const MAX_PIXELS = 64_000_000;
const MAX_FULL_DECODE_MIB = 128;

/** A format that can be decoded, spelt as it appears in notes to the model. */
export type Format = typeof FORMATS[number];

/** Bytes whose magic number has been checked. Only these reach a decoder, which keeps SVG out. */
export interface Source {
  readonly format: Format;
  readonly bytes: Buffer;
}

/** The width and height are those of the image after its EXIF orientation is applied. */
export interface Header extends Size {
  readonly isUpright: boolean;
  /** False for an animation, and for a document of several pages. */
  readonly isSingleFrame: boolean;
  /** Whether every decoder can read it: at most 8 bits, not CMYK, and with a regular structure. */
  readonly isPortable: boolean;
  /** The bytes needed to decode it in one piece, or 0 if it can be decoded a few rows at a time. */
  readonly fullDecodeSize: number;
}

export const mimeTypeOf = (format: Format): string => `image/${format.toLowerCase()}`;

/** Recognises an image by its bytes, or says why it cannot be decoded. */
export function identify(bytes: Uint8Array): Effect.Effect<Source, ImageRefused> {
  if (bytes.length === 0) return refuse("the image is empty");
  const type = sniffImageType(bytes);
  if (type === "image/heic") return refuse("HEIC cannot be decoded; use PNG or JPEG");
  const format = FORMATS.find((format) => mimeTypeOf(format) === type);
  return format === undefined
    ? refuse("the data is not in a supported image format")
    : Effect.succeed({ format, bytes: asBuffer(bytes) });
}

/** Reads an image's header, and refuses an image that is truncated or too large to decode. */
export const readHeader = Effect.fnUntraced(function* (
  sharp: SharpConstructor,
  source: Source,
): Effect.fn.Return<Header, ImageRefused> {
  const { format, bytes } = source;
  const structure = yield* runCooperatively(() => checkStructure(mimeTypeOf(format), bytes));
  if (structure === "truncated") return yield* refuse(`the ${format} is truncated`);
  const header = yield* format === "BMP" ? bmpHeader(source) : sharpHeader(sharp, source);
  const subject = `the ${format} is ${formatDimensions(header)}`;
  if (header.width * header.height > MAX_PIXELS) {
    return yield* refuse(`${subject}, over the limit of ${MAX_PIXELS / 1e6} million pixels`);
  }
  if (header.fullDecodeSize > MAX_FULL_DECODE_MIB * 2 ** 20) {
    return yield* refuse(
      `${subject} and must be decoded whole, which takes over ${MAX_FULL_DECODE_MIB} MiB`,
    );
  }
  return {
    ...header,
    isSingleFrame: header.isSingleFrame && structure !== "animated",
    isPortable: header.isPortable && structure === "plain",
  };
});

const bmpHeader = ({ bytes }: Source): Effect.Effect<Header, ImageRefused> =>
  Effect.map(readBmpSize(bytes), (size) => ({
    ...size,
    isUpright: true,
    isSingleFrame: true,
    isPortable: true,
    fullDecodeSize: size.width * size.height * 4,
  }));

const sharpHeader = Effect.fnUntraced(function* (sharp: SharpConstructor, source: Source) {
  const { format, bytes } = source;
  const metadata = yield* sharpJob(
    // sharp would throw past its own pixel limit, and the note could not then give the size.
    () => sharp(bytes, { failOn: "error", limitInputPixels: false }).metadata(),
    `the ${format}'s header cannot be read`,
  );
  const { width, height } = metadata.autoOrient;
  const sampleSize = metadata.depth === "uchar" ? 1 : 2;
  const isInterlaced = metadata.isProgressive && (format === "JPEG" || format === "PNG");
  return {
    width,
    height,
    isUpright: (metadata.orientation ?? 1) === 1,
    isSingleFrame: (metadata.pages ?? 1) === 1,
    isPortable: sampleSize === 1 && metadata.space !== "cmyk",
    fullDecodeSize: isInterlaced ? width * height * metadata.channels * sampleSize : 0,
  };
});
