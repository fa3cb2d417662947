// A model's window is in its own tokens, and a context is measured in estimated ones. These
// functions convert between them.
import { pinnedEntries, splitIntoBlocks } from "../../domain/conversation/blocks.ts";
import type { ModelContext } from "../../domain/conversation/context.ts";
import { fixedTokens } from "../../domain/conversation/plan_cut.ts";
import { asPlainText } from "../../domain/conversation/summary.ts";
import {
  contextTokens,
  type ContextWindow,
  entryTokens,
  mediaTokens,
  type PromptSize,
  toolTokens,
} from "../../domain/conversation/tokens.ts";
import { CONTEXT_OVERFLOW, RequestError } from "../../domain/errors.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";

/** The lowest output limit that OpenAI accepts. */
export const MIN_OUTPUT = 16;
const MAX_RESERVED = 8192;
/** Allows for a low estimate. Servers refuse a prompt and output limit that are one token over. */
const MARGIN = 1.1;
/** An estimate may be too high, so only this share of it is counted when a prompt is refused. */
const ESTIMATE_ERROR = 0.8;

export const promptSize = (request: ModelRequest): PromptSize => {
  const estimate = contextTokens(request.context) + toolTokens(request);
  const text = estimate - mediaTokens(request.context);
  return { estimate, text, leastKept: leastKept(request.context, estimate) };
};

/** A prompt was over the window before its last dropped message went, so what is left is not tiny. */
const leastKept = (context: ModelContext, estimate: number): number => {
  let [kept, least] = [estimate, 1];
  for (const entry of context.slice(0, -1)) {
    if (entry._tag === "Message" && entry.role === "system") continue;
    least = Math.min(least, 1 - entryTokens(entry) / Math.max(kept, 1));
    kept -= entryTokens(entry);
  }
  return least;
};

/** In the model's own tokens. */
export const realTokens = ({ estimate }: PromptSize, { scale }: ContextWindow): number =>
  Math.ceil(estimate * scale);

/** Combines two estimates of a window, taking the tighter value of each field. */
export const stricterWindow = (one: ContextWindow, other?: ContextWindow): ContextWindow =>
  other?.window === undefined ? one : {
    window: Math.min(one.window ?? Infinity, other.window),
    scale: Math.max(one.scale, other.scale),
  };

/** The estimated tokens that a request's context may take, leaving room for an answer. */
export const contextLimit = (request: ModelRequest, { window, scale }: ContextWindow): number => {
  if (window === undefined) return Infinity;
  const tools = toolTokens(request);
  const left = window - (tools + fixedTokens(request.context)) * scale;
  const wanted = request.maxOutputTokens ?? Infinity;
  const reserved = Math.max(Math.min(window / 8, left / 4, MAX_RESERVED), MIN_OUTPUT);
  return Math.floor((window - Math.min(wanted, reserved)) / scale) - tools;
};

/** An output limit, lowered to what the window has left. */
export const outputWithin = (
  wanted: number,
  prompt: PromptSize,
  contextWindow: ContextWindow,
): number => {
  const left = (contextWindow.window ?? Infinity) - realTokens(prompt, contextWindow);
  const safely = Math.max(left - prompt.estimate * contextWindow.scale * (MARGIN - 1), left / 2);
  return Math.min(wanted, Math.max(Math.floor(safely), MIN_OUTPUT));
};

/** Some tokenizers take several digits at once, so density alone must not refuse a prompt. */
const tokensAsProse = (
  { context, functions, hostedTools, serverNotes = "" }: ModelRequest,
): number =>
  Buffer.byteLength(asPlainText(context) + serverNotes + JSON.stringify([functions, hostedTools])) /
  4;

export const HOW_TO_FIT = "Set 'truncation' to 'auto', or compact it.";

/** The error for a context that is too large to send. Unless `strict`, it must be well over. */
export const overflowError = (
  request: ModelRequest,
  context: ModelContext,
  contextWindow: ContextWindow,
  strict: boolean,
): RequestError | undefined => {
  const { window = Infinity, scale } = contextWindow;
  const overflows = (context: ModelContext) => {
    const { estimate, text } = promptSize({ ...request, context });
    if (strict) return estimate * scale >= window;
    const isWellOver = (tokens: number) => tokens * ESTIMATE_ERROR * scale >= window;
    return isWellOver(text) && isWellOver(tokensAsProse({ ...request, context }));
  };
  if (!overflows(context)) return undefined;
  const split = splitIntoBlocks(context);
  const size = (context: ModelContext) =>
    `about ${realTokens(promptSize({ ...request, context }), contextWindow)} tokens`;
  const pinned = pinnedEntries(split);
  const limit = `the model's context window is ${window}`;
  const message = overflows(split.head)
    ? `The instructions and tools alone take ${size(split.head)}, and ${limit}. ` +
      "Raise the window on the model server, or send fewer tools."
    : overflows(pinned)
    ? `The instructions, tools and latest user message take ${size(pinned)}, and ${limit}.`
    : `The conversation takes ${size(context)} after all that may be cut, and ${limit}. ` +
      HOW_TO_FIT;
  return new RequestError({
    code: CONTEXT_OVERFLOW,
    param: "input",
    message: `Your input exceeds the context window of this model. ${message}`,
  });
};
