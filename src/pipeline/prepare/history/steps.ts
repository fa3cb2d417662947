import type { Entry } from "../../../domain/conversation/context.ts";
import type { Cut } from "../../../domain/conversation/cut.ts";
import type { Exchange } from "../../../domain/conversation/memo.ts";
import type { JsonObject } from "../../../domain/json.ts";

/** A conversation on its way from items to a context. */
export type HistoryPiece =
  | {
    readonly _tag: "Item";
    readonly item: JsonObject;
    readonly position?: number;
    /** For a client's call, what its upstream wants back on it. */
    readonly opaque?: JsonObject;
  }
  | {
    readonly _tag: "Exchange";
    readonly exchange: Exchange;
    /** The ids of the client's calls in the same round. */
    readonly beside: ReadonlyArray<string>;
  }
  | Cut
  /** What the gateway has to tell the model. */
  | { readonly _tag: "Entries"; readonly entries: ReadonlyArray<Entry> };

/** The id of the item that a step came from. */
export const itemIdOf = (step: HistoryPiece): unknown =>
  step._tag === "Item" ? step.item.id : step._tag === "Exchange" ? step.exchange.id : undefined;
