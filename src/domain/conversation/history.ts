// The records that the store reads and writes.
import { Schema } from "effect";
import type { ServedApi } from "../caller.ts";
import type { JsonObject } from "../json.ts";
import type { ResponseObject } from "../responses/response.ts";
import type { ToolResult } from "../tools/result.ts";
import { Exchange, type RoundRecord, StoredCall } from "./sealed.ts";

/**
 * An item as clients see it, with what is stored beside it.
 *
 * @example
 * ```ts
 * const greeting: HistoryItem = { item: { type: "message", role: "user", content: "Hello" } };
 * ```
 */
export interface HistoryItem {
  readonly item: JsonObject;
  /** What the model saw of the item's round, where the items do not show it. */
  readonly memo?: RoundRecord;
  /** The ids of media that must last as long as the item does. */
  readonly media?: ReadonlyArray<string>;
  /** @internal Set if `item` is only an id or an outline. It says where the whole is. */
  readonly partial?: StoredContent;
}

/** @internal The store's key for an item, and the bytes that its two parts take there. */
export interface StoredContent {
  readonly key: string;
  readonly itemSize: number;
  readonly memoSize: number;
}

/**
 * The items of a response with all those before it, or of a conversation. Oldest first.
 *
 * @example
 * ```ts
 * const empty: ItemHistory = { key: undefined, items: [] };
 * ```
 */
export interface History {
  /** The store's key for this list, with which it shares the items instead of copying them. */
  readonly key: string | undefined;
  readonly items: ReadonlyArray<HistoryItem>;
}

export const NO_HISTORY: History = { key: undefined, items: [] };

export interface InputItem extends HistoryItem {
  /** Its place in the request's `input`. An inherited item has none. */
  readonly position?: number;
}

/** All the items that a response follows. */
export interface InputHistory {
  /** From `previous_response_id` or `conversation`. */
  readonly inherited: History;
  readonly input: ReadonlyArray<InputItem>;
}

/**
 * The bytes of a stored file, and their type.
 *
 * @example
 * ```ts
 * const sizeOf = (file: StoredMedia) => file.bytes.length;
 * ```
 */
export interface Media {
  readonly mimeType: string;
  readonly bytes: Uint8Array;
}

/** A position in the list of responses. It stays valid when its response is deleted. */
export interface ListCursor {
  /** In milliseconds since the epoch. */
  readonly storedAt: number;
  readonly id: string;
}

/**
 * A response in a list. Its `id` and `storedAt` say where the next page starts.
 *
 * @example
 * ```ts
 * const next = (store: TenantStore, last: ListedResponse) => store.responses.list(10, last);
 * ```
 */
export interface ListedResponse
  extends ListCursor, Pick<ResponseObject, "created_at" | "model" | "status" | "background"> {
  /** The start of the user's latest message. */
  readonly title: string;
  /** @internal */
  readonly api?: ServedApi;
}

/**
 * A call that waits for the client's yes or no.
 *
 * @example
 * ```ts
 * const hasRun = (request: ApprovalRequest) => request.outcome !== undefined;
 * ```
 */
export const ApprovalRequest = Schema.Struct({
  id: Schema.String,
  label: Schema.String,
  name: Schema.String,
  /** The server's `serverDigest`. Its URL is not stored, because that can hold a secret. */
  place: Schema.String,
  /** The upstream's name. */
  issuer: Schema.String,
  call: StoredCall,
  /** Once it has run: its item's id, and the result as the model saw it. */
  outcome: Schema.optional(Exchange.pick("id", "result", "unsent", "links")),
});
export type ApprovalRequest = typeof ApprovalRequest.Type;

/**
 * Who runs an approved call. `Abandoned` means that its runner died and left no result.
 *
 * @example
 * ```ts
 * const mayRun = (claim: ApprovalClaim) => claim._tag === "Yours";
 * ```
 */
export type ApprovalClaim =
  | { readonly _tag: "Yours" | "Running" | "Abandoned" }
  | { readonly _tag: "Done"; readonly result: ToolResult };

/**
 * A conversation as the Conversations API shows it.
 *
 * @example
 * ```ts
 * const topicOf = (conversation: Conversation) => conversation.metadata.topic;
 * ```
 */
export interface Conversation {
  readonly id: string;
  readonly object: "conversation";
  readonly created_at: number;
  readonly metadata: Readonly<Record<string, string>>;
}

/**
 * Asks for a page of items.
 *
 * @example
 * ```ts
 * const newest: ItemQuery = { limit: 20, order: "desc" };
 * ```
 */
export interface PageQuery {
  readonly limit: number;
  readonly order: "asc" | "desc";
  readonly after?: string;
  /** @internal In bytes. Of a larger page, a store may give only the `size`. */
  readonly maxSize?: number;
}

/**
 * A page of items, as clients see them.
 *
 * @example
 * ```ts
 * const last: ItemPage = { items: [], hasMore: false };
 * ```
 */
export interface Page {
  readonly items: ReadonlyArray<JsonObject>;
  readonly hasMore: boolean;
  /** @internal Set, in place of the items, if they take more than `maxSize`. */
  readonly size?: number;
}
