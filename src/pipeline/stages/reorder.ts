import { Brand, type Stream } from "effect";
import type { Close, ItemEvent, ModelEvent } from "../../domain/protocols/events.ts";
import type { OrderedEvent } from "../events.ts";
import { lift, type Step } from "../fusion.ts";

/** How many events may wait for a lower index, which some servers never send. */
export const REORDER_WINDOW = 64;

const ordered = Brand.nominal<OrderedEvent>();

/**
 * Opens and closes items in index order. An item waits only for a lower index that has not yet
 * appeared, and the deltas of an open item never wait.
 *
 * @example
 * ```ts
 * const run = (round: Round, body: Stream.Stream<Uint8Array>) => body.pipe(parse(round), reorder);
 * ```
 */
export const reorder: <E, R>(
  events: Stream.Stream<ModelEvent, E, R>,
) => Stream.Stream<OrderedEvent, E, R> = lift(() => reorderStep());

const reorderStep = (): Step<ModelEvent, OrderedEvent> => {
  /** The events of items that wait for a lower index. */
  const waiting = new Map<number, Array<ItemEvent>>();
  let waitingEvents = 0;
  let nextIndex = 0;
  /** The open items in the order that they opened, each with its `Close` once that has come. */
  const open = new Map<number, Close | undefined>();

  const pass = (event: ItemEvent, out: Array<OrderedEvent>) => {
    if (event._tag === "Open") open.set(event.index, undefined);
    if (event._tag !== "Close") {
      out.push(ordered(event));
      return;
    }
    open.set(event.index, event);
    for (const [index, close] of open) {
      if (close === undefined) return;
      out.push(ordered(close));
      open.delete(index);
    }
  };

  const release = (out: Array<OrderedEvent>) => {
    for (let events; (events = waiting.get(nextIndex)); nextIndex++) {
      waiting.delete(nextIndex);
      waitingEvents -= events.length;
      for (const event of events) pass(event, out);
    }
  };

  const skipGap = (out: Array<OrderedEvent>) => {
    nextIndex = Math.min(...waiting.keys());
    release(out);
  };

  return (event, out) => {
    if (event._tag === "End") {
      while (waiting.size > 0) skipGap(out);
      out.push(ordered(event));
    } else if (event.index < nextIndex) {
      pass(event, out);
    } else {
      waiting.set(event.index, [...waiting.get(event.index) ?? [], event]);
      waitingEvents++;
      release(out);
      if (waitingEvents > REORDER_WINDOW) skipGap(out);
    }
  };
};
