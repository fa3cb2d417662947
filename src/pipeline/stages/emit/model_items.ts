// The lifecycles of the items that the model writes.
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
import { type ClientToolName, unwrapInput } from "../../../domain/tools/client_tools.ts";
import type { PreparedRequest } from "../../job.ts";
import { type EventWriter, PartWriter } from "./event_writer.ts";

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
    case "Call":
      return openClientCall(writer, item, prepared.tools.clientTools.get(item.name));
    case "Opaque":
      return openHosted(writer, item);
  }
};

const openMessage = (writer: EventWriter, head: Message): OpenItem => {
  const fields = (id: string, { phase }: Message) =>
    ({ id, type: "message", role: "assistant", ...(phase !== undefined && { phase }) }) as const;
  const place = writer.add(
    "msg",
    (id) => ({ ...fields(id, head), status: "in_progress", content: [] }),
  );
  const content = new PartWriter(writer, place);
  return {
    append: (delta) => content.append(delta),
    close: (event) => {
      content.close(event?.annotations);
      writer.finish(place, {
        ...fields(place.item_id, event?.item._tag === "Message" ? event.item : head),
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
  const place = writer.add("rs", (id) => ({ id, type: "reasoning", summary: [], content: [] }));
  const content = new PartWriter(writer, place);
  const summary = new PartWriter(writer, place);
  // Whichever the upstream starts with is the summary.
  let summarised: DeltaKind | undefined = rawAsSummary ? undefined : "summary";
  return {
    append: (delta) => {
      summarised ??= delta.channel;
      if (delta.channel !== "summary") content.append(delta);
      if (delta.channel === summarised) summary.append({ ...delta, channel: "summary" });
    },
    close: (event) => {
      content.close();
      summary.close();
      const origin = event?.item._tag === "Reasoning" ? event.item.origin : undefined;
      // An origin with a field marks a summary as the raw text, for a client that returns only that.
      const field = origin?.field ?? (summarised === "reasoning" ? "reasoning_text" : undefined);
      writer.finish(place, {
        id: place.item_id,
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

const openHosted = (writer: EventWriter, head: Opaque): OpenItem => {
  const withId = ({ item }: Opaque, id: string) => ({ ...item, id, type: item.type as HostedType });
  const prefix = /^[a-z]{1,8}(?=_)/.exec(asString(head.item.id))?.[0] ?? "item";
  const place = writer.add(prefix, (id) => withId(head, id));
  return {
    append: () => undefined,
    close: (event) => {
      const last = event?.item._tag === "Opaque" ? event.item : head;
      writer.finish(place, {
        ...withId(last, place.item_id),
        ...(UNFINISHED.includes(asString(last.item.status)) && { status: statusAt(event) }),
      });
    },
  };
};

/** An item that the model is writing. */
export interface OpenItem {
  readonly append: (delta: Delta) => void;
  /** Without an event, closes the item as cut off. */
  readonly close: (event?: Close) => void;
}

export type Status = "in_progress" | "completed" | "incomplete";

export const statusAt = (event: Close | undefined): Status =>
  event?.complete ? "completed" : "incomplete";

// The lifecycles of the calls that the client runs, each in the form that its tool was declared in.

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
