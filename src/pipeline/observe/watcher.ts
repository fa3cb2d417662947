import type { LoopEvent } from "../events.ts";

/** Follows one kind of work through a response's events. */
export interface Watcher {
  readonly read: (event: LoopEvent) => void;
  /** Ends whatever is still running when the response ends, with its error's code if it failed. */
  readonly abandon: (error: string | undefined) => void;
}

/** The `status` of work that the response's end cut short. */
export const statusIfUnfinished = (error: string | undefined): string =>
  error === undefined ? "cancelled" : "failed";
