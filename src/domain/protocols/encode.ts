// What encoders share: the common fields, the prompt, the tools on offer and the ids of calls.
import {
  type Call,
  changeNote,
  type Entry,
  type ModelContext,
  type Part,
  replaceParts,
  textPart,
} from "../conversation/context.ts";
import { withPlainItems } from "../conversation/plain_items.ts";
import { withScreenshotsInItems } from "../conversation/screenshots.ts";
import { digest } from "../ids.ts";
import type { JsonObject } from "../json.ts";
import { forwardedFields } from "../responses/request.ts";
import type { FunctionTool } from "../responses/tools.ts";
import type { Adaptation } from "./adaptations.ts";
import { type Adapter, adapts } from "./profile.ts";
import type { ModelChoice, ModelRequest, Target } from "./protocol.ts";
import { upstreamDefinition } from "./schemas/mod.ts";
import { toTranscript, type Transcript } from "./transcript.ts";

/** Joins a protocol's own fields with the common ones. A forwarded field overrides neither. */
export const assembleBody = (
  { request }: ModelRequest,
  target: Target,
  own: JsonObject,
): JsonObject => ({
  ...forwardedFields(request),
  ...withoutRefused(target, {
    model: target.model,
    ...own,
    temperature: request.temperature,
    top_p: request.top_p,
    presence_penalty: request.presence_penalty,
    frequency_penalty: request.frequency_penalty,
    top_logprobs: request.top_logprobs || undefined,
    user: request.user,
    stream: true,
  }),
});

/** The fields that can be left out, and the adaptation that does so. */
const OMITTED_BY: ReadonlyMap<string, Adaptation> = new Map([
  ["stream_options", "omit_stream_options"],
  ["user", "omit_user"],
  ["safety_identifier", "omit_user"],
  ["prompt_cache_key", "omit_prompt_cache"],
  ["prompt_cache_retention", "omit_prompt_cache"],
  ["service_tier", "omit_service_tier"],
  ["truncation", "omit_truncation"],
  ["verbosity", "omit_verbosity"],
  ["summary", "omit_reasoning_summary"],
  ["strict", "omit_strict"],
  ["parallel_tool_calls", "omit_parallel_tool_calls"],
  ["presence_penalty", "omit_penalties"],
  ["frequency_penalty", "omit_penalties"],
  ["top_p", "omit_top_p"],
  ["temperature", "omit_temperature"],
]);

/** Leaves out the fields that are empty, and those that the server refuses. */
export const withoutRefused = (adapter: Adapter, fields: JsonObject): JsonObject =>
  Object.fromEntries(
    Object.entries(fields).filter(([field, value]) => {
      const omission = OMITTED_BY.get(field);
      return value != null && !(omission && adapts(adapter, omission));
    }),
  );

export const sentEffort = ({ request }: ModelRequest, adapter: Adapter): string | undefined => {
  const effort = request.reasoning?.effort;
  if (effort == null || adapts(adapter, "omit_effort")) return undefined;
  if (!Object.hasOwn(adapter.profile.efforts, effort)) return effort;
  const replacement = adapter.profile.efforts[effort] ?? undefined;
  adapter.onAdapted?.(replacement === undefined ? "omit_effort" : "nearest_effort");
  return replacement;
};

export const sentOutputLimit = (
  { maxOutputTokens }: ModelRequest,
  { profile, onAdapted }: Adapter,
): number | undefined => {
  if (!maxOutputTokens) return maxOutputTokens;
  const { leastOutputTokens: least, mostOutputTokens: most } = profile;
  if (maxOutputTokens < least) onAdapted?.("minimum_output_tokens");
  if (maxOutputTokens > most) onAdapted?.("maximum_output_tokens");
  return Math.min(Math.max(maxOutputTokens, least), most);
};

/** What stands for the reasoning of a turn that had none, where a server demands some. */
export const placeholderReasoning = (adapter: Adapter): string | undefined => {
  if (adapts(adapter, "blank_reasoning")) return " ";
  return adapts(adapter, "empty_reasoning") ? "" : undefined;
};

/** The conversation, with any `formatDescription` at the end of its system prompt. */
export const sentTranscript = (
  context: ModelContext,
  formatDescription: string | undefined,
  adapter: Adapter,
): Transcript => {
  const { system: instructions, turns } = toTranscript(acceptedContext(context, adapter));
  const system = [instructions, formatDescription].filter(Boolean).join("\n\n");
  if (system === "" || !adapts(adapter, "system_as_user")) return { system, turns };
  const [first] = turns;
  const [parts, rest] = first?._tag === "User" ? [first.parts, turns.slice(1)] : [[], turns];
  return { system: "", turns: [{ _tag: "User", parts: [textPart(system), ...parts] }, ...rest] };
};

const FILE_NOT_SHOWN = changeNote("A file is not shown: the model's server refused it.");

/** A context without the items and files that the server would refuse on every later turn. */
const acceptedContext = (context: ModelContext, adapter: Adapter): ModelContext => {
  const plain = acceptedFiles(acceptedItems(context, adapter), adapter);
  if (!adapter.profile.adaptations.includes("omit_earlier_files")) return plain;
  // An answer without the file that the user has just sent would only look right.
  const isUser = (entry: Entry) => entry._tag === "Message" && entry.role === "user";
  const newest = plain.findLastIndex(isUser);
  const turnStart = plain.findLastIndex((entry, at) => at < newest && !isUser(entry));
  const shown = (part: Part) =>
    part._tag === "File" && !part.read && adapts(adapter, "omit_earlier_files")
      ? [FILE_NOT_SHOWN]
      : undefined;
  return plain.flatMap((entry, at) =>
    at <= turnStart || at > newest ? replaceParts([entry], shown) : [entry]
  );
};

