// A tool's result once its media is in the spool, and what the model's and the client's views share.
import type { Part } from "../conversation/context.ts";
import type { ImageFit, MediaRef } from "../media/media.ts";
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

export interface MediaBlock {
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

export const filesIn = (blocks: ReadonlyArray<SpooledBlock>): ReadonlyArray<MediaBlock> =>
  blocks.filter((block) => block._tag === "Media").filter(({ view }) => !view?.isPage);

/** All of a result's text: why it failed, its text blocks and its links. */
export const resultText = ({ blocks, failure }: SpooledResult): string =>
  [...reasonOf(failure), ...blocks.flatMap(blockText)].join("\n");

/** @internal The links that are recorded for later turns. */
export const linksToRecord = ({ openable, shortSeal }: SpooledResult): ResourceLinks | undefined =>
  openable && (shortSeal ? linksWithin(openable.links, SHORT_TEXT) : openable.links);

export const reasonOf = (failure: ToolFailure | undefined): ReadonlyArray<string> =>
  failure === undefined || failure._tag === "Reported" ? [] : [failure.message];

export const blockText = (block: SpooledBlock): ReadonlyArray<string> => {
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

/** A tool chooses both strings, so both are escaped to keep them inside the link. */
export const markdownLink = (label: string, url: string): string => {
  const escapedLabel = label.replace(/[\\[\]]/g, "\\$&").replace(/\s+/g, " ");
  return `[${escapedLabel}](${escapeUri(url)})`;
};
