import { READER } from "../mcp/alias.ts";
import { headBytes, tailBytes } from "../text.ts";

/** On the low side, so that dense text such as JSON still fits. */
const BYTES_PER_TOKEN = 3;

/** Less than this would leave no room beside the notes. */
const SMALLEST_TEXT_BUDGET = 1024;

/** The bytes of text that one result may put before the model. */
export const textBudget = (limit: number, contextWindow = Infinity): number =>
  Math.max(SMALLEST_TEXT_BUDGET, Math.min(limit, Math.floor(contextWindow / 4) * BYTES_PER_TOKEN));

/** Text within `budget` bytes: whole, or its head and tail around a note on how to read the rest. */
export const withinBudget = (text: string, budget: number, id: string | undefined): string => {
  if (Buffer.byteLength(text) <= budget) return text;
  const gap = (from: number, to: number) =>
    `\n[Characters ${from} to ${to} of ${text.length} are left out.${
      id === undefined ? "" : ` To read them, call ${READER.name} with the id ${id}.`
    }]\n`;
  const room = budget - gap(text.length, text.length).length;
  const head = headBytes(text, Math.ceil(room * 2 / 3));
  const tail = tailBytes(text, Math.floor(room / 3));
  return head + gap(head.length, text.length - tail.length) + tail;
};
