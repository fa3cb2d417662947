// The call behind an approval request, as the model is shown it.
import type { Call } from "../../../domain/conversation/context.ts";
import type { ApprovalRequest } from "../../../domain/conversation/history.ts";
import { callIdOfItem } from "../../../domain/ids.ts";
import { asString, type JsonObject } from "../../../domain/json.ts";
import { aliasOf } from "../../../domain/tools/names.ts";
import type { HistoryPiece } from "./steps.ts";

/** A kept call. Only the upstream that issued it gets its opaque data back. */
export const forUpstream = (
  { call: { opaque, ...call }, issuer }: { readonly call: Call; readonly issuer: string },
  upstream: string,
): Call => issuer === upstream ? { ...call, opaque } : call;

/** What the model saw of an approved call, for a client that has kept only its own answer. */
export const recordedOutcome = (
  request: ApprovalRequest | undefined,
  upstream: string,
): ReadonlyArray<HistoryPiece> | undefined =>
  request?.outcome && [{
    _tag: "Exchange",
    exchange: { ...request.outcome, approvalId: request.id, call: forUpstream(request, upstream) },
    beside: [],
  }];

/** The call as it was issued, or failing that as the client's copy of the request shows it. */
export const callOf = (
  issued: ApprovalRequest | undefined,
  shown: JsonObject | undefined,
  { clientNames, upstream }: {
    readonly clientNames: ReadonlySet<string>;
    readonly upstream: string;
  },
): Call | undefined => {
  if (issued) return forUpstream(issued, upstream);
  if (shown === undefined) return undefined;
  const target = { label: asString(shown.server_label), name: asString(shown.name) };
  return {
    _tag: "Call",
    callId: callIdOfItem(asString(shown.id)),
    name: aliasOf(target, clientNames),
    arguments: asString(shown.arguments),
  };
};
