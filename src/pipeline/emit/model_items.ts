// The lifecycles of the items that the model writes.
import type { Call, Message, ModelItem, Opaque, ReasoningOrigin } from "../../domain/context.ts";
import { asString } from "../../domain/json.ts";
import type { HostedType, OutputItem } from "../../domain/wire/items.ts";
import type { Close, Delta } from "../events.ts";
import type { Job } from "../job.ts";
import { Parts } from "./parts.ts";
import type { Wire } from "./wire.ts";

export interface OpenItem {
  readonly append: (delta: Delta) => void;
  /** Without an event, closes the item as cut off. */
  readonly close: (event?: Close) => void;
}

export type Seal = (origin: ReasoningOrigin) => string;

export const openModelItem = (wire: Wire, item: ModelItem, _job: Job, seal: Seal): OpenItem => {
  switch (item._tag) {
    case "Message":
      return openMessage(wire, item);
    case "Reasoning":
      return openReasoning(wire, seal);
    case "Call":
      return openFunctionCall(wire, item);
    case "Opaque":
      return openHosted(wire, item);
  }
};

const statusAt = (event: Close | undefined) => event?.complete ? "completed" : "incomplete";

const openMessage = (wire: Wire, head: Message): OpenItem => {
  const fields = (id: string, { phase }: Message) =>
    ({ id, type: "message", role: "assistant", ...(phase !== undefined && { phase }) }) as const;
  const place = wire.add(
    "msg",
    (id) => ({ ...fields(id, head), status: "in_progress", content: [] }),
  );
  const content = new Parts(wire, place);
  return {
    append: (delta) => content.append(delta),
    close: (event) => {
      content.close(event?.annotations);
      wire.finish(place, {
        ...fields(place.item_id, event?.item._tag === "Message" ? event.item : head),
        status: statusAt(event),
        content: content.done.filter((part) =>
          part.type === "output_text" || part.type === "refusal"
        ),
      });
    },
  };
};

const openReasoning = (wire: Wire, seal: Seal): OpenItem => {
  const place = wire.add("rs", (id) => ({ id, type: "reasoning", summary: [], content: [] }));
  const content = new Parts(wire, place);
  const summary = new Parts(wire, place);
  return {
    append: (delta) => (delta.channel === "summary" ? summary : content).append(delta),
    close: (event) => {
      content.close();
      summary.close();
      const origin = event?.item._tag === "Reasoning" ? event.item.origin : undefined;
      wire.finish(place, {
        id: place.item_id,
        type: "reasoning",
        summary: summary.done.filter((part) => part.type === "summary_text"),
        content: content.done.filter((part) => part.type === "reasoning_text"),
        ...(origin && { encrypted_content: seal(origin) }),
      });
    },
  };
};

const openFunctionCall = (wire: Wire, { callId, name, namespace }: Call): OpenItem => {
  let args = "";
  const item = (id: string, status: "in_progress" | "completed" | "incomplete"): OutputItem => ({
    id,
    type: "function_call",
    status,
    call_id: callId,
    name,
    ...(namespace !== undefined && { namespace }),
    arguments: args,
  });
  const place = wire.add("fc", (id) => item(id, "in_progress"));
  const { item_id, output_index } = place;
  return {
    append: ({ text: delta }) => {
      args += delta;
      wire.send({ type: "response.function_call_arguments.delta", item_id, output_index, delta });
    },
    close: (event) => {
      wire.send({ type: "response.function_call_arguments.done", ...place, name, arguments: args });
      wire.finish(place, item(item_id, statusAt(event)));
    },
  };
};

/** Statuses that an item should have left by the time it is done. Azure leaves "generating". */
const UNFINISHED = ["in_progress", "generating", "searching", "interpreting"];

const openHosted = (wire: Wire, head: Opaque): OpenItem => {
  const withId = ({ item }: Opaque, id: string) => ({ ...item, id, type: item.type as HostedType });
  const prefix = /^[a-z]{1,8}(?=_)/.exec(asString(head.item.id))?.[0] ?? "item";
  const place = wire.add(prefix, (id) => withId(head, id));
  return {
    append: () => undefined,
    close: (event) => {
      const last = event?.item._tag === "Opaque" ? event.item : head;
      wire.finish(place, {
        ...withId(last, place.item_id),
        ...(UNFINISHED.includes(asString(last.item.status)) && { status: statusAt(event) }),
      });
    },
  };
};