const acceptedItems = (context: ModelContext, adapter: Adapter): ModelContext => {
  if (!context.some((entry) => entry._tag === "Opaque")) return context;
  return adapts(adapter, "plain_items") ? withPlainItems(context) : withScreenshotsInItems(context);
};

const acceptedFiles = (context: ModelContext, adapter: Adapter): ModelContext =>
  adapter.profile.adaptations.includes("files_as_text")
    ? replaceParts(
      context,
      (part) =>
        part._tag === "File" && part.read && adapts(adapter, "files_as_text")
          ? part.read.asText
          : undefined,
    )
    : context;

/** The tools that a server is sent, and the choice among them. */
interface SentTools {
  readonly functions: ReadonlyArray<JsonObject>;
  readonly hostedTools: ReadonlyArray<JsonObject>;
  readonly choice?: ModelChoice;
}

export const sentTools = (call: ModelRequest, adapter: Adapter): SentTools => {
  const { functions, hostedTools, choice } = usableTools(withRunnableTools(call, adapter), adapter);
  if (functions.length + hostedTools.length === 0) return { functions, hostedTools };
  const sent = sentChoice(choice, adapter);
  // Where a tool cannot be named, it is offered alone.
  const only = isNamed(choice) && !isNamed(sent) ? choice.name : undefined;
  return {
    choice: sent,
    hostedTools: only === undefined ? hostedTools : [],
    functions: functions.filter(({ name }) => only === undefined || name === only).map((tool) =>
      withoutRefused(adapter, {
        name: tool.name,
        ...upstreamDefinition(withDescription(tool, adapter), adapter),
        strict: tool.strict,
      })
    ),
  };
};

/** A tool that the client has forced is still sent, so that its lack is not passed over. */
const withRunnableTools = (call: ModelRequest, adapter: Adapter): ModelRequest => {
  if (
    call.toolsAreOptional && call.functions.length > 0 && adapts(adapter, "omit_read_tool_output")
  ) {
    return { ...call, functions: [] };
  }
  const isForced = typeof call.choice === "object" && !isNamed(call.choice);
  return call.hostedTools.length > 0 && !isForced && adapts(adapter, "omit_hosted_tools")
    ? { ...call, hostedTools: [] }
    : call;
};

const withDescription = (tool: FunctionTool, adapter: Adapter): FunctionTool =>
  !tool.description && adapts(adapter, "tool_descriptions")
    ? { ...tool, description: tool.name }
    : tool;

const usableTools = (
  call: ModelRequest,
  adapter: Adapter,
): Pick<ModelRequest, "functions" | "hostedTools" | "choice"> => {
  const { functions, hostedTools, choice, keepTools, context } = call;
  const hasTools = functions.length + hostedTools.length > 0;
  if (hasTools && (choice !== "none" || keepTools)) return call;
  const called = new Set(context.flatMap((entry) => entry._tag === "Call" ? [entry.name] : []));
  if (called.size === 0 || !adapts(adapter, "tools_with_history")) {
    return { functions: [], hostedTools: [] };
  }
  // A client may send a history of calls without the tools that they were to.
  const named = [...called].map((name): FunctionTool => ({ name }));
  return { functions: functions.length > 0 ? functions : named, hostedTools: [], choice: "none" };
};

const isNamed = (choice?: ModelChoice) => typeof choice === "object" && choice._tag === "Function";

/** The loop upholds the client's choice, whatever the server is told. */
const sentChoice = (choice: ModelChoice | undefined, adapter: Adapter): ModelChoice | undefined => {
  // Only the server can uphold the choice of a tool that it runs itself.
  if (choice === undefined || (typeof choice === "object" && !isNamed(choice))) return choice;
  if (adapts(adapter, "omit_tool_choice")) return undefined;
  if (choice === "auto" || choice === "none") return choice;
  if (adapts(adapter, "forced_choice_as_auto")) return "auto";
  return isNamed(choice) && adapts(adapter, "named_choice_as_required") ? "required" : choice;
};

interface IdFormat {
  readonly adaptation?: Adaptation;
  readonly accepts: RegExp;
  /** `position` counts the conversation's calls from 0. */
  readonly derive: (call: Call, position: number) => string;
}

const hash = ({ callId }: Call, position: number) => digest(`${position}:${callId}`);

const ANY_ID: IdFormat = {
  accepts: /./,
  derive: (call, position) => `call_${hash(call, position).slice(0, 24)}`,
};

const ID_FORMATS: ReadonlyArray<Required<IdFormat>> = [
  {
    adaptation: "nine_character_call_ids",
    accepts: /^[a-zA-Z0-9]{9}$/,
    derive: (call, position) => hash(call, position).slice(0, 9),
  },
  {
    adaptation: "kimi_call_ids",
    accepts: /^functions\..+:\d+$/,
    derive: ({ name }, position) => `functions.${name}:${position}`,
  },
];

/**
 * Gives the id under which each call of a conversation goes upstream, when asked in order. A
 * server gets its own ids back. A foreign or repeated one is replaced, the same way every time.
 */
export const callIdMapper = ({ profile, onAdapted }: Adapter): (call: Call) => string => {
  const { adaptation, accepts, derive } =
    ID_FORMATS.find((format) => profile.adaptations.includes(format.adaptation)) ?? ANY_ID;
  const used = new Set<string>();
  return (call) => {
    let id = accepts.test(call.callId) ? call.callId : derive(call, used.size);
    if (adaptation && id !== call.callId) onAdapted?.(adaptation);
    for (let position = used.size; used.has(id); position++) id = derive(call, position);
    used.add(id);
    return id;
  };
};
