// What the console's routes say of responses. The page ships with them, so it is not public API.
import type { ListedResponse } from "../../../domain/conversation/history.ts";
import type { RoundReport } from "../../../domain/conversation/round_report.ts";
import type { Exchange } from "../../../domain/conversation/sealed.ts";
import type { ResponseObject } from "../../../domain/responses/response.ts";

export interface ResponseList {
  readonly responses: ReadonlyArray<ListedResponse>;
  /** The `after` of the next page, if there is one. */
  readonly next?: string;
}

export interface Inspection {
  readonly response: ResponseObject;
  readonly title: string;
  readonly rounds: ReadonlyArray<RoundReport>;
  readonly exchanges: ReadonlyArray<Exchange>;
}
