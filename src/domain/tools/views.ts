// The two views of a tool's result. The model sees truncated text and fitted images, and the client
// sees the text with links to the media.
import { note, type Part, textPart } from "../conversation/context.ts";
import { textHeading } from "../documents/pages.ts";
import { withoutBase64 } from "../media/base64.ts";
import type { FittedImage, ImageFit, MediaRef } from "../media/media.ts";
import type { McpCallError } from "../responses/items.ts";
import { formatSize, headBytes } from "../text.ts";
import { ONLY_FOR_USER, USER_HEADING } from "./audience.ts";
import { bytesWithin, type TextBudget, truncateFurther, truncateText } from "./long_text.ts";
import { READ_TOOL_OUTPUT } from "./names.ts";
import { SHORT_TEXT } from "./replay_budget.ts";
import { escapeUri, linksWithin, type ResourceLinks } from "./resource_links.ts";
import type { PlainBlock, ToolFailure } from "./result.ts";

/** A tool result whose media is in the spool. */
export interface SpooledResult {
  readonly blocks: ReadonlyArray<SpooledBlock>;
  readonly failure?: ToolFailure;
  readonly notice?: string;
  /** All of the result's text, spooled because a view has to cut it. */
  readonly wholeText?: MediaRef;
  /** The model's version of that text, to read with `read_tool_output`. */
  readonly readableText?: MediaRef;
  /** @internal Set when the client's history has no room for the text in the call's item. */
  readonly shortOutput?: boolean;
  /** @internal The same for the model's view in a seal. */
  readonly shortSeal?: boolean;
  /** @internal The image of a built-in tool's item, when the history has no room for that. */
  readonly linkedImage?: MediaRef;
  /** The part that is only for the user. Nothing else here holds any of it. */
  readonly forUser?: SpooledResult;
  /** @internal The links that can be opened, and the model's name for the tool that opens them. */
  readonly openable?: { readonly links: ResourceLinks; readonly toolName: string };
}

export type SpooledBlock = PlainBlock | MediaBlock;

interface MediaBlock {
  readonly _tag: "Media";
  readonly ref: MediaRef;
  /** Set for an image: the result of fitting it to the model's limits. */
  readonly fit?: ImageFit;
  /** @internal Set for any other file, and for the picture of a page. */
  readonly view?: FileView;
}

/** @internal What the model sees of a file. It is empty if the block before it has its text. */
export interface FileView {
  /** This counts as part of the result's text. */
  readonly text?: string;
  /** These follow the result's text. */
  readonly parts?: ReadonlyArray<Part>;
  /** Why nothing of it is shown. */
  readonly reason?: string;
  /** Whether Sluice has drawn it for the model, so that the client has no use for it. */
  readonly isPage?: boolean;
}

/** The files that the tool itself returned. */
export const returnedMedia = ({ blocks, forUser }: SpooledResult): ReadonlyArray<MediaBlock> =>
  filesIn(blocks.concat(forUser?.blocks ?? []));

const filesIn = (blocks: ReadonlyArray<SpooledBlock>): ReadonlyArray<MediaBlock> =>
  blocks.filter((block) => block._tag === "Media").filter(({ view }) => !view?.isPage);

/** All of a result's text: why it failed, its text blocks and its links. */
export const resultText = ({ blocks, failure }: SpooledResult): string =>
  [...reasonOf(failure), ...blocks.flatMap(blockText)].join("\n");

