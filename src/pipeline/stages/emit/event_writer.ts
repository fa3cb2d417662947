import type { NewId } from "../../../domain/ids.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import type { OutputItem } from "../../../domain/responses/items.ts";

type Unnumbered<Event> = Event extends unknown ? Omit<Event, "sequence_number"> : never;
export type UnnumberedEvent = Unnumbered<ResponseEvent>;

/** Where an item stands in the response, in the words of its events. */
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

  readonly #newId: NewId;
  readonly #finished = new Map<number, OutputItem>();
  #sequence = 0;
  #added = 0;
  #round = 0;

  constructor(newId: NewId) {
    this.#newId = newId;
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
    return this.#newId(prefix, this.#round);
  }

  add(idPrefix: string, item: (id: string) => OutputItem): ItemPosition {
    const place = { item_id: this.newId(idPrefix), output_index: this.#added++ };
    const { item_id, output_index } = place;
    this.send({ type: "response.output_item.added", output_index, item: item(item_id) });
    return place;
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
