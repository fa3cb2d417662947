// Reads the approval requests in a conversation, and the client's answers to them.
import { Effect } from "effect";
import { type Call, note, withIssuer } from "../../../domain/conversation/context.ts";
import type { ApprovalRequest } from "../../../domain/conversation/history.ts";
import { RequestError, type StoreError } from "../../../domain/errors.ts";
import { callIdOfItem, roundOfId } from "../../../domain/ids.ts";
import { asString, type JsonObject } from "../../../domain/json.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { InputApprovalResponse } from "../../../domain/responses/input.ts";
import { quote } from "../../../domain/text.ts";
import { type AnyBinding, isAppBinding, placeOf } from "../../../domain/tools/mcp_server.ts";
import { aliasOf } from "../../../domain/tools/names.ts";
import type { TenantStore } from "../../../services/store/contract.ts";
import type { ToolCallEntry } from "../../../services/telemetry/tool_log.ts";
import { type HistoryPiece, itemIdOf, type Pieces } from "./restore.ts";

interface ApprovalOptions {
  readonly store: TenantStore;
  readonly bindings: ReadonlyArray<AnyBinding>;
  readonly clientNames: ReadonlySet<string>;
}

interface ResolvedApprovals {
  /** The history, with a call and its result in place of each request and answer. */
  readonly pieces: Pieces;
  /** The calls to run now, as they were issued. Nothing in them comes from the client. */
  readonly approved: ReadonlyArray<ApprovalRequest>;
  /** The calls that are answered now, and will not run. */
  readonly declined: ReadonlyArray<ToolCallEntry>;
}

const UNANSWERED = "The user did not approve this call, so it did not run.";
const UNREACHABLE = "The user approved this call, but its server is no longer offered.";
const MOVED = "The user approved this call, but its server has been changed since then, so the " +
  "call was not sent to the new one.";
const FORGOTTEN = "The user approved this call. Its result is no longer available.";

const denial = (reason: string | null | undefined) =>
  `The user denied this call, so it did not run.${reason ? ` Their reason: ${reason}` : ""}`;

export const resolveApprovals = Effect.fnUntraced(function* (
  pieces: Pieces,
  { store, bindings, clientNames }: ApprovalOptions,
): Effect.fn.Return<ResolvedApprovals, RequestError | StoreError> {
  const shown = new Map(itemsOf(pieces, "mcp_approval_request").map((item) => [item.id, item]));
  const answers = itemsOf(pieces, "mcp_approval_response");
  if (shown.size + answers.length === 0) return { pieces, approved: [], declined: [] };

  const settled = new Set(pieces.filter((piece) => !isUnsent(piece)).map(approvalSettledBy));
  /** The index of each request's latest call that did not run. A later answer approves it anew. */
  const unsentAt = new Map(
    pieces.flatMap((piece, index) => isUnsent(piece) ? [[approvalSettledBy(piece), index]] : []),
  );
  const answered = new Set(answers.map((item) => asString(item.approval_request_id)));
  const pending = [...answered].filter((id) => !settled.has(id));
  const issued = pending.length === 0 ? undefined : yield* store.approvals.find(pending);
  const isOld = oldAnswerTest(pieces);
  const approved: Array<ApprovalRequest> = [];
  const declined: Array<ToolCallEntry> = [];

  const withResult = (id: string, outcome: string): Pieces => {
    const [request, copy] = [issued?.get(id), shown.get(id)];
    const call = request ? withIssuer(request) : copy && callOf(copy, clientNames);
    if (call === undefined) return [];
    const result = { _tag: "Result", callId: call.callId, parts: [note(outcome)] } as const;
    return [{ _tag: "Entries", entries: [call, result] }];
  };
  const read = Effect.fnUntraced(function* (piece: HistoryPiece, index: number) {
    if (piece._tag !== "Item") return [piece];
    if (piece.item.type === "mcp_approval_request") {
      const id = asString(piece.item.id);
      return answered.has(id) || settled.has(id) || unsentAt.has(id)
        ? []
        : withResult(id, UNANSWERED);
    }
    if (piece.item.type !== "mcp_approval_response") return [piece];
    const path = ["input", piece.position ?? 0];
    const answer = yield* decodeField(InputApprovalResponse, piece.item, path);
    const id = answer.approval_request_id;
    if (settled.has(id)) return [];
    const lastTry = unsentAt.get(id);
    if (lastTry !== undefined && (index < lastTry || isOld(id, index) || !answer.approve)) {
      return [];
    }
    settled.add(id);
    const request = issued?.get(id);
    // A client sends an old answer on every turn, so its expiry must not fail the request.
    if (isOld(id, index)) {
      if (!answer.approve) return withResult(id, denial(answer.reason));
      if (request?.outcome?.unsent) {
        settled.delete(id);
        unsentAt.set(id, index);
      }
      return (request && recordedOutcome(request)) ?? withResult(id, FORGOTTEN);
    }
    if (request === undefined) {
      return piece.position === undefined ? [] : yield* approvalNotFound(id, path);
    }
    if (!answer.approve) {
      declined.push({ tool: request, approval: "denied", outcome: "denied" });
      return withResult(id, denial(answer.reason));
    }
    const serverError = checkServer(request, bindings);
    // The operator has changed the server, which is nothing that a client could mend.
    if (serverError && isConfigured(request, bindings)) {
      const hasRun = request.outcome?.unsent !== true && recordedOutcome(request);
      if (!hasRun) declined.push({ tool: request, approval: "approved", outcome: "refused" });
      return hasRun || withResult(id, MOVED);
    }
    // A client cannot take back an inherited answer, so that one must not fail every turn.
    if (serverError) {
      return piece.position === undefined ? withResult(id, UNREACHABLE) : yield* serverError;
    }
    const call = withIssuer(request);
    // The earlier try is in the context too, and some servers refuse two calls with one id.
    const callId = lastTry === undefined ? call.callId : callIdOfItem(`${id} ${lastTry}`);
    approved.push({ ...request, call: { ...call, callId } });
    return [];
  });
  return { pieces: (yield* Effect.forEach(pieces, read)).flat(), approved, declined };
});

