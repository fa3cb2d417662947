// The simpler requests that can be tried after a refusal. None of them drops a tool of the
// request, any text of the conversation or a field that Sluice does not know, and a format is always
// at least described.
import { partsOf } from "../../conversation/context.ts";
import { imageUrls } from "../../conversation/images.ts";
import type { UpstreamError } from "../../errors.ts";
import { digest } from "../../ids.ts";
import { jsonFormatOf } from "../../responses/text_format.ts";
import type { Adaptation } from "../adaptations.ts";
import type { Profile } from "../profile.ts";
import type { ModelRequest } from "../protocol.ts";
import { adaptationsAskedBy, maxOutputLimitIn, minOutputLimitIn } from "./request_parts.ts";
import { sizesIn } from "./wording.ts";

/** One change to a model's profile. */
export interface AdaptationStep {
  readonly name: Adaptation;
  readonly change: Partial<Profile>;
  /** Whose later requests it is remembered for. By default, only a tenant's that are like this. */
  readonly holdsFor?: "nobody" | "tenant";
  /** Whether it is an image limit that the server gave in a known wording, and so is no guess. */
  readonly isStated?: true;
}

interface SeriesEntry {
  readonly name: Adaptation;
  /** Words that suggest it, in a refusal that is not known. */
  readonly hint?: RegExp;
  /** The part of a request that may have been at fault, if that differs between requests. */
  readonly subject?: (call: ModelRequest) => unknown;
  /** It sends something more, which another server would refuse. */
  readonly adds?: true;
}

const SCHEMA = /grammar|schema|\$ref|\$defs|(any|one|all)_?of|\.parameters|\bpattern\b/i;
const CHOICE = /tool.?choice/i;
const FORMAT = /response.?format|text\.format|json.?(schema|object|mode)|structured|guided/i;
const OUTPUT_LIMIT =
  /max.?(completion.?|output.?|new.?)?tokens|(completion|output).(tokens|limit)/i;
const EFFORT = /effort|think|\breasoning\b/i;
const EARLIER_REASONING = /reasoning(?![ ._]?effort)|thinking|encrypted/i;

const tools = ({ functions }: ModelRequest) => functions;
const format = ({ request }: ModelRequest) => jsonFormatOf(request);
const images = ({ context }: ModelRequest) => imageUrls(context);
const files = ({ context }: ModelRequest) =>
  context.flatMap(partsOf).flatMap((part) => part._tag === "File" ? [part.file] : []);
/** This is the same for all the requests of one conversation. */
const firstReasoning = ({ context }: ModelRequest) =>
  context.find((entry) => entry._tag === "Reasoning")?.text;

