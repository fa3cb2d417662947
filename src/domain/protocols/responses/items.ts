import type { ModelItem } from "../../conversation/context.ts";
import {
  asArray,
  asNumber,
  asObject,
  asObjects,
  asString,
  type JsonObject,
  withoutEmpty,
} from "../../json.ts";
import { isEmptyObject } from "../../repair/argument_framing.ts";
import {
  type Draft,
  type ItemWriter,
  readArguments,
  readLogprobs,
  streamedText,
} from "../decode.ts";

/**
 * Works out which item an event is about. Servers change ids between events, leave out
 * `output_index`, and skip `added` or `done`, so several ways of matching are tried in turn.
 */
export class ResponsesItems {
  readonly #writer: ItemWriter;
  readonly #issuer: string;
  readonly #byIndex = new Map<number, Draft>();
  readonly #byId = new Map<string, Draft>();
  #nextIndex = 0;

  constructor(writer: ItemWriter, issuer: string) {
    this.#writer = writer;
    this.#issuer = issuer;
  }

  added(event: JsonObject): void {
    const item = asObject(event.item);
    const known = this.#atIndex(event, item.type);
    const isRepeat = known?.closed === false &&
      (idsOf(item).length === 0 || this.#withId(item) === known);
    // A call with no name yet is left for its `done` event.
    const isNameless = item.type === "function_call" && asString(item.name) === "";
    if (!isRepeat && !isNameless) this.#open(item, asNumber(event.output_index));
  }

  /** The item of this `type` that a delta is for, opened now if it never was. */
  streaming(event: JsonObject, type: string): Draft | undefined {
    const index = asNumber(event.output_index);
    const item = { type, id: event.item_id };
    const known = this.#atIndex(event, type) ?? this.#withId(item) ??
      (index === undefined ? this.#writer.drafts.findLast(isOpen(type)) : undefined);
    return known ?? (type === "function_call" ? undefined : this.#open(item, index));
  }

  done(event: JsonObject): void {
    const item = asObject(event.item);
    const index = asNumber(event.output_index);
    const atIndex = this.#atIndex(event, item.type);
    const known = index === undefined
      ? this.#withId(item) ?? this.#writer.drafts.find(isOpen(item.type))
      : atIndex?.closed === false || idsOf(item).length === 0
      ? atIndex
      : this.#closedOrMisplaced(item, atIndex);
    this.#finish(known ?? this.#open(item, index), item, item.status !== "incomplete");
  }

  /** Completes the items from the terminal event's `output`, adding any that were never streamed. */
  reconcile(output: ReadonlyArray<JsonObject>, finished: boolean): void {
    const unmatched = new Set(this.#writer.drafts);
    const matches = new Map<number, Draft>();
    const matchers: ReadonlyArray<(item: JsonObject, position: number) => Draft | undefined> = [
      (item) => this.#withId(item),
      (item, position) => this.#atIndex({ output_index: position }, item.type),
      (item) => [...unmatched].find((draft) => typeOf(draft.head) === item.type),
    ];
    for (const match of matchers) {
      output.forEach((item, position) => {
        const draft = matches.has(position) ? undefined : match(item, position);
        if (draft && unmatched.delete(draft)) matches.set(position, draft);
      });
    }
    output.forEach((item, position) => {
      const whole = item.status === "completed" || (finished && item.status !== "incomplete");
      this.#finish(matches.get(position) ?? this.#open(item, position), item, whole);
    });
  }

  /** Adds what a call's whole arguments hold beyond its deltas, which may be only an empty `{}`. */
  finishArguments(draft: Draft, text: string): void {
    const streamed = streamedText(draft, "arguments");
    if (isEmptyObject(streamed) && !isEmptyObject(text) && !text.startsWith(streamed)) {
      this.#writer.append(draft, "arguments", text);
    } else this.#writer.catchUp(draft, "arguments", [{ text }]);
  }

  /** A second `done` at an index is a repeat, or a new item if the server reuses indexes. */
  #closedOrMisplaced(item: JsonObject, atIndex: Draft | undefined): Draft | undefined {
    const byId = this.#withId(item);
    return byId === atIndex || byId?.closed === false ? byId : undefined;
  }

  /** Closes a draft from the upstream's finished item, first sending what the deltas left out. */
  #finish(draft: Draft | undefined, item: JsonObject, finished: boolean): void {
    if (draft === undefined || draft.closed) return;
    for (const id of idsOf(item)) this.#byId.set(id, draft);
    // A call keeps the identity that it opened with: vLLM changes it along the way.
    if (draft.head._tag !== "Call") draft.head = headOf(item, this.#issuer) ?? draft.head;

    const content = asObjects(item.content);
    if (draft.head._tag === "Message") {
      this.#writer.catchUp(draft, "text", textsOf(content));
      this.#writer.catchUp(draft, "refusal", textsOf(content, "refusal"));
    } else if (draft.head._tag === "Reasoning") {
      this.#writer.catchUp(draft, "reasoning", textsOf(content));
      this.#writer.catchUp(draft, "summary", textsOf(asObjects(item.summary)));
    } else if (draft.head._tag === "Call") {
      this.finishArguments(draft, readArguments(item.arguments));
    }
    this.#writer.close(draft, finished, content.flatMap((part) => asArray(part.annotations)));
  }

  #open(item: JsonObject, wanted: number | undefined): Draft | undefined {
    const head = headOf(item, this.#issuer);
    if (head === undefined || this.#isRepeatedCall(item)) return undefined;
    const isFree = wanted !== undefined && Number.isSafeInteger(wanted) && wanted >= 0 &&
      !this.#byIndex.has(wanted);
    const draft = this.#writer.open(head, isFree ? wanted : this.#nextIndex);
    this.#nextIndex = Math.max(this.#nextIndex, draft.index + 1);
    this.#byIndex.set(draft.index, draft).set(wanted ?? draft.index, draft);
    for (const id of idsOf(item)) this.#byId.set(id, draft);
    return draft;
  }

  /** The very same call at another place. Taken as a new one, it would run twice. */
  #isRepeatedCall({ id, call_id, arguments: args }: JsonObject): boolean {
    const known = this.#byId.get(asString(id));
    return known?.head._tag === "Call" && known.closed && known.head.callId === call_id &&
      streamedText(known, "arguments") === args;
  }

  #atIndex(event: JsonObject, type: unknown): Draft | undefined {
    return ofType(this.#byIndex.get(asNumber(event.output_index) ?? -1), type);
  }

  #withId(item: JsonObject): Draft | undefined {
    return idsOf(item).map((id) => ofType(this.#byId.get(id), item.type)).find(Boolean);
  }
}

const idsOf = (item: JsonObject) => [item.id, item.call_id].map(asString).filter(Boolean);

const textsOf = (parts: ReadonlyArray<JsonObject>, field = "text") =>
  parts.filter((part) => typeof part[field] === "string")
    .map((part) => ({ text: asString(part[field]), logprobs: readLogprobs(part.logprobs) }));

const ofType = (draft: Draft | undefined, type: unknown) =>
  draft && typeOf(draft.head) === type ? draft : undefined;

const isOpen = (type: unknown) => (draft: Draft) => !draft.closed && typeOf(draft.head) === type;

const WIRE_TYPES = { Message: "message", Reasoning: "reasoning", Call: "function_call" };

const typeOf = (head: ModelItem): string =>
  head._tag === "Opaque" ? head.item.type : WIRE_TYPES[head._tag];

/** An item without the text that is streamed. */
const headOf = (item: JsonObject, issuer: string): ModelItem | undefined => {
  const type = asString(item.type);
  const optional = (value: unknown) => asString(value) || undefined;
  switch (type) {
    case "":
      return undefined;
    case "message":
      return { _tag: "Message", role: "assistant", parts: [], phase: optional(item.phase) };
    case "reasoning": {
      const { id, encrypted_content, signature, format } = item;
      const opaque = withoutEmpty({ id, encrypted_content, signature, format });
      return { _tag: "Reasoning", text: "", summary: [], origin: { issuer, opaque } };
    }
    case "function_call":
      return {
        _tag: "Call",
        callId: asString(item.call_id),
        name: asString(item.name),
        namespace: optional(item.namespace),
        arguments: "",
      };
    default:
      return { _tag: "Opaque", item: { ...item, type } };
  }
};
