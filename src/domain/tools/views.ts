import { note, type Part, textPart } from "../conversation/context.ts";
import { withoutBase64 } from "../media/base64_runs.ts";
import type { FittedImage } from "../media/media.ts";
import { formatSize, headBytes } from "../text.ts";
import { type MediaBlock, resultText, type StoredResult } from "./stored_result.ts";
import { truncateText } from "./text_budget.ts";

/** Thousands of bad blocks must not become thousands of notes. */
const OMISSION_NOTES = 4;

/** Room for the line that marks an image in a Chat tool message, or that later replaces it. */
const IMAGE_MARK_SIZE = 96;

const MIN_TEXT = 256;

// A replayed result uses these too, so that it reads as it did when it was new.
export const CALL_FAILED = note("The tool call failed.");
export const EMPTY_RESULT = note("The tool returned nothing.");

/** Whether `modelView` might cut this much text, which must then be kept for reading on. */
export const mayCutText = (result: StoredResult, size: number, budget: number): boolean => {
  const hasNotes = result.notice !== undefined || result.failure !== undefined ||
    result.blocks.some(({ _tag }) => _tag === "Media" || _tag === "Omitted");
  return size > (hasNotes ? MIN_TEXT : budget);
};

/** What one result may put before the model. */
export interface ViewLimits {
  /** In bytes. The notes count too, but always leave room for the start of the text. */
  readonly text: number;
  readonly images: number;
}

/** A result as the model sees it: text, then images, with a note for all that was changed. */
export const modelView = (result: StoredResult, limits: ViewLimits): ReadonlyArray<Part> => {
  const before = [
    ...(result.notice === undefined ? [] : [note(result.notice)]),
    ...(result.failure === undefined ? [] : [CALL_FAILED]),
  ];
  const after = mediaParts(result, limits.images);
  const notesSize = [...before, ...after].reduce((size, part) => size + sizeOf(part) + 1, 0);
  const room = Math.max(limits.text - notesSize, MIN_TEXT);
  const text = truncateText(withoutBase64(resultText(result)), room, result.readableText?.id);
  const parts = [...before, ...(text === "" ? [] : [textPart(text)]), ...after];
  return parts.length > 0 ? parts : [EMPTY_RESULT];
};

const sizeOf = (part: Part): number =>
  part._tag === "Text" ? Buffer.byteLength(part.text) : IMAGE_MARK_SIZE;

const mediaParts = ({ blocks }: StoredResult, maxImages: number): ReadonlyArray<Part> => {
  const parts: Array<Part> = [];
  const omissions: Array<string> = [];
  let room = maxImages;
  for (const block of blocks) {
    if (block._tag === "Omitted") omissions.push(`Left out: ${block.reason}.`);
    if (block._tag !== "Media") continue;
    const { ref, fit } = block;
    if (fit?._tag !== "Fitted") {
      omissions.push(whyNotShown(block));
      continue;
    }
    const images = fit.images.slice(0, room);
    room -= images.length;
    if (images.length > 0) parts.push(...shownImages(`Image ${ref.id}`, images, fit.change));
    if (images.length < fit.images.length) {
      const what = images.length === 0 ? "is not shown" : `is shown only to strip ${images.length}`;
      omissions.push(`Image ${ref.id} ${what}: this model takes ${maxImages} images at once.`);
    }
  }
  const unnoted = omissions.length - OMISSION_NOTES;
  return parts.concat(
    omissions.slice(0, OMISSION_NOTES).map((omission) => note(headBytes(omission, 200))),
    unnoted > 0 ? [note(`${unnoted} more blocks were left out.`)] : [],
  );
};

/** Fitted images, after a note of their change so that the model can scale coordinates. */
export const shownImages = (
  name: string,
  images: ReadonlyArray<FittedImage>,
  change: string | undefined,
  detail?: string,
): ReadonlyArray<Part> => [
  ...(change === undefined ? [] : [note(`${name}: ${change}.`)]),
  ...images.map(({ mimeType, base64, width, height, id }): Part => ({
    _tag: "Image",
    url: `data:${mimeType};base64,${base64}`,
    detail,
    pixels: width * height,
    mediaId: id,
  })),
];

const whyNotShown = ({ ref, fit }: MediaBlock): string =>
  fit?._tag === "Omitted"
    ? `Image ${ref.id} is not shown: ${fit.reason}.`
    : `File ${ref.id} (${ref.mimeType}, ${formatSize(ref.size)}) is not shown. The user has it.`;
