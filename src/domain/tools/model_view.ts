// A tool's result as the model sees it: truncated text and fitted images.
import { note, type Part, textPart } from "../conversation/context.ts";
import { textHeading } from "../documents/pages.ts";
import { withoutBase64 } from "../media/base64.ts";
import type { FittedImage } from "../media/media.ts";
import { formatSize, headBytes } from "../text.ts";
import { ONLY_FOR_USER } from "./audience.ts";
import { bytesWithin, type TextBudget, truncateFurther, truncateText } from "./long_text.ts";
import { SHORT_TEXT } from "./replay_budget.ts";
import type { PlainBlock } from "./result.ts";
import {
  blockText,
  markdownLink,
  type MediaBlock,
  reasonOf,
  type SpooledBlock,
  type SpooledResult,
} from "./spooled_result.ts";

/** All of a result's text as the model reads it: with the text of its files, and without base64. */
export const modelText = (result: SpooledResult): string => {
  const { blocks, failure } = result;
  // The note on how to open links is for all of them, so each exception is marked.
  const uris = linksNote(result).length > 0 && openableUris(result);
  const lines = blocks.flatMap((block) =>
    uris && isLinkOnly(block) && !uris.has(block.uri)
      ? [`${markdownLink(block.name, block.uri)} (cannot be opened)`]
      : modelBlockText(block)
  );
  return withoutBase64([...reasonOf(failure), ...lines].join("\n"));
};

/** Whether a block links to a resource whose content the result does not hold. */
const isLinkOnly = (block: SpooledBlock): block is Extract<PlainBlock, { _tag: "Link" }> =>
  block._tag === "Link" && !block.embedded;

const openableUris = ({ openable }: SpooledResult): ReadonlySet<string> =>
  new Set(openable?.links.map(({ uri }) => uri));

const linksNote = (result: SpooledResult): ReadonlyArray<Part> => {
  const { blocks, openable } = result;
  const uris = openableUris(result);
  return openable && blocks.some((block) => isLinkOnly(block) && uris.has(block.uri))
    ? [note(`To open a linked resource, call ${openable.toolName} with its URI.`)]
    : [];
};

const modelBlockText = (block: SpooledBlock): ReadonlyArray<string> => {
  if (block._tag === "Media") return block.view?.text === undefined ? [] : [block.view.text];
  return block._tag === "Text" && block.name
    ? [textHeading(block.name), block.text]
    : blockText(block);
};

/** Bounds the notes when a result has thousands of unusable blocks. */
const MAX_OMISSION_NOTES = 4;
const MAX_NOTE_SIZE = 240;

/** Room for the line that marks an image in a Chat tool message, or that later replaces it. */
const IMAGE_MARK_SIZE = 96;

const MIN_TEXT_SIZE = 256;

// A replayed result uses these too, so that it reads as it did when it was new.
export const CALL_FAILED = note("The tool call failed.");
export const EMPTY_RESULT = note("The tool returned nothing.");

/** How much of one result the model may see. */
interface ViewLimits {
  /** The notes count too, but always leave room for the start of the text. */
  readonly text: TextBudget;
  readonly images: number;
}

/** A result as the model sees it: text, then images, with a note for all that was changed. */
export const modelView = (result: SpooledResult, limits: ViewLimits): ReadonlyArray<Part> => {
  const before = [
    ...(result.notice === undefined ? [] : [note(result.notice)]),
    ...(result.failure === undefined ? [] : [CALL_FAILED]),
  ];
  const after = [...linksNote(result), ...mediaParts(result, limits.images)];
  const notesSize = [...before, ...after].reduce((size, part) => size + sizeOf(part) + 1, 0);
  const whole = modelText(result);
  const room = Math.max(bytesWithin(whole, limits.text) - notesSize, MIN_TEXT_SIZE);
  const text = truncateText(whole, room, result.readableText?.id);
  const content = [...(text === "" ? [] : [textPart(text)]), ...after];
  const parts = [...before, ...content.length === 0 && result.forUser ? [ONLY_FOR_USER] : content];
  return parts.length > 0 ? parts : [EMPTY_RESULT];
};

/** The model's view as it is recorded for later turns. */
export const viewToRecord = (
  view: ReadonlyArray<Part>,
  result: SpooledResult,
): ReadonlyArray<Part> =>
  view.map((part) =>
    result.shortSeal && part._tag === "Text" && Buffer.byteLength(part.text) > SHORT_TEXT
      ? textPart(
        truncateFurther(part.text, SHORT_TEXT) ??
          truncateText(part.text, SHORT_TEXT, result.readableText?.id),
      )
      : part
  );

/** Whether `modelView` might truncate this text, so that the whole must be spooled. */
export const mayCutText = (result: SpooledResult, text: string, budget: TextBudget): boolean => {
  const hasNotes = result.notice !== undefined || result.failure !== undefined ||
    linksNote(result).length > 0 ||
    result.blocks.some(({ _tag }) => _tag === "Media" || _tag === "Omitted");
  return Buffer.byteLength(text) > (hasNotes ? MIN_TEXT_SIZE : bytesWithin(text, budget));
};

const sizeOf = (part: Part): number =>
  part._tag === "Text" ? Buffer.byteLength(part.text) : IMAGE_MARK_SIZE;

const mediaParts = ({ blocks }: SpooledResult, maxImages: number): ReadonlyArray<Part> => {
  const parts: Array<Part> = [];
  const omissions: Array<string> = [];
  let room = maxImages;
  for (const block of blocks) {
    if (block._tag === "Omitted") omissions.push(`Left out: ${block.reason}.`);
    if (block._tag !== "Media") continue;
    const { ref, fit, view } = block;
    parts.push(...view?.parts ?? []);
    if (fit?._tag !== "Fitted") {
      omissions.push(...whyNotShown(block));
      continue;
    }
    const images = fit.images.slice(0, room);
    room -= images.length;
    if (images.length > 0) parts.push(...fittedImageParts(`Image ${ref.id}`, images, fit.change));
    if (images.length < fit.images.length) {
      const what = images.length === 0 ? "is not shown" : `is shown only to strip ${images.length}`;
      omissions.push(`Image ${ref.id} ${what}: this model takes ${maxImages} images at once.`);
    }
  }
  const unnoted = omissions.length - MAX_OMISSION_NOTES;
  return parts.concat(
    omissions.slice(0, MAX_OMISSION_NOTES).map((omission) =>
      note(headBytes(omission, MAX_NOTE_SIZE))
    ),
    unnoted > 0 ? [note(`${unnoted} more blocks were left out.`)] : [],
  );
};

/** Fitted images, after a note on what changed, so that the model can scale coordinates. */
export const fittedImageParts = (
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

const whyNotShown = ({ ref, fit, view }: MediaBlock): ReadonlyArray<string> => {
  if (fit?._tag === "Omitted") return [`Image ${ref.id} is not shown: ${fit.reason}.`];
  if (view && view.reason === undefined) return [];
  const file = `File ${ref.id} (${ref.mimeType}, ${formatSize(ref.size)})`;
  return [`${file} is not shown${view ? `: ${view.reason ?? ""}` : ""}. The user has it.`];
};