/** The same for the model, with the text of the result's files and without base64. */
export const modelText = (result: SpooledResult): string => {
  const { blocks, failure, openable } = result;
  // The note on how to open links is for all of them, so each exception is marked.
  const uris = linksNote(result).length > 0 && new Set(openable?.links.map(({ uri }) => uri));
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

const linksNote = ({ blocks, openable }: SpooledResult): ReadonlyArray<Part> => {
  const uris = new Set(openable?.links.map(({ uri }) => uri));
  return openable && blocks.some((block) => isLinkOnly(block) && uris.has(block.uri))
    ? [note(`To open a linked resource, call ${openable.toolName} with its URI.`)]
    : [];
};

/** @internal The links that are recorded for later turns. */
export const linksToRecord = ({ openable, shortSeal }: SpooledResult): ResourceLinks | undefined =>
  openable && (shortSeal ? linksWithin(openable.links, SHORT_TEXT) : openable.links);

const reasonOf = (failure: ToolFailure | undefined): ReadonlyArray<string> =>
  failure === undefined || failure._tag === "Reported" ? [] : [failure.message];

const modelBlockText = (block: SpooledBlock): ReadonlyArray<string> => {
  if (block._tag === "Media") return block.view?.text === undefined ? [] : [block.view.text];
  return block._tag === "Text" && block.name
    ? [textHeading(block.name), block.text]
    : blockText(block);
};

const blockText = (block: SpooledBlock): ReadonlyArray<string> => {
  if (block._tag === "Link") return [markdownLink(block.name, block.uri)];
  return block._tag === "Text" ? [block.text] : [];
};

/** The ids of everything that a result has in the spool. */
export const mediaIdsOf = (result: SpooledResult): ReadonlyArray<string> => {
  const media = result.blocks.filter((block) => block._tag === "Media")
    .flatMap(({ ref, fit }) => fit?._tag === "Fitted" ? [ref, ...fit.images] : [ref]);
  const refs = [...media, result.wholeText, result.readableText, result.linkedImage];
  const forUser = result.forUser ? mediaIdsOf(result.forUser) : [];
  return [...new Set([...refs.flatMap((ref) => ref?.id ?? []), ...forUser])];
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
  const text = copyIfCut(truncateText(whole, room, result.readableText?.id), whole);
  const content = [...(text === "" ? [] : [textPart(text)]), ...after];
  const parts = [...before, ...content.length === 0 && result.forUser ? [ONLY_FOR_USER] : content];
  return parts.length > 0 ? parts : [EMPTY_RESULT];
};

/** In V8, a slice of a string keeps all of that string in memory. */
const copyIfCut = (part: string, whole: string): string =>
  part === whole ? whole : structuredClone(part);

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

/** The most text that goes in an item. A link stands for the rest. */
export const CLIENT_TEXT_LIMIT = 2 ** 20;

type ClientView =
  | { readonly output: string; readonly error: null }
  | { readonly output: null; readonly error: McpCallError };

/** A result as the `output` or `error` of an `mcp_call` item. */
export const clientView = (result: SpooledResult, baseUrl: string): ClientView => {
  const { failure } = result;
  if (failure !== undefined && failure._tag !== "Reported") {
    const type = failure._tag === "Http" ? "http_error" : "mcp_protocol_error";
    const message = limitedText(failure.message, result, baseUrl);
    return { output: null, error: { type, code: failure.code, message } };
  }
  const text = withUserText(result, (part) => clientText(part, baseUrl));
  if (failure === undefined) return { output: text, error: null };
  const content = [{ type: "text", text, annotations: null, meta: null } as const];
  return { output: null, error: { type: "mcp_tool_execution_error", content } };
};

const clientText = (result: SpooledResult, baseUrl: string): string => {
  const links = new Map<SpooledBlock, string>(
    filesIn(result.blocks).map((file) => [file, mediaLink(file.ref.mimeType, baseUrl, file.ref)]),
  );
  const lines = result.blocks.flatMap((block) => links.get(block) ?? blockText(block));
  return limitedText(lines.join("\n"), result, baseUrl, [...links.values()]);
};

/**
 * An item's text, with the user's part last and under a heading. A client may send the item back as
 * the only record of the result, and `withoutUserText` must then be able to tell the parts apart.
 */
export const withUserText = (
  result: SpooledResult,
  textOf: (part: SpooledResult) => string,
): string => {
  const [shared, own] = [textOf(result), result.forUser ? textOf(result.forUser) : ""];
  return own === "" ? shared : [...shared === "" ? [] : [shared], USER_HEADING, own].join("\n");
};

/** Truncates text from a result to the client's limit, and links to the whole. It keeps `links`. */
export const limitedText = (
  text: string,
  result: SpooledResult,
  baseUrl: string,
  links: ReadonlyArray<string> = [],
): string => {
  const { wholeText, shortOutput } = result;
  const head = headBytes(text, shortOutput ? SHORT_TEXT : CLIENT_TEXT_LIMIT).toWellFormed();
  if (head.length === text.length) return head;
  return [
    copyIfCut(head, text),
    ...links.filter((link) => !head.includes(link)),
    wholeText ? mediaLink("The whole text", baseUrl, wholeText) : "…",
  ].join("\n");
};

const WHOLE_TEXT_LINK = /^\[The whole text, [^\]]{1,16}\]\(\S*\/v1\/media\/(\w{1,80})\)$/;

/** An output that came back with no seal. If it links to its whole text, the model is told how to read that. */
export const withReadingNote = (output: string): string => {
  const start = output.lastIndexOf("\n") + 1;
  const id = WHOLE_TEXT_LINK.exec(output.slice(start))?.[1];
  return id === undefined ? output : output.slice(0, start) +
    note(`The rest is left out. To read it, call ${READ_TOOL_OUTPUT.name} with the id ${id}.`).text;
};

export const mediaUrl = (baseUrl: string, { id }: MediaRef): string => `${baseUrl}/v1/media/${id}`;

const mediaLink = (label: string, baseUrl: string, ref: MediaRef): string =>
  markdownLink(`${label}, ${formatSize(ref.size)}`, mediaUrl(baseUrl, ref));

/** A tool chooses both strings, so both are escaped to keep them inside the link. */
const markdownLink = (label: string, url: string): string => {
  const escapedLabel = label.replace(/[\\[\]]/g, "\\$&").replace(/\s+/g, " ");
  return `[${escapedLabel}](${escapeUri(url)})`;
};
