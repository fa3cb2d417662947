import type { ModelItem, Part } from "../../domain/conversation/context.ts";
import type { Usage } from "../../domain/responses/usage.ts";
import type { Outcome } from "../events.ts";

/** What happened in a round. */
export interface RoundTotals {
  /** In the model's order. */
  readonly items: Array<ModelItem>;
  /** The model's view of each result, by call id. */
  readonly results: Map<string, ReadonlyArray<Part>>;
  /** The gateway calls that left an item. */
  toolCalls: number;
  ranTool: boolean;
  /** Whether the client has a function to run or an approval to give. */
  awaitsClient: boolean;
  outcome: Outcome;
  usage?: Usage;
}

export const emptyTotals = (): RoundTotals => ({
  items: [],
  results: new Map(),
  toolCalls: 0,
  ranTool: false,
  awaitsClient: false,
  outcome: { _tag: "Completed" },
});
