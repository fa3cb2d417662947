import type { Deferred, Scope } from "effect";
import type { ClientProfile } from "../domain/caller.ts";
import type { Limits } from "../domain/config/schema.ts";
import type { ModelContext } from "../domain/conversation/context.ts";
import type { ApprovalRequest } from "../domain/conversation/history.ts";
import type { GatewayError } from "../domain/errors.ts";
import type { Halt } from "../domain/halt.ts";
import type { NewId } from "../domain/ids.ts";
import type { Route } from "../domain/protocols/mod.ts";
import type { ResponseRequest } from "../domain/responses/request.ts";
import type { ResponseObject } from "../domain/responses/response.ts";
import type { TruncatedTexts } from "../domain/tools/long_text.ts";
import type { DeclaredTools } from "../domain/tools/toolset.ts";
import type { EventMeter } from "../services/admission/message_meter.ts";
import type { InputHistory } from "./prepare/history/load.ts";

/** A checked request: all that stays the same through the rounds of one response. */
export interface Job {
  readonly id: string;
  /** In milliseconds. */
  readonly createdAt: number;
  readonly request: ResponseRequest;
  readonly tenant: string;
  readonly route: Route;
  /** Whether the response is kept in the store. */
  readonly stored: boolean;
  /** Open for as long as the response is. */
  readonly scope: Scope.Scope;
  /** Interruption would also stop the model and the tools, but would bypass `emit`. */
  readonly halt: Halt;

  /** @internal */
  readonly baseUrl: string;
  /** @internal */
  readonly client: ClientProfile;
  /** @internal */
  readonly limits: Limits;
  /** @internal */
  readonly tools: DeclaredTools;
  /** @internal */
  readonly history: InputHistory;
  /** @internal The calls that the request approves, which run before the model is asked. */
  readonly approved: ReadonlyArray<ApprovalRequest>;
  /** @internal The first round's context. */
  readonly context: ModelContext;
  /** @internal The labels of the servers whose listings are already in the conversation. */
  readonly listed: ReadonlySet<string>;
  /** @internal The bytes of text that one tool result may put before the model. */
  readonly textBudget: number;
  /** @internal */
  readonly truncatedTexts: TruncatedTexts;
  /** @internal What becomes of the oldest turns when nothing less will make room. */
  readonly whenFull: "summarize" | "drop" | "refuse";
  /** @internal Whether the request asks for a `compaction` item, and no answer. */
  readonly onlyCompacts: boolean;
  /** @internal */
  readonly newId: NewId;
  /** @internal Gives a meter for one upstream body. */
  readonly newMeter: () => EventMeter;
  /** @internal Holds the response as its terminal event gives it. */
  readonly ending: Deferred.Deferred<ResponseObject>;
  /** @internal Holds the typed error of a response that ended in `response.failed`. */
  readonly failure: Deferred.Deferred<never, GatewayError>;
}
