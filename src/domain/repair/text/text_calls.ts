import type { Call } from "../../conversation/context.ts";
import { isObject, parseJsonWithin, stringifyJson } from "../../json.ts";
import type { Close, Ending, ItemEvent, ModelEvent, Open } from "../../protocols/events.ts";
import { outcomeWithCalls } from "../../protocols/finish_reasons.ts";
import { type OnWorkaround, repair } from "../../workarounds.ts";
import { CallScanner } from "./call_scanner.ts";
import type { Markup } from "./find_calls.ts";
import { type Emit, ItemOutput, wholeCallEvents } from "./item_output.ts";
import type { ToolLookup } from "./syntax/calls.ts";

interface TextCallOptions {
  readonly tools: ToolLookup;
  readonly isJsonAnswer: (text: string) => boolean;
  readonly onRepair: OnWorkaround;
  readonly onUnopenedTag: () => void;
}

interface ScannedItem {
  readonly channel: "text" | "reasoning";
  readonly scanner: CallScanner;
  readonly output: ItemOutput;
  /** For reasoning, the calls that it ends with. */
  readonly drafts: Array<Markup>;
}

interface Unclosed {
  readonly item: ScannedItem;
  readonly close: Close;
}

/**
 * Turns calls that were written as text into call items. They come last in the round, since only
 * then is it known whether the server has sent the same calls itself.
 */
export class TextCalls {
  readonly #options: TextCallOptions;
  readonly #emit: Emit;
  readonly #items = new Map<number, ScannedItem>();
  readonly #serverCalls: Array<Pick<Call, "name" | "arguments">> = [];
  #written: Array<Markup> = [];
  /** Calls in reasoning that an unopened tag has closed. They run only if nothing follows. */
  #beforeTag: Array<Markup> = [];
  /** Reasoning that ends in calls. It stays open until it is known whether an answer follows. */
  #undecided: Unclosed | undefined;
  /** A message that ends in stray markers. They are dropped if there turns out to be a call. */
  #stray: Unclosed | undefined;
  #hasServerCall = false;
  #hasAnswered = false;
  #latestMessage: ScannedItem | undefined;
  #nextIndex = 0;

  constructor(options: TextCallOptions, emit: Emit) {
    this.#options = options;
    this.#emit = emit;
  }

  hasCalls(): boolean {
    return this.#hasServerCall || this.#written.length > 0 || this.#undecided !== undefined;
  }

  readonly push = (event: ModelEvent): void => {
    if (event._tag === "End") this.#end(event);
    else if (event._tag === "Open") this.#open(event);
    else {
      const item = this.#items.get(event.index);
      if (item === undefined) this.#passOn(event);
      else if (event._tag === "Close") this.#close(item, event);
      else if (event.channel !== item.channel) item.output.write(event);
      else item.scanner.push(event);
    }
  };

