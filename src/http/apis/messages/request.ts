// Turns a Messages request into a Responses request.
import { Either, Record, Schema } from "effect";
import type { ApiCaller, Caller } from "../../../domain/caller.ts";
import { eitherFn, type EitherGen } from "../../../domain/either.ts";
import type { RequestError } from "../../../domain/errors.ts";
import { asObject, type JsonObject } from "../../../domain/json.ts";
import { MAX_STOP_LENGTH, MAX_STOP_SEQUENCES } from "../../../domain/protocols/stop_sequences.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import {
  AnyObject,
  decimalIn,
  integerFrom,
  maybe,
  Name,
  Typed,
} from "../../../domain/responses/fields.ts";
import { ResponseRequest, withRoundedSettings } from "../../../domain/responses/request.ts";
import { claudeCodeCaller, isClaudeCode } from "./claude_code.ts";
import { blocksOf, type Checked, Content, unsupported } from "./content.ts";
import type { Origins } from "./errors.ts";
import { Message, readMessages, readSystem } from "./history.ts";
import { McpServer } from "./mcp_servers.ts";
import { serverToolOf } from "./tool_search.ts";
import { readTools, type Tools } from "./tools.ts";
import type { View } from "./writer.ts";

const StopSequences = Schema.Array(Name.pipe(Schema.maxLength(MAX_STOP_LENGTH, {
  description: `a string of at most ${MAX_STOP_LENGTH} characters`,
}))).pipe(Schema.maxItems(MAX_STOP_SEQUENCES, {
  description: `at most ${MAX_STOP_SEQUENCES} sequences`,
}));

const parallel = { disable_parallel_tool_use: maybe(Schema.Boolean) };

const ToolChoice = Schema.Union(
  Schema.Struct({ type: Schema.Literal("auto"), ...parallel }),
  Schema.Struct({ type: Schema.Literal("any"), ...parallel }),
  Schema.Struct({ type: Schema.Literal("none"), ...parallel }),
  Schema.Struct({ type: Schema.Literal("tool"), name: Name, ...parallel }),
);

const Format = Schema.Struct({ type: Schema.Literal("json_schema"), schema: AnyObject });

const fields = {
  model: Name,
  messages: Schema.Array(Message).pipe(Schema.minItems(1, { description: "a message or more" })),
  max_tokens: maybe(integerFrom(1)),
  system: maybe(Content),
  stream: maybe(Schema.Boolean),
  stop_sequences: maybe(StopSequences),
  temperature: maybe(decimalIn(0, 2)),
  top_p: maybe(decimalIn(0, 1)),
  presence_penalty: maybe(decimalIn(-2, 2)),
  frequency_penalty: maybe(decimalIn(-2, 2)),
  tools: maybe(Schema.Array(AnyObject)),
  tool_choice: maybe(ToolChoice),
  mcp_servers: maybe(Schema.Array(McpServer)),
  thinking: maybe(Schema.Struct({
    type: Schema.Literal("enabled", "adaptive", "between_tools", "disabled"),
    budget_tokens: maybe(integerFrom(0)),
    display: maybe(Schema.String),
  })),
  output_config: maybe(Schema.Struct({ effort: maybe(Schema.String), format: maybe(Format) })),
  output_format: maybe(Format),
  context_management: maybe(Schema.Struct({ edits: maybe(Schema.Array(Typed)) })),
  metadata: maybe(Schema.Struct({ user_id: maybe(Schema.String) })),
};

const CountRequest = Schema.Struct(fields);
const CreateRequest = Schema.Struct({ ...fields, max_tokens: integerFrom(1) });
type MessagesRequest = typeof CountRequest.Type;

/** These are about Anthropic's caches, billing and capacity, and do not change an answer. */
const IGNORED = new Set([
  "betas",
  "billing_policy",
  "cache_control",
  "diagnostics",
  "fallback_credit_token",
  "fallbacks",
  "server_timeout_minutes",
  "service_tier",
  "speed",
  "user_profile_id",
  "workspace_id",
]);

const REFUSED = new Map([
  ["compaction", "Sluice summarises a long conversation by itself."],
  ["container", "Sluice has no containers."],
  ["inference_geo", "Sluice cannot choose where a model runs."],
  ["resumption", "Sluice cannot resume a message."],
  ["thread", "Sluice stores no messages. Send the whole conversation."],
]);

/** A Messages request in the gateway's terms. */
export interface Translation {
  readonly body: JsonObject;
  readonly caller: ApiCaller;
  readonly view: View;
  readonly origins: Origins;
}

interface TranslateOptions {
  readonly caller: Required<Caller>;
  /** Whether the config has a route for web search. */
  readonly canSearch: boolean;
  readonly onlyCounts: boolean;
}

