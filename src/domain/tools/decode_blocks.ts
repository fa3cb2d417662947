// Decodes the files in a tool's result, and finds out from their bytes what they are.
import { stringifyJson } from "../json.ts";
import { base64Of, decodeBase64, findBase64Runs } from "../media/base64.ts";
import { sniffImageType } from "../media/image_format.ts";
import { type BlobBlock, omitted, type PlainBlock, type ToolResult } from "./result.ts";

/** A blob once it is decoded. Its type is detected from its bytes where possible. */
export interface BytesBlock {
  readonly _tag: "Bytes";
  readonly bytes: Uint8Array;
  readonly mimeType: string;
  readonly image: boolean;
  readonly name?: string;
}

export type DecodedBlock = PlainBlock | BytesBlock;

export const PDF_TYPE = "application/pdf";
const SVG_TYPE = "image/svg+xml";
export const UNKNOWN_TYPE = "application/octet-stream";

/** Each file costs a spool entry and, for an image, some milliseconds, however small it is. */
const MAX_FILES = 1000;
const TOO_MANY_FILES = omitted(`the result holds more than ${MAX_FILES} files`);

/** Decodes a result's blobs, and the images in its text. An image in both is decoded once. */
export const decodeBlocks = ({ blocks, structured }: ToolResult): ReadonlyArray<DecodedBlock> => {
  const blobs = new Set(blocks.flatMap((block) => block._tag === "Blob" ? [block.base64] : []));
  const hasText = blocks.some((block) => block._tag === "Text" && block.text !== "");
  // Beside text, `withStructuredText` has already added what the text does not hold.
  const all: typeof blocks = hasText || structured === undefined
    ? blocks
    : [...blocks, { _tag: "Text", text: stringifyWithoutBlobs(structured, blobs) }];

  let files = 0;
  const decode = (blob: BlobBlock) => {
    const decoded = files < MAX_FILES ? decodeBlob(blob) : [TOO_MANY_FILES];
    // Junk is not counted, so it cannot crowd out what follows it.
    if (decoded.some((block) => block._tag === "Bytes")) files++;
    return decoded;
  };
  return all.flatMap((block) => {
    if (block._tag === "Blob") return decode(block);
    const images = block._tag === "Text" ? imagesIn(block.text, blobs) : [];
    return [block, ...images.flatMap(decode)];
  });
};

const stringifyWithoutBlobs = (structured: unknown, blobs: ReadonlySet<unknown>): string =>
  stringifyJson(structured, { replace: (_, value) => blobs.has(value) ? "[attached]" : value });

/** Images that a tool wrote into its text, as a data URL or a JSON field. */
const imagesIn = (text: string, seen: Set<string>): ReadonlyArray<BlobBlock> =>
  findBase64Runs(text).flatMap((run) => {
    const base64 = run.imageType === undefined ? "" : base64Of(text, run);
    if (base64 === "" || seen.has(base64)) return [];
    seen.add(base64);
    return [{ _tag: "Blob", base64, mimeType: "", image: true }];
  });

const decodeBlob = ({ base64, mimeType, image, name }: BlobBlock): ReadonlyArray<DecodedBlock> => {
  const bytes = decodeBase64(base64);
  if (bytes === undefined || bytes.length === 0) {
    return [omitted(`${image ? "an image" : "a media block"} is not valid base64`)];
  }
  const sniffed = sniffImageType(bytes);
  if (sniffed !== undefined) return [{ _tag: "Bytes", bytes, mimeType: sniffed, image: true }];

  const declaredType = /^[\w.+-]{1,64}\/[\w.+-]{1,128}/.exec(mimeType)?.[0].toLowerCase() ??
    UNKNOWN_TYPE;
  const isDeclaredImage = image || declaredType.startsWith("image/");
  const file = { _tag: "Bytes", bytes, image: false, name } as const;
  const start = new TextDecoder().decode(bytes.subarray(0, 2048));
  if (start.startsWith("%PDF-")) return [{ ...file, mimeType: PDF_TYPE }];
  if (!isDeclaredImage || declaredType.startsWith("text/")) {
    return [{ ...file, mimeType: declaredType }];
  }
  // Rasterising SVG can take any amount of time, and a model reads it well as text.
  return /^\s*<(?:[^]*<)?svg[\s/>]/.test(start)
    ? [{ ...file, mimeType: SVG_TYPE }]
    : [omitted("an image is in no format that Sluice knows")];
};
