import { Either, Option, type Schema } from "effect";
import {
  type Api,
  type Entry,
  type Part,
  type Reasoning,
  type ReasoningOrigin,
  textPart,
} from "../../../domain/conversation/context.ts";
import { RequestError } from "../../../domain/errors.ts";
import { asString, type JsonObject, withoutEmpty } from "../../../domain/json.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { Typed } from "../../../domain/responses/fields.ts";
import {
  type Content,
  InputCustomCall,
  InputFunctionCall,
  InputFunctionOutput,
  InputMcpCall,
  InputMessage,
  InputReasoning,
  InputSearchCall,
  InputSearchOutput,
} from "../../../domain/responses/input.ts";
import { isAssignedId, typeOfItem } from "../../../domain/responses/listed_item.ts";
import { quote } from "../../../domain/text.ts";
import type { Builtin } from "../../../domain/tools/builtins/builtin.ts";
import type { DeclaredTools } from "../../../domain/tools/declared_tools.ts";
import {
  replayCustomCall,
  replayFunctionCall,
  replaySearchCall,
  replaySearchOutput,
} from "../client_items.ts";
import { replayBuiltinCall, replayMcpCall, type ReplayOptions } from "../replay.ts";
import { runsOnClient } from "../tool_mentions.ts";

export interface ReadOptions extends ReplayOptions {
  readonly api: Api;
  readonly tools: DeclaredTools;
  /** The built-in tools that the gateway serves, whose items are therefore its own. */
  readonly builtins: ReadonlyArray<Builtin>;
  readonly unseal: (blob: string) => Option.Option<ReasoningOrigin>;
}

type Entries = Either.Either<ReadonlyArray<Entry>, RequestError>;

/** What one input item adds to the context. */
export const readItem = (item: JsonObject, position: number, reading: ReadOptions): Entries => {
  const as = <A, I>(schema: Schema.Schema<A, I>, f: (value: A) => ReadonlyArray<Entry>) =>
    Either.map(decodeField(schema, item, ["input", position]), f);
  const refuse = (code: string, message: string) =>
    Either.left(new RequestError({ code, param: `input[${position}]`, message }));

  const builtin = reading.builtins.find(({ itemType }) => itemType === item.type);
  if (builtin) return Either.right(replayBuiltinCall(builtin, item, position, reading));

  switch (typeOfItem(item)) {
    case "message":
      return as(InputMessage, ({ role, content, phase }) => [{
        _tag: "Message",
        role: role === "developer" ? "system" : role,
        parts: toParts(content),
        phase: phase ?? undefined,
      }]);
    case "reasoning":
      return as(InputReasoning, (reasoning) => [toReasoning(reasoning, reading)]);
    case "function_call":
      return as(InputFunctionCall, (call) => [replayFunctionCall(call, reading.tools)]);
    case "custom_tool_call":
      return as(InputCustomCall, (call) => [replayCustomCall(call, reading.tools)]);
    case "function_call_output":
    case "custom_tool_call_output":
      return as(InputFunctionOutput, ({ call_id: callId, output }) => [
        { _tag: "Result", callId, parts: outputParts(output) },
      ]);
    // After a server's search there is nothing to tell: every deferred tool is on offer.
    case "tool_search_call":
      if (!runsOnClient(item)) return Either.right([]);
      return as(InputSearchCall, (call) => [replaySearchCall(call, reading.tools)]);
    case "tool_search_output":
      if (!runsOnClient(item)) return Either.right([]);
      return decodeField(InputSearchOutput, item, ["input", position]).pipe(
        Either.flatMap((output) => replaySearchOutput(output, position, reading.tools)),
        Either.map((result) => [result]),
      );
    case "additional_tools":
      return Either.right([]);
    case "mcp_call":
      return as(InputMcpCall, (call) => replayMcpCall(call, position, reading));
    // The tools come from the server.
    case "mcp_list_tools":
      return Either.right([]);
    default:
      if (reading.api === "responses" || typeof item.type !== "string") {
        return as(Typed, (typed) => [{ _tag: "Opaque", item: asGiven(typed) }]);
      }
      // The record of a search that some other server ran. Its findings are in the answer after it.
      if (asString(item.type).endsWith("_call") && item.call_id == null) return Either.right([]);
      return refuse(
        "unsupported_value",
        `Input items of type ${quote(asString(item.type))} cannot go to a Chat upstream.`,
      );
  }
};

/** The store's id for an item that came with none would change the prompt on later turns. */
const asGiven = (item: Typed): Typed =>
  isAssignedId(item.id) && asString(item.id).startsWith("item_")
    ? { ...item, id: undefined }
    : item;

/** Raw reasoning that was also shown as a summary may come back as either, or as both. */
const toReasoning = (
  item: typeof InputReasoning.Type,
  { unseal }: ReadOptions,
): Reasoning => {
  const origin = Option.getOrUndefined(unseal(item.encrypted_content ?? ""));
  const summary = (item.summary ?? []).map(({ text }) => text);
  const content = (item.content ?? []).map(({ text }) => text).join("");
  const text = content === "" && origin?.field !== undefined ? summary.join("") : content;
  return { _tag: "Reasoning", text, summary: text === summary.join("") ? [] : summary, origin };
};

/** A tool written for string outputs gives its screenshot as a data URL. */
const outputParts = (output: Content): ReadonlyArray<Part> =>
  typeof output === "string" && /^data:image\/[\w.+-]+;base64,/.test(output) &&
    !output.includes(" ")
    ? [{ _tag: "Image", url: output }]
    : toParts(output);

const toParts = (content: Content): ReadonlyArray<Part> =>
  typeof content === "string" ? [textPart(content)] : content.map((part) => {
    switch (part.type) {
      case "input_image":
        return { _tag: "Image", url: part.image_url, detail: part.detail ?? undefined };
      case "input_file":
        return { _tag: "File", file: withoutEmpty({ ...part, type: null }) };
      case "refusal":
        return textPart(part.refusal);
      default:
        return textPart(part.text);
    }
  });
