// What decoders share: the writer of items, and readers for the fields that protocols have alike.
import { argumentsOf, type ModelItem, textPart } from "../conversation/context.ts";
import { asArray, asNumber, asObject, asString, isObject, type JsonObject } from "../json.ts";
import type { Usage } from "../responses/usage.ts";
import type { DeltaKind, ModelEvent, Outcome } from "./events.ts";

export const COMPLETED: Outcome = { _tag: "Completed" };

export const OUT_OF_TOKENS: Outcome = { _tag: "Incomplete", reason: "max_output_tokens" };

/** An item that is being streamed. */
export interface Draft {
  readonly index: number;
  /** The item without its streamed text. A decoder may fill in more until it closes. */
  head: ModelItem;
  readonly parts: Array<{ readonly kind: DeltaKind; readonly part: number; text: string }>;
  closed: boolean;
}

/** Writes well-formed item events, whatever a decoder asks: nothing empty, late or twice. */
export class ItemWriter {
  readonly events: Array<ModelEvent> = [];
  readonly drafts: Array<Draft> = [];

  open(head: ModelItem, index: number = this.drafts.length): Draft {
    const draft: Draft = { index, head, parts: [], closed: false };
    this.drafts.push(draft);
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
    if (last?.part === part) last.text += text;
    else draft.parts.push({ kind, part, text });
    this.events.push({ _tag: "Delta", index: draft.index, channel: kind, part, text, logprobs });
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
    const item = wholeItem(draft);
    const complete = item._tag === "Call" ? argumentsOf(item) !== undefined : finished;
    this.events.push({ _tag: "Close", index: draft.index, item, complete, annotations });
  }

  closeAll(finished: boolean): void {
    for (const draft of this.drafts) this.close(draft, finished);
  }
}

const streamedTexts = ({ parts }: Draft, kind: DeltaKind): ReadonlyArray<string> =>
  parts.filter((written) => written.kind === kind).map(({ text }) => text);

export const streamedText = (draft: Draft, kind: DeltaKind): string =>
  streamedTexts(draft, kind).join("");

const wholeItem = (draft: Draft): ModelItem => {
  const { head } = draft;
  switch (head._tag) {
    case "Message":
      return { ...head, parts: draft.parts.map(({ text }) => textPart(text)) };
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

/** Takes both Chat's names and those of Responses, since servers mix them. */
export const readUsage = (raw: unknown): Usage | undefined => {
  if (!isObject(raw)) return undefined;
  const count = (value: unknown) => Math.max(0, Math.round(asNumber(value) ?? 0));
  const inputDetails = asObject(raw.input_tokens_details ?? raw.prompt_tokens_details);
  const outputDetails = asObject(raw.output_tokens_details ?? raw.completion_tokens_details);
  return {
    input: count(raw.input_tokens ?? raw.prompt_tokens),
    cached: count(inputDetails.cached_tokens ?? raw.prompt_cache_hit_tokens),
    output: count(raw.output_tokens ?? raw.completion_tokens),
    reasoning: count(outputDetails.reasoning_tokens ?? raw.reasoning_tokens),
  };
};

/** Some servers send a call's arguments as an object. */
export const readArguments = (raw: unknown): string =>
  isObject(raw) ? JSON.stringify(raw) : asString(raw);

export const readLogprobs = (raw: unknown): ReadonlyArray<JsonObject> | undefined =>
  Array.isArray(raw) && raw.length > 0
    ? raw.map((entry) => ({
      ...readLogprob(entry),
      top_logprobs: asArray(asObject(entry).top_logprobs).map(readLogprob),
    }))
    : undefined;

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
