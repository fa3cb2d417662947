// The items in which a client carries what only the model sees. Each function gives the item's id.
import type { EventWriter } from "./event_writer.ts";

/** A reasoning item with nothing to show, which is the one kind that every client sends back. */
export const addSeal = (writer: EventWriter, encrypted_content: string): string => {
  const item = (id: string) => ({ id, type: "reasoning", summary: [], content: [] }) as const;
  const place = writer.add("rs", item);
  writer.finish(place, { ...item(place.item_id), encrypted_content });
  return place.item_id;
};

export const addCompaction = (writer: EventWriter, encrypted_content: string): string => {
  const item = (id: string) => ({ id, type: "compaction", encrypted_content }) as const;
  const place = writer.add("cmp", item);
  writer.finish(place, item(place.item_id));
  return place.item_id;
};
