import { Redacted } from "effect";
import type { Limits } from "../config/schema.ts";
import type { GatewayError } from "../errors.ts";
import { isObject, nestsDeeperThan, parseJson } from "../json.ts";
import { MessageJoiner } from "../repair/split_messages.ts";
import { formatSize, quote } from "../text.ts";
import type { OfferedTool } from "../tools/toolset.ts";
import type { OnWorkaround, Workaround } from "../workarounds.ts";
import { ItemWriter } from "./decode.ts";
import { brokenUpstream, withoutSecrets } from "./errors.ts";
import type { ModelEvent, Outcome } from "./events.ts";
import { OUT_OF_TOKENS, outcomeWithCalls } from "./finish_reasons.ts";
import { type Framer, makeFramer } from "./framing.ts";
import { PROTOCOLS, type Route } from "./mod.ts";
import { NO_OUTPUT, type OutputLimiter } from "./output_limiter.ts";
import type { Decoder, ErrorReader } from "./protocol.ts";

/** Text shorter than this cannot nest deep enough to overflow a stack, and is spared the walk. */
const SHALLOW_LENGTH = 2048;

interface ParserOptions {
  /** The output limit that the call was sent with. */
  readonly tokenLimit?: number;
  /** The tools that the model was offered. */
  readonly tools?: ReadonlyArray<OfferedTool>;
  /** Without it, split messages and oddly framed arguments are passed on as they came. */
  readonly onRepair?: OnWorkaround;
  /** Ends an answer that does not end by itself, and tells `onRepair` why. */
  readonly limiter?: OutputLimiter;
}

/** Turns the bytes of one answer into model events, and decides how the round ends. */
export class RoundParser {
  ended = false;

  readonly #writer: ItemWriter;
  readonly #joiner: MessageJoiner | undefined;
  readonly #decoder: Decoder;
  readonly #errors: ErrorReader;
  readonly #framer: Framer;
  readonly #limits: Limits;
  readonly #options: ParserOptions;
  readonly #upstream: string;
  readonly #secrets: ReadonlyArray<string>;
  #bodyEnded = false;

  constructor(route: Route, limits: Limits, options: ParserOptions = {}) {
    const { tokenLimit = Infinity, tools = [] } = options;
    this.#limits = limits;
    this.#options = options;
    this.#secrets = Redacted.value(route.secrets);
    this.#upstream = `Upstream ${quote(route.upstream)}`;
    const { makeDecoder, errors, hasItems } = PROTOCOLS[route.api];
    const onRepair = route.repair === false ? undefined : options.onRepair;
    this.#writer = new ItemWriter(onRepair && { onRepair, tools }, options.limiter);
    this.#joiner = onRepair && new MessageJoiner(onRepair, hasItems);
    this.#errors = errors;
    this.#decoder = makeDecoder(this.#writer, {
      issuer: route.upstream,
      tokenLimit,
      repairs: onRepair !== undefined,
    });
    this.#framer = makeFramer(limits.messageSize, {
      onEvent: (data, name) => this.#readEvent(data, name),
      onWhole: (text) => this.#read(text, this.#decoder.readWhole),
      onTooLarge: () =>
        this.#fail(`sent an event over ${formatSize(limits.messageSize)} (limits.messageSize).`),
    });
  }

  feed(bytes: Uint8Array): void {
    if (this.ended) return;
    this.#framer.feed(bytes);
    if (!this.#options.limiter?.isStalledAfter(bytes.length)) return;
    // The model may have finished, and only its server goes on.
    this.#cutOff(NO_OUTPUT, this.#decoder.outcomeSoFar(false));
  }

  /** The body is over: cleanly, or with `error`. */
  end(error?: GatewayError): void {
    this.#bodyEnded = true;
    if (error === undefined) this.#framer.end();
    // A connection that drops after the model has finished has cost nothing.
    const mayBeComplete = error === undefined || error._tag === "UpstreamError";
    const outcome = mayBeComplete ? this.#decoder.outcomeSoFar(false) : undefined;
    this.#finishAtEnd(outcome ?? (error && { _tag: "Failed", error }));
  }

  /** The answer is as long as the client wants it. */
  stop(): void {
    this.#finish({ _tag: "Completed" });
  }

  /** The events since the last call. */
  take(): Array<ModelEvent> {
    const events = this.#writer.events.splice(0);
    return this.#joiner?.read(events) ?? events;
  }

  #readEvent(data: string, name: string | undefined): void {
    if (this.ended || data === "" || name === "ping") return;
    if (data.startsWith("[DONE]")) this.#finishAtEnd(this.#decoder.outcomeSoFar(true));
    else this.#read(data, this.#decoder.read, name);
  }

  #read(text: string, read: Decoder["read"], name?: string): void {
    const payload = parseJson(text);
    const { jsonDepth } = this.#limits;
    if (!isObject(payload)) {
      if (name === "error") this.#finish({ _tag: "Failed", error: this.#errors.read(text) });
      // At the very end it is half an event, and the cut is the fault to report.
      else if (!this.#bodyEnded) this.#fail(`sent an event that is not JSON: ${quote(text)}.`);
    } else if (text.length > SHALLOW_LENGTH && nestsDeeperThan(payload, jsonDepth)) {
      this.#fail(`sent JSON nested over ${jsonDepth} levels deep (limits.jsonDepth).`);
    } else {
      const outcome = read(payload, name);
      const exceeded = this.#options.limiter?.exceeded;
      if (exceeded && (outcome?._tag ?? "Completed") === "Completed") this.#cutOff(exceeded);
      else if (outcome) this.#finish(outcome);
    }
  }

  #cutOff(why: Workaround, outcome: Outcome = OUT_OF_TOKENS): void {
    if (!this.ended) this.#options.onRepair?.(why);
    this.#finish(outcome);
  }

  /** With no outcome by the end of its stream, the answer is incomplete. */
  #finishAtEnd(outcome: Outcome | undefined): void {
    const unread = this.#framer.unframedStart();
    if (outcome) this.#finish(outcome);
    else if (unread === "") this.#fail("ended its stream before the answer was complete.");
    else this.#fail(`sent no answer that Sluice can read. Its body begins ${quote(unread)}.`);
  }

  #fail(what: string): void {
    this.#finish({ _tag: "Failed", error: brokenUpstream(`${this.#upstream} ${what}`) });
  }

  #finish(stated: Outcome): void {
    if (this.ended) return;
    this.ended = true;
    this.#decoder.flush();
    const hasCall = this.#writer.drafts.some(({ head }) => head._tag === "Call");
    const ending = hasCall ? outcomeWithCalls(stated) : stated;
    const outcome: Outcome = ending._tag === "Failed" && ending.error._tag === "UpstreamError"
      ? { _tag: "Failed", error: withoutSecrets(ending.error, this.#secrets) }
      : ending;
    this.#writer.closeAll(outcome._tag === "Completed");
    this.#writer.events.push({ _tag: "End", outcome, usage: this.#decoder.usage() });
  }
}
