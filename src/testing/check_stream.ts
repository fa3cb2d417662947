import { deepStrictEqual, ok, strictEqual } from "node:assert";
import { Schema } from "effect";
import { asObject } from "../domain/json.ts";
import { ResponseEvent } from "../domain/responses/events.ts";
import type { OutputItem } from "../domain/responses/items.ts";
import type { ResponseObject } from "../domain/responses/response.ts";
import { ItemChecker } from "./item_checker.ts";

const assertEvent: (event: unknown) => asserts event is ResponseEvent = Schema.asserts(
  ResponseEvent,
);

const ENDINGS: Partial<Record<ResponseObject["status"], ResponseEvent["type"]>> = {
  completed: "response.completed",
  incomplete: "response.incomplete",
  cancelled: "response.incomplete",
  failed: "response.failed",
};

/** The event itself, since a decoded copy would hide fields that differ. */
const asEvent = (event: unknown): ResponseEvent => {
  assertEvent(event);
  return event;
};

/**
 * Checks that events make one well-formed response, whether it completed or failed, and gives that
 * response. It throws at the first fault. `keepalive` events are allowed after the first.
 */
export const checkStream = (stream: Iterable<unknown>): ResponseObject => {
  const events = [...stream]
    .filter((event, position) => position === 0 || asObject(event).type !== "keepalive")
    .map(asEvent);
  events.forEach(({ type, sequence_number }, position) =>
    strictEqual(sequence_number, position, `${type} is out of sequence`)
  );

  const [created, ...body] = events;
  const isBackground = created?.type === "response.created" && created.response.background;
  if (isBackground) {
    strictEqual(body.shift()?.type, "response.queued", "a background response is not queued");
  }
  const inProgress = body.shift();
  const terminal = body.pop();
  ok(created?.type === "response.created", "the first event is not response.created");
  ok(inProgress?.type === "response.in_progress", "the second event is not response.in_progress");
  ok(terminal && "response" in terminal, "the last event is not a terminal one");
  const { response } = terminal;
  ok(
    ENDINGS[response.status] === terminal.type,
    `the stream ends with ${terminal.type} and the status ${response.status}`,
  );
  for (const opening of [created, inProgress]) {
    strictEqual(opening.response.id, response.id, "the response's id changes");
    deepStrictEqual(opening.response.output, [], `${opening.type} already has output`);
  }

  const error = response.status === "failed" ? body.pop() : undefined;
  ok(response.status !== "failed" || error?.type === "error", "no error precedes response.failed");
  deepStrictEqual(
    response.error,
    error?.type === "error" ? error.error : null,
    "the errors differ",
  );
  deepStrictEqual(response.output, checkItems(body), "the output differs from the done items");
  return response;
};

const checkItems = (events: ReadonlyArray<ResponseEvent>): ReadonlyArray<OutputItem> => {
  const items: Array<ItemChecker> = [];
  const done: Array<OutputItem> = [];
  for (const event of events) {
    ok("output_index" in event, `${event.type} comes in the middle of the response`);
    if (event.type === "response.output_item.added") {
      strictEqual(event.output_index, items.length, "output_index is not dense");
      items.push(new ItemChecker(event.item));
      continue;
    }
    const item = items[event.output_index];
    ok(item && event.output_index >= done.length, `${event.type} is for an item that is not open`);
    if ("item" in event) {
      strictEqual(event.output_index, done.length, "items are not done in index order");
      item.finish(event.item);
      done.push(event.item);
    } else item.read(event);
  }
  strictEqual(done.length, items.length, "an item is never done");
  strictEqual(new Set(done.map(({ id }) => id)).size, done.length, "two items share an id");
  const callIds = done.flatMap((item) => item.type === "function_call" ? [item.call_id] : []);
  strictEqual(new Set(callIds).size, callIds.length, "two calls share a call_id");
  return done;
};
