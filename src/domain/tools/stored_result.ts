import type { ImageFit, MediaRef } from "../media/media.ts";
import type { LinkBlock, OmittedBlock, TextBlock, ToolFailure } from "./result.ts";

export interface MediaBlock {
  readonly _tag: "Media";
  readonly ref: MediaRef;
  /** What the model can be shown of it. Only an image has one. */
  readonly fit?: ImageFit;
}

export type StoredBlock = TextBlock | MediaBlock | LinkBlock | OmittedBlock;

/** A tool result whose media is in the spool. The model's and the client's views come from it. */
export interface StoredResult {
  readonly blocks: ReadonlyArray<StoredBlock>;
  readonly failure?: ToolFailure;
  readonly notice?: string;
  /** All of the result's text, spooled because a view has to cut it. */
  readonly wholeText?: MediaRef;
  /** The same without its base64, for the model to read on in. */
  readonly readableText?: MediaRef;
}

/** All of a result's text: why it failed, its text blocks and its links. */
export const resultText = ({ blocks, failure }: StoredResult): string =>
  [
    ...(failure === undefined || failure._tag === "Reported" ? [] : [failure.message]),
    ...blocks.flatMap((block) => {
      if (block._tag === "Link") return [markdownLink(block.name, block.uri)];
      return block._tag === "Text" ? [block.text] : [];
    }),
  ].join("\n");

/** A tool chooses both strings, so neither may break out of the link. */
export const markdownLink = (label: string, url: string): string => {
  const escapedLabel = label.replace(/[\\[\]]/g, "\\$&").replace(/\s+/g, " ");
  const escapedUrl = url.replace(
    /[ \t\r\n()<>\\]/g,
    (char) => `%${char.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`,
  );
  return `[${escapedLabel}](${escapedUrl})`;
};

/** All that a result has in the spool. */
export const mediaIdsOf = (result: StoredResult): ReadonlyArray<string> => {
  const refs = result.blocks.flatMap((block) =>
    block._tag === "Media"
      ? [block.ref, ...block.fit?._tag === "Fitted" ? block.fit.images : []]
      : []
  );
  return [
    ...new Set([...refs, result.wholeText, result.readableText].flatMap((ref) => ref?.id ?? [])),
  ];
};
