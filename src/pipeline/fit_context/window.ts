// Turns a model's window, which is in its own tokens, into room in estimated ones.
import { essentials, layoutOf } from "../../domain/conversation/blocks.ts";
import type { Context } from "../../domain/conversation/context.ts";
import { contextTokens, mediaTokens, toolTokens } from "../../domain/conversation/tokens.ts";
import { CONTEXT_OVERFLOW, RequestError } from "../../domain/errors.ts";
import type { ModelRequest } from "../../domain/protocols/request.ts";
import type { Gauge, Prompt } from "../../services/upstream/upstream.ts";

/** The least that OpenAI accepts as a limit. */
const LEAST_OUTPUT = 16;
const MOST_RESERVED = 8192;
/** Servers refuse a prompt and an output limit that together pass the window by one token. */
const MARGIN = 1.1;
/** An estimate can be this far over, so only the server may refuse what is nearer the line. */
const DOUBT = 0.8;

export const promptOf = (request: ModelRequest): Prompt => {
  const estimate = contextTokens(request.context) + toolTokens(request);
  return { estimate, text: estimate - mediaTokens(request.context) };
};

/** In the model's own tokens. */
export const scaled = ({ estimate }: Prompt, { scale }: Gauge): number =>
  Math.ceil(estimate * scale);

/** A gauge that leaves no more room than either. */
export const stricter = (gauge: Gauge, other: Gauge | undefined): Gauge =>
  other?.window === undefined ? gauge : {
    window: Math.min(gauge.window ?? Infinity, other.window),
    scale: Math.max(gauge.scale, other.scale),
  };

/** The estimated tokens that a request's context may take, leaving room for an answer. */
export const contextLimit = (request: ModelRequest, { window, scale }: Gauge): number => {
  if (window === undefined) return Infinity;
  const tools = toolTokens(request);
  const left = window - (tools + contextTokens(essentials(layoutOf(request.context)))) * scale;
  const wanted = request.maxOutputTokens ?? Infinity;
  const reserved = Math.max(Math.min(window / 8, left / 4, MOST_RESERVED), LEAST_OUTPUT);
  return Math.floor((window - Math.min(wanted, reserved)) / scale) - tools;
};

/** An output limit, lowered to what the window has left. */
export const outputWithin = (wanted: number, prompt: Prompt, gauge: Gauge): number => {
  const left = (gauge.window ?? Infinity) - scaled(prompt, gauge);
  const safely = Math.max(left - prompt.estimate * gauge.scale * (MARGIN - 1), left / 2);
  return Math.min(wanted, Math.max(Math.floor(safely), LEAST_OUTPUT));
};

/** Refuses a context that is too large to be worth sending. Unless `sure`, it must be well over. */
export const overflowOf = (
  request: ModelRequest,
  context: Context,
  gauge: Gauge,
  sure: boolean,
): RequestError | undefined => {
  const { window = Infinity, scale } = gauge;
  const overflows = (context: Context) => {
    const { estimate, text } = promptOf({ ...request, context });
    return (sure ? estimate : text * DOUBT) * scale >= window;
  };
  if (!overflows(context)) return undefined;
  const layout = layoutOf(context);
  const size = (context: Context) =>
    `about ${scaled(promptOf({ ...request, context }), gauge)} tokens`;
  const limit = `the model's context window is ${window}`;
  const message = overflows(layout.head)
    ? `The instructions and tools alone take ${size(layout.head)}, and ${limit}. ` +
      "Raise the window on the model server, or send fewer tools."
    : overflows(essentials(layout))
    ? `The instructions, tools and latest user message take ${
      size(essentials(layout))
    }, and ${limit}.`
    : `The conversation takes ${size(context)} after all that may be cut, and ${limit}. ` +
      "Set 'truncation' to 'auto', or compact it.";
  return new RequestError({
    code: CONTEXT_OVERFLOW,
    param: "input",
    message: `Your input exceeds the context window of this model. ${message}`,
  });
};
