// The lifecycles of the calls that the client runs, each in the form that its tool was declared in.
import { argumentsOf, type Call } from "../../../domain/conversation/context.ts";
import type { JsonObject } from "../../../domain/json.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";
import type { ClientToolName } from "../../../domain/tools/client_tools.ts";
import { unwrapInput } from "../../../domain/tools/custom_input.ts";
import type { EventWriter } from "./event_writer.ts";
import { type OpenItem, type Status, statusAt } from "./open_item.ts";

interface Identity {
  readonly call_id: string;
  readonly name: string;
  readonly namespace?: string;
}

export const openClientCall = (
  writer: EventWriter,
  call: Call,
  { type, name, namespace }: ClientToolName = { type: "function", name: call.name },
): OpenItem =>
  OPENERS[type](writer, {
    call_id: call.callId,
    name,
    ...(namespace !== undefined && { namespace }),
  });

const openFunctionCall = (writer: EventWriter, identity: Identity): OpenItem => {
  let args = "";
  const item = (id: string, status: Status): OutputItem => ({
    id,
    type: "function_call",
    status,
    ...identity,
    arguments: args,
  });
  const place = writer.add("fc", (id) => item(id, "in_progress"));
  const { item_id, output_index } = place;
  return {
    append: ({ text: delta }) => {
      args += delta;
      writer.send({ type: "response.function_call_arguments.delta", item_id, output_index, delta });
    },
    close: (event) => {
      const { name } = identity;
      writer.send({
        type: "response.function_call_arguments.done",
        ...place,
        name,
        arguments: args,
      });
      writer.finish(place, item(item_id, statusAt(event)));
    },
  };
};

/** The input comes in one delta: what the model meant is known only once it has written it all. */
const openCustomCall = (writer: EventWriter, identity: Identity): OpenItem => {
  const item = (id: string, status: Status, input: string): OutputItem => ({
    id,
    type: "custom_tool_call",
    status,
    ...identity,
    input,
  });
  const place = writer.add("ctc", (id) => item(id, "in_progress", ""));
  return {
    append: () => undefined,
    close: (event) => {
      const input = event?.item._tag === "Call" ? unwrapInput(event.item) : "";
      if (input !== "") {
        writer.send({ type: "response.custom_tool_call_input.delta", ...place, delta: input });
      }
      writer.send({ type: "response.custom_tool_call_input.done", ...place, input });
      writer.finish(place, item(place.item_id, statusAt(event), input));
    },
  };
};

const openSearchCall = (writer: EventWriter, { call_id }: Identity): OpenItem => {
  const item = (id: string, status: Status, args: JsonObject = {}): OutputItem => ({
    id,
    type: "tool_search_call",
    status,
    call_id,
    execution: "client",
    arguments: args,
  });
  const place = writer.add("tsc", (id) => item(id, "in_progress"));
  return {
    append: () => undefined,
    close: (event) => {
      const args = event?.item._tag === "Call" ? argumentsOf(event.item) : undefined;
      writer.finish(place, item(place.item_id, statusAt(event), args));
    },
  };
};

const OPENERS = { function: openFunctionCall, custom: openCustomCall, tool_search: openSearchCall };
