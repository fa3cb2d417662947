import type { SaveFullText } from "../conversation/cut.ts";
import { digest } from "../ids.ts";
import { asString, type JsonObject } from "../json.ts";
import type { FunctionTool } from "../responses/tools.ts";
import { headBytes, quote, tailBytes } from "../text.ts";
import { READ_TOOL_OUTPUT } from "./names.ts";
import type { DeclaredTools } from "./toolset.ts";

/** On the low side, so that dense text such as JSON still fits. */
const BYTES_PER_TOKEN = 3;

/** Less than this would leave no room beside the notes. */
const SMALLEST_TEXT_BUDGET = 1024;

/** The bytes of text that one result may put before the model. */
export const textBudget = (limit: number, contextWindow = Infinity): number =>
  Math.max(SMALLEST_TEXT_BUDGET, Math.min(limit, Math.floor(contextWindow / 4) * BYTES_PER_TOKEN));

/** What is shown of a text of `length` characters: all but those `from` one place `to` another. */
interface Excerpt {
  readonly head: string;
  readonly tail: string;
  readonly from: number;
  readonly to: number;
  readonly length: number;
  readonly id: string | undefined;
}

const GAP_NOTE =
  /\n\[Characters (\d+) to (\d+) of (\d+) are left out\. To read [^\n]{1,60} id (\w{1,80})\.\]\n/;

const gapNote = ({ from, to, length, id }: Omit<Excerpt, "head" | "tail">) =>
  `\n[Characters ${from} to ${to} of ${length} are left out.${
    id === undefined ? "" : ` To read them, call ${READ_TOOL_OUTPUT.name} with the id ${id}.`
  }]\n`;

const formatExcerpt = (ends: Excerpt, budget: number): string => {
  const { length, id } = ends;
  const room = Math.max(budget - gapNote({ from: length, to: length, length, id }).length, 0);
  const head = headBytes(ends.head, Math.ceil(room * 2 / 3));
  const tail = tailBytes(ends.tail, Math.floor(room / 3));
  const from = Math.max(ends.from - (ends.head.length - head.length), 0);
  const to = Math.min(ends.to + ends.tail.length - tail.length, length);
  return head + gapNote({ from, to, length, id }) + tail;
};

/** Text within `budget` bytes: whole, or its head and tail around a note on how to read the rest. */
export const truncateText = (text: string, budget: number, id: string | undefined): string =>
  Buffer.byteLength(text) <= budget ? text : formatExcerpt(
    { head: text, tail: text, from: text.length, to: 0, length: text.length, id },
    budget,
  );

/** The id of the whole, for a text that `withinBudget` has cut. */
export const fullTextId = (text: string): string | undefined => GAP_NOTE.exec(text)?.[4];

/** Cuts such a text further. Its note still tells of the whole, which a search has to cover. */
export const truncateFurther = (text: string, budget: number): string | undefined => {
  const found = GAP_NOTE.exec(text);
  if (found === null) return undefined;
  const [note, from, to, length, id] = found;
  const [head, tail] = [text.slice(0, found.index), text.slice(found.index + note.length)];
  return formatExcerpt(
    { head, tail, from: Number(from), to: Number(to), length: Number(length), id },
    budget,
  );
};

// `read_tool_output`, with which a model reads the part of a result that it was not shown.

export const READ_TOOL_OUTPUT_DEFINITION: Omit<FunctionTool, "name"> = {
  description: "Reads more of a tool result that was too long to show whole. Give the id from " +
    "its note, and an offset to read from or a text to search for.",
  parameters: {
    type: "object",
    properties: {
      id: { type: "string" },
      offset: { type: "integer", description: "The character to start at. 0 by default." },
      search: { type: "string", description: "Shows each place where this text occurs." },
    },
    required: ["id"],
  },
  strict: false,
};

/** Kept for the line that says where the reading stopped. */
const FOOTER_SIZE = 256;
const AROUND_MATCH = 120;

/** The page of `text`, or the matches in it, that the arguments ask for, within `budget` bytes. */
export const readLongText = (text: string, args: JsonObject, budget: number): string => {
  // Small models send numbers as strings.
  const asked = Math.trunc(Number(args.offset ?? 0)) || 0;
  const offset = onCharacter(text, Math.min(Math.max(asked, 0), text.length));
  const search = asString(args.search);
  const room = budget - FOOTER_SIZE;
  return search === "" ? page(text, offset, room) : matches(text, search, offset, room);
};

const page = (text: string, offset: number, room: number): string => {
  const shown = headBytes(text.slice(offset, onCharacter(text, offset + room)), room);
  const end = offset + shown.length;
  const next = end < text.length ? `Continue at offset ${end}.` : "That is the end.";
  return `${shown}\n[Characters ${offset} to ${end} of ${text.length}. ${next}]`;
};

const matches = (text: string, search: string, offset: number, room: number): string => {
  const lowered = text.toLowerCase();
  // A few letters change length with their case, which would shift the offsets.
  const [haystack, needle] = lowered.length === text.length
    ? [lowered, search.toLowerCase()]
    : [text, search];
  let found = "";
  let size = 0;
  let at = haystack.indexOf(needle, offset);
  while (at !== -1) {
    const from = onCharacter(text, Math.max(0, at - AROUND_MATCH));
    const to = onCharacter(text, at + Math.min(needle.length, AROUND_MATCH) + AROUND_MATCH);
    const excerpt = headBytes(`[At offset ${from}] ${text.slice(from, to)}\n`, room);
    size += Buffer.byteLength(excerpt);
    if (size > room) return `${found}[There are more. Search again from offset ${at}.]`;
    found += excerpt;
    at = haystack.indexOf(needle, Math.max(at + 1, to - needle.length + 1));
  }
  return found === ""
    ? `[No match for ${headBytes(quote(search), 120)} from offset ${offset}.]`
    : `${found}[No more matches.]`;
};

/** Steps back from the middle of a surrogate pair. */
const onCharacter = (text: string, at: number): number =>
  /[\uDC00-\uDFFF]/.test(text.charAt(at)) && at > 0 ? at - 1 : at;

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
