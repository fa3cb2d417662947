// Turns a model's window, which is in its own tokens, into room in estimated ones.
import { pinnedEntries, splitIntoBlocks } from "../../domain/conversation/blocks.ts";
import type { ModelContext } from "../../domain/conversation/context.ts";
import {
  contextTokens,
  type ContextWindow,
  mediaTokens,
  type PromptSize,
  toolTokens,
} from "../../domain/conversation/tokens.ts";
import { CONTEXT_OVERFLOW, RequestError } from "../../domain/errors.ts";
import type { ModelRequest } from "../../domain/protocols/protocol.ts";

/** The least that OpenAI accepts as a limit. */
const MIN_OUTPUT = 16;
const MAX_RESERVED = 8192;
/** Servers refuse a prompt and an output limit that together pass the window by one token. */
const MARGIN = 1.1;
/** An estimate can be this far over, so only the server may refuse what is nearer the line. */
const ESTIMATE_ERROR = 0.8;

export const promptSize = (request: ModelRequest): PromptSize => {
  const estimate = contextTokens(request.context) + toolTokens(request);
  return { estimate, text: estimate - mediaTokens(request.context) };
};

/** In the model's own tokens. */
export const realTokens = ({ estimate }: PromptSize, { scale }: ContextWindow): number =>
  Math.ceil(estimate * scale);

/** A window that leaves no more room than either. */
export const stricter = (
  contextWindow: ContextWindow,
  other: ContextWindow | undefined,
): ContextWindow =>
  other?.window === undefined ? contextWindow : {
    window: Math.min(contextWindow.window ?? Infinity, other.window),
    scale: Math.max(contextWindow.scale, other.scale),
  };

/** The estimated tokens that a request's context may take, leaving room for an answer. */
export const contextLimit = (request: ModelRequest, { window, scale }: ContextWindow): number => {
  if (window === undefined) return Infinity;
  const tools = toolTokens(request);
  const left = window -
    (tools + contextTokens(pinnedEntries(splitIntoBlocks(request.context)))) * scale;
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

/** Refuses a context that is too large to be worth sending. Unless `sure`, it must be well over. */
export const overflowError = (
  request: ModelRequest,
  context: ModelContext,
  contextWindow: ContextWindow,
  sure: boolean,
): RequestError | undefined => {
  const { window = Infinity, scale } = contextWindow;
  const overflows = (context: ModelContext) => {
    const { estimate, text } = promptSize({ ...request, context });
    return (sure ? estimate : text * ESTIMATE_ERROR) * scale >= window;
  };
  if (!overflows(context)) return undefined;
  const layout = splitIntoBlocks(context);
  const size = (context: ModelContext) =>
    `about ${realTokens(promptSize({ ...request, context }), contextWindow)} tokens`;
  const limit = `the model's context window is ${window}`;
  const message = overflows(layout.head)
    ? `The instructions and tools alone take ${size(layout.head)}, and ${limit}. ` +
      "Raise the window on the model server, or send fewer tools."
    : overflows(pinnedEntries(layout))
    ? `The instructions, tools and latest user message take ${
      size(pinnedEntries(layout))
    }, and ${limit}.`
    : `The conversation takes ${size(context)} after all that may be cut, and ${limit}. ` +
      "Set 'truncation' to 'auto', or compact it.";
  return new RequestError({
    code: CONTEXT_OVERFLOW,
    param: "input",
    message: `Your input exceeds the context window of this model. ${message}`,
  });
};
