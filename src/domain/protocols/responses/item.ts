// Reads one item of a Responses upstream.
import type { ModelItem } from "../../conversation/context.ts";
import { asArray, asObject, asString, type JsonObject, withoutEmpty } from "../../json.ts";
import type { Draft, ItemWriter } from "../decode.ts";
import { readArguments, readLogprobs } from "../fields.ts";

const WIRE_TYPES = { Message: "message", Reasoning: "reasoning", Call: "function_call" };

export const typeOf = (head: ModelItem): string =>
  head._tag === "Opaque" ? head.item.type : WIRE_TYPES[head._tag];

/** An item without the text that is streamed. */
export const headOf = (item: JsonObject, issuer: string): ModelItem | undefined => {
  const type = asString(item.type);
  const optional = (value: unknown) => asString(value) || undefined;
  switch (type) {
    case "":
      return undefined;
    case "message":
      return { _tag: "Message", role: "assistant", parts: [], phase: optional(item.phase) };
    case "reasoning": {
      const { id, encrypted_content, signature, format } = item;
      const opaque = withoutEmpty({ id, encrypted_content, signature, format });
      return { _tag: "Reasoning", text: "", summary: [], origin: { issuer, opaque } };
    }
    case "function_call":
      return {
        _tag: "Call",
        callId: asString(item.call_id),
        name: asString(item.name),
        namespace: optional(item.namespace),
        arguments: "",
      };
    default:
      return { _tag: "Opaque", item: { ...item, type } };
  }
};

/** Closes a draft from the upstream's finished item, first sending what the deltas left out. */
export const finishItem = (
  writer: ItemWriter,
  draft: Draft,
  item: JsonObject,
  issuer: string,
  finished: boolean,
): void => {
  const content = asArray(item.content).map(asObject);
  const texts = (parts: ReadonlyArray<JsonObject>, field = "text") =>
    parts.filter((part) => typeof part[field] === "string")
      .map((part) => ({ text: asString(part[field]), logprobs: readLogprobs(part.logprobs) }));

  // A call keeps the identity that it opened with: vLLM changes it along the way.
  if (draft.head._tag !== "Call") draft.head = headOf(item, issuer) ?? draft.head;
  switch (draft.head._tag) {
    case "Message":
      writer.catchUp(draft, "text", texts(content));
      writer.catchUp(draft, "refusal", texts(content, "refusal"));
      break;
    case "Reasoning":
      writer.catchUp(draft, "reasoning", texts(content));
      writer.catchUp(draft, "summary", texts(asArray(item.summary).map(asObject)));
      break;
    case "Call":
      writer.catchUp(draft, "arguments", [{ text: readArguments(item.arguments) }]);
      break;
    case "Opaque":
      break;
  }
  writer.close(draft, finished, content.flatMap((part) => asArray(part.annotations)));
};
