import type { ContentPart } from "../../../domain/responses/items.ts";
import type { Channel, Delta } from "../../events.ts";
import type { Place, Wire } from "./event_writer.ts";

interface OpenPart {
  readonly channel: Channel;
  readonly part: number;
  text: string;
  readonly logprobs: Array<unknown>;
}

const NO_LOGPROBS: ReadonlyArray<unknown> = [];

/** One list of an item's parts, its `content` or its `summary`. One part is open at a time. */
export class Parts {
  readonly done: Array<ContentPart> = [];

  readonly #wire: Pick<Wire, "send">;
  readonly #place: Place;
  #open: OpenPart | undefined;

  constructor(wire: Pick<Wire, "send">, place: Place) {
    this.#wire = wire;
    this.#place = place;
  }

  append({ channel, part, text: delta, logprobs = NO_LOGPROBS }: Delta): void {
    if (this.#open?.channel !== channel || this.#open.part !== part) {
      this.close();
      this.#open = { channel, part, text: "", logprobs: [] };
      this.#announce("added", toPart({ ...this.#open, logprobs: [] }, []));
    }
    this.#open.text += delta;
    for (const logprob of logprobs) this.#open.logprobs.push(logprob);

    // Spelt out, because this runs for every token and a spread is slow.
    const { item_id, output_index } = this.#place;
    const index = this.done.length;
    if (channel === "text") {
      const type = "response.output_text.delta";
      this.#wire.send({ type, item_id, output_index, content_index: index, delta, logprobs });
    } else if (channel === "summary") {
      const type = "response.reasoning_summary_text.delta";
      this.#wire.send({ type, item_id, output_index, summary_index: index, delta });
    } else {
      const type = channel === "refusal"
        ? "response.refusal.delta"
        : "response.reasoning_text.delta";
      this.#wire.send({ type, item_id, output_index, content_index: index, delta });
    }
  }

  close(annotations: ReadonlyArray<unknown> = []): void {
    if (this.#open === undefined) return;
    const part = toPart(this.#open, annotations);
    const { text, logprobs } = this.#open;
    const inContent = { ...this.#place, content_index: this.done.length };
    switch (part.type) {
      case "output_text":
        this.#wire.send({ type: "response.output_text.done", ...inContent, text, logprobs });
        break;
      case "refusal":
        this.#wire.send({ type: "response.refusal.done", ...inContent, refusal: text });
        break;
      case "reasoning_text":
        this.#wire.send({ type: "response.reasoning_text.done", ...inContent, text });
        break;
      case "summary_text": {
        const inSummary = { ...this.#place, summary_index: this.done.length };
        this.#wire.send({ type: "response.reasoning_summary_text.done", ...inSummary, text });
      }
    }
    this.#announce("done", part);
    this.done.push(part);
    this.#open = undefined;
  }

  #announce(phase: "added" | "done", part: ContentPart): void {
    const at = this.done.length;
    this.#wire.send(
      part.type === "summary_text"
        ? {
          type: `response.reasoning_summary_part.${phase}`,
          ...this.#place,
          summary_index: at,
          part,
        }
        : { type: `response.content_part.${phase}`, ...this.#place, content_index: at, part },
    );
  }
}

const toPart = (
  { channel, text, logprobs }: OpenPart,
  annotations: ReadonlyArray<unknown>,
): ContentPart => {
  switch (channel) {
    case "text":
      return { type: "output_text", text, annotations, logprobs };
    case "refusal":
      return { type: "refusal", refusal: text };
    case "summary":
      return { type: "summary_text", text };
    default:
      return { type: "reasoning_text", text };
  }
};
