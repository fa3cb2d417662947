// The part of a long text that a call to `read_tool_output` asks for.
import { RegExp as RegExps } from "effect";
import { headTokens, textTokens } from "../conversation/text_tokens.ts";
import { type PageRange, pagesIn } from "../documents/pages.ts";
import { asString, type JsonObject } from "../json.ts";
import { headBytes, quote } from "../text.ts";
import type { TextBudget } from "./long_text.ts";

/** Reserved for the last line, which says where to continue. */
const FOOTER = { bytes: 256, tokens: 64 };
const MATCH_CONTEXT = 120;

/** Small models send numbers as strings. Anything else counts as 0. */
export const wholeNumberIn = (value: unknown): number =>
  Math.max(Math.trunc(Number(value ?? 0)) || 0, 0);

/** The range of `text`, or the matches in it, that the arguments ask for, within the budget. */
export const readLongText = (
  text: string,
  args: JsonObject,
  budget: TextBudget,
  page?: PageRange,
): string => {
  const requested = wholeNumberIn(args.offset);
  // A model that reads on from a page gives that page again, with the offset that it was told.
  const isInPage = page !== undefined && (requested === 0 || requested < page.start);
  const [start, end] = isInPage
    ? [Math.min(page.start + requested, page.end), page.end]
    : [Math.min(requested, text.length), text.length];
  const offset = toCharacterStart(text, start);
  const search = asString(args.search);
  const room = { bytes: budget.bytes - FOOTER.bytes, tokens: budget.tokens - FOOTER.tokens };
  return search === ""
    ? readRange(text, offset, end, room)
    : readMatches(text, search, offset, room);
};

const headWithin = (text: string, { bytes, tokens }: TextBudget) =>
  headTokens(headBytes(text, bytes), tokens);

const readRange = (text: string, offset: number, limit: number, room: TextBudget): string => {
  const most = toCharacterStart(text, Math.min(offset + room.bytes, limit));
  const shown = headWithin(text.slice(offset, most), room);
  const end = offset + shown.length;
  const next = end < text.length ? `Continue at offset ${end}.` : "That is the end.";
  return `${shown}\n[Characters ${offset} to ${end} of ${text.length}. ${next}]`;
};

const readMatches = (text: string, search: string, offset: number, room: TextBudget): string => {
  const pages = pagesIn(text);
  const find = pages.length > 0 ? finderAcrossLines(text, search) : finder(text, search);
  let found = "";
  let { bytes, tokens } = room;
  let at = find(offset);
  while (at !== -1) {
    const from = toCharacterStart(text, Math.max(0, at - MATCH_CONTEXT));
    const to = toCharacterStart(text, at + Math.min(search.length, MATCH_CONTEXT) + MATCH_CONTEXT);
    const excerpt = headWithin(
      `[At offset ${from}${onPage(pages, at)}] ${text.slice(from, to)}\n`,
      room,
    );
    bytes -= Buffer.byteLength(excerpt);
    tokens -= textTokens(excerpt);
    if (bytes < 0 || tokens < 0) return `${found}[There are more. Search again from offset ${at}.]`;
    found += excerpt;
    at = find(Math.max(at + 1, to - search.length + 1));
  }
  return found === ""
    ? `[No match for ${headBytes(quote(search), 120)} from offset ${offset}.]`
    : `${found}[No more matches.]`;
};

/** Gives the offset of the next match, or -1. */
type Finder = (from: number) => number;

const finder = (text: string, search: string): Finder => {
  const lowered = text.toLowerCase();
  // A few letters change length with their case, which would shift the offsets.
  const [haystack, needle] = lowered.length === text.length
    ? [lowered, search.toLowerCase()]
    : [text, search];
  return (from) => haystack.indexOf(needle, from);
};

/** A PDF's lines break wherever they are full, even inside a word. */
const finderAcrossLines = (text: string, search: string): Finder => {
  const words = search.slice(0, MATCH_CONTEXT).trim().split(/\s+/)
    .map((word) => word.split("").map(RegExps.escape).join("(?:-?\n)?"));
  const pattern = new RegExp(words.join("\\s+"), "gi");
  return (from) => {
    pattern.lastIndex = from;
    return pattern.exec(text)?.index ?? -1;
  };
};

const onPage = (pages: ReadonlyArray<PageRange>, offset: number): string => {
  const page = pages.find(({ start, end }) => start <= offset && offset < end);
  return page ? `, on page ${page.number}` : "";
};

/** Steps back from the middle of a surrogate pair. */
const toCharacterStart = (text: string, at: number): number =>
  /[\uDC00-\uDFFF]/.test(text.charAt(at)) && at > 0 ? at - 1 : at;
