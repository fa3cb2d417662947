import { type Call, type ModelItem, textPart } from "../../conversation/context.ts";
import { asNumber, asObject } from "../../json.ts";
import type { Close, Delta, DeltaKind, ItemEvent, ModelEvent } from "../../protocols/events.ts";
import { TextBuffer } from "../../text_buffer.ts";

export type Emit = (event: ModelEvent) => void;

/** A message or reasoning item as repaired. It opens with its first delta, so none is left empty. */
export class ItemOutput {
  readonly #head: ModelItem;
  readonly #takeIndex: () => number;
  readonly #emit: Emit;
  readonly #parts: Array<Pick<Delta, "channel" | "part"> & { readonly buffer: TextBuffer }> = [];
  #index: number | undefined;

  constructor(head: ModelItem, takeIndex: () => number, emit: Emit) {
    this.#head = head;
    this.#takeIndex = takeIndex;
    this.#emit = emit;
  }

  readonly write = (delta: Delta): void => {
    const index = this.open();
    const { channel, part, text } = delta;
    const last = this.#parts.at(-1);
    if (last?.channel === channel && last.part === part) last.buffer.add(text);
    else this.#parts.push({ channel, part, buffer: new TextBuffer(text) });
    this.#emit(delta.index === index ? delta : { ...delta, index });
  };

  /** Closes an item in which nothing was repaired, just as the upstream did. */
  closeUnchanged(close: Close): void {
    this.#emit({ ...close, index: this.open() });
  }

  /** Closes the item with the text that was written to it. */
  close({ item, complete, annotations }: Omit<Close, "_tag" | "index">): void {
    // Reasoning may have a signature to keep, even with no text.
    const index = item._tag === "Reasoning" && item.origin?.opaque ? this.open() : this.#index;
    if (index === undefined) return;
    const whole = this.#withText(item);
    this.#emit({ _tag: "Close", index, item: whole, complete, annotations });
  }

  textOf(channel: DeltaKind): string {
    return this.#parts.map((part) => part.channel === channel ? part.buffer.text : "").join("");
  }

  #withText(item: ModelItem): ModelItem {
    if (item._tag === "Reasoning") return { ...item, text: this.textOf("reasoning") };
    const parts = this.#parts.map(({ buffer }) => textPart(buffer.text));
    return item._tag === "Message" ? { ...item, parts } : item;
  }

  open(): number {
    if (this.#index !== undefined) return this.#index;
    const index = this.#index = this.#takeIndex();
    this.#emit({ _tag: "Open", index, item: this.#head });
    return index;
  }
}

/** The events of a call whose arguments are known at once. */
export const wholeCallEvents = (
  close: Close & { readonly item: Call },
): ReadonlyArray<ItemEvent> => {
  const { index, item } = close;
  return [
    { _tag: "Open", index, item: { ...item, arguments: "" } },
    { _tag: "Delta", index, channel: "arguments", part: 0, text: item.arguments },
    close,
  ];
};

/** Moves annotations back by the length of the text that was taken from before them. */
export const shiftAnnotations = (
  annotations: Close["annotations"],
  removed: number,
): Close["annotations"] =>
  annotations?.map((annotation) => {
    const moved = { ...asObject(annotation) };
    for (const key of ["index", "start_index", "end_index"]) {
      const offset = asNumber(moved[key]);
      if (offset !== undefined) moved[key] = Math.max(0, offset - removed);
    }
    return moved;
  });