export const translateRequest = eitherFn(function* (
  json: unknown,
  { caller, canSearch, onlyCounts }: TranslateOptions,
): EitherGen<Translation, RequestError> {
  const given = withRoundedSettings(json, fields);
  const request: MessagesRequest = yield* onlyCounts
    ? decodeField(CountRequest, given, [])
    : decodeField(CreateRequest, given, []);
  const forwarded = yield* forwardedFields(asObject(given));
  yield* checkEdits(request);
  const instructions = yield* readSystem(blocksOf(request.system), ["system"]);
  const tools = yield* readTools(request, canSearch);
  const input = yield* readMessages(request.messages, tools.known);
  const { model, thinking, tool_choice: choice } = request;
  const format = request.output_config?.format ?? request.output_format;
  const forClaudeCode = isClaudeCode(caller.headers);

  const body = {
    ...forwarded,
    model,
    instructions: instructions || undefined,
    input: input.map(({ value }) => value),
    stream: request.stream,
    store: false,
    max_output_tokens: request.max_tokens,
    temperature: request.temperature,
    top_p: request.top_p,
    presence_penalty: request.presence_penalty,
    frequency_penalty: request.frequency_penalty,
    tools: tools.offered.map(({ value }) => value),
    tool_choice: choice && toToolChoice(choice, tools),
    parallel_tool_calls: choice?.disable_parallel_tool_use ? false : undefined,
    max_tool_calls: tools.webSearch?.max_uses,
    include: tools.webSearch && ["web_search_call.action.sources"],
    text: format && { format: { ...format, name: "output", strict: true } },
    reasoning: toReasoning(request),
    // No server gets this. Requests that differ in it are not repeats of each other.
    client_metadata: {
      user: request.metadata?.user_id,
      agent: caller.headers["x-claude-code-agent-id"],
      disabled: [...tools.disabled],
      deferred: [...tools.deferByTool].map(([label, byName]) => [label, ...byName]),
      search: tools.toolSearch,
    },
  };
  const thinks = thinking != null && thinking.type !== "disabled";
  const shownThinking = thinking?.display === "omitted" ? "signed" : "shown";
  return {
    body,
    caller: {
      ...caller,
      ...forClaudeCode && claudeCodeCaller(caller.headers, body.input, body.tools),
      stop: request.stop_sequences ?? undefined,
      disabledTools: tools.disabled,
      deferByTool: tools.deferByTool,
      client: {
        api: "messages",
        cannotApprove: true,
        missesAttachedCalls: true,
        usage: "sum",
        listsUsage: true,
      },
    },
    view: {
      model,
      thinking: thinks ? shownThinking : "hidden",
      forClaudeCode,
      showsServer: (label) => forClaudeCode || tools.known.servers.has(label),
      toolSearch: tools.toolSearch && { name: tools.toolSearch, known: tools.known },
    },
    origins: {
      input: input.map(({ path }) => path),
      tools: tools.offered.map(({ path }) => path),
    },
  } satisfies Translation;
});

/** The fields that go to the model server as they are, such as `top_k`. */
const forwardedFields = (given: JsonObject): Checked<JsonObject> => {
  const others = Record.filter(
    given,
    (value, name) => value != null && !Object.hasOwn(fields, name) && !IGNORED.has(name),
  );
  for (const name of Object.keys(others)) {
    const isOfResponses = Object.hasOwn(ResponseRequest.fields, name);
    const why = isOfResponses ? "it is a field of the Responses API." : REFUSED.get(name);
    if (why !== undefined) return unsupported([name], why);
  }
  return Either.right(others);
};

/** Sluice fits the context to the model's window whatever the edits say, and never pauses for it. */
const checkEdits = ({ context_management }: MessagesRequest): Checked<void> => {
  const at = context_management?.edits?.findIndex((edit) => edit.pause_after_compaction) ?? -1;
  return at === -1 ? Either.void : unsupported(
    ["context_management", "edits", at, "pause_after_compaction"],
    "Sluice goes on after it has summarised a conversation.",
  );
};

const toToolChoice = (choice: typeof ToolChoice.Type, tools: Tools): unknown => {
  if (choice.type !== "tool") return choice.type === "any" ? "required" : choice.type;
  const { name } = choice;
  if (tools.webSearch && name === "web_search") return { type: "web_search" };
  if (name === tools.toolSearch) return { type: "tool_search" };
  const tool = serverToolOf(name, tools.known);
  return tool
    ? { type: "mcp", server_label: tool.label, name: tool.name }
    : { type: "function", name };
};

const toReasoning = ({ thinking, output_config, messages }: MessagesRequest) => {
  if (thinking?.type === "disabled") return { effort: "none" };
  const updated = messages
    .flatMap((message) => message.role === "system" && message.output_config?.effort || []).at(-1);
  const effort = updated ?? output_config?.effort ?? effortOf(thinking?.budget_tokens);
  const summary = thinking?.display === "summarized" ? "auto" : undefined;
  return effort || summary ? { ...effort && { effort }, ...summary && { summary } } : undefined;
};

const effortOf = (budget: number | null | undefined) => {
  if (budget == null) return undefined;
  return budget < 4096 ? "low" : budget < 16_384 ? "medium" : "high";
};