/** In order of what they lose, the least first, apart from the last three. */
const SERIES: ReadonlyArray<SeriesEntry> = [
  { name: "omit_user", hint: /body\.user|(parameter|field|argument)\W{1,4}user|safety_id/i },
  { name: "omit_prompt_cache", hint: /prompt_cache/ },
  { name: "max_completion_tokens", hint: /max_(completion_)?tokens/, adds: true },
  { name: "nine_character_call_ids", hint: /call.?id/i },
  { name: "assistant_after_tool", hint: /\broles?\b/i },
  { name: "empty_reasoning", hint: EARLIER_REASONING, adds: true },
  { name: "blank_reasoning", hint: EARLIER_REASONING, adds: true },
  { name: "tools_with_history", hint: /\btools\b|toolConfig/i, adds: true },
  { name: "describe_format", hint: /\bjson\b/i },
  { name: "json_object_as_schema", hint: FORMAT, adds: true },
  { name: "omit_stream_options", hint: /stream_options|include_usage/ },
  { name: "omit_include", hint: /\binclude\b|encrypted/i },
  { name: "omit_reasoning_summary", hint: /summar|\breasoning\b/i },
  { name: "omit_verbosity", hint: /verbosity/, subject: ({ request }) => request.text?.verbosity },
  { name: "omit_truncation", hint: /truncation/, subject: ({ request }) => request.truncation },
  {
    name: "omit_service_tier",
    hint: /service.tier/i,
    subject: (call) => call.request.service_tier,
  },
  { name: "omit_parallel_tool_calls", hint: /parallel/i },
  { name: "flat_root_schemas", hint: SCHEMA, subject: tools },
  { name: "inline_schema_refs", hint: SCHEMA, subject: tools },
  { name: "omit_strict", hint: /\bstrict\b/, subject: tools },
  { name: "grammar_schemas", hint: SCHEMA, subject: tools },
  { name: "basic_schemas", hint: SCHEMA, subject: tools },
  { name: "plain_schemas", hint: SCHEMA, subject: tools },
  { name: "typed_schemas", hint: SCHEMA, subject: tools },
  { name: "named_choice_as_required", hint: CHOICE },
  { name: "maximum_output_tokens", hint: OUTPUT_LIMIT },
  { name: "nearest_effort", hint: EFFORT },
  { name: "omit_effort", hint: EFFORT },
  { name: "omit_reasoning_content", hint: /reasoning_content/, subject: firstReasoning },
  { name: "omit_earlier_reasoning", hint: EARLIER_REASONING, subject: firstReasoning },
  { name: "system_as_user", hint: /\bsystem\b|\binstructions?\b/i },
  {
    name: "plain_items",
    hint: /item type|_call\b/i,
    subject: ({ context }) => context.find((entry) => entry._tag === "Opaque"),
  },
  { name: "forced_choice_as_auto", hint: CHOICE, subject: tools },
  { name: "omit_tool_choice", hint: CHOICE, subject: tools },
  { name: "json_schema_as_object", hint: FORMAT, subject: format },
  { name: "format_in_prompt", hint: FORMAT, subject: format },
  {
    name: "omit_penalties",
    hint: /(presence|frequency).?penalty/i,
    subject: ({ request }) => [request.presence_penalty, request.frequency_penalty],
  },
  { name: "omit_top_p", hint: /top_?p\b/i, subject: ({ request }) => request.top_p },
  { name: "omit_temperature", hint: /temperature/i, subject: (call) => call.request.temperature },
  { name: "omit_read_tool_output", hint: /tool|function/i },
  { name: "files_as_text", hint: /file|pdf|document/i, subject: files },
  { name: "omit_earlier_files", hint: /file/i, subject: files },
  // A refusal that speaks of images is read more closely, in `images.ts`.
  { name: "limit_images", subject: images },
  { name: "omit_refused_images" },
  // These lose nothing, but few servers need them, and nothing above mends what they do.
  { name: "empty_call_content", hint: /\bcontent\b/i, adds: true },
  { name: "tool_result_names", hint: /\bname\b/, adds: true },
  { name: "tool_descriptions", hint: /description/i, adds: true },
];

const entryFor = (name: Adaptation) => SERIES.find((one) => one.name === name);

export const addsToRequest = ({ name }: AdaptationStep): boolean => entryFor(name)?.adds ?? false;

/** Whether a refusal seems to be of the very thing that a step added. */
export const isRefusedItself = (step: AdaptationStep, wording: string): boolean =>
  addsToRequest(step) && entryFor(step.name)?.hint?.test(wording) === true;

/**
 * The part of a request that a step is remembered for. A step that was found by trying may have
 * mended only that request's own oddity, which says nothing of other schemas or values.
 */
export const subjectOf = ({ name, holdsFor }: AdaptationStep): SeriesEntry["subject"] =>
  holdsFor ? undefined : entryFor(name)?.subject;

export const isSchemaRefusal = ({ status, message }: UpstreamError): boolean =>
  [400, 422, 500, 502].includes(status) && SCHEMA.test(message);

/** The steps that a known wording calls for. */
export const statedSteps = (wording: string, call: ModelRequest): ReadonlyArray<AdaptationStep> =>
  stepsAskedBy(wording, call).map((step) => ({ ...step, holdsFor: "tenant" }));

const stepsAskedBy = (wording: string, call: ModelRequest): ReadonlyArray<AdaptationStep> => {
  const [least, most] = [minOutputLimitIn(wording), maxOutputLimitIn(wording)];
  if (least > 0) return [{ name: "minimum_output_tokens", change: { leastOutputTokens: least } }];
  if (most > 0) return [lowerOutputLimit(most)];
  return adaptationsAskedBy(wording).flatMap((name) =>
    name === "nearest_effort"
      ? [...nearestEfforts(call, wording).slice(0, 2), ...replaceEffort(call, null)]
      : [switchOn(name)]
  );
};

