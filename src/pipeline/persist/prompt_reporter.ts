// Notes what each prompt of a response holds. A tool or a result is noted when it is first sent and
// whenever it changes, so the notes grow with the changes and not with the rounds.
import { isDeepStrictEqual } from "node:util";
import { type Part, textOf } from "../../domain/conversation/context.ts";
import { unreadCalls } from "../../domain/conversation/cut.ts";
import { changesIn } from "../../domain/conversation/prompt_changes.ts";
import type {
  PromptChanges,
  PromptReport,
  SentPart,
  SentResult,
  ShrinkReport,
} from "../../domain/conversation/round_report.ts";
import type { Exchange } from "../../domain/conversation/sealed.ts";
import { referToText } from "../../domain/conversation/sent_parts.ts";
import { asObjects, asString } from "../../domain/json.ts";
import type { Prompt } from "../../domain/protocols/protocol.ts";
import { isText, type Turn } from "../../domain/protocols/transcript.ts";
import type { Job } from "../job.ts";

/** A tool's result that is followed through the prompts. */
interface Followed {
  readonly callId: string;
  /** What its notes are filed under. */
  readonly key: Omit<SentResult, "parts">;
  /** What its notes refer to. */
  readonly stored: ReadonlyArray<Part>;
  /** The `output` that a client gave. While that is sent, it needs no note. */
  readonly given?: unknown;
  /** As the latest note has it. */
  parts?: ReadonlyArray<SentPart>;
}

export class PromptReporter {
  readonly #media: Job["media"];
  /** Oldest first. */
  readonly #followed: Array<Followed>;
  #ownCalls = 0;
  #tools: ReadonlySet<string> = new Set();
  #changes: PromptChanges = { summary: "", notes: [], unlisted: 0 };

  /** It starts with the results from before the response that no model has read yet. */
  constructor({ context, history, media }: Pick<Job, "context" | "history" | "media">) {
    this.#media = media;
    const outputs = new Map(history.input.map(({ item }) => [item.call_id, item.output]));
    this.#followed = unreadCalls(context).map(({ callId, name, target }, at) => ({
      callId,
      key: { id: String(at), earlier: target ? `${target.label} / ${target.name}` : name },
      stored: [],
      given: outputs.get(callId),
    }));
  }

  add(exchanges: ReadonlyArray<Exchange>): void {
    this.#ownCalls += exchanges.length;
    for (const { id, call: { callId }, result: stored } of exchanges) {
      this.#followed.push({ callId, key: { id }, stored });
    }
  }

  describe(
    prompt: Prompt,
    deferredTools: number | undefined,
    shrinks: ReadonlyArray<ShrinkReport> = [],
  ): PromptReport {
    const { turns } = prompt.transcript;
    const before = this.#tools;
    const tools = new Set(prompt.tools.map(({ name, type }) => asString(name) || asString(type)));
    this.#tools = tools;
    return {
      results: this.#changedResults(prompt),
      changes: this.#newChanges(turns, shrinks),
      addedTools: [...tools].filter((name) => !before.has(name)),
      removedTools: [...before].filter((name) => !tools.has(name)),
      deferredTools,
      images: turns.reduce((count, turn) => count + countImages(turn), 0),
    };
  }

  #newChanges(turns: ReadonlyArray<Turn>, shrinks: ReadonlyArray<ShrinkReport>) {
    const before = this.#changes;
    const changes = this.#changes = changesIn(turns, this.#ownCalls);
    if (isDeepStrictEqual(changes, before)) return undefined;
    const isKnown = changes.summary === before.summary || shrinks.some(({ how }) => how.summary);
    return isKnown ? { ...changes, summary: "" } : changes;
  }

  /** The results that this prompt holds for the first time, holds in another form, or has lost. */
  #changedResults({ transcript: { turns }, resultParts }: Prompt): ReadonlyArray<SentResult> {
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
      if (sent && result.parts === undefined && isAsGiven(sent, result.given)) return [];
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

/** Whatever changes an image or a file adds a note, so their number and the text tell it all. */
const isAsGiven = (sent: ReadonlyArray<Part>, output: unknown): boolean => {
  const given = typeof output === "string" ? [{ text: output }] : asObjects(output);
  const texts = given.flatMap(({ text }) => typeof text === "string" ? text : []);
  return output !== undefined && textOf(sent) === texts.join("\n") &&
    sent.filter((part) => !isText(part)).length === given.length - texts.length;
};

const countImages = (turn: Turn): number =>
  (turn._tag === "User" ? turn.parts : turn.calls.flatMap(({ parts }) => parts))
    .filter(({ _tag }) => _tag === "Image").length;
