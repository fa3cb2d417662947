// What a store must do, whatever it is built on.
import { Clock, Duration, Effect, type Redacted } from "effect";
import type { ServedApi } from "../../domain/caller.ts";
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
import type { Upload } from "../../domain/documents/uploads.ts";
import type { StoreError } from "../../domain/errors.ts";
import type { JsonObject } from "../../domain/json.ts";
import type {
  NewRequestRecord,
  RecordChange,
  RecordHolder,
  RequestProgress,
  RequestRecord,
} from "../../domain/request_record.ts";
import type { ResponseEvent } from "../../domain/responses/events.ts";
import type { ResponseObject } from "../../domain/responses/response.ts";
import type { ToolResult } from "../../domain/tools/result.ts";
import type { UsageTable } from "./usage_contract.ts";

type StoreEffect<A = void> = Effect.Effect<A, StoreError>;

/** Succeeds with `undefined` if nothing has the id. */
type Lookup<A> = StoreEffect<A | undefined>;

type Ids = ReadonlyArray<string>;
type Items = ReadonlyArray<HistoryItem>;
type Metadata = Conversation["metadata"];

/** Asks for items without their content, which Sluice then loads as it needs it. It may be ignored. */
type KeysOnly = "keys";

/** All of an item, the item with its long texts cut short, or only its `memo`. */
export type ItemPart = "whole" | "outline" | "memo";

export interface StoreService {
  /** One tenant's data. No other tenant's can be reached through it. */
  readonly forTenant: (tenant: string) => TenantStore;
  /** A secret that is created with the store. It is used for seals when the config has no key. */
  readonly sealKey: Redacted.Redacted;
  /** Succeeds if the store answers. */
  readonly ping: StoreEffect;
  /** @internal Renews many leases at once, and gives those that go on. `renew` gets the rest. */
  readonly renewAll?: (kind: LeaseKind, ids: Ids) => StoreEffect<Ids>;
  /** @internal How far many responses have got. `events.read` is asked of those left out. */
  readonly progress?: (ids: Ids) => StoreEffect<ReadonlyMap<string, Progress>>;
  /** @internal Without it, there are no sign-ins, and client credentials' tokens stay in memory. */
  readonly credentials?: {
    readonly table: CredentialTable;
    /** Whether other processes can open the same store. */
    readonly isShared: boolean;
  };
  /** @internal Without it, usage is counted in the memory of each process. */
  readonly usage?: UsageTable;
}

/** OAuth credentials, which the caller seals. An id that was never written to has the value "". */
export interface CredentialTable {
  /** Leaves out the empty values. */
  readonly find: (ids: Ids) => StoreEffect<ReadonlyMap<string, string>>;
  /** Also frees the lock. With `expected`, it does nothing unless that is still the value. */
  readonly write: (id: string, value: string, expected?: string) => StoreEffect;
  /** Takes or renews a lease. False if another holder has it, or if the value is not `expected`. */
  readonly lock: (id: string, expected: string, holder: string) => StoreEffect<boolean>;
  readonly unlock: (id: string, holder: string) => StoreEffect;
}

export interface StoreOptions {
  /** How long responses, conversations and files are kept. For ever by default. */
  readonly retention?: Duration.Duration;
  /** The size in bytes past which a store in memory deletes its oldest data. */
  readonly memorySize: number;
}

/**
 * One tenant's view of the store. Each write is atomic.
 *
 * @example
 * ```ts
 * const latest = (store: TenantStore) => store.responses.list(10);
 * ```
 */
