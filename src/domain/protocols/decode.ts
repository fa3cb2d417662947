// What decoders share: the writer of items, and readers for the fields that protocols have alike.
import { argumentsOf, type Call, type ModelItem, textPart } from "../conversation/context.ts";
import { asArray, asNumber, asObject, asString, type JsonObject, stringifyJson } from "../json.ts";
import { ArgumentStream } from "../repair/argument_framing.ts";
import { TextBuffer } from "../text_buffer.ts";
import { type ClientTool, unwrapInput } from "../tools/client_tools.ts";
import type { OnWorkaround } from "../workarounds.ts";
import type { DeltaKind, ModelEvent } from "./events.ts";
import type { OutputLimiter } from "./output_limiter.ts";

/** An item that is being streamed. */
export interface Draft {
  readonly index: number;
  /** The item without its streamed text. A decoder may fill in more until it closes. */
  head: ModelItem;
  readonly parts: Array<
    { readonly kind: DeltaKind; readonly part: number; readonly buffer: TextBuffer }
  >;
  closed: boolean;
  /** Stands between a call's `parts`, which are as the server sent them, and its deltas. */
  readonly args?: ArgumentStream;
}

interface ArgumentRepairs {
  readonly onRepair: OnWorkaround;
  /** The tools that the model was offered. */
  readonly tools: ReadonlyArray<{
    readonly definition: { readonly name: string };
    readonly client?: ClientTool;
  }>;
}

/** Writes well-formed item events, whatever a decoder asks: nothing empty, late or twice. */
export class ItemWriter {
  readonly events: Array<ModelEvent> = [];
  readonly drafts: Array<Draft> = [];
  /** Told of all that is written. A decoder tells it of what it holds back. */
  readonly limiter: OutputLimiter | undefined;

  readonly #repairs: ArgumentRepairs | undefined;

  /** Without `repairs`, arguments are passed on as they came. */
  constructor(repairs?: ArgumentRepairs, limiter?: OutputLimiter) {
    this.limiter = limiter;
    this.#repairs = repairs;
  }

  open(head: ModelItem, index: number = this.drafts.length): Draft {
    const args = this.#repairs && head._tag === "Call" ? new ArgumentStream() : undefined;
    const draft: Draft = { index, head, parts: [], closed: false, args };
    this.drafts.push(draft);
    this.limiter?.addItem(head._tag === "Opaque" ? stringifyJson(head).length : 0);
    this.events.push({ _tag: "Open", index, item: head });
    return draft;
  }

  append(
    draft: Draft,
    kind: DeltaKind,
    text: string,
    part = 0,
    logprobs?: ReadonlyArray<unknown>,
  ): void {
    // A token that is part of a character has a logprob and no text yet.
    if (draft.closed || (text === "" && !logprobs?.length)) return;
    const last = draft.parts.findLast((written) => written.kind === kind);
    if (last?.part === part) last.buffer.add(text);
    else if (draft.parts.push({ kind, part, buffer: new TextBuffer(text) }) > 1) {
      this.limiter?.addItem();
    }
    this.limiter?.addText(kind, text);
    if (logprobs) this.limiter?.addData(sizeOfLogprobs(logprobs));
    const { index, args } = draft;
    if (args && kind === "arguments") this.#sendArguments(draft, args.push(text));
    else this.events.push({ _tag: "Delta", index, channel: kind, part, text, logprobs });
  }

  /** Appends whatever the final `parts` of one kind hold beyond the deltas so far. */
  catchUp(
    draft: Draft,
    kind: DeltaKind,
    parts: ReadonlyArray<{ readonly text: string; readonly logprobs?: ReadonlyArray<unknown> }>,
  ): void {
    const streamed = streamedTexts(draft, kind).join("");
    // What has been sent cannot be taken back.
    if (!parts.map(({ text }) => text).join("").startsWith(streamed)) return;
    let part = draft.parts.findLast((written) => written.kind === kind)?.part ?? -1;
    let skip = streamed.length;
    for (const { text, logprobs } of parts) {
      if (skip === 0) this.append(draft, kind, text, ++part, logprobs);
      else this.append(draft, kind, text.slice(skip), part);
      skip = Math.max(0, skip - text.length);
    }
  }

