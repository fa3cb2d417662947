// Reads the approval requests in a conversation, and the client's answers to them.
import { Effect } from "effect";
import { type Call, forUpstream, note } from "../../../domain/conversation/context.ts";
import type { ApprovalRequest } from "../../../domain/conversation/history.ts";
import { RequestError, type StoreError } from "../../../domain/errors.ts";
import { callIdOfItem, roundOfId } from "../../../domain/ids.ts";
import { asString, type JsonObject } from "../../../domain/json.ts";
import { decodeField } from "../../../domain/responses/decode_field.ts";
import { InputApprovalResponse } from "../../../domain/responses/input.ts";
import { quote } from "../../../domain/text.ts";
import { type Binding, serverDigest } from "../../../domain/tools/mcp_server.ts";
import { aliasOf } from "../../../domain/tools/names.ts";
import type { TenantStore } from "../../../services/store/contract.ts";
import { type HistoryPiece, itemIdOf } from "./restore.ts";

export interface ApprovalOptions {
  readonly store: TenantStore;
  readonly bindings: ReadonlyArray<Binding>;
  readonly clientNames: ReadonlySet<string>;
  readonly upstream: string;
}

export interface ResolvedApprovals {
  /** With what the model is told in the place of each request and answer. */
  readonly steps: ReadonlyArray<HistoryPiece>;
  /** The calls to run now, as they were issued. Nothing in them comes from the client. */
  readonly approved: ReadonlyArray<ApprovalRequest>;
}

const UNANSWERED = "The user did not approve this call, so it did not run.";
const UNREACHABLE = "The user approved this call, but its server is no longer offered.";
const FORGOTTEN = "The user approved this call. Its result is no longer available.";

const denial = (reason: string | null | undefined) =>
  `The user denied this call, so it did not run.${reason ? ` Their reason: ${reason}` : ""}`;

export const resolveApprovals = Effect.fnUntraced(function* (
  steps: ReadonlyArray<HistoryPiece>,
  answering: ApprovalOptions,
): Effect.fn.Return<ResolvedApprovals, RequestError | StoreError> {
  const shown = new Map(itemsOf(steps, "mcp_approval_request").map((item) => [item.id, item]));
  const answers = itemsOf(steps, "mcp_approval_response");
  if (shown.size + answers.length === 0) return { steps, approved: [] };

  const settled = new Set(steps.map(approvalSettledBy));
  const answered = new Set(answers.map((item) => asString(item.approval_request_id)));
  const open = [...answered].filter((id) => !settled.has(id));
  const issued = open.length === 0 ? undefined : yield* answering.store.approvals.find(open);
  const isPast = pastTest(steps);
  const approved: Array<ApprovalRequest> = [];

  const told = (id: string, outcome: string): ReadonlyArray<HistoryPiece> => {
    const call = callOf(issued?.get(id), shown.get(id), answering);
    if (call === undefined) return [];
    const result = { _tag: "Result", callId: call.callId, parts: [note(outcome)] } as const;
    return [{ _tag: "Entries", entries: [call, result] }];
  };
  const read = Effect.fnUntraced(function* (step: HistoryPiece, index: number) {
    if (step._tag !== "Item") return [step];
    if (step.item.type === "mcp_approval_request") {
      const id = asString(step.item.id);
      return answered.has(id) || settled.has(id) ? [] : told(id, UNANSWERED);
    }
    if (step.item.type !== "mcp_approval_response") return [step];
    const path = ["input", step.position ?? 0];
    const answer = yield* decodeField(InputApprovalResponse, step.item, path);
    const id = answer.approval_request_id;
    if (settled.has(id)) return [];
    settled.add(id);
    const request = issued?.get(id);
    // An old answer comes back on every turn, and must not end the conversation by expiring.
    if (isPast(id, index)) {
      if (!answer.approve) return told(id, denial(answer.reason));
      return recordedOutcome(request, answering.upstream) ?? told(id, FORGOTTEN);
    }
    if (request === undefined) return step.position === undefined ? [] : yield* unknown(id, path);
    if (!answer.approve) return told(id, denial(answer.reason));
    const misplaced = checkServer(request, answering.bindings);
    // A client cannot take back an inherited answer, so that one must not fail every turn.
    if (misplaced) return step.position === undefined ? told(id, UNREACHABLE) : yield* misplaced;
    approved.push({ ...request, call: forUpstream(request, answering.upstream) });
    return [];
  });
  return { steps: (yield* Effect.forEach(steps, read)).flat(), approved };
});

const itemsOf = (steps: ReadonlyArray<HistoryPiece>, type: string): ReadonlyArray<JsonObject> =>
  steps.flatMap((step) => step._tag === "Item" && step.item.type === type ? [step.item] : []);

const approvalSettledBy = (step: HistoryPiece): unknown =>
  step._tag === "Exchange"
    ? step.exchange.approvalId
    : step._tag === "Item" && step.item.type === "mcp_call" && step.item.approval_request_id;

/** Tells whether the answer at an index has had its response: some other's output follows it. */
const pastTest = (steps: ReadonlyArray<HistoryPiece>) => {
  const outputs = steps.flatMap((step, index) => {
    const { role, type } = step._tag === "Item" ? step.item : {} as JsonObject;
    const response = roundOfId(asString(itemIdOf(step)))?.response;
    const isOutput = role === "assistant" ||
      (role === undefined && response !== undefined &&
        !/_list_tools$|_output$|_response$/.test(asString(type)));
    return isOutput ? [{ index, response }] : [];
  });
  const last = outputs.at(-1);
  return (id: string, index: number): boolean =>
    last !== undefined && last.index > index && last.response !== (roundOfId(id)?.response ?? "");
};

const unknown = (id: string, [field, position]: ReadonlyArray<string | number>) =>
  new RequestError({
    code: "approval_request_not_found",
    param: `${field}[${position}].approval_request_id`,
    message: `Approval request with id ${quote(id)} not found. It may have been deleted, or ` +
      "have expired: with 'store' false it lasts 24 hours.",
  });

const checkServer = ({ id, label, place }: ApprovalRequest, bindings: ReadonlyArray<Binding>) => {
  const binding = bindings.find((one) => one.label === label && !one.builtinsOnly);
  if (binding && serverDigest(binding) === place) return undefined;
  const why = binding
    ? "which is now at another address than the one that it was issued for"
    : "which is not in 'tools'. Send the tools again with the answer";
  const message = `Approval request ${quote(id)} is for the MCP server ${quote(label)}, ${why}.`;
  return new RequestError({ code: "invalid_value", param: "tools", message });
};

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
