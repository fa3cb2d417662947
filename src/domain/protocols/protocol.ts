import type { JsonObject } from "../json.ts";
import type { Usage } from "../responses/usage.ts";
import type { Outcome } from "./events.ts";

/** Reads one dialect's events, writing the items that they describe. */
export interface Decoder {
  /** Gives the round's outcome if this event is its last. */
  readonly read: (event: JsonObject, eventName?: string) => Outcome | undefined;
  /** The same for a whole answer in one JSON body. */
  readonly readWhole: (body: JsonObject) => Outcome | undefined;
  /** The outcome if the stream stops here, or nothing if it would be cut short. */
  readonly outcomeSoFar: (sawDone: boolean) => Outcome | undefined;
  /** Writes whatever was being held back. */
  readonly flush: () => void;
  readonly usage: () => Usage | undefined;
}

export const COMPLETED: Outcome = { _tag: "Completed" };

export const OUT_OF_TOKENS: Outcome = { _tag: "Incomplete", reason: "max_output_tokens" };

/** An API that model servers speak. */
export interface Protocol {
  /** Whether the server runs tools of its own, and takes their items back as input. */
  readonly hasHostedTools: boolean;
  /** Whether the server can summarise its reasoning. */
  readonly hasReasoningSummaries: boolean;
}
