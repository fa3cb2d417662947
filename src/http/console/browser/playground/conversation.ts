import { useContext, useEffect, useRef, useState } from "preact/hooks";
import type { JsonObject } from "../../../../domain/json.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import { ClientContext, toError } from "../client.ts";
import { followResponse } from "../output/response.ts";
import {
  type Approvals,
  type ChatSettings,
  EMPTY_MESSAGE,
  type Message,
  requestFor,
} from "./request.ts";

export interface Turn {
  readonly key: symbol;
  readonly message: Message;
  readonly request: JsonObject;
  readonly running: boolean;
  /** Absent until the gateway has accepted the request. */
  readonly response?: ResponseObject;
  readonly error?: Error;
  /** The user's answers to this turn's approval requests. */
  readonly approvals: Approvals;
}

export interface Conversation {
  readonly turns: ReadonlyArray<Turn>;
  /** The turn that the next one continues. */
  readonly current: Turn | undefined;
  readonly running: boolean;
  readonly requestOf: (message: Message) => JsonObject;
  readonly send: (message: Message) => void;
  /** Answers an approval request. The last answer sends them all. */
  readonly answer: (id: string, approve: boolean) => void;
  readonly stop: () => void;
  readonly clear: () => void;
}

/** The ids of a turn's approval requests that the user has yet to answer. */
export const pendingApprovals = ({ response, approvals }: Turn): ReadonlyArray<string> =>
  (response?.output ?? [])
    .flatMap(({ id, type }) => type === "mcp_approval_request" && !(id in approvals) ? [id] : []);

export const useConversation = (settings: ChatSettings): Conversation => {
  const client = useContext(ClientContext);
  const [turns, setTurns] = useState<ReadonlyArray<Turn>>([]);
  const abort = useRef<AbortController>(null);
  const stop = () => abort.current?.abort();
  useEffect(() => stop, []);

  const current = turns.findLast(({ response }) => response !== undefined);
  const change = (key: symbol, fields: Partial<Turn>) =>
    setTurns((all) => all.map((turn) => turn.key === key ? { ...turn, ...fields } : turn));
  const requestOf = (message: Message, approvals = current?.approvals ?? {}) =>
    requestFor(settings, current?.response?.id, message, approvals);

  const send = (message: Message, approvals?: Approvals) => {
    const [key, request] = [Symbol(), requestOf(message, approvals)];
    const { signal } = abort.current = new AbortController();
    // A turn that the gateway refused is not part of the conversation, so this one replaces it.
    setTurns((all) => [
      ...all.filter(({ response }) => response !== undefined),
      { key, message, request, running: true, approvals: {} },
    ]);
    const body = JSON.stringify(request);
    const events = client.events("v1/responses", { method: "POST", body, signal });
    followResponse(events, (response) => change(key, { response })).then(
      () => change(key, { running: false }),
      (cause: unknown) =>
        change(key, { running: false, error: signal.aborted ? undefined : toError(cause) }),
    );
  };

  const answer = (id: string, approve: boolean) => {
    if (current === undefined) return;
    const approvals = { ...current.approvals, [id]: approve };
    change(current.key, { approvals });
    if (pendingApprovals({ ...current, approvals }).length === 0) send(EMPTY_MESSAGE, approvals);
  };

  const clear = () => {
    stop();
    setTurns([]);
  };
  const running = turns.at(-1)?.running ?? false;
  return { turns, current, running, requestOf, send, answer, stop, clear };
};
