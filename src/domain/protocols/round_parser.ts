import { Redacted } from "effect";
import type { Limits } from "../config/schema.ts";
import type { GatewayError } from "../errors.ts";
import { isObject, nestsDeeperThan, parseJson } from "../json.ts";
import { formatSize, quote } from "../text.ts";
import { chatDialect } from "./chat/decode.ts";
import { ItemWriter } from "./decode.ts";
import { brokenUpstream, readUpstreamError, withoutSecrets } from "./errors.ts";
import type { ModelEvent, Outcome } from "./events.ts";
import { type Framer, makeFramer } from "./framer.ts";
import type { Decoder } from "./protocol.ts";
import type { Route } from "./request.ts";
import { responsesDialect } from "./responses/decode.ts";

const DIALECTS = { chat: chatDialect, responses: responsesDialect };

/** Text shorter than this cannot nest deep enough to overflow a stack, and is spared the walk. */
const SHALLOW_LENGTH = 2048;

/** Joins the framing, a dialect and the items of one round, and decides how the round ends. */
export class RoundParser {
  ended = false;

  readonly #writer = new ItemWriter();
  readonly #dialect: Decoder;
  readonly #framer: Framer;
  readonly #limits: Limits;
  readonly #upstream: string;
  readonly #secrets: ReadonlyArray<string>;
  #bodyEnded = false;

  constructor(route: Route, limits: Limits, tokenLimit = Infinity) {
    this.#limits = limits;
    this.#secrets = Redacted.value(route.secrets);
    this.#upstream = `Upstream ${quote(route.upstream)}`;
    this.#dialect = DIALECTS[route.api](this.#writer, route.upstream, tokenLimit);
    this.#framer = makeFramer(limits.messageSize, {
      onEvent: (data, name) => this.#readEvent(data, name),
      onWhole: (text) => this.#read(text, this.#dialect.readWhole),
      onTooLarge: () =>
        this.#fail(`sent an event over ${formatSize(limits.messageSize)} (limits.messageSize).`),
    });
  }

  feed(bytes: Uint8Array): void {
    if (!this.ended) this.#framer.feed(bytes);
  }

  /** The body is over: cleanly, or with `error`. */
  end(error?: GatewayError): void {
    this.#bodyEnded = true;
    if (error === undefined) this.#framer.end();
    // A connection that drops after the model has finished has cost nothing.
    const mayBeWhole = error === undefined || error._tag === "UpstreamError";
    const outcome = mayBeWhole ? this.#dialect.outcomeSoFar(false) : undefined;
    if (outcome) this.#finish(outcome);
    else if (error) this.#finish({ _tag: "Failed", error });
    else this.#failAsCut();
  }

  /** The events since the last call. */
  take(): Array<ModelEvent> {
    return this.#writer.events.splice(0);
  }

  #readEvent(data: string, name: string | undefined): void {
    if (this.ended || data === "" || name === "ping") return;
    if (!data.startsWith("[DONE]")) {
      this.#read(data, this.#dialect.read, name);
      return;
    }
    const outcome = this.#dialect.outcomeSoFar(true);
    if (outcome) this.#finish(outcome);
    else this.#failAsCut();
  }

  #read(text: string, read: Decoder["read"], name?: string): void {
    const payload = parseJson(text);
    const { jsonDepth } = this.#limits;
    if (!isObject(payload)) {
      if (name === "error") this.#finish({ _tag: "Failed", error: readUpstreamError(text) });
      // At the very end it is half an event, and the cut is the fault to report.
      else if (!this.#bodyEnded) this.#fail(`sent an event that is not JSON: ${quote(text)}.`);
    } else if (text.length > SHALLOW_LENGTH && nestsDeeperThan(payload, jsonDepth)) {
      this.#fail(`sent JSON nested over ${jsonDepth} levels deep (limits.jsonDepth).`);
    } else {
      const outcome = read(payload, name);
      if (outcome) this.#finish(outcome);
    }
  }

  #failAsCut(): void {
    const unread = this.#framer.unframedStart();
    this.#fail(
      unread === ""
        ? "ended its stream before the answer was complete."
        : `sent no answer that Sluice can read. Its body begins ${quote(unread)}.`,
    );
  }

  #fail(what: string): void {
    this.#finish({ _tag: "Failed", error: brokenUpstream(`${this.#upstream} ${what}`) });
  }

  #finish(ending: Outcome): void {
    if (this.ended) return;
    const outcome: Outcome = ending._tag === "Failed" && ending.error._tag === "UpstreamError"
      ? { _tag: "Failed", error: withoutSecrets(ending.error, this.#secrets) }
      : ending;
    this.ended = true;
    this.#dialect.flush();
    this.#writer.closeAll(outcome._tag === "Completed");
    this.#writer.events.push({ _tag: "End", outcome, usage: this.#dialect.usage() });
  }
}
