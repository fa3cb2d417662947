// What flows between the stages. Each stage's output holds an event that only the next stage
// accepts, so the compiler refuses a pipeline with a stage missing or out of place.
import type { Brand } from "effect";
import type { Call, ModelContext, Part } from "../domain/conversation/context.ts";
import type { Cut, CutEffect } from "../domain/conversation/cut.ts";
import type { RoundReport } from "../domain/conversation/round_report.ts";
import type { Compaction } from "../domain/conversation/sealed.ts";
import type {
  Ending,
  Indexed,
  ItemEvent,
  ModelEvent,
  Outcome,
} from "../domain/protocols/events.ts";
import type { Route } from "../domain/protocols/mod.ts";
import type { Repeats } from "../domain/repair/repeats.ts";
import type { Usage } from "../domain/responses/usage.ts";
import type { FinishedCall, Preview } from "../domain/tools/builtins/builtin.ts";
import type { ListedTool } from "../domain/tools/mcp_server.ts";
import type { ResourceLinks } from "../domain/tools/resource_links.ts";
import type { ToolResult } from "../domain/tools/result.ts";
import type { ToolHistory } from "../domain/tools/search/history.ts";
import type { DeclaredTools, GatewayTool } from "../domain/tools/toolset.ts";

/**
 * A model event from `reorder`, after which items open and close in the order of their indexes.
 *
 * @example
 * ```ts
 * const isLast = (event: OrderedEvent) => event._tag === "End";
 * ```
 */
export type OrderedEvent = ModelEvent & Brand.Brand<"Ordered">;

interface WithApproval {
  /** The id of the approval request, if the call needed one. */
  readonly approvalId?: string;
}

/** The model's call to a tool that the gateway runs. */
export interface GatewayCall extends WithApproval {
  readonly index: number;
  readonly tool: GatewayTool;
  readonly call: Call;
  /** @internal Why `beforeCall` will not let it run. */
  readonly refusal?: string;
  /** @internal Set with its result, if that is from an earlier request and nothing ran. */
  readonly isReplayed?: boolean;
}

type CallEvent =
  | Indexed<"CallOpened"> & WithApproval & { readonly tool: GatewayTool }
  | Indexed<"CallReady"> & GatewayCall
  | Indexed<"ApprovalNeeded"> & GatewayCall
  /** The call leaves no item, and the model is told the reason. */
  | Indexed<"CallRefused"> & WithApproval & { readonly call: Call; readonly reason: string };

/**
 * An event from `intercept`. The last is `Sorted`, which holds the calls that the gateway is to
 * run.
 *
 * @example
 * ```ts
 * const callsIn = (event: InterceptedEvent) => event._tag === "Sorted" ? event.calls : [];
 * ```
 */
export type InterceptedEvent =
  | ItemEvent
  | CallEvent
  | Ending<"Sorted"> & { readonly calls: ReadonlyArray<GatewayCall> };

/**
 * What the stages after `execute` leave alone. `ModelDone` follows all deltas and precedes all
 * calls.
 */
type ForwardedEvent =
  | ItemEvent
  | CallEvent
  | Ending<"ModelDone">
  | Indexed<"CallStarted">
  | Indexed<"Preview"> & { readonly preview: Preview };

interface Counted {
  /** @internal Stops counting a large result in `limits.inFlight`. `compact` calls it. */
  readonly release?: () => void;
}

/** A call's result, as its tool gave it. */
export type Returned = Indexed<"Returned"> & GatewayCall & Counted & {
  readonly result: ToolResult;
};

/**
 * An event from `execute`. A `Returned` event holds a result as its tool gave it.
 *
 * @example
 * ```ts
 * const blocksIn = (event: ExecutedEvent) => event._tag === "Returned" ? event.result.blocks : [];
 * ```
 */
export type ExecutedEvent = ForwardedEvent | Returned;

export type Budgeted = Indexed<"Budgeted"> & GatewayCall & Counted & FinishedCall;

/**
 * An event from `budget`. A `Budgeted` event holds a result whose media is in the spool.
 *
 * @example
 * ```ts
 * const failed = (event: BudgetedEvent) => event._tag === "Budgeted" && event.result.failure;
 * ```
 */
export type BudgetedEvent = ForwardedEvent | Budgeted;

/** A call that is complete. */
type Settled = Indexed<"Settled"> & GatewayCall & FinishedCall & {
  /** What the model will see of the result. */
  readonly modelView: ReadonlyArray<Part>;
};

/** From `compact`. */
export type SettledEvent = ForwardedEvent | Settled;

/** What one round hands to the next. */
export interface RoundState {
  readonly context: ModelContext;
  readonly roundsDone: number;
  /** The gateway calls so far, which count towards `max_tool_calls`. */
  readonly toolCalls: number;
  /** The tokens written so far, which count towards `max_output_tokens`. */
  readonly outputTokens: number;
  /** How many rounds in a row have made only calls that could not run. */
  readonly fruitless: number;
  /** Whether the last round held neither an answer nor a call. */
  readonly wasEmpty: boolean;
  /** @internal How many rounds in a row have ended without the call that they should have made. */
  readonly retries?: number;
  /** @internal */
  readonly toolHistory?: ToolHistory;
  /** @internal */
  readonly links?: ResourceLinks;
  /** @internal What the rounds so far have added to the context, if a fallback may need it. */
  readonly added?: ModelContext;
  /** @internal */
  readonly repeats?: Repeats;
  /** @internal Whether the model is done with tools, and has only to answer in `text.format`. */
  readonly answersInFormat?: boolean;
}

/** The last event of a round: the response goes on, or is over. */
export type RoundDecision =
  | { readonly _tag: "Next"; readonly state: RoundState }
  | { readonly _tag: "Finish"; readonly outcome: Outcome };

/**
 * An event from `compact`. The last is `Next` if the response goes on, or else `Finish`.
 *
 * @example
 * ```ts
 * const nextState = (event: CompactedEvent) => event._tag === "Next" ? event.state : undefined;
 * ```
 */
export type CompactedEvent = SettledEvent | RoundDecision;

/** The context was cut to fit, or compacted. An output item carries `contents` to later turns. */
export interface Shrunk {
  readonly _tag: "Shrunk";
  readonly contents: Cut | Compaction;
  /** The ids of the media that `contents` refers to. */
  readonly media: ReadonlyArray<string>;
  /** @internal */
  readonly effect?: CutEffect;
  /** What the summary cost. */
  readonly usage: Usage;
}

/** What a call was prepared for. It differs from the job's own once a fallback has taken over. */
interface Serving {
  /** @internal */
  readonly route?: Route;
  /** @internal */
  readonly tools?: DeclaredTools;
  /** @internal How many tools the model can reach only by a search. */
  readonly deferredTools?: number;
}

/**
 * An event that `emit` reads: first the listings of tools, then the events of every round.
 *
 * @example
 * ```ts
 * const finish: LoopEvent = { _tag: "Finish", outcome: { _tag: "Completed" } };
 * ```
 */
export type LoopEvent =
  | CompactedEvent
  | Shrunk
  /** A model call is about to be made, with a prompt of this size. */
  | { readonly _tag: "Calling"; readonly context: RoundReport["context"] } & Serving
  | { readonly _tag: "ListingStarted"; readonly label: string }
  | {
    readonly _tag: "Listed";
    readonly label: string;
    readonly tools: ReadonlyArray<ListedTool>;
    /** Why an optional server is left out. */
    readonly error?: string;
  }
  /** The upstream has accepted the request, or is slow to answer, so `emit` may start to send. */
  | { readonly _tag: "Underway" };
