// Reads a request's `messages` as Responses input items.
import { Either, Schema } from "effect";
import { SEAL_PREFIX } from "../../../domain/conversation/sealed.ts";
import type { Path } from "../../../domain/decode.ts";
import { eitherFn, type EitherGen } from "../../../domain/either.ts";
import type { RequestError } from "../../../domain/errors.ts";
import { asObject, asString, type JsonObject, stringifyJson } from "../../../domain/json.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { maybe, Name, type Typed } from "../../../domain/responses/fields.ts";
import { CALL_FAILED } from "../../../domain/tools/model_view.ts";
import { callIdOf, type CarriedItem, isOwn, unpack, withPrefix } from "./carried.ts";
import {
  blocksOf,
  type Checked,
  Content,
  inputText,
  readPart,
  readParts,
  TextBlock,
  unknownBlock,
} from "./content.ts";
import { aliasFor, isSearchName, type KnownTools, searchCall } from "./tool_search.ts";

export const Message = Schema.Union(
  Schema.Struct({ role: Schema.Literal("user"), content: Content }),
  Schema.Struct({ role: Schema.Literal("assistant"), content: Content }),
  Schema.Struct({
    role: Schema.Literal("system"),
    content: maybe(Content),
    clear_at: maybe(Schema.Literal("next_user_message", "never")),
    output_config: maybe(Schema.Struct({ effort: maybe(Schema.String) })),
  }),
);
export type Message = typeof Message.Type;

/** A part of the Responses request, and the place in the Messages request that it was made from. */
export interface Translated {
  readonly value: JsonObject;
  readonly path: Path;
}

type Items = ReadonlyArray<Translated>;
type Blocks = ReadonlyArray<Typed>;
type Results = ReadonlyMap<unknown, Typed>;

export const readMessages = (
  messages: ReadonlyArray<Message>,
  known: KnownTools,
): Checked<Items> => {
  const lastFromUser = messages.findLastIndex(({ role }) => role === "user");
  return Either.all(messages.map((message, at) => {
    const [blocks, path] = [blocksOf(message.content), ["messages", at, "content"]];
    if (message.role === "user") return readUser(blocks, path, known);
    if (message.role === "assistant") {
      return readAssistant(blocks, path, resultsFor(messages, at), known);
    }
    const isCleared = message.clear_at === "next_user_message" && at < lastFromUser;
    return Either.map(
      readSystem(blocks, path),
      (content): Items =>
        isCleared || content === "" ? [] : [{ value: { role: "system", content }, path }],
    );
  })).pipe(Either.map((items) => items.flat()));
};

/**
 * The results of an assistant message's server calls, by their ids. If the model also called a tool
 * of the client's, Anthropic puts them at the start of its next message.
 */
const resultsFor = (messages: ReadonlyArray<Message>, at: number): Results => {
  let next = at + 1;
  while (next < messages.length && messages[next]?.role !== "assistant") next++;
  const blocks = [next, at].flatMap((index) => blocksOf(messages[index]?.content));
  return new Map(blocks.map((block) => [block.tool_use_id, block]));
};

/** It differs from one conversation to the next, and would cost the server its cached prefix. */
const BILLING_LINE = /^x-anthropic-billing-header:.*\n*/;

/** These are read with the request's tools. */
const TOOL_CHANGES = ["tool_addition", "tool_removal"];

/** The text of a system prompt or message. */
export const readSystem = (blocks: Blocks, path: Path): Checked<string> =>
  Either.all(
    blocks.map((block, at) =>
      TOOL_CHANGES.includes(block.type) ? Either.right("") : Either.map(
        decodeField(TextBlock, block, [...path, at]),
        ({ text }) => text.replace(BILLING_LINE, ""),
      )
    ),
  ).pipe(Either.map((texts) => texts.filter((text) => text !== "").join("\n\n")));

const ToolResult = Schema.Struct({
  tool_use_id: Name,
  content: maybe(Content),
  is_error: maybe(Schema.Boolean),
});

/** Results come first wherever they stand, since nothing may part them from their calls. */
const readUser = eitherFn(
  function* (blocks: Blocks, path: Path, known: KnownTools): EitherGen<Items, RequestError> {
    const items: Array<Translated> = [];
    const parts: Array<ReadonlyArray<JsonObject>> = [];
    for (const [at, block] of blocks.entries()) {
      const here = [...path, at];
      if (block.type !== "tool_result") {
        parts.push(yield* readPart(block, here, "message"));
        continue;
      }
      const { tool_use_id, content, is_error } = yield* decodeField(ToolResult, block, here);
      const named = blocksOf(content ?? "").map((part) => withAlias(part, known));
      const returned = yield* readParts(named, [...here, "content"], "result");
      const output = is_error ? [inputText(CALL_FAILED), ...returned] : returned;
      const value = { type: "function_call_output", call_id: callIdOf(tool_use_id), output };
      items.push({ value, path: here });
    }
    if (parts.length > 0) items.push({ value: { role: "user", content: parts.flat() }, path });
    return items;
  },
);

