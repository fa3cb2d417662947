// What a conversation in the playground consists of.
import type { JsonObject } from "../../../../domain/json.ts";
import type { OutputItem } from "../../../../domain/responses/items.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import { isClientCall } from "../output/response.ts";
import { type ChatSettings, serverNamed } from "./chat_settings.ts";
import type { Failure } from "./failure.tsx";
import { type Approvals, isBlank, type Message, type TurnInput } from "./request.ts";

export interface Turn extends TurnInput {
  readonly key: number;
  /** Its response's id. Absent until the gateway has accepted the request. */
  readonly id?: string;
  /** Set once the gateway has said that it no longer has the response. */
  readonly gone?: boolean;
  readonly failure?: Failure;
  /** The user's answers to this turn's own approval requests. */
  readonly approvals: Approvals;
  /** Set for a stored response that was opened. Its message may be only part of its input. */
  readonly opened?: { readonly isWhole: boolean };
  /** Set while it waits for a response that the store still shows as running. */
  readonly isWaiting?: boolean;
  /** Not saved in the browser. */
  readonly request?: JsonObject;
  /** Not saved in the browser, but read from the gateway again. */
  readonly response?: ResponseObject;
}

/** What came before a stored response that was opened. */
export interface ChatOrigin {
  readonly id: string;
  /** The id of the input item that the first turn shows as its message. */
  readonly messageId?: string;
  /** The response to continue if none of the turns is stored. */
  readonly previous?: string;
  readonly title: string;
}

export interface Chat {
  readonly turns: ReadonlyArray<Turn>;
  readonly settings: ChatSettings;
  readonly origin?: ChatOrigin;
  /** A sent message that is being edited, and the keys of the turns that it will replace. */
  readonly edit?: { readonly message: Message; readonly replaces: ReadonlyArray<number> };
}

export const changeTurn = (chat: Chat, key: number, fields: Partial<Turn>): Chat => ({
  ...chat,
  turns: chat.turns.map((turn) => turn.key === key ? { ...turn, ...fields } : turn),
});

export const titleOf = ({ turns, origin }: Chat): string => {
  const { text, files } = turns.find(({ message }) => !isBlank(message))?.message ?? {};
  return origin?.title || text?.trim() || files?.[0]?.name || "Conversation";
};

/** The turn that the next one continues. */
export const currentTurn = ({ turns }: Chat): Turn | undefined =>
  turns.findLast(({ id, gone }) => id !== undefined && !gone);

/** The turns that the model will see with the next message. */
export const turnsInContext = (chat: Chat): ReadonlySet<Turn> => {
  const found = new Set<Turn>();
  let wanted = currentTurn(chat)?.id;
  for (const turn of chat.turns.toReversed()) {
    if (turn.id === undefined || turn.id !== wanted) continue;
    found.add(turn);
    wanted = turn.previous;
  }
  return found;
};

/** The turns that answer a turn's message: itself, and any after it that have no message. */
export const turnsOfMessage = ({ turns }: Chat, turn: Turn): ReadonlyArray<Turn> => {
  if (turn !== turns.at(-1)) return [turn];
  return turns.slice(Math.max(turns.findLastIndex(({ message }) => !isBlank(message)), 0));
};

export const startEditing = (turn: Turn) => (chat: Chat): Chat => {
  const turns = turnsOfMessage(chat, turn);
  const { message } = turns[0] ?? turn;
  return { ...chat, edit: { message, replaces: turns.map(({ key }) => key) } };
};

export const withoutTurns = (chat: Chat, keys: ReadonlyArray<number> = []): Chat => ({
  ...chat,
  turns: chat.turns.filter(({ key }) => !keys.includes(key)),
});

export type ApprovalRequest = Extract<OutputItem, { type: "mcp_approval_request" }>;

export const approvalRequests = ({ response }: Turn): ReadonlyArray<ApprovalRequest> =>
  response?.output.filter((item) => item.type === "mcp_approval_request") ?? [];

export const unanswered = (turn: Turn): ReadonlyArray<ApprovalRequest> =>
  approvalRequests(turn).filter(({ id }) => !(id in turn.approvals));

/** The calls that the gateway has run or started. */
export const callsRun = ({ response }: Turn): ReadonlyArray<OutputItem> =>
  response?.output.filter((item) => item.type.endsWith("_call") && !isClientCall(item)) ?? [];

/** Whether tools may have run that the turn does not show, since its events were lost. */
export const mayHideCalls = ({ id, failure, response }: Turn): boolean =>
  id === undefined ? failure?.code === undefined : response?.error?.code === "response_abandoned";

/** Whether a server that the response used has since been unticked or removed. */
export const serverState = (
  { response }: Turn,
  label: string,
  settings: ChatSettings,
): "on" | "off" | "removed" => {
  const server = serverNamed(settings, label);
  if (server) return server.on ? "on" : "off";
  // An application's own tools have a label too, but are in neither the settings nor the request.
  const tools: ReadonlyArray<JsonObject> = response?.tools ?? [];
  return tools.some(({ server_label }) => server_label === label) ? "removed" : "on";
};

/** The input of the next turn. An approval lapses if its server is no longer offered. */
export const nextInput = (chat: Chat, message: Message): TurnInput => {
  const current = currentTurn(chat);
  if (current === undefined) return { message, answers: {}, previous: chat.origin?.previous };
  const lapsed = approvalRequests(current).filter(({ id, server_label }) =>
    current.approvals[id] && serverState(current, server_label, chat.settings) !== "on"
  );
  const denials = Object.fromEntries(lapsed.map(({ id }) => [id, false]));
  return { message, answers: { ...current.approvals, ...denials }, previous: current.id };
};
