// The events of the items that the model writes: messages, reasoning, hosted tools' items, and
// calls for the client, each in the form that its tool was declared in.
import {
  argumentsOf,
  type Call,
  type Message,
  type ModelItem,
  type Opaque,
  type ReasoningOrigin,
} from "../../../domain/conversation/context.ts";
import { asString, type JsonObject } from "../../../domain/json.ts";
import type { Close, Delta, DeltaKind } from "../../../domain/protocols/events.ts";
import { PROTOCOLS } from "../../../domain/protocols/mod.ts";
import type { HostedType, OutputItem } from "../../../domain/responses/items.ts";
import { actionFields, type ActionTool } from "../../../domain/tools/action_tools.ts";
import { unwrapInput } from "../../../domain/tools/client_tools.ts";
import type { PreparedRequest } from "../../job.ts";
import { type EventWriter, PartWriter } from "./event_writer.ts";

/** An item that the model is writing. */
export interface OpenItem {
  readonly append: (delta: Delta) => void;
  /** Without an event, closes the item as cut off. */
  readonly close: (event?: Close) => void;
}

export type Seal = (origin: ReasoningOrigin) => string;

export const openModelItem = (
  writer: EventWriter,
  item: ModelItem,
  prepared: PreparedRequest,
  seal: Seal,
): OpenItem => {
  switch (item._tag) {
    case "Message":
      return openMessage(writer, item);
    case "Reasoning":
      return openReasoning(writer, seal, showsRawAsSummary(prepared));
    case "Call": {
      const tool = prepared.tools.clientTools.get(item.name);
      if (tool?.action) return openActionCall(writer, tool.action, item);
      const { type = "function", name = item.name, namespace } = tool ?? {};
      const fields = { call_id: item.callId, name, ...(namespace !== undefined && { namespace }) };
      return OPENERS[type](writer, fields);
    }
    case "Opaque":
      return openHosted(writer, item);
  }
};

const openMessage = (writer: EventWriter, opened: Message): OpenItem => {
  const fields = (id: string, { phase }: Message) =>
    ({ id, type: "message", role: "assistant", ...(phase !== undefined && { phase }) }) as const;
  const position = writer.add(
    "msg",
    (id) => ({ ...fields(id, opened), status: "in_progress", content: [] }),
  );
  const content = new PartWriter(writer, position);
  return {
    append: (delta) => content.append(delta),
    close: (event) => {
      content.close(event?.annotations);
      writer.finish(position, {
        ...fields(position.item_id, event?.item._tag === "Message" ? event.item : opened),
        status: statusAt(event),
        content: content.done.filter((part) =>
          part.type === "output_text" || part.type === "refusal"
        ),
      });
    },
  };
};

/** If the server cannot write a summary, its raw reasoning stands in for one. */
const showsRawAsSummary = ({ client, request, route }: PreparedRequest): boolean =>
  client.readsSummaries === true ||
  (!PROTOCOLS[route.api].hasReasoningSummaries && request.reasoning?.summary != null);

const openReasoning = (writer: EventWriter, seal: Seal, rawAsSummary: boolean): OpenItem => {
  const position = writer.add("rs", (id) => ({ id, type: "reasoning", summary: [], content: [] }));
  const content = new PartWriter(writer, position);
  const summary = new PartWriter(writer, position);
  // With `rawAsSummary`, whichever kind of delta comes first is shown as the summary.
  let summaryKind: DeltaKind | undefined = rawAsSummary ? undefined : "summary";
  return {
    append: (delta) => {
      summaryKind ??= delta.channel;
      if (delta.channel !== "summary") content.append(delta);
      if (delta.channel === summaryKind) summary.append({ ...delta, channel: "summary" });
    },
    close: (event) => {
      content.close();
      summary.close();
      const origin = event?.item._tag === "Reasoning" ? event.item.origin : undefined;
      // `field` records that the summary is the raw text, in case a client returns only that.
      const field = origin?.field ?? (summaryKind === "reasoning" ? "reasoning_text" : undefined);
      writer.finish(position, {
        id: position.item_id,
        type: "reasoning",
        summary: summary.done.filter((part) => part.type === "summary_text"),
        content: content.done.filter((part) => part.type === "reasoning_text"),
        ...(origin && { encrypted_content: seal({ ...origin, field }) }),
      });
    },
  };
};

