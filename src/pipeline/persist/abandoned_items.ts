// The items of a response whose process has died, made from the events that it had stored.
import { asObject, type JsonObject } from "../../domain/json.ts";
import type { DeltaKind } from "../../domain/protocols/events.ts";
import type { ResponseEvent, UnnumberedEvent } from "../../domain/responses/events.ts";
import type { ContentPart, OutputItem } from "../../domain/responses/items.ts";
import { BUILTINS } from "../../domain/tools/builtins/table.ts";
import { type ItemPosition, PartWriter } from "../stages/emit/event_writer.ts";

const DELTA_KINDS: Readonly<Record<ContentPart["type"], DeltaKind>> = {
  output_text: "text",
  refusal: "refusal",
  reasoning_text: "reasoning",
  summary_text: "summary",
};

/** The calls whose text is streamed: the field that it goes in, and the event that ends it. */
const STREAMED_CALLS: Readonly<Partial<Record<string, readonly [field: string, done: string]>>> = {
  function_call: ["arguments", "response.function_call_arguments.done"],
  custom_tool_call: ["input", "response.custom_tool_call_input.done"],
  code_interpreter_call: ["code", "response.code_interpreter_call_code.done"],
  mcp_call: ["arguments", "response.mcp_call_arguments.done"],
};

interface ClosedItems {
  readonly output: ReadonlyArray<OutputItem>;
  /** The events that are missing before the terminal event. */
  readonly closing: ReadonlyArray<UnnumberedEvent>;
}

/** Rebuilds the output, and ends each item that was still open as `emit` would have. */
export const closeAbandonedItems = (events: ReadonlyArray<ResponseEvent>): ClosedItems => {
  const byItem: Array<Array<ResponseEvent>> = [];
  for (const event of events) {
    if ("output_index" in event) (byItem[event.output_index] ??= []).push(event);
  }
  const closing: Array<UnnumberedEvent> = [];
  const output = byItem.flatMap((itemEvents, output_index) => {
    const [added, done] = itemEvents.flatMap((event) => "item" in event ? [event.item] : []);
    if (done || !added) return done ?? [];
    const position = { item_id: added.id, output_index };
    const fields = added.type === "message" || added.type === "reasoning"
      ? closeText(added.type, position, itemEvents, closing)
      : closeCall(added, position, itemEvents, closing);
    const item = { ...added, ...fields } as OutputItem;
    closing.push({ type: "response.output_item.done", output_index, item });
    return item;
  });
  return { output, closing };
};

const isDelta = (event: object): event is { readonly delta: string } => "delta" in event;

const closeText = (
  type: "message" | "reasoning",
  position: ItemPosition,
  events: ReadonlyArray<ResponseEvent>,
  closing: Array<UnnumberedEvent>,
): JsonObject => {
  const [content, summary] = [false, true].map((isSummary) => {
    const itemEvents = events.filter((event) =>
      (isSummary ? "summary_index" : "content_index") in event
    );
    // Writing the parts again gives the same events, and then the ones that are missing.
    const replayed: Array<UnnumberedEvent> = [];
    const parts = new PartWriter({ send: (event) => replayed.push(event) }, position);
    let channel: DeltaKind = "text";
    let part = 0;
    for (const event of itemEvents) {
      if (event.type.endsWith(".done")) continue;
      if ("part" in event) [channel, part] = [DELTA_KINDS[event.part.type], part + 1];
      const text = isDelta(event) ? event.delta : "";
      parts.append({ _tag: "Delta", index: 0, channel, part, text });
    }
    parts.close();
    const sent = itemEvents.filter((event) => !isDelta(event)).length;
    closing.push(...replayed.filter((event) => !isDelta(event)).slice(sent));
    return parts.done;
  });
  return type === "message" ? { status: "incomplete", content } : { content, summary };
};

const closeCall = (
  added: OutputItem,
  position: ItemPosition,
  events: ReadonlyArray<ResponseEvent>,
  closing: Array<UnnumberedEvent>,
): JsonObject => {
  const has = (ending: string) => events.some(({ type }) => type.endsWith(ending));
  if (added.type === "mcp_list_tools") {
    if (!has(".completed") && !has(".failed")) {
      closing.push({ type: "response.mcp_list_tools.failed", ...position });
    }
    return {};
  }
  if (added.type === "mcp_call" && !has(".in_progress")) {
    closing.push({ type: "response.mcp_call.in_progress", ...position });
  }
  // A call may have ended, and have been waiting for the items before it.
  const ending = ["completed", "failed"].find((phase) => has(`.${phase}`));
  // OpenAI's built-in tools have no `incomplete`.
  const isBuiltin = BUILTINS.some(({ itemType }) => itemType === added.type);
  const fields = {
    ...("status" in added && { status: ending ?? (isBuiltin ? "failed" : "incomplete") }),
    // The AI SDK rejects an image item that has no `result`.
    ...(added.type === "image_generation_call" && { result: "" }),
  };
  const [field, type] = STREAMED_CALLS[added.type] ?? [];
  if (field === undefined) return fields;
  const text = events.map((event) => isDelta(event) ? event.delta : "").join("");
  if (!events.some((event) => event.type === type)) {
    closing.push(
      { type, ...position, name: asObject(added).name, [field]: text } as UnnumberedEvent,
    );
  }
  return { ...fields, [field]: text };
};
