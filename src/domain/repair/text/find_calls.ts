// Reads the calls that stand at one place in a model's text, in whichever format they have.
import { CALL_FORMATS, type CallFormat, STRAY_MARKERS } from "./families.ts";
import type { Position } from "./quoting.ts";
import type { ToolLookup, WrittenCall } from "./syntax/calls.ts";
import type { Reader } from "./syntax/reader.ts";

/** The markup of a call, or of a list of calls, up to `end`. */
export interface Markup {
  readonly format: CallFormat;
  readonly calls: ReadonlyArray<WrittenCall>;
  readonly end: number;
  /** Set if nothing but its shape says that it is a call. */
  readonly isBare: boolean;
}

interface ReadOptions {
  readonly tools: ToolLookup;
  readonly allowsBare: boolean;
  readonly isFinished: boolean;
}

/**
 * Reads calls for as long as one follows another. If there is none, it leaves the reader past the
 * text that began like one, so that no text is read twice.
 */
export const readMarkups = (reader: Reader, options: ReadOptions): ReadonlyArray<Markup> => {
  const markups: Array<Markup> = [];
  while (!reader.needsMore) {
    const start = reader.at;
    let furthest = start;
    const attempt = (format: CallFormat, isOpen: boolean) => {
      reader.at = start;
      const markup = readMarkup(reader, format, options, isOpen);
      furthest = Math.max(furthest, reader.at);
      return markup;
    };
    let markup: Markup | undefined;
    for (const format of CALL_FORMATS) markup ??= attempt(format, false);
    // One opening marker may serve several calls.
    const last = markups.at(-1);
    if (last && !last.isBare) markup ??= attempt(last.format, true);
    if (markup === undefined) {
      reader.at = last ? start : furthest;
      break;
    }
    markups.push(markup);
  }
  return markups;
};

const readMarkup = (
  reader: Reader,
  format: CallFormat,
  { tools, allowsBare, isFinished }: ReadOptions,
  isOpen: boolean,
): Markup | undefined => {
  const { syntax, open, close, starts = [], needsClose, bare } = format;
  const isMarked = reader.takeAll(open) || isOpen;
  const hasStart = !isMarked && reader.lookAhead(() => reader.takeOneOf(starts) !== undefined);
  if (!isMarked && !hasStart && !(bare && allowsBare)) return undefined;
  const calls = syntax(reader, { tools, isMarked, close, isFinished });
  if (calls === undefined || calls.length === 0) return undefined;
  const isClosed = reader.takeAll(close);
  if (!isMarked && needsClose && !isClosed) return undefined;
  return { format, calls, end: reader.at, isBare: !isMarked && !hasStart };
};

/** Without a bound, a long run of markers would be read again from each of them. */
const MAX_STRAY_MARKERS = 8;

/** Whether the rest of the text is nothing but markers of calls. */
export const endsInMarkers = (reader: Reader): boolean =>
  reader.lookAhead(() => {
    let count = 0;
    while (count < MAX_STRAY_MARKERS && reader.takeOneOf(STRAY_MARKERS)) count++;
    return count > 0 && reader.isAtEnd();
  });

const CONTINUES_SENTENCE = /[\p{Ll}.,;:!?)\]"'`*”’»」，。、；）]/u;

/** Whether the text after some markup shows that it was a part of a sentence. */
export const continuesSentence = (reader: Reader, position: Position, before: string): boolean =>
  reader.lookAhead(() => {
    const isOnLine = !reader.skipSpace().includes("\n");
    const next = reader.peek();
    if (next === "" || next === "<") return false;
    if (isOnLine) return position === "attached" || CONTINUES_SENTENCE.test(next);
    return /\p{Ll}/u.test(next) && /[\p{L},:]/u.test(before);
  });