export interface TenantStore {
  readonly responses: {
    /** Stores a response that has started. Its lease must be renewed until it is finished. */
    readonly begin: (start: ResponseStart) => StoreEffect;
    /** Extends the lease, and says whether the response should go on. */
    readonly renew: (id: string) => StoreEffect<"Running" | "Cancelling" | "Gone">;
    /** Stores media for as long as the response, or any item that refers to it, is stored. */
    readonly attachMedia: (id: string, mediaId: string, media: Media) => StoreEffect;
    /** False if another process found the response abandoned and has already finished it. */
    readonly finish: (end: ResponseEnd) => StoreEffect<boolean>;
    /** `without` says that the output is not needed. It may be ignored. */
    readonly get: (id: string, without?: "output") => Lookup<StoredResponse>;
    /** @internal Sizes with which Sluice makes room in memory before it calls `get`. */
    readonly measure?: (id: string) => Lookup<ResponseSize>;
    /** Newest first. */
    readonly list: (
      limit: number,
      after?: ListCursor,
    ) => StoreEffect<ReadonlyArray<ListedResponse>>;
    /** The history that a later response inherits from this one, in a fixed number of queries. */
    readonly history: (id: string, only?: KeysOnly) => Lookup<History | "Running">;
    /** A page of the items before its output, including those that it inherited. */
    readonly inputItems: (id: string, query: PageQuery) => Lookup<Page | "UnknownAfter">;
    /** Also deletes the items and media that nothing else needs. False if it was not found. */
    readonly remove: (id: string) => StoreEffect<boolean>;
  };
  /** Lets any process follow or cancel a background response while one of them runs it. */
  readonly events: {
    readonly append: (id: string, events: ReadonlyArray<ResponseEvent>) => StoreEffect;
    /** The next page of events after a `sequence_number`. `maxSize`, in bytes, may be ignored. */
    readonly read: (id: string, after: number, maxSize?: number) => Lookup<EventPage>;
    /** @internal The bytes that all the events take, and the number of the last one or -1. */
    readonly measure?: (
      id: string,
    ) => StoreEffect<{ readonly size: number; readonly last: number }>;
    /** Makes `responses.renew` return `Cancelling`. */
    readonly requestCancel: (id: string) => StoreEffect;
  };
  readonly conversations: {
    readonly create: (id: string, metadata: Metadata, items: Items) => StoreEffect<Conversation>;
    readonly get: (id: string) => Lookup<Conversation>;
    readonly update: (id: string, metadata: Metadata) => Lookup<Conversation>;
    readonly remove: (id: string) => StoreEffect<boolean>;
    readonly history: (id: string, only?: KeysOnly) => Lookup<History>;
    readonly items: (id: string, query: PageQuery) => Lookup<Page | "UnknownAfter">;
    readonly item: (id: string, itemId: string) => Lookup<JsonObject>;
    /** Adds all of the items, or none if one of them is already there. */
    readonly addItems: (id: string, items: Items) => Lookup<Page | { readonly repeated: string }>;
    readonly removeItem: (id: string, itemId: string) => Lookup<Conversation>;
    /**
     * @internal The unfinished turns that have stored events, oldest first. A store that has this is
     * also given the events of a turn's calls when the turn is not in the background.
     */
    readonly runningTurns?: (id: string) => StoreEffect<ReadonlyArray<RunningTurn>>;
    /**
     * @internal Whether the conversation is still `history`, and ends in a failed turn with this
     * input. Only a store that has this is asked to add a failed turn.
     */
    readonly endsInFailedTurn?: (
      id: string,
      history: History,
      input: Items,
    ) => StoreEffect<boolean>;
  };
  readonly approvals: {
    /** Stores requests for as long as `storedResponse` is stored, or without one for 24 hours. */
    readonly issue: (
      requests: ReadonlyArray<ApprovalRequest>,
      storedResponse?: string,
    ) => StoreEffect;
    readonly find: (ids: Ids) => StoreEffect<ReadonlyMap<string, ApprovalRequest>>;
    /** Only one caller gets `Yours`. It must renew the claim while the call runs. */
    readonly claim: (id: string) => StoreEffect<ApprovalClaim>;
    readonly renew: (id: string) => StoreEffect;
    /** @internal Gives up the claim on a call that was never sent, so the next one gets `Yours`. */
    readonly release?: (id: string) => StoreEffect;
    /** Stores the call's result, for later claims to read. Only the first result is kept. */
    readonly recordResult: (id: string, result: ToolResult) => StoreEffect;
    /** Sets the `outcome` of the request that an exchange answers. */
    readonly recordOutcome: (exchange: Exchange) => StoreEffect;
  };
  /** @internal Without it, there is no Files API. */
  readonly files?: UploadStore;
  /** @internal Without it, a chat completion is not stored. */
  readonly answers?: AnswerStore;
  /** @internal Without it, no request is recognised as a retry. */
  readonly requests?: RequestRecords;
  /** Finds items in any response or conversation, in the form that the model is to see. */
  readonly findItems: (ids: Ids, only?: KeysOnly) => StoreEffect<ReadonlyMap<string, HistoryItem>>;
  /** @internal Finds items by their keys. Without it, a history is read whole and all at once. */
  readonly loadItems?: (keys: Ids, part: ItemPart) => StoreEffect<ReadonlyMap<string, HistoryItem>>;
  readonly findMedia: (ids: Ids) => StoreEffect<ReadonlyMap<string, Media>>;
  /** @internal In bytes, so that Sluice can make room in memory before it calls `findMedia`. */
  readonly findMediaSizes?: (ids: Ids) => StoreEffect<ReadonlyMap<string, number>>;
}

