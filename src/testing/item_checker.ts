import { deepStrictEqual, ok, strictEqual } from "node:assert";
import { asArray, asObject, type JsonObject } from "../domain/json.ts";
import type { ResponseEvent } from "../domain/responses/events.ts";
import type { OutputItem } from "../domain/responses/items.ts";

type ItemEvent = Extract<ResponseEvent, { readonly item_id: string }>;

/** Fields that an item must keep from `added` to `done`. */
const IDENTITY = ["id", "type", "call_id", "name", "namespace", "server_label"];

const STREAMED_CALLS = ["function_call", "custom_tool_call", "mcp_call"];

/** The type of item that each family of events belongs to. */
const OWNERS: ReadonlyArray<readonly [RegExp, ReadonlyArray<string>]> = [
  [/\.(output_text|refusal)\./, ["message"]],
  [/\.reasoning_/, ["reasoning"]],
  [/\.content_part\./, ["message", "reasoning"]],
];

/** One streamed text: a part, or a call's arguments, input or code. */
interface Text {
  joined: string;
  state: "streaming" | "textDone" | "partDone";
}

/** Follows the events of one item. */
export class ItemChecker {
  readonly #added: JsonObject;
  /** By where the text ends up in the item: "content.0", "summary.1" or "arguments". */
  readonly #texts = new Map<string, Text>();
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
    const owners = OWNERS.find(([family]) => family.test(type))?.[1];
    ok(owners?.includes(itemType) ?? type.includes(`.${itemType}`), `${type} is for a ${itemType}`);

    const place = placeOf(event);
    // An upstream's own code_interpreter_call comes whole, so code is expected only once it starts.
    if (type.includes("_code.") && !this.#texts.has(place)) {
      this.#texts.set(place, { joined: "", state: "streaming" });
    }
    if ("part" in event && type.endsWith(".added")) {
      ok(!this.#texts.has(place), `${place} is added twice`);
      this.#texts.set(place, { joined: textIn(event.part) ?? "", state: "streaming" });
    } else if ("delta" in event) {
      this.#expect(place, "streaming", type).joined += event.delta;
    } else if (type.endsWith(".done")) {
      const text = this.#expect(place, "part" in event ? "textDone" : "streaming", type);
      strictEqual(
        textIn("part" in event ? event.part : event),
        text.joined,
        `${type} differs from the deltas`,
      );
      text.state = "part" in event || place === "arguments" ? "partDone" : "textDone";
    } else this.#lastPhase = type.slice(type.lastIndexOf(".") + 1);
  }

  finish(done: OutputItem): void {
    const item: JsonObject = done;
    for (const field of IDENTITY) strictEqual(item[field], this.#added[field], `${field} changes`);
    ok(item.status !== "in_progress", "an item is done while in progress");
    for (const place of this.#texts.keys()) this.#expect(place, "partDone", "output_item.done");

    if (done.type === "mcp_call" || done.type === "mcp_list_tools") {
      const endings = done.type === "mcp_list_tools"
        ? ["completed", "failed"]
        : [done.status === "incomplete" ? "in_progress" : done.status];
      ok(endings.includes(this.#lastPhase ?? ""), `an ${done.type} is done with no ending`);
    }
    if (this.#texts.size === 0 && done.type !== "message" && done.type !== "reasoning") return;
    const parts = (list: string) =>
      asArray(item[list]).map((part, i) => [`${list}.${i}`, textIn(part)] as const);
    const final = new Map([...parts("content"), ...parts("summary")]);
    const actual = this.#texts.has("arguments") ? new Map([["arguments", textIn(item)]]) : final;
    const streamed = new Map([...this.#texts].map(([place, { joined }]) => [place, joined]));
    deepStrictEqual(actual, streamed, `the done ${done.type} differs from its deltas`);
  }

  #expect(place: string, state: Text["state"], type: string): Text {
    const text = this.#texts.get(place);
    ok(text?.state === state, `${type} comes while ${place} is ${text?.state ?? "not added"}`);
    return text;
  }
}

const placeOf = (event: ItemEvent): string => {
  if ("content_index" in event) return `content.${event.content_index}`;
  return "summary_index" in event ? `summary.${event.summary_index}` : "arguments";
};

const textIn = (holder: unknown): string | undefined => {
  const { text, refusal, arguments: args, input, code } = asObject(holder);
  return [text, refusal, args, input, code].find((value) => typeof value === "string");
};