/** The steps that the words of an unknown refusal suggest. */
export const hintedSteps = (wording: string, call: ModelRequest): ReadonlyArray<AdaptationStep> => [
  ...listedOutputLimit(call, wording),
  ...SERIES.filter(({ hint }) => hint?.test(wording)).flatMap(({ name }) =>
    name === "nearest_effort" ? nearestEfforts(call, wording).slice(0, 2) : stepsFor(name, call)
  ),
];

/** Whether the words are those of a refusal, and not of a fault that may pass. */
export const soundsDeliberate = (wording: string): boolean =>
  /unsupported|unrecogni[sz]ed|unknown (field|param|arg)|not (support|permitted|allowed)/i.test(
    wording,
  );

export const allSteps = (call: ModelRequest): ReadonlyArray<AdaptationStep> =>
  SERIES.flatMap(({ name }) => stepsFor(name, call));

const switchOn = (name: Adaptation): AdaptationStep => ({
  name,
  // Only in a plain schema is a value without a `type` free to be anything.
  change: { adaptations: name === "typed_schemas" ? ["plain_schemas", name] : [name] },
});

const stepsFor = (name: Adaptation, call: ModelRequest): ReadonlyArray<AdaptationStep> => {
  switch (name) {
    case "nearest_effort":
      return nearestEfforts(call, "").slice(0, 1);
    case "omit_effort":
      return replaceEffort(call, null);
    case "maximum_output_tokens":
      return USUAL_OUTPUT_LIMITS.map(lowerOutputLimit);
    case "limit_images": {
      const maxCount = images(call).length >> 1;
      return maxCount > 0 ? [{ name, change: { images: { maxCount } } }] : [];
    }
    case "omit_refused_images": {
      // An address that the server cannot fetch is the client's to mend.
      const refusedImages = images(call).filter((url) => url.startsWith("data:")).map(digest);
      return refusedImages.length > 0 ? [{ name, change: { refusedImages } }] : [];
    }
    default:
      return [switchOn(name)];
  }
};

const USUAL_OUTPUT_LIMITS = [16_384, 8192, 4096];

const lowerOutputLimit = (mostOutputTokens: number): AdaptationStep => ({
  name: "maximum_output_tokens",
  change: { mostOutputTokens },
});

/** Of the sizes in a refusal of the output limit, the highest below it is likely the server's. */
const listedOutputLimit = (
  { maxOutputTokens = 0 }: ModelRequest,
  wording: string,
): ReadonlyArray<AdaptationStep> => {
  const most = Math.max(0, ...sizesIn(wording).filter((size) => size < maxOutputTokens));
  if (most === 0 || !OUTPUT_LIMIT.test(wording)) return [];
  // A model's own limit is a round number. Any other is what this prompt has left of the window.
  const isRound = most % 1000 === 0 || most % 1024 === 0;
  return [{ ...lowerOutputLimit(most), holdsFor: isRound ? "tenant" : "nobody" }];
};

const EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max", "ultra"];
const USUAL_EFFORTS = ["low", "medium", "high"];

/** Any other word than these is the client's own mistake, or a server's own word. */
const replaceEffort = (
  { request }: ModelRequest,
  by: string | null,
): ReadonlyArray<AdaptationStep> => {
  const effort = request.reasoning?.effort ?? "";
  const name = by === null ? "omit_effort" : "nearest_effort";
  return EFFORTS.includes(effort) ? [{ name, change: { efforts: { [effort]: by } } }] : [];
};

/**
 * The other efforts that a refusal lists, or else the usual ones, the nearest first.
 * Of two that are as near, the one that is closer to "high" comes first, or else the higher.
 */
const nearestEfforts = (call: ModelRequest, wording: string): ReadonlyArray<AdaptationStep> => {
  const asked = call.request.reasoning?.effort ?? "";
  const words = new Set(wording.toLowerCase().match(/\w+/g));
  // A client that asked for some reasoning is better off with the model's default than with none.
  const others = EFFORTS.filter((effort) => effort !== asked && effort !== "none");
  const listed = others.filter((effort) => words.has(effort));
  const usual = others.filter((effort) => USUAL_EFFORTS.includes(effort));
  const distance = (a: string, b: string) => Math.abs(EFFORTS.indexOf(a) - EFFORTS.indexOf(b));
  return (listed.length > 0 ? listed : usual).reverse()
    .sort((a, b) =>
      distance(a, asked) - distance(b, asked) || distance(a, "high") - distance(b, "high")
    )
    .flatMap((effort) => replaceEffort(call, effort));
};