  close(draft: Draft, finished: boolean, annotations?: ReadonlyArray<unknown>): void {
    if (draft.closed) return;
    // Only a call that the model finished can be said to have no arguments.
    if (finished && draft.head._tag === "Call" && streamedText(draft, "arguments").trim() === "") {
      this.append(draft, "arguments", "{}");
    }
    draft.closed = true;
    const item = this.#withRepairs(draft, wholeItem(draft), finished);
    const complete = finished && (item._tag !== "Call" || argumentsOf(item) !== undefined);
    this.events.push({ _tag: "Close", index: draft.index, item, complete, annotations });
    // The head of a hosted tool's item may hold an image, and that of reasoning a signature.
    this.limiter?.endItem(stringifyJson([draft.head, annotations ?? []]).length);
  }

  closeAll(finished: boolean): void {
    for (const draft of this.drafts) this.close(draft, finished);
  }

  /** Sends the rest of a call's arguments. Those that may have been cut off are not repaired. */
  #withRepairs(draft: Draft, item: ModelItem, finished: boolean): ModelItem {
    const { args } = draft;
    if (args === undefined || item._tag !== "Call" || this.#repairs === undefined) return item;
    const { onRepair, tools } = this.#repairs;
    const found = finished ? args.repaired() : undefined;
    const repaired = found && !mayBeRawInput({ ...item, arguments: found.text }, tools)
      ? found
      : undefined;
    this.#sendArguments(draft, args.rest(repaired));
    if (repaired === undefined) return item;
    onRepair(repaired.repair);
    return { ...item, arguments: repaired.text };
  }

  #sendArguments({ index }: Draft, pieces: ReadonlyArray<string>): void {
    for (const text of pieces) {
      this.events.push({ _tag: "Delta", index, channel: "arguments", part: 0, text });
    }
  }
}

/**
 * A custom tool takes free text, which a model may write with no JSON around it. So for a call that
 * may be to one, by any loose form of its name, a repair counts only if it finds the tool's input.
 */
const mayBeRawInput = (repaired: Call, tools: ArgumentRepairs["tools"]): boolean =>
  unwrapInput(repaired) === "" &&
  tools.some(({ client, definition }) =>
    client?.type === "custom" &&
    (repaired.name === definition.name || repaired.name.split(/\.|<\|/).includes(client.name))
  );

const streamedTexts = ({ parts }: Draft, kind: DeltaKind): ReadonlyArray<string> =>
  parts.filter((written) => written.kind === kind).map(({ buffer }) => buffer.text);

export const streamedText = (draft: Draft, kind: DeltaKind): string =>
  streamedTexts(draft, kind).join("");

const wholeItem = (draft: Draft): ModelItem => {
  const { head } = draft;
  switch (head._tag) {
    case "Message":
      return { ...head, parts: draft.parts.map(({ buffer }) => textPart(buffer.text)) };
    case "Reasoning":
      return {
        ...head,
        text: streamedText(draft, "reasoning"),
        summary: streamedTexts(draft, "summary"),
      };
    case "Call":
      return { ...head, arguments: streamedText(draft, "arguments") };
    case "Opaque":
      return head;
  }
};

/** Some servers send a call's arguments as an object. */
export const readArguments = (raw: unknown): string =>
  typeof raw === "object" && raw !== null ? stringifyJson(raw) : asString(raw);

export const readLogprobs = (raw: unknown): ReadonlyArray<JsonObject> | undefined =>
  Array.isArray(raw) && raw.length > 0
    ? raw.map((entry) => ({
      ...readLogprob(entry),
      top_logprobs: asArray(asObject(entry).top_logprobs).map(readLogprob),
    }))
    : undefined;

/** About the bytes that one logprob takes as JSON. */
const LOGPROB_SIZE = 64;

const sizeOfLogprobs = (logprobs: ReadonlyArray<unknown>): number =>
  logprobs.reduce<number>(
    (size, entry) => size + (1 + asArray(asObject(entry).top_logprobs).length) * LOGPROB_SIZE,
    0,
  );

/** JSON has no -Infinity. This is what OpenAI sends in its place. */
const MIN_LOGPROB = -9999;

const readLogprob = (raw: unknown): JsonObject => {
  const { token, logprob, bytes } = asObject(raw);
  return {
    token: asString(token),
    logprob: asNumber(logprob) ?? MIN_LOGPROB,
    bytes: asArray(bytes),
  };
};