/** The files that clients have uploaded. One that has expired is not found. */
export interface UploadStore {
  /** Stores the content as media under the upload's id. */
  readonly create: (upload: Upload, content: Media) => StoreEffect;
  readonly find: (ids: Ids) => StoreEffect<ReadonlyMap<string, Upload>>;
  /** In order of `createdAt`, and then of `id`. */
  readonly list: (query: UploadQuery) => StoreEffect<ReadonlyArray<Upload>>;
  /** Also deletes the content, if nothing else needs it. False if it was not found. */
  readonly remove: (id: string) => StoreEffect<boolean>;
}

interface UploadQuery {
  readonly limit: number;
  readonly order: "asc" | "desc";
  readonly purpose?: string;
  /** This file need not exist any longer. */
  readonly after?: Pick<Upload, "createdAt" | "id">;
}

/** The items that a chat completion's answer was made from. */
export interface Answer {
  /** Empty once its key has been given two different ones, and then there are no items. */
  readonly fingerprint: string;
  readonly items: ReadonlyArray<JsonObject>;
}

type Answers = ReadonlyMap<string, Answer>;

export interface AnswerStore {
  /** Keeps answers by their keys, for as long as their response is kept. */
  readonly put: (answers: Answers, responseId: string) => StoreEffect;
  readonly find: (keys: Ids) => StoreEffect<Answers>;
}

/** The records of requests that a client may send again. One that has expired is not found. */
export interface RequestRecords {
  /** The newest record with this `lookup`, in the first of these states that has one. */
  readonly find: (lookup: string, among: ReadonlyArray<RequestProgress>) => Lookup<RequestRecord>;
  /** Reads a record, and notes that a repeat is waiting for its attempt. */
  readonly watch: (id: string) => Lookup<RequestRecord>;
  /** False if another attempt has made a record with this id. */
  readonly create: (record: NewRequestRecord) => StoreEffect<boolean>;
  /** Gives a record whose attempt is over to a new one. False if the record has changed since. */
  readonly takeOver: (record: RequestRecord, attempt: string) => StoreEffect<boolean>;
  /** Extends these attempts' leases, and gives the attempts that a repeat is waiting for. */
  readonly renew: (holders: ReadonlyArray<RecordHolder>) => StoreEffect<Ids>;
  /** False if another attempt holds the record. It is no error if the record has been deleted. */
  readonly write: (holder: RecordHolder, change: RecordChange) => StoreEffect<boolean>;
  readonly readEntry: (id: string, name: string) => StoreEffect<unknown>;
  /** The attempt's next page of events after a `sequence_number`. */
  readonly readEvents: (
    holder: RecordHolder,
    after: number,
    maxSize?: number,
  ) => StoreEffect<Omit<EventPage, "running">>;
  /** Deletes a record, unless another attempt holds it. One that was never written to is empty. */
  readonly discard: (holder: RecordHolder, record: { readonly isEmpty: boolean }) => StoreEffect;
  /** The history that has this key, whatever its conversation has gained since. */
  readonly history: (key: string | undefined, only?: KeysOnly) => StoreEffect<History>;
  /** Takes out of a conversation what a response added to the items that it had `inherited`. */
  readonly removeTurn: (conversation: string, responseId: string, inherited: number) => StoreEffect;
}

