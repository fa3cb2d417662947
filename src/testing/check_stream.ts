import { deepStrictEqual, ok, strictEqual } from "node:assert";
import { Schema } from "effect";
import { asArray, asObject, type JsonObject } from "../domain/json.ts";
import { ResponseEvent } from "../domain/responses/events.ts";
import type { OutputItem } from "../domain/responses/items.ts";
import type { ResponseObject } from "../domain/responses/response.ts";

const assertEvent: (event: unknown) => asserts event is ResponseEvent = Schema.asserts(
  ResponseEvent,
);

const TERMINAL_EVENTS: Partial<Record<ResponseObject["status"], ResponseEvent["type"]>> = {
  completed: "response.completed",
  incomplete: "response.incomplete",
  cancelled: "response.incomplete",
  failed: "response.failed",
};

/** Validates an event without decoding it, since decoding would drop unexpected fields. */
const asEvent = (event: unknown): ResponseEvent => {
  assertEvent(event);
  return event;
};

/**
 * Checks that events form one valid response, whether it completed or failed, and returns that
 * response. It throws at the first violation. Any event but the first may be a `keepalive`.
 *
 * @example
 * ```ts
 * const events = Stream.runCollect(Gateway.stream({ model: "any", input: "Hello" }));
 * const response = Effect.map(events, checkStream);
 * ```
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
  const matchesStatus = TERMINAL_EVENTS[response.status] === terminal.type;
  ok(matchesStatus, `the stream ends with ${terminal.type} and the status ${response.status}`);
  for (const opening of [created, inProgress]) {
    strictEqual(opening.response.id, response.id, "the response's id changes");
    deepStrictEqual(opening.response.output, [], `${opening.type} already has output`);
  }

  const error = response.status === "failed" ? body.pop() : undefined;
  ok(response.status !== "failed" || error?.type === "error", "no error precedes response.failed");
  const reported = error?.type === "error" ? error.error : null;
  deepStrictEqual(response.error, reported, "the errors differ");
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

type ItemEvent = Extract<ResponseEvent, { readonly item_id: string }>;

/** Fields that an item must keep from `added` to `done`. */
const IDENTITY_FIELDS = ["id", "type", "call_id", "name", "namespace", "server_label"];

const STREAMED_CALLS = ["function_call", "custom_tool_call", "mcp_call"];

/** The item types that each group of events may belong to. */
const ITEM_TYPES_BY_EVENT: ReadonlyArray<readonly [RegExp, ReadonlyArray<string>]> = [
  [/\.(output_text|refusal)\./, ["message"]],
  [/\.reasoning_/, ["reasoning"]],
  [/\.content_part\./, ["message", "reasoning"]],
];

/** One streamed text: a part, or a call's arguments, input or code. */
interface StreamedText {
  joined: string;
  state: "streaming" | "textDone" | "partDone";
}

/** Checks the events of one output item. */
class ItemChecker {
  readonly #added: JsonObject;
  /** Keyed by the text's path in the item: "content.0", "summary.1" or "arguments". */
  readonly #texts = new Map<string, StreamedText>();
  #lastPhase: string | undefined;

  constructor(added: OutputItem) {
    this.#added = added;
    if (STREAMED_CALLS.includes(added.type)) {
      this.#texts.set("arguments", { joined: textIn(added) ?? "", state: "streaming" });
    }
  }

  read(event: ItemEvent): void {
    const { type } = event;
    const itemType = String(this.#added.type);
    strictEqual(event.item_id, this.#added.id, `${type} has another item's id`);
    const itemTypes = ITEM_TYPES_BY_EVENT.find(([pattern]) => pattern.test(type))?.[1];
    const belongs = itemTypes?.includes(itemType) ?? type.includes(`.${itemType}`);
    ok(belongs, `${type} is for a ${itemType}`);

    const path = pathOf(event);
    // An upstream's own code_interpreter_call comes whole, so code is expected only once it starts.
    if (type.includes("_code.") && !this.#texts.has(path)) {
      this.#texts.set(path, { joined: "", state: "streaming" });
    }
    if ("part" in event && type.endsWith(".added")) {
      ok(!this.#texts.has(path), `${path} is added twice`);
      this.#texts.set(path, { joined: textIn(event.part) ?? "", state: "streaming" });
    } else if ("delta" in event) {
      this.#expect(path, "streaming", type).joined += event.delta;
    } else if (type.endsWith(".done")) {
      const text = this.#expect(path, "part" in event ? "textDone" : "streaming", type);
      const whole = textIn("part" in event ? event.part : event);
      strictEqual(whole, text.joined, `${type} differs from the deltas`);
      text.state = "part" in event || path === "arguments" ? "partDone" : "textDone";
    } else this.#lastPhase = type.slice(type.lastIndexOf(".") + 1);
  }

  finish(done: OutputItem): void {
    const item: JsonObject = done;
    for (const field of IDENTITY_FIELDS) {
      strictEqual(item[field], this.#added[field], `${field} changes`);
    }
    ok(item.status !== "in_progress", "an item is done while in progress");
    for (const path of this.#texts.keys()) this.#expect(path, "partDone", "output_item.done");

    if (done.type === "mcp_call" || done.type === "mcp_list_tools") {
      const finalPhases = done.type === "mcp_list_tools"
        ? ["completed", "failed"]
        : [done.status === "incomplete" ? "in_progress" : done.status];
      ok(finalPhases.includes(this.#lastPhase ?? ""), `an ${done.type} is done with no ending`);
    }
    if (this.#texts.size === 0 && done.type !== "message" && done.type !== "reasoning") return;
    const parts = (list: string) =>
      asArray(item[list]).map((part, i) => [`${list}.${i}`, textIn(part)] as const);
    const final = new Map([...parts("content"), ...parts("summary")]);
    const actual = this.#texts.has("arguments") ? new Map([["arguments", textIn(item)]]) : final;
    const streamed = new Map([...this.#texts].map(([path, { joined }]) => [path, joined]));
    deepStrictEqual(actual, streamed, `the done ${done.type} differs from its deltas`);
  }

  #expect(path: string, state: StreamedText["state"], type: string): StreamedText {
    const text = this.#texts.get(path);
    ok(text?.state === state, `${type} comes while ${path} is ${text?.state ?? "not added"}`);
    return text;
  }
}

const pathOf = (event: ItemEvent): string => {
  if ("content_index" in event) return `content.${event.content_index}`;
  return "summary_index" in event ? `summary.${event.summary_index}` : "arguments";
};

const textIn = (source: unknown): string | undefined => {
  const { text, refusal, arguments: args, input, code } = asObject(source);
  return [text, refusal, args, input, code].find((value) => typeof value === "string");
};