  #passOn(event: ItemEvent): void {
    if (event._tag === "Close" && event.item._tag === "Call") this.#serverCalls.push(event.item);
    this.#emit(event);
  }

  #open(event: Open): void {
    const { index, item } = event;
    const { tools, isJsonAnswer, onUnopenedTag } = this.#options;
    this.#nextIndex = Math.max(this.#nextIndex, index + 1);
    this.#hasServerCall ||= item._tag === "Call";
    this.#settleStray();
    // A message that is still blank opens now, so that this item need not wait for it.
    if (this.#latestMessage?.scanner.passIfBlank()) this.#latestMessage.output.open();
    this.#latestMessage = undefined;
    const isReasoning = item._tag === "Reasoning";
    if (isReasoning ? tools.names.length === 0 : item._tag !== "Message") {
      this.#emit(event);
      return;
    }

    const output = new ItemOutput(item, () => index, this.#emit);
    // Clients show that the model is thinking, even if the server hides its reasoning.
    if (isReasoning) output.open();
    const drafts: Array<Markup> = [];
    const scanner = new CallScanner({
      tools,
      isReasoning,
      isJsonAnswer,
      write: isReasoning ? output.write : (delta) => {
        if (!this.#hasAnswered && /\S/.test(delta.text)) this.#startAnswer();
        output.write(delta);
      },
      onCalls: (markup) => (isReasoning ? drafts : this.#written).push(markup),
      onUnopenedTag: () => {
        onUnopenedTag();
        this.#beforeTag = this.#written.splice(0);
        this.#hasAnswered = false;
      },
    });
    const channel = isReasoning ? "reasoning" : "text";
    this.#items.set(index, { channel, scanner, output, drafts });
    if (!isReasoning) this.#latestMessage = this.#items.get(index);
  }

  #startAnswer(): void {
    this.#hasAnswered = true;
    this.#beforeTag = [];
    this.#settleReasoning("text");
  }

  #close(item: ScannedItem, close: Close): void {
    item.scanner.end(close.complete);
    if (item.scanner.hasStrayMarkers) {
      this.#settleStray();
      this.#stray = { item, close };
      return;
    }
    if (item.drafts.length === 0) {
      closeItem(item, close);
      return;
    }
    this.#settleReasoning("text");
    this.#undecided = { item, close };
    if (this.#hasAnswered) this.#settleReasoning("text");
  }

  #settleReasoning(as: "calls" | "text"): void {
    if (this.#undecided === undefined) return;
    const { item, close } = this.#undecided;
    this.#undecided = undefined;
    item.scanner.settle(as);
    closeItem(item, close);
  }

  #settleStray(): void {
    if (this.#stray === undefined) return;
    const { item, close } = this.#stray;
    const hasCalls = this.hasCalls();
    this.#stray = undefined;
    item.scanner.settle(hasCalls ? "calls" : "text");
    closeItem(item, close);
    if (hasCalls) this.#options.onRepair(STRAY_CALL_MARKERS);
  }

  #end(event: Ending<"End">): void {
    this.#settleStray();
    const complete = event.outcome._tag === "Completed";
    const drafts = this.#undecided?.item.drafts ?? this.#beforeTag;
    if (complete && this.#serverCalls.length + this.#written.length === 0) this.#written = drafts;
    if (this.#written.length + drafts.length > 0) {
      const sent = new Set(this.#serverCalls.map(this.#identityOf));
      const calls = this.#written.flatMap(({ calls }) => calls);
      const made = new Set([...sent, ...calls.map(this.#identityOf)]);
      const wereMade = drafts.every(({ calls }) =>
        calls.every((call) => made.has(this.#identityOf(call)))
      );
      this.#settleReasoning(wereMade ? "calls" : "text");
      for (const { id = "", ...call } of calls) {
        if (sent.has(this.#identityOf(call))) continue;
        this.#emitCall({ _tag: "Call", callId: id, ...call }, complete);
      }
      const [first] = wereMade ? [...this.#written, ...drafts] : this.#written;
      if (first) this.#options.onRepair(textToolCall(first.format.family));
    }
    const hasWritten = this.#written.length > 0;
    this.#emit(hasWritten ? { ...event, outcome: outcomeWithCalls(event.outcome) } : event);
  }

  #emitCall(item: Call, complete: boolean): void {
    const close = { _tag: "Close", index: this.#nextIndex++, item, complete } as const;
    for (const event of wholeCallEvents(close)) this.#emit(event);
  }

  /** Equal for two readings of one call, which may differ in the types that they give values. */
  readonly #identityOf = ({ name, arguments: args }: Pick<Call, "name" | "arguments">): string =>
    stringifyJson([this.#options.tools.find(name)?.name ?? name, untyped(args, MAX_DEPTH)]);
}

const closeItem = ({ scanner, output }: ScannedItem, close: Close): void =>
  scanner.hasChanged ? output.close(close) : output.closeUnchanged(close);

const MAX_DEPTH = 512;

/** A value with its keys in order, and with each string taken for the JSON that it holds, if any. */
const untyped = (value: unknown, depth: number): unknown => {
  if (depth === 0) return null;
  if (typeof value === "string") {
    const parsed = parseJsonWithin(value, depth);
    return parsed === undefined ? value.trim() : untyped(parsed, depth - 1);
  }
  if (Array.isArray(value)) return value.map((item) => untyped(item, depth - 1));
  return isObject(value)
    ? Object.keys(value).sort().map((key) => [key, untyped(value[key], depth - 1)])
    : value;
};

const STRAY_CALL_MARKERS = repair(
  "stray_call_markers",
  "A part of a tool call's markup was left at the end of its text, and was removed.",
);

const textToolCall = (family: string) =>
  repair(
    "text_tool_call",
    `It wrote a tool call as text, in the format of ${family}. ` +
      "The server's tool call parser is off, or missed the call.",
  );
