// The body of a Chat Completions request, and what Sluice refuses in one.
import { Either, Schema, Struct } from "effect";
import { RequestError } from "../../../domain/errors.ts";
import {
  asArray,
  asNumber,
  asObject,
  asObjects,
  isObject,
  type JsonObject,
  mapValues,
  rounded,
} from "../../../domain/json.ts";
import { MAX_STOP_LENGTH, MAX_STOP_SEQUENCES } from "../../../domain/protocols/stop_sequences.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { AnyObject, integerFrom, maybe, Name } from "../../../domain/responses/fields.ts";
import { forwardedFields, ResponseRequest } from "../../../domain/responses/request.ts";
import { FunctionTool } from "../../../domain/responses/tools.ts";

const typed = <Type extends string, Fields extends Schema.Struct.Fields>(
  type: Type,
  fields: Fields,
) => Schema.Struct({ type: Schema.Literal(type), ...fields });

const Text = maybe(Schema.String);

const Part = Schema.Union(
  typed("text", { text: Schema.String }),
  typed("refusal", { refusal: Schema.String }),
  typed("image_url", { image_url: Schema.Union(Name, Schema.Struct({ url: Name, detail: Text })) }),
  typed("file", { file: Schema.Struct({ file_data: Text, file_id: Text, filename: Text }) }),
);
export type Part = typeof Part.Type;

const Content = Schema.Union(Schema.String, Schema.Array(Part));

const ToolCall = Schema.Union(
  Schema.Struct({
    type: maybe(Schema.Literal("function")),
    id: Name,
    function: Schema.Struct({ name: Name, arguments: Text }),
  }),
  typed("custom", { id: Name, custom: Schema.Struct({ name: Name, input: Schema.String }) }),
);
export type ToolCall = typeof ToolCall.Type;

const from = <Role extends string, Fields extends Schema.Struct.Fields>(
  role: Role,
  fields: Fields,
) => Schema.Struct({ role: Schema.Literal(role), ...fields });

const AssistantMessage = from("assistant", {
  content: maybe(Content),
  refusal: Text,
  tool_calls: maybe(Schema.Array(ToolCall)),
  reasoning_content: Text,
  /** The name that vLLM and Ollama have for `reasoning_content`. */
  reasoning: Schema.optional(Schema.Unknown),
});
export type AssistantMessage = typeof AssistantMessage.Type;

// One literal for each member, or Schema cannot tell which member a faulty message was meant to be.
const Message = Schema.Union(
  from("system", { content: Content }),
  from("developer", { content: Content }),
  from("user", { content: Content, name: Text }),
  AssistantMessage,
  from("tool", { content: maybe(Content), tool_call_id: Name }),
);
export type Message = typeof Message.Type;

const CustomFormat = Schema.Union(
  typed("text", {}),
  typed("grammar", { grammar: Schema.Struct({ syntax: Name, definition: Schema.String }) }),
);

const Tool = Schema.Union(
  typed("function", { function: FunctionTool }),
  typed("custom", {
    custom: Schema.Struct({ name: Name, description: Text, format: maybe(CustomFormat) }),
  }),
);
export type Tool = typeof Tool.Type;

const Named = Schema.Struct({ name: Name });

const NamedTool = Schema.Union(
  typed("function", { function: Named }),
  typed("custom", { custom: Named }),
);
export type NamedTool = typeof NamedTool.Type;

const ToolChoice = Schema.Union(
  Schema.Literal("auto", "none", "required"),
  ...NamedTool.members,
  typed("allowed_tools", {
    allowed_tools: Schema.Struct({
      mode: Schema.Literal("auto", "required"),
      tools: Schema.Array(NamedTool),
    }),
  }),
);

const ResponseFormat = Schema.Union(
  typed("text", {}),
  typed("json_object", {}),
  typed("json_schema", {
    json_schema: Schema.Struct({
      name: Name,
      schema: maybe(AnyObject),
      description: Text,
      strict: maybe(Schema.Boolean),
    }),
  }),
);

const StopSequence = Schema.String.pipe(Schema.maxLength(MAX_STOP_LENGTH, {
  identifier: "string_above_max_length",
  description: `a string of at most ${MAX_STOP_LENGTH} characters`,
}));

const StopSequences = Schema.Array(StopSequence).pipe(Schema.maxItems(MAX_STOP_SEQUENCES, {
  identifier: "array_above_max_length",
  description: `an array of at most ${MAX_STOP_SEQUENCES} strings`,
}));

