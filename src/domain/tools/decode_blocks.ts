import { base64Of, decodeBase64, findBase64Runs } from "../media/base64.ts";
import { sniffImageType } from "../media/image_format.ts";
import { type BlobBlock, type ContentBlock, omitted, type ToolResult } from "./result.ts";

/** A blob once it is decoded. Its type comes from its bytes wherever they tell. */
export interface BytesBlock {
  readonly _tag: "Bytes";
  readonly bytes: Uint8Array;
  readonly mimeType: string;
  readonly image: boolean;
}

export type DecodedBlock = Exclude<ContentBlock, BlobBlock> | BytesBlock;

const SVG = "image/svg+xml";
const UNKNOWN_TYPE = "application/octet-stream";

/** Each file costs a spool entry and, for an image, some milliseconds, however small it is. */
const MAX_FILES = 1000;
const TOO_MANY_FILES = omitted(`the result holds more than ${MAX_FILES} files`);

/** A result's blocks with each payload decoded, and each present once. */
export const decodeBlocks = ({ blocks, structured }: ToolResult): ReadonlyArray<DecodedBlock> => {
  const blobs = new Set(blocks.flatMap((block) => block._tag === "Blob" ? [block.base64] : []));
  const hasText = blocks.some((block) => block._tag === "Text" && block.text !== "");
  // Servers mirror their blocks in structuredContent, so it counts only where there is no text.
  const all: ReadonlyArray<ContentBlock> = hasText || structured === undefined
    ? blocks
    : [...blocks, { _tag: "Text", text: withoutMirrors(structured, blobs) }];

  let files = 0;
  const decode = (blob: BlobBlock) => {
    const decoded = files < MAX_FILES ? decodeBlob(blob) : [TOO_MANY_FILES];
    // Junk is not counted, so it cannot crowd out what follows it.
    if (decoded.some((block) => block._tag === "Bytes")) files++;
    return decoded;
  };
  return all.flatMap((block) => {
    if (block._tag === "Blob") return decode(block);
    return block._tag === "Text"
      ? [block, ...imagesIn(block.text, blobs).flatMap(decode)]
      : [block];
  });
};

const withoutMirrors = (structured: unknown, blobs: ReadonlySet<unknown>): string =>
  JSON.stringify(structured, (_, value: unknown) => blobs.has(value) ? "[attached]" : value);

/** Images that a tool wrote into its text, as a data URL or a JSON field. */
const imagesIn = (text: string, seen: Set<string>): ReadonlyArray<BlobBlock> =>
  findBase64Runs(text).flatMap((run) => {
    const base64 = run.imageType === undefined ? "" : base64Of(text, run);
    if (base64 === "" || seen.has(base64)) return [];
    seen.add(base64);
    return [{ _tag: "Blob", base64, mimeType: "", image: true }];
  });

const decodeBlob = ({ base64, mimeType, image }: BlobBlock): ReadonlyArray<DecodedBlock> => {
  const bytes = decodeBase64(base64);
  if (bytes === undefined || bytes.length === 0) {
    return [omitted(`${image ? "an image" : "a media block"} is not valid base64`)];
  }
  const sniffed = sniffImageType(bytes);
  if (sniffed !== undefined) return [{ _tag: "Bytes", bytes, mimeType: sniffed, image: true }];

  const claimed = /^[\w.+-]{1,64}\/[\w.+-]{1,128}/.exec(mimeType)?.[0].toLowerCase() ??
    UNKNOWN_TYPE;
  const claimsImage = image || claimed.startsWith("image/");
  // Rasterising SVG can take any amount of time, and a model reads it well as it is.
  if (claimed.startsWith("text/") || (claimsImage && looksLikeSvg(bytes))) {
    const text = new TextDecoder().decode(bytes);
    const type = claimed.startsWith("text/") ? claimed : SVG;
    return [{ _tag: "Text", text }, { _tag: "Bytes", bytes, mimeType: type, image: false }];
  }
  return claimsImage
    ? [omitted("an image is in no format that Sluice knows")]
    : [{ _tag: "Bytes", bytes, mimeType: claimed, image: false }];
};

const looksLikeSvg = (bytes: Uint8Array): boolean =>
  /^\s*<(?:[^]*<)?svg[\s/>]/.test(new TextDecoder().decode(bytes.subarray(0, 2048)));
