// What an image file's bytes show without decoding it: its format, and whether it is intact.
import type { Buffer } from "node:buffer";
import { crc32 } from "node:zlib";
import { SLICE, type Sliced } from "../slices.ts";

const HEAD_LENGTH = 64;

/** Patterns for the first bytes of a file, read as one character to a byte. */
const SIGNATURES: ReadonlyArray<readonly [type: string, signature: RegExp]> = [
  /* eslint-disable no-control-regex -- magic numbers are not text */
  ["image/png", /^\x89PNG\r\n\x1a\n/],
  ["image/jpeg", /^\xff\xd8\xff/],
  ["image/gif", /^GIF8[79]a/],
  ["image/webp", /^RIFF.{4}WEBP/s],
  ["image/tiff", /^(II[*+]\0|MM\0[*+])/],
  // Plain text can start with "BM" too, so the second header must have one of its known sizes.
  ["image/bmp", /^BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0{3}/s],
  // Brands fill four-byte slots. AVIF comes first because it lists the generic HEIF brands too.
  ["image/avif", /^\0{3}.ftyp(.{4})*avi[fs]/s],
  ["image/heic", /^\0{3}.ftyp(.{4})*(hei[cxms]|hev[cx]|m[is]f1)/s],
  /* eslint-enable no-control-regex */
];

/** The MIME type of a raster image, judged from its first 64 bytes alone. */
export function sniffImageType(bytes: Uint8Array): string | undefined {
  const head = String.fromCharCode(...bytes.subarray(0, HEAD_LENGTH));
  return SIGNATURES.find(([, signature]) => signature.test(head))?.[0];
}

/** An `irregular` file may decode here and still be refused by a provider's decoder. */
type FileStructure = "plain" | "animated" | "irregular" | "truncated";

/** Walks a file to its end without decoding it. It checks only the formats that models are sent. */
export function* checkStructure(mimeType: string, bytes: Buffer): Sliced<FileStructure> {
  if (mimeType === "image/png") return yield* walkPng(bytes);
  if (mimeType === "image/jpeg") return yield* walkJpeg(bytes);
  return mimeType === "image/webp" ? walkWebp(bytes) : "plain";
}

/** After the signature, each chunk is a length, a type, its data and a CRC of the last two. */
function* walkPng(bytes: Buffer): Sliced<FileStructure> {
  let found: FileStructure = "plain";
  let pauseAt = SLICE;
  for (let at = 8; at + 12 <= bytes.length;) {
    const crcAt = at + 8 + bytes.readUInt32BE(at);
    if (crcAt + 4 > bytes.length) break;

    let crc = 0;
    for (let from = at + 4; from < crcAt; from += SLICE) {
      crc = crc32(bytes.subarray(from, Math.min(from + SLICE, crcAt)), crc);
      if (from >= pauseAt) {
        pauseAt = from + SLICE;
        yield;
      }
    }
    if (found === "plain" && crc !== bytes.readUInt32BE(crcAt)) found = "irregular";

    const type = bytes.toString("latin1", at + 4, at + 8);
    if (type === "acTL") found = "animated";
    if (type === "IEND") return found;
    at = crcAt + 4;
  }
  return "truncated";
}

const END_OF_IMAGE = 0xd9;

/** The frame types that few decoders read: lossless, hierarchical and arithmetic-coded. */
const RARE_FRAMES = [0xc3, 0xc5, 0xc6, 0xc7, 0xc9, 0xca, 0xcb, 0xcd, 0xce, 0xcf];

/** False for an escaped 0xff, a fill byte, and the markers that stand alone. */
const opensSegment = (marker: number): boolean =>
  marker >= 0xc0 && marker < 0xff && (marker < 0xd0 || marker > END_OF_IMAGE);

/** Skips each segment whole, since an embedded thumbnail has an end marker of its own. */
function* walkJpeg(bytes: Buffer): Sliced<FileStructure> {
  let found: FileStructure = "plain";
  let pauseAt = SLICE;
  for (let at = bytes.indexOf(0xff, 2); at !== -1; at = bytes.indexOf(0xff, at + 1)) {
    const marker = bytes[at + 1];
    if (marker === END_OF_IMAGE) return found;
    if (marker === undefined || at + 4 > bytes.length) break;
    if (RARE_FRAMES.includes(marker)) found = "irregular";
    if (opensSegment(marker)) at += 1 + bytes.readUInt16BE(at + 2);
    if (at >= pauseAt) {
      pauseAt = at + SLICE;
      yield;
    }
  }
  return "truncated";
}

const WEBP_ANIMATION_FLAG = 0x02;

function walkWebp(bytes: Buffer): FileStructure {
  if (8 + bytes.readUInt32LE(4) > bytes.length) return "truncated";
  const flags = bytes.toString("latin1", 12, 16) === "VP8X" ? bytes[20] ?? 0 : 0;
  return flags & WEBP_ANIMATION_FLAG ? "animated" : "plain";
}
