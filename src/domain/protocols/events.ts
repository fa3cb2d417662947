// What a model's answer is decoded into, whichever protocol it came in.
import type { ModelItem } from "../conversation/context.ts";
import type { GatewayError } from "../errors.ts";
import type { Usage } from "../responses/usage.ts";

/** `index` is an item's place in its round, and its identity there. */
export interface Indexed<Tag extends string> {
  readonly _tag: Tag;
  readonly index: number;
}

/** An item begins. `item` has no content yet. */
export interface Open extends Indexed<"Open"> {
  readonly item: ModelItem;
}

export type DeltaKind = "text" | "refusal" | "reasoning" | "summary" | "arguments";

export interface Delta extends Indexed<"Delta"> {
  readonly channel: DeltaKind;
  /** A change in this number starts a new part of the item. */
  readonly part: number;
  readonly text: string;
  readonly logprobs?: ReadonlyArray<unknown>;
}

/** An item ends. `item` holds exactly what its deltas held. */
export interface Close extends Indexed<"Close"> {
  readonly item: ModelItem;
  /** False for an item that may have been cut off, and for a call whose arguments are not a JSON object. */
  readonly complete: boolean;
  readonly annotations?: ReadonlyArray<unknown>;
}

export type ItemEvent = Open | Delta | Close;

export type Outcome =
  | {
    readonly _tag: "Completed";
    /**
     * The server says that the turn ended in a call. If none came, it has lost one.
     * @internal
     */
    readonly announcesCall?: boolean;
    /**
     * Set if Sluice ended the answer at a stop sequence. The tokens are an estimate.
     * @internal
     */
    readonly stop?: { readonly sequence: string; readonly outputTokens: number };
  }
  | { readonly _tag: "Incomplete"; readonly reason: string }
  | { readonly _tag: "Failed"; readonly error: GatewayError };

export interface Ending<Tag extends string> {
  readonly _tag: Tag;
  readonly outcome: Outcome;
  /** Absent when the upstream reported none. */
  readonly usage?: Usage;
}

/**
 * An event from `parse`. Every item is opened and closed, and then one `End` follows.
 *
 * @example
 * ```ts
 * const textOf = (event: ModelEvent) => event._tag === "Delta" ? event.text : "";
 * ```
 */
export type ModelEvent = ItemEvent | Ending<"End">;