const withAlias = (block: Typed, known: KnownTools): Typed =>
  block.type === "tool_reference" && typeof block.tool_name === "string"
    ? { ...block, tool_name: aliasFor(block.tool_name, known) }
    : block;

const Thinking = Schema.Struct({ thinking: maybe(Schema.String), signature: maybe(Schema.String) });
const RedactedThinking = Schema.Struct({ data: Schema.String });
const ToolUse = Schema.Struct({ id: Name, name: Name, input: Schema.Unknown });
const McpToolUse = Schema.Struct({ ...ToolUse.fields, server_name: Name });

const readAssistant = eitherFn(function* (
  blocks: Blocks,
  path: Path,
  results: Results,
  known: KnownTools,
): EitherGen<Items, RequestError> {
  const leading: Array<Translated> = [];
  const items: Array<Translated> = [];
  for (const [at, block] of blocks.entries()) {
    const here = [...path, at];
    if (block.type === "thinking" || block.type === "redacted_thinking") {
      const carried = yield* readThinking(block, here);
      for (const item of carried.items) {
        (carried.leading ? leading : items).push({ value: reasoningItem(item), path: here });
      }
    } else if (block.type === "server_tool_use" && isSearchName(block.name)) {
      const use = yield* decodeField(ToolUse, block, here);
      items.push({ value: searchCall(use, results.get(use.id), known), path: here });
    } else {
      const value = yield* readOutput(block, here, results.get(block.id));
      if (value) items.push({ value, path: here });
    }
  }
  return leading.concat(items);
});

/** A seal that cannot be opened, for which the model is told that something is missing. */
const DAMAGED: CarriedItem = { content: [], summary: [], seal: SEAL_PREFIX };

const readThinking = (
  block: Typed,
  path: Path,
): Checked<{ readonly items: ReadonlyArray<CarriedItem>; readonly leading?: true }> => {
  if (block.type === "redacted_thinking") {
    return Either.map(
      decodeField(RedactedThinking, block, path),
      ({ data }) => unpack(data) ?? { items: isOwn(data) ? [DAMAGED] : [] },
    );
  }
  return Either.map(decodeField(Thinking, block, path), ({ thinking, signature }) => {
    const items = unpack(signature ?? "")?.items.slice(0, 1) ?? (thinking ? [{ summary: [] }] : []);
    return { items: items.map((item) => ({ content: thinking ? [thinking] : [], ...item })) };
  });
};

const reasoningItem = ({ content = [], summary, seal }: CarriedItem): JsonObject => ({
  type: "reasoning",
  content: content.map((text) => ({ type: "reasoning_text", text })),
  summary: summary.map((text) => ({ type: "summary_text", text })),
  encrypted_content: seal,
});

/** The item for a block that the model or a server's tool made. A result is part of its call's. */
const readOutput = (block: Typed, path: Path, result?: Typed): Checked<JsonObject | undefined> => {
  switch (block.type) {
    case "text":
      return Either.map(
        decodeField(TextBlock, block, path),
        ({ text }) => ({ role: "assistant", content: text }),
      );
    case "tool_use":
      return Either.map(decodeField(ToolUse, block, path), ({ id, name, input }) => ({
        type: "function_call",
        call_id: callIdOf(id),
        name,
        arguments: stringifyJson(input ?? {}),
      }));
    case "mcp_tool_use":
      return Either.map(decodeField(McpToolUse, block, path), (use) => mcpCall(use, result));
    case "server_tool_use":
      // What any other tool of Anthropic's found is in the answer that follows it.
      return Either.map(
        decodeField(ToolUse, block, path),
        ({ id, name, input }) =>
          name !== "web_search" ? undefined : {
            type: "web_search_call",
            id: withPrefix("ws", id),
            status: Array.isArray(result?.content) ? "completed" : "failed",
            action: { type: "search", query: asString(asObject(input).query) },
          },
      );
    case "compaction":
    case "tool_result":
    case "image":
    case "document":
      return unknownBlock(block, path);
    default:
      return Either.right(undefined);
  }
};

/** The model sees this only if the seal of its round has been lost. */
const mcpCall = (
  { id, name, server_name, input }: typeof McpToolUse.Type,
  result: Typed | undefined,
): JsonObject => {
  const content = result?.content;
  const text = Array.isArray(content)
    ? content.map((block) => asString(asObject(block).text)).filter(Boolean).join("\n")
    : asString(content);
  return {
    type: "mcp_call",
    id: withPrefix("mcp", id),
    server_label: server_name,
    name,
    arguments: stringifyJson(input ?? {}),
    ...result
      ? { [result.is_error === true ? "error" : "output"]: text }
      : { status: "incomplete" },
  };
};
