// Sums up the events of a round, for the loop to decide on.
import {
  awaitsClient,
  type Call,
  type Entry,
  type ModelItem,
  note,
  type Part,
} from "../../domain/conversation/context.ts";
import type { Outcome } from "../../domain/protocols/events.ts";
import { digestOfCall } from "../../domain/repair/repeats.ts";
import { Usage } from "../../domain/responses/usage.ts";
import { newestLinks, type ResourceLinks } from "../../domain/tools/resource_links.ts";
import type { SettledEvent } from "../events.ts";

/** What happened in a round. */
export interface RoundTotals {
  /** In the model's order. */
  readonly items: Array<ModelItem>;
  /** The model's view of each result, by call id. */
  readonly results: Map<string, ReadonlyArray<Part>>;
  /** The links that those results let the model open. */
  readonly links: Map<string, ResourceLinks>;
  /** A digest of each gateway call that left an item, with its result. */
  readonly settled: Array<string>;
  /** How many of those count towards `max_tool_calls`, as a search for tools does not. */
  toolCalls: number;
  hasOutput: boolean;
  ranTool: boolean;
  /** Whether the client has a function to run or an approval to give. */
  awaitsClient: boolean;
  outcome: Outcome;
  usage?: Usage;
}

export const emptyTotals = (): RoundTotals => ({
  items: [],
  results: new Map(),
  links: new Map(),
  settled: [],
  toolCalls: 0,
  hasOutput: false,
  ranTool: false,
  awaitsClient: false,
  outcome: { _tag: "Completed" },
});

export const addTo = (totals: RoundTotals, event: SettledEvent): void => {
  totals.hasOutput ||= event._tag !== "ModelDone";
  switch (event._tag) {
    case "Close":
      totals.items.push(event.item);
      totals.awaitsClient ||= event.item._tag === "Call" ||
        (event.item._tag === "Opaque" && awaitsClient(event.item));
      break;
    case "ApprovalNeeded":
      totals.awaitsClient = true;
      break;
    case "CallReady":
      totals.items.push(event.call);
      break;
    case "CallRefused":
      totals.items.push(event.call);
      totals.results.set(event.call.callId, [note(event.reason)]);
      break;
    case "CallStarted":
      totals.ranTool = true;
      break;
    case "ModelDone":
      totals.outcome = event.outcome;
      totals.usage = event.usage;
      break;
    case "Settled":
      totals.results.set(event.call.callId, event.modelView);
      if (event.result.openable) totals.links.set(event.call.callId, event.result.openable.links);
      totals.settled.push(digestOfCall(event.call, event.result));
      if (!event.tool.search) totals.toolCalls++;
      break;
    default:
      break;
  }
};

/** Adds the round's links in the order of its calls, as a later turn will. */
export const withNewLinks = (
  earlier: ResourceLinks,
  { items, links }: RoundTotals,
): ResourceLinks =>
  links.size === 0 ? earlier : newestLinks(
    earlier.concat(
      items.flatMap((item) => item._tag === "Call" ? links.get(item.callId) ?? [] : []),
    ),
  );

const NO_RESULT = [note("This call has no result.")];

/**
 * The round's items, and then the result of each call. Any `notes` go in the last result, since in
 * a user's message they would make chat templates drop the model's reasoning.
 */
export const withResults = (
  { items, results }: RoundTotals,
  notes: ReadonlyArray<Part> = [],
): ReadonlyArray<Entry> => {
  const calls = items.filter((item) => item._tag === "Call");
  const resultOf = ({ callId }: Call, at: number): Entry => ({
    _tag: "Result",
    callId,
    parts: [...results.get(callId) ?? NO_RESULT, ...at === calls.length - 1 ? notes : []],
  });
  return [...items, ...calls.map(resultOf)];
};
