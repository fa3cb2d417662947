// A server that refuses a request often says what it wants. These tables read its wording.
import { CONTEXT_OVERFLOW, type UpstreamError } from "../../domain/errors.ts";
import type { RequestImageLimits } from "../../domain/media/media.ts";
import type { Profile } from "../../domain/protocols/profile.ts";
import { numberIn } from "../../domain/text.ts";

/** A change to a model's profile, so that its server takes what it refused. */
export type Adaptation = Partial<Profile>;

/** Reads one kind of refusal. */
type Rule = (message: string, profile: Profile) => Adaptation | false;

const SCHEMA_REFUSAL = /grammar|schema|\$ref|resolving ref|pattern must/i;

const FIELD_REFUSAL =
  /unsupported|not supported|unrecogni[sz]ed|unknown|not permitted|not allowed|unexpected/i;

/** Fields that Sluice adds, and that a request means the same without. */
const OPTIONAL_FIELDS: ReadonlyArray<readonly [field: string, mention: RegExp]> = [
  ["stream_options", /\bstream_options\b/],
  ["user", /\bbody\.user\b|parameter: '?user\b/],
  ["include", /encrypted.content/i],
  ["reasoning_content", /\breasoning_content\b/],
  ["reasoning", /messages.*\breasoning\b/],
];

const RULES: ReadonlyArray<Rule> = [
  (message, { callIds }) =>
    callIds !== "nineCharacters" &&
    /length of 9|length 9|\b(9|nine) (alphanum|char)/i.test(message) &&
    { callIds: "nineCharacters" },

  (message, { userAfterTool }) =>
    userAfterTool && /'?user'? after (role )?'?tool|roles must alternate/i.test(message) &&
    { userAfterTool: false },

  (message, { maxTokensField }) =>
    maxTokensField === "max_tokens" && /use '?max_completion_tokens/i.test(message) &&
    { maxTokensField: "max_completion_tokens" },

  (message, { leastOutputTokens }) => {
    const min = Number(/max_output_tokens.*>= (\d+)/.exec(message)?.[1]);
    return min > leastOutputTokens && { leastOutputTokens: min };
  },

  (message, { refuses }) => {
    const found = FIELD_REFUSAL.test(message) &&
      OPTIONAL_FIELDS.find(([field, mention]) => !refuses.includes(field) && mention.test(message));
    return found ? { refuses: [...refuses, found[0]] } : false;
  },

  (message, { relaxSchemas }) =>
    !relaxSchemas && SCHEMA_REFUSAL.test(message) && { relaxSchemas: true },
];

/** llama.cpp reports a template's complaint as a 500, and an error inside a stream counts as a 502. */
const isAboutRequest = ({ status }: UpstreamError) => [400, 422, 500, 502].includes(status);

/** The adaptation that a refusal asks for, unless it has been made already. */
export const adaptationFor = (error: UpstreamError, profile: Profile): Adaptation | undefined =>
  isAboutRequest(error)
    ? RULES.map((rule) => rule(error.message, profile)).find((found) => found !== false)
    : undefined;

export const isSchemaRefusal = (error: UpstreamError): boolean =>
  isAboutRequest(error) && SCHEMA_REFUSAL.test(error.message);

const MIN_IMAGE_EDGE = 256;

const NO_VISION = new RegExp(
  [
    "image(s| inputs?|_url) (is |are )?(not|only) supported",
    "(not|n't) support (images|image( input|_url|\\W*$)|vision|multi.?modal)",
    "not (a )?(multi.?modal|vision)",
    "no endpoints found that support image",
    "unknown variant .image_url",
  ].join("|"),
  "i",
);

const IMAGE_COUNT = [
  /(?:at most|up to|maximum of|more than|only) (\d+) image/i,
  /too many images.*?(?:max\w*|limit|>)\D{0,20}(\d+)/i,
  /number of images.*?(?:exceed\w*|max\w*|limit)\D{0,30}(\d+)/i,
];

/** Whether a refusal may be about the images at `urls`, in a way that Sluice can mend. */
export const isImageRefusal = (
  { status, code, message }: UpstreamError,
  urls: ReadonlyArray<string>,
  model: string,
): boolean => {
  // Without the upstream's name and the model's, which may well hold "vision".
  const wording = message.replace(/^Upstream '.*?' /, "").split(/\s+/).filter((word) =>
    !(model.length > 3 && word.includes(model))
  ).join(" ");
  // An address that the server will not or cannot fetch is the client's to mend.
  const isAboutAddress = /\burls?\b|download|fetch/i.test(wording) &&
    urls.some((url) => !url.startsWith("data:"));
  if (urls.length === 0 || code === CONTEXT_OVERFLOW || isAboutAddress) return false;
  return status === 413 ||
    ([400, 404, 415, 422, 500, 502].includes(status) &&
      /image|multi.?modal|\bvision\b/i.test(wording));
};

/** The tighter limits that a refusal of these images asks for. Each is below what was sent. */
export const imageLimitsFor = (
  { status, message }: UpstreamError,
  limits: RequestImageLimits,
  urls: ReadonlyArray<string>,
): Partial<RequestImageLimits> | undefined => {
  const largest = Math.max(...urls.map(({ length }) => length));

  if (NO_VISION.test(message)) return { maxCount: 0 };
  const maxCount = numberIn(message, IMAGE_COUNT);
  if (maxCount < urls.length) return { maxCount };
  if (/too many images/i.test(message)) return { maxCount: urls.length >> 1 };
  if (limits.webp && urls.some((url) => url.startsWith("data:image/webp"))) return { webp: false };

  const maxEdge = numberIn(message, [/(\d+) ?(?:pixels|px)\b/i]);
  if (maxEdge >= MIN_IMAGE_EDGE && maxEdge < limits.maxEdge) return { maxEdge };
  const maxSize = numberIn(message, [/> (\d+) bytes/i]);
  if (maxSize < Math.min(largest, limits.maxSize)) return { maxSize };
  if (status === 413 && urls.length > 1) return { maxCount: urls.length >> 1 };

  const tooBig = status === 413 || /too (large|big)|exceed|dimension|resolution/i.test(message);
  const halved = limits.maxEdge >> 1;
  return tooBig && halved >= MIN_IMAGE_EDGE ? { maxEdge: halved } : undefined;
};
