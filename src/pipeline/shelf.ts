import type { SaveFullText } from "../domain/conversation/cut.ts";
import { digest } from "../domain/ids.ts";
import type { DeclaredTools } from "../domain/tools/declared_tools.ts";

/**
 * The whole of each text that the model is shown only a part of, by the id in its note. These come
 * from the conversation itself, so they need no spool and have the same ids on every turn.
 */
export type TruncatedTexts = Map<string, string>;

/** With no gateway tool there is no `read_tool_output` either, so a note must not point to it. */
export const fullTextSaver = (
  { truncatedTexts, tools }: {
    readonly truncatedTexts: TruncatedTexts;
    readonly tools: DeclaredTools;
  },
): SaveFullText =>
(text) => {
  if (tools.bindings.length === 0) return undefined;
  const id = `text_${digest(text).slice(0, 24)}`;
  truncatedTexts.set(id, text);
  return id;
};
