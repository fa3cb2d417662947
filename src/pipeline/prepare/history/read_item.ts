// Reads input items into the model's context. Every kind of tool call becomes the function call
// that the model made.
import { Either, type Schema } from "effect";
import {
  type Call,
  type Entry,
  type Message,
  note,
  type Opaque,
  type Reasoning,
  type Result,
  textPart,
} from "../../../domain/conversation/context.ts";
import { outputParts, toParts } from "../../../domain/conversation/parts.ts";
import { outputWithoutCall, plainEntries } from "../../../domain/conversation/plain_items.ts";
import { withScreenshotAsPart } from "../../../domain/conversation/screenshots.ts";
import type { Sealed } from "../../../domain/conversation/sealed.ts";
import { RequestError } from "../../../domain/errors.ts";
import { callIdOfItem, roundOfId, threadOfId } from "../../../domain/ids.ts";
import { asString, type JsonObject, stringifyJson } from "../../../domain/json.ts";
import { withoutBase64 } from "../../../domain/media/base64.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { Typed } from "../../../domain/responses/fields.ts";
import {
  errorText,
  InputCustomCall,
  InputFunctionCall,
  InputFunctionOutput,
  InputMcpCall,
  InputMessage,
  InputReasoning,
  InputSearchCall,
  InputSearchOutput,
  isAssignedId,
  typeOfItem,
} from "../../../domain/responses/input.ts";
import { quote } from "../../../domain/text.ts";
import { actionToolOfCall } from "../../../domain/tools/action_tools.ts";
import { withoutUserText } from "../../../domain/tools/audience.ts";
import type { Builtin } from "../../../domain/tools/builtins/builtin.ts";
import { type ClientToolName, TOOL_SEARCH, wrapInput } from "../../../domain/tools/client_tools.ts";
import {
  bytesWithin,
  type SaveFullText,
  type TextBudget,
  truncateText,
} from "../../../domain/tools/long_text.ts";
import { aliasOf, builtinAlias } from "../../../domain/tools/names.ts";
import { withReadingNote } from "../../../domain/tools/client_view.ts";
import { CALL_FAILED, EMPTY_RESULT } from "../../../domain/tools/model_view.ts";
import { clientToolsIn, type NameFor } from "../tools/client_tools.ts";
import type { UpstreamSupport } from "../tools/declare.ts";

export interface ReadOptions extends UpstreamSupport {
  /** The names of the client's own functions, which no alias may take. */
  readonly clientNames: ReadonlySet<string>;
  readonly textBudget: TextBudget;
  readonly saveFullText: SaveFullText;
  /** The tools that the upstream is given as they were declared. */
  readonly hosted: ReadonlyArray<Typed>;
  readonly nameFor: NameFor;
  /** The built-in tools that the gateway serves, whose items are therefore its own. */
  readonly builtins: ReadonlyArray<Builtin>;
  readonly open: (blob: string) => Sealed | undefined;
}

type Entries = Either.Either<ReadonlyArray<Entry>, RequestError>;

/** What one input item adds to the context. */
export const readItem = (item: JsonObject, position: number, options: ReadOptions): Entries => {
  const { nameFor } = options;
  const decodeAs = <A, I>(schema: Schema.Schema<A, I>, f: (value: A) => ReadonlyArray<Entry>) =>
    Either.map(decodeField(schema, item, ["input", position]), f);
  const callTo = (tool: ClientToolName, callId: string, args: string): ReadonlyArray<Call> => [
    { _tag: "Call", callId, name: nameFor(tool), arguments: args },
  ];

  const builtin = options.builtins.find(({ itemType }) => itemType === item.type);
  if (builtin) return Either.right(replayBuiltinCall(builtin, item, position, options));

  switch (typeOfItem(item)) {
    case "message":
      return decodeAs(InputMessage, toMessage);
    case "reasoning":
      return decodeAs(InputReasoning, (reasoning) => [toReasoning(reasoning, options)]);
    case "function_call":
      return decodeAs(InputFunctionCall, ({ call_id, name, namespace, arguments: args }) => {
        const tool = { type: "function", name, namespace: namespace || undefined } as const;
        return callTo(tool, call_id, args);
      });
    case "custom_tool_call":
      return decodeAs(InputCustomCall, ({ call_id, name, namespace, input }) => {
        const tool = { type: "custom", name, namespace: namespace || undefined } as const;
        return callTo(tool, call_id, wrapInput(input));
      });
    case "function_call_output":
    case "custom_tool_call_output":
      return decodeAs(InputFunctionOutput, ({ call_id: callId, output }) => {
        // LangChain can send a call that the gateway ran as its own, named by the item's id.
        const isOurs = typeof output === "string" && threadOfId(callId ?? "") !== undefined;
        const parts = outputParts(isOurs ? withoutUserText(output) : output);
        return [callId ? { _tag: "Result", callId, parts } : outputWithoutCall(item, parts)];
      });
    // Only the client's own searches are left, since `joinSearches` has taken those of a server.
    case "tool_search_call":
      if (item.call_id == null) return Either.right([]);
      return decodeAs(InputSearchCall, ({ call_id, arguments: args }) => {
        const text = typeof args === "string" ? args : stringifyJson(args ?? {});
        return callTo(TOOL_SEARCH, call_id, text);
      });
    case "tool_search_output":
      if (item.call_id == null) return Either.right([]);
      return decodeField(InputSearchOutput, item, ["input", position]).pipe(
        Either.flatMap((output) => replaySearchOutput(output, position, nameFor)),
        Either.map((result) => [result]),
      );
    case "mcp_call":
      return decodeAs(InputMcpCall, (call) => replayMcpCall(call, position, options));
    // These add only tools, which are declared apart or listed from their server again.
    case "additional_tools":
    case "mcp_list_tools":
      return Either.right([]);
    default:
      return Either.flatMap(
        decodeField(Typed, item, ["input", position]),
        (typed) => readOtherItem(typed, position, options),
      );
  }
};

