// A server whose parser misreads a call can send all of it as the tool's name, with no arguments:
// `tides<arg_key>port</arg_key><arg_value>Leith</arg_value>`.
import { isEmptyObject } from "../argument_framing.ts";
import type { ItemEvent } from "../../protocols/events.ts";
import { type OnWorkaround, repair } from "../../workarounds.ts";
import { readMarkups } from "./find_calls.ts";
import { type Emit, wholeCallEvents } from "./item_output.ts";
import type { ToolLookup, WrittenCall } from "./syntax/calls.ts";
import { Reader } from "./syntax/reader.ts";

const CALL_IN_NAME = repair(
  "call_in_name",
  "The server sent a whole tool call as the tool's name. The arguments were read from the name.",
);

/** Such a call waits for its end, which shows whether it has arguments of its own too. */
export const callsInNames = (tools: ToolLookup, onRepair: OnWorkaround, emit: Emit): Emit => {
  const held = new Map<number, { written: WrittenCall; events: Array<ItemEvent> }>();

  const step = (event: ItemEvent): ReadonlyArray<ItemEvent> => {
    const { index } = event;
    if (event._tag === "Open" && event.item._tag === "Call") {
      const written = readCall(event.item.name, tools);
      if (written) held.set(index, { written, events: [] });
    }
    const call = held.get(index);
    if (call === undefined) return [event];
    call.events.push(event);
    if (event._tag !== "Close") return [];

    if (!event.complete || event.item._tag !== "Call" || !isEmptyObject(event.item.arguments)) {
      return call.events;
    }
    onRepair(CALL_IN_NAME);
    const item = { ...event.item, name: call.written.name, arguments: call.written.arguments };
    return wholeCallEvents({ ...event, item });
  };

  return (event) => {
    if (event._tag === "End" || (event._tag === "Delta" && held.size === 0)) emit(event);
    else for (const next of step(event)) emit(next);
  };
};

/** The one call to an offered tool that is the whole of `name`. */
const readCall = (name: string, tools: ToolLookup): WrittenCall | undefined => {
  if (!/[<{(]/.test(name)) return undefined;
  const reader = new Reader(name, 0, true);
  const [call, another] = readMarkups(reader, { tools, allowsBare: true, isFinished: true })
    .flatMap(({ calls }) => calls);
  return call && !another && reader.isAtEnd() && tools.find(call.name) ? call : undefined;
};
