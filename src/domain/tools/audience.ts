// Keeps from the model the blocks that a server has marked as meant only for the user.
import { note, type TextPart } from "../conversation/context.ts";
import type { ContentBlock, ToolResult } from "./result.ts";

export const ONLY_FOR_USER: TextPart = note("The result is for the user only, who has it.");

/** In an item's text, all that follows this line is the user's. */
export const USER_HEADING = "[For the user only:]";

export const isForUser = (block: ContentBlock): boolean => block.forUser === true;

/**
 * A result without the user's blocks. If it has any, `withStructuredText` has already made text of
 * what the model may see of its structured content.
 */
export const withoutUserBlocks = (result: ToolResult): ToolResult =>
  result.blocks.some(isForUser)
    ? {
      ...result,
      blocks: result.blocks.filter((block) => !isForUser(block)),
      structured: undefined,
    }
    : result;

/** An item's text without the user's part. The model reads it if the item's record is missing. */
export const withoutUserText = (text: string): string => {
  const at = `\n${text}`.indexOf(`\n${USER_HEADING}`);
  if (at === -1) return text;
  return at === 0 ? ONLY_FOR_USER.text : text.slice(0, at - 1);
};