const itemsOf = (pieces: Pieces, type: string): ReadonlyArray<JsonObject> =>
  pieces.flatMap((piece) => piece._tag === "Item" && piece.item.type === type ? [piece.item] : []);

const approvalSettledBy = (piece: HistoryPiece): unknown =>
  piece._tag === "Exchange"
    ? piece.exchange.approvalId
    : piece._tag === "Item" && piece.item.type === "mcp_call" && piece.item.approval_request_id;

/** Whether a piece is a call that was never sent, or that its response ended without starting. */
const isUnsent = (piece: HistoryPiece): boolean =>
  piece._tag === "Exchange"
    ? piece.exchange.unsent === true
    : piece._tag === "Item" && piece.item.type === "mcp_call" && piece.item.status === "incomplete";

/** An answer is old if a later response's output follows it, since it has then been acted on. */
const oldAnswerTest = (pieces: Pieces) => {
  const outputs = pieces.flatMap((piece, index) => {
    const { role, type } = piece._tag === "Item" ? piece.item : {} as JsonObject;
    const response = roundOfId(asString(itemIdOf(piece)))?.response;
    const isOutput = role === "assistant" ||
      (role === undefined && response !== undefined &&
        !/_list_tools$|_output$|_response$/.test(asString(type)));
    return isOutput ? [{ index, response }] : [];
  });
  const last = outputs.at(-1);
  return (id: string, index: number): boolean =>
    last !== undefined && last.index > index && last.response !== (roundOfId(id)?.response ?? "");
};

const approvalNotFound = (id: string, [field, position]: ReadonlyArray<string | number>) =>
  new RequestError({
    code: "approval_request_not_found",
    param: `${field}[${position}].approval_request_id`,
    message: `Approval request with id ${quote(id)} not found. It may have been deleted, or ` +
      "have expired: with 'store' false it lasts 24 hours.",
  });

const checkServer = (
  { id, label, place }: ApprovalRequest,
  bindings: ReadonlyArray<AnyBinding>,
) => {
  const binding = bindings.find((one) => one.label === label && !one.builtinsOnly);
  if (binding && placeOf(binding) === place) return undefined;
  const why = binding
    ? "which is now at another address than the one that it was issued for"
    : "which is not in 'tools'. Send the tools again with the answer, or deny the call if the server is gone";
  const message = `Approval request ${quote(id)} is for the MCP server ${quote(label)}, ${why}.`;
  return new RequestError({ code: "invalid_value", param: "tools", message });
};

const isConfigured = ({ label }: ApprovalRequest, bindings: ReadonlyArray<AnyBinding>) =>
  bindings.some((one) =>
    !isAppBinding(one) && one.label === label && one.configKey === label && !one.builtinsOnly
  );

/** What the model saw of an approved call, for a client that has kept only its own answer. */
const recordedOutcome = (request: ApprovalRequest): Pieces | undefined =>
  request.outcome && [{
    _tag: "Exchange",
    exchange: { ...request.outcome, approvalId: request.id, call: withIssuer(request) },
    clientCallIds: [],
  }];

/** The call as the client's copy of its request shows it, for one that is no longer stored. */
const callOf = (shown: JsonObject, clientNames: ReadonlySet<string>): Call => {
  const target = { label: asString(shown.server_label), name: asString(shown.name) };
  return {
    _tag: "Call",
    callId: callIdOfItem(asString(shown.id)),
    name: aliasOf(target, clientNames),
    arguments: asString(shown.arguments),
  };
};
