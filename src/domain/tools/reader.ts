// `read_tool_output`, with which a model reads the part of a result that it was not shown.
import { asString, type JsonObject } from "../json.ts";
import type { FunctionTool } from "../responses/tools.ts";
import { headBytes, quote } from "../text.ts";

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