/** An item that is not of the few kinds that every server knows. */
const readOtherItem = (item: Typed, position: number, options: ReadOptions): Entries => {
  const plain = plainEntries(item, position);
  if (options.hasHostedTools && (plain === undefined || upstreamKnows(item, options))) {
    return Either.right([withScreenshotAsPart(asOpaque(item))]);
  }
  if (plain === undefined) return Either.left(notForChat(item.type, position));
  const action = actionToolOfCall(item);
  const name = action && options.nameFor({ type: "function", name: action.type, action });
  return Either.right(plain.map((entry) => name ? { ...entry, name } : entry));
};

/** A Responses upstream gets back the items of the tools that it is given, and those that it made. */
const upstreamKnows = (item: Typed, { nativeTools, hosted }: ReadOptions): boolean => {
  if (nativeTools) return item.type !== "other";
  const family = item.type.replace(/(_metadata)?(_call)?(_output)?$/, "");
  return hosted.some(({ type }) => type.startsWith(family)) ||
    (item.call_id == null && roundOfId(asString(item.id)) !== undefined);
};

const toMessage = ({ role, content, phase }: typeof InputMessage.Type): [Message] => {
  const parts = toParts(content);
  const message = { _tag: "Message", parts, phase: phase ?? undefined } as const;
  if (role === "developer" || role === "system") return [{ ...message, role: "system" }];
  if (role === "user" || role === "assistant") return [{ ...message, role }];
  return [{ ...message, role: "user", parts: [note(`From the role "${role}":`), ...parts] }];
};

const notForChat = (type: string, position: number) =>
  new RequestError({
    code: "unsupported_value",
    param: `input[${position}]`,
    message: `Input items of type ${quote(type)} cannot go to a Chat upstream.`,
  });

/** The store's id for an item that came with none would change the prompt on later turns. */
export const asOpaque = (item: JsonObject): Opaque => {
  const id = isAssignedId(item.id) && /^(item|fco)_/.test(asString(item.id)) ? undefined : item.id;
  return { _tag: "Opaque", item: { ...item, id, type: asString(item.type) } };
};

/** Raw reasoning that was also shown as a summary may come back as either, or as both. */
const toReasoning = (item: typeof InputReasoning.Type, { open }: ReadOptions): Reasoning => {
  const sealed = open(item.encrypted_content ?? "");
  const origin = sealed?._tag === "Origin" ? sealed : undefined;
  const summary = (item.summary ?? []).map(({ text }) => text);
  const content = (item.content ?? []).map(({ text }) => text).join("");
  const text = content === "" && origin?.field !== undefined ? summary.join("") : content;
  return { _tag: "Reasoning", text, summary: text === summary.join("") ? [] : summary, origin };
};

/** The definitions join the model's functions, so the result need only name them. */
const replaySearchOutput = (
  { call_id: callId, tools: found }: typeof InputSearchOutput.Type,
  position: number,
  nameFor: NameFor,
): Either.Either<Result, RequestError> =>
  Either.map(
    Either.all(found.map((tool, at) => clientToolsIn(tool, ["input", position, "tools", at]))),
    (loaded) => {
      const names = loaded.flat().map(nameFor).join(", ");
      const text = names === "" ? "No tool was found." : `You can now call these tools: ${names}`;
      return { _tag: "Result", callId, parts: [note(text)] };
    },
  );

const replayMcpCall = (
  item: typeof InputMcpCall.Type,
  position: number,
  options: ReadOptions,
): ReadonlyArray<Entry> => {
  const { output, error } = item;
  const target = { label: item.server_label, name: item.name };
  const call = { name: aliasOf(target, options.clientNames), arguments: item.arguments, target };
  const missing = item.status === "incomplete"
    ? "[This call was cut off, so its outcome is unknown. It may have run.]"
    : "[This result is not available.]";
  const text = error != null ? errorText(error) : output ?? missing;
  const failed = error != null || item.status === "failed";
  return callWithResult(item.id ?? String(position), call, text, failed, options);
};

const replayBuiltinCall = (
  builtin: Builtin,
  item: JsonObject,
  position: number,
  options: ReadOptions,
): ReadonlyArray<Entry> => {
  const { subject, result } = builtin.replay(item);
  const call = {
    name: builtinAlias(builtin.name, options.clientNames),
    arguments: JSON.stringify({ [builtin.subject]: subject }),
  };
  const itemId = asString(item.id) || String(position);
  return callWithResult(itemId, call, result, item.status === "failed", options);
};

const callWithResult = (
  itemId: string,
  call: Omit<Call, "_tag" | "callId">,
  text: string,
  failed: boolean,
  { textBudget, saveFullText }: ReadOptions,
): ReadonlyArray<Entry> => {
  const callId = callIdOfItem(itemId);
  const whole = withoutBase64(withReadingNote(withoutUserText(text))) || EMPTY_RESULT.text;
  const budget = bytesWithin(whole, textBudget) - (failed ? CALL_FAILED.text.length + 1 : 0);
  const shown = Buffer.byteLength(whole) > budget
    ? truncateText(whole, budget, saveFullText(whole))
    : whole;
  return [
    { _tag: "Call", callId, ...call },
    { _tag: "Result", callId, parts: [...(failed ? [CALL_FAILED] : []), textPart(shown)] },
  ];
};
