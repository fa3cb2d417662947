// The lifecycles of the items that the model writes.
import type {
  Message,
  ModelItem,
  Opaque,
  ReasoningOrigin,
} from "../../../domain/conversation/context.ts";
import { asString } from "../../../domain/json.ts";
import type { HostedType } from "../../../domain/responses/items.ts";
import type { DeltaKind } from "../../events.ts";
import type { Job } from "../../job.ts";
import { openClientCall } from "./client_calls.ts";
import type { EventWriter } from "./event_writer.ts";
import { type OpenItem, statusAt } from "./open_item.ts";
import { PartWriter } from "./parts.ts";

export type Seal = (origin: ReasoningOrigin) => string;

export const openModelItem = (
  writer: EventWriter,
  item: ModelItem,
  job: Job,
  seal: Seal,
): OpenItem => {
  switch (item._tag) {
    case "Message":
      return openMessage(writer, item);
    case "Reasoning":
      return openReasoning(writer, seal, showsRawAsSummary(job));
    case "Call":
      return openClientCall(writer, item, job.tools.clientTools.get(item.name));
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

/** A Chat upstream never writes a summary, so its raw reasoning is the only one there can be. */
const showsRawAsSummary = ({ client, request, route }: Job): boolean =>
  client.readsSummaries === true || (route.api === "chat" && request.reasoning?.summary != null);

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
