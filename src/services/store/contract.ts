import type { Effect } from "effect";
import type {
  ApprovalClaim,
  ApprovalRequest,
  Conversation,
  History,
  HistoryItem,
  ListCursor,
  ListedResponse,
  Media,
  Page,
  PageQuery,
} from "../../domain/conversation/history.ts";
import type { RoundReport } from "../../domain/conversation/round_report.ts";
import type { Exchange } from "../../domain/conversation/sealed.ts";
import type { StoreError } from "../../domain/errors.ts";
import type { JsonObject } from "../../domain/json.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import type { ToolResult } from "../../domain/tools/result.ts";

type Done<A = void> = Effect.Effect<A, StoreError>;

/** Gives `undefined` if nothing has the id. */
type Found<A> = Done<A | undefined>;

type Ids = ReadonlyArray<string>;
type Metadata = Conversation["metadata"];

/** One tenant's view of the store. Each write is all or nothing. */
export interface TenantStore {
  readonly responses: {
    /** Keeps a response that has started. It must be renewed until it is finished. */
    readonly begin: (start: ResponseStart) => Done;
    readonly renew: (id: string) => Done<"Running" | "Cancelling" | "Gone">;
    /** Keeps media for as long as the response, and any item that names it, is kept. */
    readonly attachMedia: (id: string, mediaId: string, media: Media) => Done;
    /** False if the response had already been given up for dead. */
    readonly finish: (end: ResponseEnd) => Done<boolean>;
    readonly get: (id: string) => Found<StoredResponse>;
    /** Newest first. */
    readonly list: (limit: number, after?: ListCursor) => Done<ReadonlyArray<ListedResponse>>;
    /** All that a later response inherits from this one, in a fixed number of queries. */
    readonly history: (id: string) => Found<History | "Running">;
    /** A page of all that came before its output. */
    readonly inputItems: (id: string, query: PageQuery) => Found<Page | "UnknownAfter">;
    /** Frees all that no other response or conversation needs. False if there was none. */
    readonly remove: (id: string) => Done<boolean>;
  };
  /** How processes share a background response while one of them runs it. */
  readonly events: {
    readonly append: (id: string, events: ReadonlyArray<ResponseEvent>) => Done;
    /** The next events after a `sequence_number`, or some of them. */
    readonly read: (id: string, after: number) => Found<EventPage>;
    /** Makes `responses.renew` say `Cancelling`. */
    readonly requestCancel: (id: string) => Done;
  };
  readonly conversations: {
    readonly create: (
      id: string,
      metadata: Metadata,
      items: ReadonlyArray<HistoryItem>,
    ) => Done<Conversation>;
    readonly get: (id: string) => Found<Conversation>;
    readonly update: (id: string, metadata: Metadata) => Found<Conversation>;
    readonly remove: (id: string) => Done<boolean>;
    readonly history: (id: string) => Found<History>;
    readonly items: (id: string, query: PageQuery) => Found<Page | "UnknownAfter">;
    readonly item: (id: string, itemId: string) => Found<JsonObject>;
    /** Adds all of the items, or none if one of them is already there. */
    readonly addItems: (
      id: string,
      items: ReadonlyArray<HistoryItem>,
    ) => Found<Page | { readonly repeated: string }>;
    readonly removeItem: (id: string, itemId: string) => Found<Conversation>;
  };
  readonly approvals: {
    /** They last as long as the stored response, or without one for 24 hours. */
    readonly issue: (requests: ReadonlyArray<ApprovalRequest>, storedResponse?: string) => Done;
    readonly find: (ids: Ids) => Done<ReadonlyMap<string, ApprovalRequest>>;
    /** Only one caller is ever told `Yours`. It must renew the claim until it records a result. */
    readonly claim: (id: string) => Done<ApprovalClaim>;
    readonly renew: (id: string) => Done;
    /** Keeps what the tool returned, for any later claim. Only the first counts. */
    readonly recordResult: (id: string, result: ToolResult) => Done;
    /** Sets the `outcome` of the request that an exchange answers. */
    readonly recordOutcome: (exchange: Exchange) => Done;
  };
  /** Those that are there, of any response or conversation, as the model is to see them. */
  readonly findItems: (ids: Ids) => Done<ReadonlyMap<string, HistoryItem>>;
  readonly findMedia: (ids: Ids) => Done<ReadonlyMap<string, Media>>;
}

export interface ResponseStart {
  readonly response: ResponseObject;
  /** What came before it, as the store gave it. */
  readonly inherited: History;
  readonly input: ReadonlyArray<HistoryItem>;
}

export interface ResponseEnd {
  readonly response: ResponseObject;
  readonly output: ReadonlyArray<HistoryItem>;
  readonly rounds: ReadonlyArray<RoundReport>;
  /** The conversation to add the turn to, and how many of the items it already had. */
  readonly appendTo?: { readonly conversation: string; readonly inherited: number };
}

export interface StoredResponse {
  readonly response: ResponseObject;
  readonly title: string;
  readonly rounds: ReadonlyArray<RoundReport>;
  /** Its calls, with each result as the model saw it. */
  readonly exchanges: ReadonlyArray<Exchange>;
  /** Whether it has not ended, though its process has stopped saying that it is alive. */
  readonly abandoned: boolean;
}

export interface EventPage {
  readonly events: ReadonlyArray<ResponseEvent>;
  /** Whether the response was still running before these were read, so that more may come. */
  readonly running: boolean;
}
