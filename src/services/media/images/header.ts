import { Effect } from "effect";
import type { SharpConstructor } from "sharp";
import { checkStructure } from "../../../domain/media/image_format.ts";
import { readBmpSize } from "./bmp.ts";
import { sharpJob } from "./codec.ts";
import { ImageRefused } from "./errors.ts";
import { formatDimensions, type Size } from "./geometry.ts";
import { paced } from "./pacing.ts";
import { mimeTypeOf, type Source } from "./source.ts";

const MAX_PIXELS = 64_000_000;
const MAX_UNSTREAMED_MIB = 128;

/** What is known of a source before any pixel is decoded. The size is that of the upright image. */
export interface Header extends Size {
  readonly upright: boolean;
  /** False for an animation, and for a document of several pages. */
  readonly still: boolean;
  /** Whether any decoder can read it: at most 8 bits, not CMYK, and of a regular structure. */
  readonly ordinary: boolean;
  /** For an image that cannot be decoded a few rows at a time, the memory that it takes whole. */
  readonly unstreamedSize: number;
}

/** Learns what can be learnt without decoding, and refuses a source that is not worth a decode. */
export const inspect = Effect.fnUntraced(function* (
  sharp: SharpConstructor,
  source: Source,
): Effect.fn.Return<Header, ImageRefused> {
  const container = yield* paced(() => checkStructure(mimeTypeOf(source.format), source.bytes));
  if (container === "truncated") {
    return yield* new ImageRefused({ reason: `the ${source.format} is truncated` });
  }
  const header = yield* source.format === "BMP" ? bmpHeader(source) : sharpHeader(sharp, source);
  const subject = `the ${source.format} is ${formatDimensions(header)}`;
  if (header.width * header.height > MAX_PIXELS) {
    return yield* new ImageRefused({
      reason: `${subject}, over the limit of ${MAX_PIXELS / 1e6} million pixels`,
    });
  }
  if (header.unstreamedSize > MAX_UNSTREAMED_MIB * 2 ** 20) {
    return yield* new ImageRefused({
      reason: `${subject} and must be decoded whole, which takes over ${MAX_UNSTREAMED_MIB} MiB`,
    });
  }
  return {
    ...header,
    still: header.still && container !== "animated",
    ordinary: header.ordinary && container === "plain",
  };
});

const bmpHeader = ({ bytes }: Source): Effect.Effect<Header, ImageRefused> =>
  Effect.map(readBmpSize(bytes), (size) => ({
    ...size,
    upright: true,
    still: true,
    ordinary: true,
    unstreamedSize: size.width * size.height * 4,
  }));

const sharpHeader = (
  sharp: SharpConstructor,
  { format, bytes }: Source,
): Effect.Effect<Header, ImageRefused> =>
  sharpJob(
    // Past its own pixel limit sharp would throw, and the note could not give the size.
    () => sharp(bytes, { failOn: "error", limitInputPixels: false }).metadata(),
    `the ${format}'s header cannot be read`,
  ).pipe(Effect.map((metadata) => {
    const { width, height } = metadata.autoOrient;
    const sampleSize = metadata.depth === "uchar" ? 1 : 2;
    const multipass = metadata.isProgressive && (format === "JPEG" || format === "PNG");
    return {
      width,
      height,
      upright: (metadata.orientation ?? 1) === 1,
      still: (metadata.pages ?? 1) === 1,
      ordinary: sampleSize === 1 && metadata.space !== "cmyk",
      unstreamedSize: multipass ? width * height * metadata.channels * sampleSize : 0,
    };
  }));