/**
 * A response that has started, with its input and the history that it continues.
 *
 * @example
 * ```ts
 * const itemCount = (start: ResponseStart) => start.inherited.items.length + start.input.length;
 * ```
 */
export interface ResponseStart {
  readonly response: ResponseObject;
  /** The history that it continues, as the store returned it. */
  readonly inherited: History;
  readonly input: Items;
  /** @internal */
  readonly appendTo?: TurnInConversation;
  /** @internal */
  readonly api?: ServedApi;
}

/** The conversation to add a turn to. */
export interface TurnInConversation {
  readonly conversation: string;
  /** How many items the response inherited from it. */
  readonly inherited: number;
  /** @internal For a failed turn: whether to add its input, and which output items to add. */
  readonly only?: { readonly input: boolean; readonly output: Ids };
}

export interface RunningTurn {
  readonly id: string;
  /** When its lease expires, in milliseconds since the epoch. */
  readonly aliveUntil: number;
}

/**
 * A response that has finished, with its output.
 *
 * @example
 * ```ts
 * const logEnd = (end: ResponseEnd) => Effect.log(`Stored ${end.response.id}`);
 * ```
 */
export interface ResponseEnd {
  readonly response: ResponseObject;
  readonly output: Items;
  readonly rounds: ReadonlyArray<RoundReport>;
  readonly appendTo?: TurnInConversation;
}

/**
 * A response as the store gives it back.
 *
 * @example
 * ```ts
 * const callCount = (stored: StoredResponse) => stored.exchanges.length;
 * ```
 */
export interface StoredResponse {
  readonly response: ResponseObject;
  readonly title: string;
  readonly rounds: ReadonlyArray<RoundReport>;
  /** Its calls, with each result as the model saw it. */
  readonly exchanges: ReadonlyArray<Exchange>;
  /** @internal */
  readonly api?: ServedApi;
  /** Whether its lease ran out before it was finished. */
  readonly abandoned: boolean;
  /** @internal What it was begun with, until it is finished. */
  readonly appendTo?: TurnInConversation;
}

/**
 * Some of the stored events of a response, and whether more may come.
 *
 * @example
 * ```ts
 * const over: EventPage = { events: [], running: false };
 * ```
 */
export interface EventPage {
  readonly events: ReadonlyArray<ResponseEvent>;
  /** Whether the response was still running before these were read, so that more may come. */
  readonly running: boolean;
  /** @internal If `maxSize` cut the page short, perhaps to nothing: the size that reads on. */
  readonly nextSize?: number;
}

/** @internal In bytes. */
export interface ResponseSize {
  /** All but the output. */
  readonly fields: number;
  /** A response has none until it is finished. */
  readonly output: number | undefined;
}

export interface Progress {
  readonly running: boolean;
  /** The `sequence_number` of the last stored event, or -1. */
  readonly last: number;
}

export type LeaseKind = "responses" | "approvals";

/** How often a running response or approved call renews its lease, to show that it is alive. */
export const RENEW_EVERY = Duration.seconds(5);
const LEASE_DURATION = Duration.seconds(20);

/** When a lease that is taken or renewed now will expire. */
export const leaseExpiry: Effect.Effect<number> = Effect.map(
  Clock.currentTimeMillis,
  (now) => now + Duration.toMillis(LEASE_DURATION),
);
