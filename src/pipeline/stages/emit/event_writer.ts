import { newId } from "../../../domain/ids.ts";
import type { Delta, DeltaKind } from "../../../domain/protocols/events.ts";
import type { ResponseEvent, UnnumberedEvent } from "../../../domain/responses/events.ts";
import type { ContentPart, OutputItem } from "../../../domain/responses/items.ts";
import { TextBuffer } from "../../../domain/text_buffer.ts";

/** The fields by which an event refers to its item. */
export interface ItemPosition {
  readonly item_id: string;
  readonly output_index: number;
}

/** Numbers a response's events and items, and keeps the items' `done` events in order. */
export class EventWriter {
  /** The events that have not yet been taken. */
  readonly events: Array<ResponseEvent> = [];
  /** The items that are done, which are always the first ones. */
  readonly output: Array<OutputItem> = [];

  readonly #idStem: string;
  readonly #finished = new Map<number, OutputItem>();
  #sequence = 0;
  #added = 0;
  #round = 0;

  constructor(idStem: string) {
    this.#idStem = idStem;
  }

  send(event: UnnumberedEvent): void {
    const numbered = event as UnnumberedEvent & { sequence_number: number };
    numbered.sequence_number = this.#sequence++;
    this.events.push(numbered);
  }

  nextRound(): void {
    this.#round++;
  }

  newId(prefix: string): string {
    return newId(prefix, this.#idStem, this.#round);
  }

  add(idPrefix: string, item: (id: string) => OutputItem): ItemPosition {
    const position = { item_id: this.newId(idPrefix), output_index: this.#added++ };
    const { item_id, output_index } = position;
    this.send({ type: "response.output_item.added", output_index, item: item(item_id) });
    return position;
  }

  /** Adds and finishes an item, and returns its id. Only the finished item has `fields`. */
  addDone(idPrefix: string, item: (id: string) => OutputItem, fields?: object): string {
    const position = this.add(idPrefix, item);
    this.finish(position, { ...item(position.item_id), ...fields });
    return position.item_id;
  }

  /** Codex replays items in the order that they were done, so each waits for those before it. */
  finish({ output_index }: ItemPosition, finished: OutputItem): void {
    this.#finished.set(output_index, finished);
    for (let item; (item = this.#finished.get(this.output.length));) {
      this.#finished.delete(this.output.length);
      this.send({ type: "response.output_item.done", output_index: this.output.length, item });
      this.output.push(item);
    }
  }
}

interface OpenPart {
  readonly channel: DeltaKind;
  readonly part: number;
  readonly buffer: TextBuffer;
  readonly logprobs: Array<unknown>;
}

const NO_LOGPROBS: ReadonlyArray<unknown> = [];

/** One list of an item's parts, its `content` or its `summary`. One part is open at a time. */
export class PartWriter {
  readonly done: Array<ContentPart> = [];

  readonly #writer: Pick<EventWriter, "send">;
  readonly #position: ItemPosition;
  #open: OpenPart | undefined;

  constructor(writer: Pick<EventWriter, "send">, position: ItemPosition) {
    this.#writer = writer;
    this.#position = position;
  }

  append({ channel, part, text: delta, logprobs = NO_LOGPROBS }: Delta): void {
    if (this.#open?.channel !== channel || this.#open.part !== part) {
      this.close();
      this.#open = { channel, part, buffer: new TextBuffer(), logprobs: [] };
      this.#announce("added", toPart({ ...this.#open, logprobs: [] }, []));
    }
    this.#open.buffer.add(delta);
    for (const logprob of logprobs) this.#open.logprobs.push(logprob);

    // The fields are written out, because this runs for every token and a spread is slow.
    const { item_id, output_index } = this.#position;
    const index = this.done.length;
    if (channel === "text") {
      const type = "response.output_text.delta";
      this.#writer.send({ type, item_id, output_index, content_index: index, delta, logprobs });
    } else if (channel === "summary") {
      const type = "response.reasoning_summary_text.delta";
      this.#writer.send({ type, item_id, output_index, summary_index: index, delta });
    } else {
      const type = channel === "refusal"
        ? "response.refusal.delta"
        : "response.reasoning_text.delta";
      this.#writer.send({ type, item_id, output_index, content_index: index, delta });
    }
  }

  close(annotations: ReadonlyArray<unknown> = []): void {
    if (this.#open === undefined) return;
    const part = toPart(this.#open, annotations);
    const { buffer: { text }, logprobs } = this.#open;
    const inContent = { ...this.#position, content_index: this.done.length };
    switch (part.type) {
      case "output_text":
        this.#writer.send({ type: "response.output_text.done", ...inContent, text, logprobs });
        break;
      case "refusal":
        this.#writer.send({ type: "response.refusal.done", ...inContent, refusal: text });
        break;
      case "reasoning_text":
        this.#writer.send({ type: "response.reasoning_text.done", ...inContent, text });
        break;
      case "summary_text": {
        const inSummary = { ...this.#position, summary_index: this.done.length };
        this.#writer.send({ type: "response.reasoning_summary_text.done", ...inSummary, text });
      }
    }
    this.#announce("done", part);
    this.done.push(part);
    this.#open = undefined;
  }

  #announce(phase: "added" | "done", part: ContentPart): void {
    const index = this.done.length;
    if (part.type === "summary_text") {
      const type = `response.reasoning_summary_part.${phase}` as const;
      this.#writer.send({ type, ...this.#position, summary_index: index, part });
    } else {
      const type = `response.content_part.${phase}` as const;
      this.#writer.send({ type, ...this.#position, content_index: index, part });
    }
  }
}

const toPart = (open: OpenPart, annotations: ReadonlyArray<unknown>): ContentPart => {
  const { channel, buffer: { text }, logprobs } = open;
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
