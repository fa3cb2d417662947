// Follows each tool result through the prompts of a response. A result is noted when it is first
// sent and whenever it changes, so the notes grow with the changes and not with the rounds.
import { isDeepStrictEqual } from "node:util";
import { type Part, textOf } from "../../domain/conversation/context.ts";
import { unreadCalls } from "../../domain/conversation/cut.ts";
import type { SentPart, SentResult } from "../../domain/conversation/round_report.ts";
import type { Exchange } from "../../domain/conversation/sealed.ts";
import { referToText } from "../../domain/conversation/sent_parts.ts";
import { asArray, asObject } from "../../domain/json.ts";
import type { Prompt } from "../../domain/protocols/protocol.ts";
import type { Job } from "../job.ts";

interface Followed {
  readonly callId: string;
  /** What its notes are filed under. */
  readonly key: Omit<SentResult, "parts">;
  /** What its notes refer to. */
  readonly stored: ReadonlyArray<Part>;
  /** The text of a client's result, if it holds nothing else. While that is sent, it needs no note. */
  readonly given?: string;
  /** As the latest note has it. */
  parts?: ReadonlyArray<SentPart>;
}

export class SentResults {
  readonly #media: Job["media"];
  /** Oldest first. */
  #followed: Array<Followed>;

  /** It starts with the results from before the response that no model has read yet. */
  constructor({ context, history, media }: Pick<Job, "context" | "history" | "media">) {
    this.#media = media;
    const outputs = new Map(history.input.map(({ item }) => [item.call_id, item.output]));
    this.#followed = unreadCalls(context).map(({ callId, name, target }, at) => ({
      callId,
      key: { id: String(at), earlier: target ? `${target.label} / ${target.name}` : name },
      stored: [],
      given: target ? undefined : outputText(outputs.get(callId)),
    }));
  }

  add(exchanges: ReadonlyArray<Exchange>): void {
    for (const { id, call: { callId }, result: stored } of exchanges) {
      this.#followed.push({ callId, key: { id }, stored });
    }
  }

  /** The results that this prompt holds for the first time, holds in another form, or has lost. */
  changesIn({ transcript: { turns }, resultParts }: Prompt): ReadonlyArray<SentResult> {
    if (this.#followed.length === 0) return [];
    const calls = turns.flatMap((turn) => turn._tag === "Assistant" ? turn.calls : []);
    // A model may use an id again. A cut drops the oldest calls, so they are paired from the end.
    const byId = new Map<string, Array<ReadonlyArray<Part>>>();
    for (const { call: { callId }, parts } of calls) {
      const same = byId.get(callId);
      if (same) same.push(parts);
      else byId.set(callId, [parts]);
    }
    return this.#followed.toReversed().flatMap((result) => {
      const sent = byId.get(result.callId)?.pop();
      const isAsGiven = result.parts === undefined && sent?.every(({ _tag }) => _tag === "Text") &&
        textOf(sent) === result.given;
      if (isAsGiven) return [];
      const parts = sent ? resultParts(sent).map((part) => this.#referTo(part, result)) : [];
      if (isDeepStrictEqual(parts, result.parts)) return [];
      result.parts = parts;
      return [{ ...result.key, parts }];
    }).toReversed();
  }

  #referTo(part: Part, { stored }: Followed): SentPart {
    if (part._tag === "Text") return referToText(part.text, stored);
    // An image that was fitted again is no longer the one that the tool's result names.
    const source = part._tag === "Image" ? this.#media.sourceOf(part.url) : undefined;
    const id = part.mediaId ?? (source && "id" in source ? source.id : undefined);
    return { _tag: part._tag, id };
  }
}

const outputText = (output: unknown): string | undefined => {
  if (typeof output === "string") return output;
  const texts = asArray(output).map((part) => asObject(part).text);
  return texts.length > 0 && texts.every((text) => typeof text === "string")
    ? texts.join("\n")
    : undefined;
};
