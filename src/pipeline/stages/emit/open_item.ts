import type { Close, Delta } from "../../events.ts";

/** An item that the model is writing. */
export interface OpenItem {
  readonly append: (delta: Delta) => void;
  /** Without an event, closes the item as cut off. */
  readonly close: (event?: Close) => void;
}

export type Status = "in_progress" | "completed" | "incomplete";

export const statusAt = (event: Close | undefined): Status =>
  event?.complete ? "completed" : "incomplete";
