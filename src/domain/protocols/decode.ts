import { argumentsOf, type ModelItem, textPart } from "../conversation/context.ts";
import { asArray, asNumber, asObject, asString, isObject, type JsonObject } from "../json.ts";
import type { Usage } from "../responses/usage.ts";
import type { DeltaKind, ModelEvent } from "./events.ts";

interface Piece {
  readonly channel: DeltaKind;
  readonly part: number;
  text: string;
}

/** An item that is being streamed. */
export interface Draft {
  readonly index: number;
  /** The item without its streamed text. A dialect may fill in more until it closes. */
  head: ModelItem;
  readonly pieces: Array<Piece>;
  closed: boolean;
}

/** Writes well-formed item events, whatever a dialect asks: nothing empty, late or twice. */
export class ItemWriter {
  readonly events: Array<ModelEvent> = [];
  readonly drafts: Array<Draft> = [];

  open(head: ModelItem, index: number = this.drafts.length): Draft {
    const draft: Draft = { index, head, pieces: [], closed: false };
    this.drafts.push(draft);
    this.events.push({ _tag: "Open", index, item: head });
    return draft;
  }

  append(
    draft: Draft,
    channel: DeltaKind,
    text: string,
    part = 0,
    logprobs?: ReadonlyArray<unknown>,
  ): void {
    // A token that is part of a character has a logprob and no text yet.
    if (draft.closed || (text === "" && !logprobs?.length)) return;
    const last = draft.pieces.findLast((piece) => piece.channel === channel);
    if (last?.part === part) last.text += text;
    else draft.pieces.push({ channel, part, text });
    this.events.push({ _tag: "Delta", index: draft.index, channel, part, text, logprobs });
  }

  /** Appends whatever a channel's final `parts` hold beyond the deltas so far. */
  catchUp(
    draft: Draft,
    channel: DeltaKind,
    parts: ReadonlyArray<{ readonly text: string; readonly logprobs?: ReadonlyArray<unknown> }>,
  ): void {
    const streamed = textsOf(draft, channel).join("");
    // What has been sent cannot be taken back.
    if (!parts.map(({ text }) => text).join("").startsWith(streamed)) return;
    let part = draft.pieces.findLast((piece) => piece.channel === channel)?.part ?? -1;
    let skip = streamed.length;
    for (const { text, logprobs } of parts) {
      if (skip === 0) this.append(draft, channel, text, ++part, logprobs);
      else this.append(draft, channel, text.slice(skip), part);
      skip = Math.max(0, skip - text.length);
    }
  }

  close(draft: Draft, finished: boolean, annotations?: ReadonlyArray<unknown>): void {
    if (draft.closed) return;
    // Only a call that the model finished can be said to have no arguments.
    if (finished && draft.head._tag === "Call" && textOn(draft, "arguments").trim() === "") {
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

const textsOf = ({ pieces }: Draft, channel: DeltaKind): ReadonlyArray<string> =>
  pieces.filter((piece) => piece.channel === channel).map(({ text }) => text);

export const textOn = (draft: Draft, channel: DeltaKind): string =>
  textsOf(draft, channel).join("");

const wholeItem = (draft: Draft): ModelItem => {
  const { head } = draft;
  switch (head._tag) {
    case "Message":
      return { ...head, parts: draft.pieces.map(({ text }) => textPart(text)) };
    case "Reasoning":
      return { ...head, text: textOn(draft, "reasoning"), summary: textsOf(draft, "summary") };
    case "Call":
      return { ...head, arguments: textOn(draft, "arguments") };
    case "Opaque":
      return head;
  }
};

// Readers for the fields that both dialects have.

/** Takes either dialect's names, since servers mix them. */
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
