// Estimates a prompt's size. Sluice has no tokenizer, so it corrects these estimates with the usage
// that servers report.
import type { ModelRequest } from "../protocols/protocol.ts";
import { type Entry, type ModelContext, type Part, partsOf } from "./context.ts";

/** A model's context size, and the factor that turns an estimate into that model's tokens. */
export interface ContextWindow {
  /** The tokens that a prompt and its output must fit in, if that is known. */
  readonly window?: number;
  /** Real tokens for each estimated one. */
  readonly scale: number;
}

/** A prompt's size in estimated tokens, before any scale. */
export interface PromptSize {
  readonly estimate: number;
  /** Without its images and files. */
  readonly text: number;
}

const CHARACTERS_PER_TOKEN = 4;
/** Other scripts take more: about a token for a character of three bytes. */
const TOKENS_PER_EXTRA_BYTE = 0.375;
/** What a chat template puts around a message, a call or a tool. */
const TEMPLATE_OVERHEAD = 6;
/** Anthropic's figure. Qwen's patches come close to it. */
const PIXELS_PER_TOKEN = 750;
const MIN_IMAGE_TOKENS = 85;
/** For an image that the upstream fetches itself, and for a file. */
const UNKNOWN_MEDIA_TOKENS = 1000;

export const contextTokens = (context: ModelContext): number => sum(context, entryTokens);

/** The part of `contextTokens` that is for images and files, which is the least certain. */
export const mediaTokens = (context: ModelContext): number =>
  sum(context.flatMap(partsOf), (part) => part._tag === "Text" ? 0 : partTokens(part));

export const toolTokens = (request: Pick<ModelRequest, "functions" | "hostedTools">): number => {
  const tools = [...request.functions, ...request.hostedTools];
  return sum(tools, (tool) => TEMPLATE_OVERHEAD + textTokens(JSON.stringify(tool)));
};

export const textTokens = (text: string): number => {
  const extraBytes = Buffer.byteLength(text) - text.length;
  return Math.ceil(text.length / CHARACTERS_PER_TOKEN + extraBytes * TOKENS_PER_EXTRA_BYTE);
};

/** Filler text that is estimated at this many tokens. */
export const textOfTokens = (tokens: number): string => "x".repeat(tokens * CHARACTERS_PER_TOKEN);

/** The start of a text, within a number of tokens. */
export const headTokens = (text: string, tokens: number): string => {
  let head = text.slice(0, Math.max(tokens, 0) * CHARACTERS_PER_TOKEN);
  while (head !== "" && textTokens(head) > tokens) {
    head = head.slice(0, Math.floor(head.length * tokens / textTokens(head)));
  }
  return head.replace(/[\uD800-\uDBFF]$/, "");
};

const entryTokens = (entry: Entry): number => {
  switch (entry._tag) {
    case "Message":
    case "Result":
      return TEMPLATE_OVERHEAD + sum(entry.parts, partTokens);
    case "Reasoning":
      return textTokens(entry.text);
    case "Call":
      return TEMPLATE_OVERHEAD * 2 + textTokens(entry.name) + textTokens(entry.arguments);
    case "Opaque":
      // Most of its JSON may be an image, which costs far less than as much text.
      return Math.min(textTokens(JSON.stringify(entry.item)), UNKNOWN_MEDIA_TOKENS);
  }
};

const partTokens = (part: Part): number => {
  if (part._tag === "Text") return textTokens(part.text);
  const pixels = part._tag === "Image" ? part.pixels : undefined;
  return pixels === undefined
    ? UNKNOWN_MEDIA_TOKENS
    : Math.max(Math.ceil(pixels / PIXELS_PER_TOKEN), MIN_IMAGE_TOKENS);
};

const sum = <A>(all: ReadonlyArray<A>, size: (one: A) => number): number =>
  all.reduce((total, one) => total + size(one), 0);