/** Statuses that an item should have left by the time it is done. Azure leaves "generating". */
const UNFINISHED = ["in_progress", "generating", "searching", "interpreting"];

const openHosted = (writer: EventWriter, opened: Opaque): OpenItem => {
  const withId = ({ item }: Opaque, id: string) => ({ ...item, id, type: item.type as HostedType });
  const prefix = /^[a-z]{1,8}(?=_)/.exec(asString(opened.item.id))?.[0] ?? "item";
  const position = writer.add(prefix, (id) => withId(opened, id));
  return {
    append: () => undefined,
    close: (event) => {
      const last = event?.item._tag === "Opaque" ? event.item : opened;
      writer.finish(position, {
        ...withId(last, position.item_id),
        ...(UNFINISHED.includes(asString(last.item.status)) && { status: statusAt(event) }),
      });
    },
  };
};

type Status = "in_progress" | "completed" | "incomplete";

const statusAt = (event: Close | undefined): Status => event?.complete ? "completed" : "incomplete";

interface CallFields {
  readonly call_id: string;
  readonly name: string;
  readonly namespace?: string;
}

const openFunctionCall = (writer: EventWriter, fields: CallFields): OpenItem => {
  let args = "";
  const item = (id: string, status: Status) =>
    ({ id, type: "function_call", status, ...fields, arguments: args }) as const;
  const position = writer.add("fc", (id) => item(id, "in_progress"));
  const { item_id, output_index } = position;
  return {
    append: ({ text: delta }) => {
      args += delta;
      writer.send({ type: "response.function_call_arguments.delta", item_id, output_index, delta });
    },
    close: (event) => {
      const type = "response.function_call_arguments.done";
      writer.send({ type, ...position, name: fields.name, arguments: args });
      writer.finish(position, item(item_id, statusAt(event)));
    },
  };
};

/** The input is sent in one delta, since it can be unwrapped only once it is complete. */
const openCustomCall = (writer: EventWriter, fields: CallFields): OpenItem => {
  const item = (id: string, status: Status, input: string) =>
    ({ id, type: "custom_tool_call", status, ...fields, input }) as const;
  const position = writer.add("ctc", (id) => item(id, "in_progress", ""));
  return {
    append: () => undefined,
    close: (event) => {
      const input = event?.item._tag === "Call" ? unwrapInput(event.item) : "";
      if (input !== "") {
        writer.send({ type: "response.custom_tool_call_input.delta", ...position, delta: input });
      }
      writer.send({ type: "response.custom_tool_call_input.done", ...position, input });
      writer.finish(position, item(position.item_id, statusAt(event), input));
    },
  };
};

const openSearchCall = (writer: EventWriter, { call_id }: CallFields): OpenItem => {
  const item = (id: string, status: Status, args: JsonObject = {}): OutputItem => ({
    id,
    type: "tool_search_call",
    status,
    call_id,
    execution: "client",
    arguments: args,
  });
  const position = writer.add("tsc", (id) => item(id, "in_progress"));
  return {
    append: () => undefined,
    close: (event) => {
      const args = event?.item._tag === "Call" ? argumentsOf(event.item) : undefined;
      writer.finish(position, item(position.item_id, statusAt(event), args));
    },
  };
};

/**
 * Such a call is opened only once it is whole. It has no deltas, because the events for them are
 * newer than many SDKs, which throw on a type that they do not know.
 */
const openActionCall = (writer: EventWriter, tool: ActionTool, call: Call): OpenItem => {
  const type = `${tool.type}_call` as HostedType;
  const item = (id: string, status: Status) => ({
    id,
    type,
    status,
    call_id: call.callId,
    ...actionFields(tool, call),
  });
  const position = writer.add(tool.idPrefix, (id) => item(id, "in_progress"));
  return {
    append: () => undefined,
    close: (event) => writer.finish(position, item(position.item_id, statusAt(event))),
  };
};

const OPENERS = { function: openFunctionCall, custom: openCustomCall, tool_search: openSearchCall };
