// A server that refuses a request often says what it wants. Each lesson reads one such refusal.
import type { UpstreamError } from "../../domain/errors.ts";
import type { Profile } from "../../domain/protocols/profile.ts";

type Lesson = (message: string, profile: Profile) => Partial<Profile> | false;

const SCHEMA_REFUSAL = /grammar|schema|\$ref|resolving ref|pattern must/i;

const FIELD_REFUSAL =
  /unsupported|not supported|unrecogni[sz]ed|unknown|not permitted|not allowed|unexpected/i;

/** Fields that Sluice adds, and that a request means the same without. */
const DISPENSABLE: ReadonlyArray<readonly [field: string, mention: RegExp]> = [
  ["stream_options", /\bstream_options\b/],
  ["user", /\bbody\.user\b|parameter: '?user\b/],
  ["include", /encrypted.content/i],
  ["reasoning_content", /\breasoning_content\b/],
  ["reasoning", /messages.*\breasoning\b/],
];

const LESSONS: ReadonlyArray<Lesson> = [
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
    const least = Number(/max_output_tokens.*>= (\d+)/.exec(message)?.[1]);
    return least > leastOutputTokens && { leastOutputTokens: least };
  },

  (message, { refuses }) => {
    const found = FIELD_REFUSAL.test(message) &&
      DISPENSABLE.find(([field, mention]) => !refuses.includes(field) && mention.test(message));
    return found ? { refuses: [...refuses, found[0]] } : false;
  },

  (message, { relaxSchemas }) =>
    !relaxSchemas && SCHEMA_REFUSAL.test(message) && { relaxSchemas: true },
];

/** llama.cpp reports a template's complaint as a 500, and an error inside a stream counts as a 502. */
const isAboutRequest = ({ status }: UpstreamError) => [400, 422, 500, 502].includes(status);

/** The change to a profile that a refusal asks for, if it asks for one not yet made. */
export const lessonFrom = (error: UpstreamError, profile: Profile): Partial<Profile> | undefined =>
  isAboutRequest(error)
    ? LESSONS.map((lesson) => lesson(error.message, profile)).find((change) => change !== false)
    : undefined;

export const isSchemaRefusal = (error: UpstreamError): boolean =>
  isAboutRequest(error) && SCHEMA_REFUSAL.test(error.message);
