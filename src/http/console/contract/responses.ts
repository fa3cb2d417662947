// What the console's routes say of responses. The page ships with them, so it is not public API.
import type { ServedApi } from "../../../domain/caller.ts";
import type { ListedResponse } from "../../../domain/conversation/history.ts";
import type { RoundReport } from "../../../domain/conversation/round_report.ts";
import type { Exchange } from "../../../domain/conversation/sealed.ts";
import type { JsonObject } from "../../../domain/json.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";

export const STATUS_FILTERS = [
  "failed",
  "incomplete",
  "cancelled",
  "running",
  "completed",
] as const;

export const MAX_SEARCH_LENGTH = 200;

export interface ListFilter {
  readonly status?: typeof STATUS_FILTERS[number];
  readonly model?: string;
  /** Words of a title, or a part of an id. */
  readonly q?: string;
}

/** Where a response came from, and where it is kept. */
export interface Origin {
  readonly api?: ServedApi;
  /** Whether it is only in this process's memory, so that the API does not know it. */
  readonly unstored?: boolean;
}

export type ListEntry = ListedResponse & Origin;

export interface ResponseList {
  readonly responses: ReadonlyArray<ListEntry>;
  /** The `after` of the next page, if there is one. */
  readonly next?: string;
  /** If a search has stopped before it had filled the page: the time that it had gone back to. */
  readonly searchedTo?: number;
  /** Whether `console.recentResponses` is set. */
  readonly keepsUnstored: boolean;
}

export interface Inspection extends Origin {
  readonly response: ResponseObject;
  readonly title: string;
  readonly rounds: ReadonlyArray<RoundReport>;
  readonly exchanges: ReadonlyArray<Exchange>;
  /** Whether it was too large for `console.memory`, so that only a part of it was kept. */
  readonly isShortened?: boolean;
}

/** Input items, newest first, as `/v1/responses/{id}/input_items` gives them. */
export interface InputPage {
  readonly data: ReadonlyArray<JsonObject>;
  readonly last_id: string | null;
  readonly has_more: boolean;
  /** For a response that is only in memory: how many of its oldest items were not kept. */
  readonly omitted?: number;
}
