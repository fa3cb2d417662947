// Estimates a prompt's size. Sluice has no tokenizer, so it corrects these estimates with the usage
// that servers report.
import { hasPlaceholder } from "../media/placeholder.ts";
import type { ModelRequest } from "../protocols/protocol.ts";
import { type Entry, type ModelContext, type Part, partsOf } from "./context.ts";
import { textTokens } from "./text_tokens.ts";

/**
 * A model's context size, and the factor that turns an estimate into that model's tokens.
 *
 * @example
 * ```ts
 * const small: ContextWindow = { window: 8192, scale: 1 };
 * ```
 */
export interface ContextWindow {
  /** The tokens that a prompt and its output must fit in, if that is known. */
  readonly window?: number;
  /** Real tokens for each estimated one. */
  readonly scale: number;
}

/**
 * A prompt's size in estimated tokens, before any scale.
 *
 * @example
 * ```ts
 * const mediaTokens = (size: PromptSize) => size.estimate - size.text;
 * ```
 */
export interface PromptSize {
  readonly estimate: number;
  /** Without its images and files. */
  readonly text: number;
  /**
   * @internal The least share of its window that a server has filled, when it has dropped just
   * enough of this prompt's oldest messages.
   */
  readonly leastKept?: number;
}

/** What a chat template puts around a message, a call or a tool. */
const TEMPLATE_OVERHEAD = 6;
/** Anthropic's figure. Qwen's patches come close to it. */
export const PIXELS_PER_TOKEN = 750;
const MIN_IMAGE_TOKENS = 85;
/** For what only the upstream reads: an image or a file at a URL, or a format such as Word's. */
export const UNKNOWN_MEDIA_TOKENS = 1000;

export const contextTokens = (context: ModelContext): number => sum(context, entryTokens);

/** The part of `contextTokens` that is for images and files, which is the least certain. */
export const mediaTokens = (context: ModelContext): number =>
  sum(context, (entry) => sum(partsOf(entry), (part) => partTokens(part, () => 0)));

/** @internal The tools, and what the prompt says of their servers. */
export const toolTokens = (
  { functions, hostedTools, serverNotes = "" }: Pick<
    ModelRequest,
    "functions" | "hostedTools" | "serverNotes"
  >,
): number => sum([...functions, ...hostedTools], definitionTokens) + textTokens(serverNotes);

/** Planning a cut measures the same entries many times, and each round measures them again. */
const sizes = new WeakMap<object, number>();

/** A smaller thing is measured again in less time than it takes to add it to a `WeakMap`. */
const MIN_REMEMBERED = 64;

const remember = (measured: object, size: number): number => {
  if (size >= MIN_REMEMBERED) sizes.set(measured, size);
  return size;
};

export const definitionTokens = (tool: object): number =>
  sizes.get(tool) ?? remember(tool, TEMPLATE_OVERHEAD + textTokens(JSON.stringify(tool)));

export const entryTokens = (entry: Entry): number =>
  sizes.get(entry) ?? remember(entry, measure(entry, textTokens));

type CountText = typeof textTokens;

/** @internal Measures a context before it is asked for, with a faster way to get `textTokens`. */
export const measureWith = (count: CountText, context: ModelContext): void => {
  for (const entry of context) remember(entry, measure(entry, count));
};

const measure = (entry: Entry, count: CountText): number => {
  switch (entry._tag) {
    case "Message":
    case "Result":
      return TEMPLATE_OVERHEAD + sum(entry.parts, (part) => partTokens(part, count));
    case "Reasoning":
      return count(entry.text);
    case "Call":
      return TEMPLATE_OVERHEAD * 2 + count(entry.name) + count(entry.arguments);
    case "Opaque": {
      // Most of its JSON may be an image, which costs far less than as much text.
      const json = JSON.stringify(entry.item);
      return Math.min(hasPlaceholder(json) ? Infinity : count(json), UNKNOWN_MEDIA_TOKENS) +
        sum(partsOf(entry), (part) => partTokens(part, count));
    }
  }
};

const partTokens = (part: Part, count: CountText): number => {
  if (part._tag === "Text") return count(part.text);
  if (part._tag === "File") return part.read?.tokens ?? UNKNOWN_MEDIA_TOKENS;
  const { pixels } = part;
  return pixels === undefined
    ? UNKNOWN_MEDIA_TOKENS
    : Math.max(Math.ceil(pixels / PIXELS_PER_TOKEN), MIN_IMAGE_TOKENS);
};

const sum = <A>(all: ReadonlyArray<A>, size: (one: A) => number): number =>
  all.reduce((total, one) => total + size(one), 0);
