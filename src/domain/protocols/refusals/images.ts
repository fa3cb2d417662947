// How servers word the refusal of a request's images, and the limits that follow from it.
import { CONTEXT_OVERFLOW, type UpstreamError } from "../../errors.ts";
import type { RequestImageLimits } from "../../media/media.ts";
import { sentLength } from "../../media/placeholder.ts";
import type { Wording } from "./wording.ts";

type Limits = Partial<RequestImageLimits>;

interface ImageWording extends Wording {
  /** The limits that it states, given the number that the pattern captures. */
  readonly limits: (stated: number) => Limits;
}

const none = () => ({ maxCount: 0 });
const count = (maxCount: number) => ({ maxCount });

const WORDINGS: ReadonlyArray<ImageWording> = [
  { source: "vLLM, 2026", pattern: /is not a multimodal model/, limits: none },
  { source: "SGLang, 2026-09", pattern: /model only supports text input/i, limits: none },
  { source: "llama.cpp, 2026", pattern: /image input is not supported/, limits: none },
  { source: "Ollama 0.24", pattern: /missing data required for image input/, limits: none },
  { source: "Ollama 0.33", pattern: /does not support image input/, limits: none },
  { source: "LM Studio, 2025", pattern: /model does not support images/i, limits: none },
  { source: "OpenAI, 2026", pattern: /image_url is only supported by certain/, limits: none },
  { source: "OpenRouter, 2026", pattern: /No endpoints found that support image/, limits: none },
  { source: "DeepSeek, 2026", pattern: /unknown variant `image_url`/, limits: none },

  { source: "vLLM, 2026", pattern: /At most (\d+) image/, limits: count },
  { source: "SGLang, 2026", pattern: /Image count \d+ exceeds limit (\d+)/, limits: count },
  { source: "Ollama 0.24", pattern: /only supports one image/, limits: () => count(1) },
  { source: "Groq, 2026", pattern: /supports up to (\d+) images/, limits: count },
  { source: "Copilot, 2026", pattern: /maximum number of images \((\d+)\)/, limits: count },

  {
    source: "Anthropic, 2026",
    pattern: /dimensions exceed max allowed size\D{1,40}(\d+) pixels/,
    limits: (maxEdge) => ({ maxEdge }),
  },
  {
    source: "Anthropic, 2026",
    pattern: /image exceeds .{1,40} bytes > (\d+) bytes/,
    limits: (maxSize) => ({ maxSize }),
  },
  {
    source: "TGI 3",
    pattern: /Image size \d+ bytes exceeds maximum allowed size of (\d+) bytes/,
    limits: (maxSize) => ({ maxSize }),
  },
];

const MIN_EDGE = 256;

/** The images of a request, and the limits that they were fitted to. */
interface SentImages {
  readonly urls: ReadonlyArray<string>;
  readonly limits: RequestImageLimits;
}

/** The limits that a known wording states, if they are tighter than what was sent. */
export const statedImageLimits = (wording: string, sent: SentImages): Limits | undefined =>
  WORDINGS.flatMap(({ pattern, limits }) => {
    const match = pattern.exec(wording);
    return match ? [limits(Number(match[1]))] : [];
  }).find((limits) => isTighter(limits, sent));

const isTighter = (
  { maxCount = Infinity, maxEdge = Infinity, maxSize = Infinity }: Limits,
  { urls, limits }: SentImages,
) =>
  maxCount < urls.length || (maxEdge >= MIN_EDGE && maxEdge < limits.maxEdge) ||
  (maxSize < limits.maxSize && urls.some((url) => sentLength(url) > maxSize));

/** Whether a refusal in any words may be about the images at `urls`, in a way that can be mended. */
export const isImageRefusal = (
  { status, code }: UpstreamError,
  wording: string,
  urls: ReadonlyArray<string>,
): boolean => {
  // An address that the server will not or cannot fetch is the client's to mend.
  const isAboutAddress = /\burls?\b|download|fetch/i.test(wording) &&
    urls.some((url) => !url.startsWith("data:"));
  // vLLM ends its wording of an overflow with a remark on the tokens that images take.
  const isAboutWindow = code === CONTEXT_OVERFLOW ||
    /(context|model|prompt)[ _](len|size|window)|\btokens\b/i.test(wording);
  if (urls.length === 0 || isAboutWindow || isAboutAddress) return false;
  return status === 413 || /image|multi.?modal|\bvision\b/i.test(wording);
};

/** Tighter limits to try after a refusal of images whose wording is not known. */
export const guessImageLimits = (
  { status }: UpstreamError,
  wording: string,
  { urls, limits }: SentImages,
): Limits | undefined => {
  if (/(not|n't) (support|accept)s? (images|vision|multi.?modal)|text.only/i.test(wording)) {
    return none();
  }
  const isTooMany = /too many|image count|number of images|\d images/i.test(wording);
  if ((isTooMany || status === 413) && urls.length > 1) {
    // Of the numbers in such a wording, the limit is the one that is just under what was sent.
    const numbers = (wording.match(/(?<![\w.[])\d{1,4}\b/g) ?? []).map(Number);
    const stated = Math.max(0, ...numbers.filter((number) => number < urls.length));
    return count(isTooMany && stated > 0 ? stated : urls.length >> 1);
  }
  if (limits.webp && urls.some((url) => url.startsWith("data:image/webp"))) return { webp: false };
  const isTooBig = status === 413 || /too (large|big)|exceed|dimension|resolution/i.test(wording);
  const halved = limits.maxEdge >> 1;
  return isTooBig && halved >= MIN_EDGE ? { maxEdge: halved } : undefined;
};