/** The fields that have the same name and meaning in both APIs. */
export const SHARED_FIELDS = [
  "model",
  "stream",
  "parallel_tool_calls",
  "temperature",
  "top_p",
  "presence_penalty",
  "frequency_penalty",
  "top_logprobs",
  "metadata",
  "user",
  "safety_identifier",
  "service_tier",
  "prompt_cache_key",
  "prompt_cache_retention",
] as const;

const ChatRequest = Schema.Struct({
  ...Struct.pick(ResponseRequest.fields, ...SHARED_FIELDS),
  messages: Schema.Array(Message).pipe(
    Schema.minItems(1, { identifier: "empty_array", description: "an array that is not empty" }),
  ),
  stream_options: maybe(Schema.Struct({ include_usage: maybe(Schema.Boolean) })),
  tools: maybe(Schema.Array(Tool)),
  tool_choice: maybe(ToolChoice),
  web_search_options: maybe(Schema.Struct({
    search_context_size: Text,
    user_location: maybe(Schema.Struct({ approximate: AnyObject })),
  })),
  response_format: maybe(ResponseFormat),
  max_tokens: maybe(integerFrom(1)),
  max_completion_tokens: maybe(integerFrom(1)),
  reasoning_effort: Text,
  verbosity: Text,
  logprobs: maybe(Schema.Boolean),
  stop: maybe(Schema.Union(StopSequence, StopSequences)),
  store: maybe(Schema.Boolean),
  n: maybe(integerFrom(1)),
  modalities: maybe(Schema.Array(Schema.Literal("text"))),
});

export type ChatRequest = typeof ChatRequest.Type & {
  /** The fields that neither API has, such as `top_k`. */
  readonly forwarded: JsonObject;
};

const NO_AUDIO = "Sluice takes and gives no audio.";

const UNSUPPORTED_FIELDS: Readonly<Record<string, string>> = {
  audio: NO_AUDIO,
  moderation: "Sluice does not moderate.",
  functions: "Use 'tools'.",
  function_call: "Use 'tool_choice'.",
};

const isOwnField = (name: string) => Object.hasOwn(ChatRequest.fields, name);

export const readChatRequest = (body: unknown): Either.Either<ChatRequest, RequestError> => {
  const refusal = refusalOf(asObject(body));
  if (refusal) return Either.left(refusal);
  const settings = isObject(body) ? mapValues(body, rounded) : body;
  return Either.map(decodeField(ChatRequest, settings, []), (request) => {
    const others = Object.entries(forwardedFields(body as ResponseRequest))
      .filter(([name]) => !isOwnField(name) && !Object.hasOwn(UNSUPPORTED_FIELDS, name));
    return { ...request, forwarded: Object.fromEntries(others) };
  });
};

export const unsupported = (param: string, why: string): RequestError =>
  new RequestError({
    code: "unsupported_parameter",
    param,
    message: `Unsupported parameter: '${param}'. ${why}`,
  });

/** What OpenAI would accept, and Sluice could only pretend to. */
const refusalOf = (body: JsonObject): RequestError | undefined => {
  for (const [name, why] of Object.entries(UNSUPPORTED_FIELDS)) {
    if (body[name] != null) return unsupported(name, why);
  }
  for (const name of Object.keys(ResponseRequest.fields)) {
    if (body[name] == null || isOwnField(name)) continue;
    return unsupported(name, "It belongs to the Responses API, at POST /v1/responses.");
  }
  if ((asNumber(body.n) ?? 1) > 1) return unsupported("n", "Sluice gives one choice at a time.");
  if (asArray(body.modalities).includes("audio")) return unsupported("modalities", NO_AUDIO);

  for (const [at, message] of asObjects(body.messages).entries()) {
    const refuse = (field: string, why: string) => unsupported(`messages[${at}].${field}`, why);
    if (message.role === "function") return refuse("role", "Use the role 'tool'.");
    if (message.function_call != null) return refuse("function_call", "Use 'tool_calls'.");
    if (message.audio != null) return refuse("audio", NO_AUDIO);
    const audio = asObjects(message.content).findIndex(({ type }) => type === "input_audio");
    if (audio !== -1) return refuse(`content[${audio}].input_audio`, NO_AUDIO);
  }
  return undefined;
};
