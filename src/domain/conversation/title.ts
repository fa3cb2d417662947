import { asArray, asObject, asString } from "../json.ts";
import { abbreviate } from "../text.ts";
import type { HistoryItem } from "./history.ts";

const TITLE_LENGTH = 80;

/** The start of the user's latest message, if the items hold one. */
export const titleOf = (items: ReadonlyArray<HistoryItem>): string | undefined => {
  const latest = items.findLast(({ item }) => item.role === "user");
  if (latest === undefined) return undefined;
  const { content } = latest.item;
  const texts = [content, ...asArray(content).map((part) => asObject(part).text)].map(asString);
  return abbreviate(texts.find(Boolean)?.trim() ?? "", TITLE_LENGTH);
};
