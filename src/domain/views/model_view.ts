import { replaceBase64 } from "../base64_runs.ts";
import { note, type Part, textPart } from "../context.ts";
import type { FittedImage } from "../media.ts";
import { formatSize } from "../text.ts";
import { type MediaBlock, resultText, type StoredResult } from "./stored_result.ts";

/** Thousands of bad blocks must not become thousands of notes. */
const OMISSION_NOTES = 4;

/** A result as the model sees it: text, then images, with a note for all that was changed. */
export const modelView = (result: StoredResult): ReadonlyArray<Part> => {
  const text = withoutBase64(resultText(result));
  const omissions: Array<string> = [];
  const media = result.blocks.flatMap((block) => {
    if (block._tag === "Omitted") omissions.push(`Left out: ${block.reason}.`);
    if (block._tag !== "Media") return [];
    if (block.fit?._tag === "Fitted") return shown(block.ref.id, block.fit);
    omissions.push(whyNotShown(block));
    return [];
  });
  const unnoted = omissions.length - OMISSION_NOTES;
  const parts = [
    ...(result.notice === undefined ? [] : [note(result.notice)]),
    ...(result.failure === undefined ? [] : [note("The tool call failed.")]),
    ...(text === "" ? [] : [textPart(text)]),
    ...media,
    ...omissions.slice(0, OMISSION_NOTES).map(note),
    ...(unnoted > 0 ? [note(`${unnoted} more blocks were left out.`)] : []),
  ];
  return parts.length > 0 ? parts : [note("The tool returned nothing.")];
};

/** Base64 means nothing to a model, and costs about a token for every two characters. */
export const withoutBase64 = (text: string): string =>
  replaceBase64(text, ({ start, end }) => `[${end - start} characters of base64 left out]`);

const shown = (
  id: string,
  { images, change }: { readonly images: ReadonlyArray<FittedImage>; readonly change?: string },
): ReadonlyArray<Part> => [
  ...(change === undefined ? [] : [note(`Image ${id}: ${change}.`)]),
  ...images.map(({ mimeType, base64 }): Part => ({
    _tag: "Image",
    url: `data:${mimeType};base64,${base64}`,
  })),
];

const whyNotShown = ({ ref, fit }: MediaBlock): string =>
  fit?._tag === "Omitted"
    ? `Image ${ref.id} is not shown: ${fit.reason}.`
    : `File ${ref.id} (${ref.mimeType}, ${formatSize(ref.size)}) is not shown. The user has it.`;
