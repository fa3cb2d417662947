// Truncates text that is too long for the model, leaving a note on how to read the rest.
import { Effect } from "effect";
import { textTokens } from "../conversation/text_tokens.ts";
import type { GatewayError } from "../errors.ts";
import { digest } from "../ids.ts";
import { findGap, type Gap, gapNote } from "../omission_notes.ts";
import { headBytes, tailBytes } from "../text.ts";
import { READ_TOOL_OUTPUT } from "./names.ts";

/** On the low side, so that text which is denser than its estimate still fits. */
const BYTES_PER_TOKEN = 3;

/** Less than this would leave no room beside the notes. */
const MIN_BUDGET = { bytes: 1024, tokens: 384 };

/** How much of one result's text the model may see. Dense text reaches the tokens first. */
export interface TextBudget {
  readonly bytes: number;
  /** As estimated, with no tokenizer. */
  readonly tokens: number;
}

/** A quarter of the window, within a `limit` in bytes. */
export const textBudget = (limit: number, contextWindow = Infinity): TextBudget => {
  const tokens = Math.floor(contextWindow / 4);
  return {
    bytes: Math.max(MIN_BUDGET.bytes, Math.min(limit, tokens * BYTES_PER_TOKEN)),
    tokens: Math.max(MIN_BUDGET.tokens, tokens),
  };
};

/** Each try keeps at most this share of the last, which bounds their number. */
const MAX_SHARE = 0.95;

/** The bytes to which `truncateText` must bring this text, for it to be within the budget. */
export const bytesWithin = (text: string, { bytes, tokens }: TextBudget): number => {
  const size = Math.min(Buffer.byteLength(text), bytes);
  // Its two ends, which are all of it if it is short.
  const head = headBytes(text, Math.ceil(size * 2 / 3));
  const shown = textTokens(head + tailBytes(text.slice(head.length), Math.floor(size / 3)));
  return shown <= tokens
    ? bytes
    : bytesWithin(text, { bytes: Math.floor(size * Math.min(tokens / shown, MAX_SHARE)), tokens });
};

/** Fits text in `budget` bytes, by keeping its two ends around a note on how to read the rest. */
export const truncateText = (text: string, budget: number, id: string | undefined): string =>
  Buffer.byteLength(text) <= budget ? text : formatExcerpt(
    { head: text, tail: text, from: text.length, to: 0, length: text.length, id },
    budget,
  );

/** The id of the full text, from the note that `truncateText` left. */
export const fullTextId = (text: string): string | undefined =>
  findGap(text, { needsId: true })?.id;

/** Shortens a truncated text. Its note still refers to the full text, which a search must cover. */
export const truncateFurther = (text: string, budget: number): string | undefined => {
  const excerpt = findGap(text, { needsId: true });
  return excerpt && formatExcerpt(excerpt, budget);
};

/** The two ends of a text, around the gap between them. */
interface Excerpt extends Gap {
  readonly head: string;
  readonly tail: string;
  readonly id: string | undefined;
}

const formatExcerpt = (excerpt: Excerpt, budget: number): string => {
  const { length, id } = excerpt;
  const howToRead = id && ` To read them, call ${READ_TOOL_OUTPUT.name} with the id ${id}.`;
  const room = Math.max(
    budget - gapNote({ from: length, to: length, length }, howToRead).length,
    0,
  );
  const head = headBytes(excerpt.head, Math.ceil(room * 2 / 3));
  const tail = tailBytes(excerpt.tail, Math.floor(room / 3));
  const from = Math.max(excerpt.from - (excerpt.head.length - head.length), 0);
  const to = Math.min(excerpt.to + excerpt.tail.length - tail.length, length);
  // It is copied, since in V8 a slice of a string keeps all of that string in memory.
  return structuredClone(head + gapNote({ from, to, length }, howToRead) + tail);
};

/** Saves a text for the model to read back. Gives its id, if the model has `read_tool_output`. */
export type SaveFullText = (text: string) => string | undefined;

/** Gives the whole of a text that a context shows only in part, by the id in its note. */
export type FindFullText = (id: string) => Effect.Effect<string | undefined, GatewayError>;

export const TEXT_ID_PREFIX = "text_";

export const idOfText = (text: string): string => TEXT_ID_PREFIX + digest(text).slice(0, 24);

/**
 * The full version of each text that the model sees truncated, by the id in its note. These come
 * from the conversation itself, so they need no spool and have the same ids on every turn.
 */
export class TruncatedTexts {
  readonly #byId = new Map<string, string>();
  readonly #canReadBack: boolean;
  readonly #findEarlier: FindFullText | undefined;

  /** Unless the model has `read_tool_output`, nothing is saved, so that no note points to it. */
  constructor(canReadBack: boolean, findEarlier?: FindFullText) {
    this.#canReadBack = canReadBack;
    this.#findEarlier = findEarlier;
  }

  readonly saveFullText: SaveFullText = (text) => {
    if (!this.#canReadBack) return undefined;
    const id = idOfText(text);
    this.#byId.set(id, text);
    return id;
  };

  readonly findFullText: FindFullText = (id) =>
    this.#findEarlier && !this.#byId.has(id)
      ? this.#findEarlier(id)
      : Effect.succeed(this.#byId.get(id));
}
