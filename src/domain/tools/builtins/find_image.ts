import { imageMeta } from "image-meta";
import { asString, isObject } from "../../json.ts";
import { decodeBase64 } from "../../media/base64.ts";
import { base64Of, findBase64Runs } from "../../media/base64_runs.ts";
import { asBuffer } from "../../media/bytes.ts";
import { checkStructure } from "../../media/image_format.ts";
import { sniffImageType } from "../../media/image_type.ts";
import { runSliced } from "../../media/sliced.ts";
import { unwrap } from "../payloads.ts";

export interface FoundImage {
  /** Canonical, and with nothing around it. */
  readonly base64: string;
  /** Such as "png", by the bytes. */
  readonly format: string;
  /** Such as "1024x1024", by the bytes. */
  readonly size?: string;
}

const SEARCH_DEPTH = 16;

/** The formats that image models make. The others' headers are not worth trusting a parser with. */
const MEASURED = ["png", "jpeg", "webp", "gif"];

const GIF_TRAILER = 0x3b;

/** The first whole image anywhere in these values. */
export const findImage = (
  values: ReadonlyArray<unknown>,
  depth = SEARCH_DEPTH,
): FoundImage | undefined => {
  if (depth === 0) return undefined;
  for (const value of values) {
    const found = typeof value === "string"
      ? imageInString(value, depth)
      : findImage(children(value), depth - 1);
    if (found) return found;
  }
  return undefined;
};

const children = (value: unknown): ReadonlyArray<unknown> => {
  if (Array.isArray(value)) return value;
  // A relayed stream holds its previews too.
  const isPreview = isObject(value) &&
    /partial|progress/.test(asString(value.type ?? value.method));
  return isObject(value) && !isPreview ? Object.values(value) : [];
};

const imageInString = (text: string, depth: number): FoundImage | undefined => {
  const inner = unwrap(text, 1);
  if (inner[0] !== text) return findImage(inner, depth - 1);
  // Prose after a payload could pass for more base64, so a string with spaces is searched instead.
  const whole = /\S \S/.test(text) ? undefined : toImage(text);
  if (whole) return whole;
  for (const run of findBase64Runs(text)) {
    const image = run.imageType === undefined ? undefined : toImage(base64Of(text, run));
    if (image) return image;
  }
  return undefined;
};

const toImage = (base64: string): FoundImage | undefined => {
  const bytes = decodeBase64(base64);
  const type = bytes && sniffImageType(bytes);
  if (bytes === undefined || type === undefined) return undefined;
  const format = type.slice("image/".length);
  const buffer = asBuffer(bytes);
  if (isTruncated(type, buffer)) return undefined;
  return { base64: buffer.toString("base64"), format, size: sizeOf(bytes, format) };
};

/** A model is shown only a GIF's first frame, but a client is given all of it. */
const isTruncated = (type: string, file: Buffer): boolean =>
  type === "image/gif"
    ? file.at(-1) !== GIF_TRAILER
    : runSliced(checkStructure(type, file)) === "truncated";

const sizeOf = (bytes: Uint8Array, format: string): string | undefined => {
  if (!MEASURED.includes(format)) return undefined;
  try {
    const { width, height } = imageMeta(bytes.subarray(0, 256 * 1024));
    return `${width}x${height}`;
  } catch {
    return undefined;
  }
};
