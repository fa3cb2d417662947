import { useContext, useEffect, useRef, useState } from "preact/hooks";
import type { JsonObject } from "../../../../domain/json.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import { ClientContext, toError } from "../client.ts";
import { follow } from "../output/response.ts";
import { type Answers, type Choices, type Message, NO_MESSAGE, requestFor } from "./request.ts";

export interface Turn {
  readonly key: symbol;
  readonly message: Message;
  readonly request: JsonObject;
  readonly running: boolean;
  /** Absent until the gateway has accepted the request. */
  readonly response?: ResponseObject;
  readonly error?: Error;
  /** To this turn's approval requests. */
  readonly answers: Answers;
}

export interface Conversation {
  readonly turns: ReadonlyArray<Turn>;
  /** The turn that the next one continues. */
  readonly current: Turn | undefined;
  readonly running: boolean;
  readonly requestOf: (message: Message) => JsonObject;
  readonly send: (message: Message) => void;
  /** Goes on by itself once every request has its answer. */
  readonly answer: (id: string, approve: boolean) => void;
  readonly stop: () => void;
  readonly clear: () => void;
}

/** The ids of a turn's approval requests that the user has yet to answer. */
export const unanswered = ({ response, answers }: Turn): ReadonlyArray<string> =>
  (response?.output ?? [])
    .flatMap(({ id, type }) => type === "mcp_approval_request" && !(id in answers) ? [id] : []);

export const useConversation = (choices: Choices): Conversation => {
  const client = useContext(ClientContext);
  const [turns, setTurns] = useState<ReadonlyArray<Turn>>([]);
  const abort = useRef<AbortController>(null);
  const stop = () => abort.current?.abort();
  useEffect(() => stop, []);

  const current = turns.findLast(({ response }) => response !== undefined);
  const change = (key: symbol, fields: Partial<Turn>) =>
    setTurns((all) => all.map((turn) => turn.key === key ? { ...turn, ...fields } : turn));
  const requestOf = (message: Message, answers = current?.answers ?? {}) =>
    requestFor(choices, current?.response?.id, message, answers);

  const send = (message: Message, answers?: Answers) => {
    const [key, request] = [Symbol(), requestOf(message, answers)];
    const { signal } = abort.current = new AbortController();
    // A refused turn is no part of the conversation, so the next takes its place.
    setTurns((all) => [
      ...all.filter(({ response }) => response !== undefined),
      { key, message, request, running: true, answers: {} },
    ]);
    const body = JSON.stringify(request);
    const events = client.events("v1/responses", { method: "POST", body, signal });
    follow(events, (response) => change(key, { response })).then(
      () => change(key, { running: false }),
      (cause: unknown) =>
        change(key, { running: false, error: signal.aborted ? undefined : toError(cause) }),
    );
  };

  const answer = (id: string, approve: boolean) => {
    if (current === undefined) return;
    const answers = { ...current.answers, [id]: approve };
    change(current.key, { answers });
    if (unanswered({ ...current, answers }).length === 0) send(NO_MESSAGE, answers);
  };

  const clear = () => {
    stop();
    setTurns([]);
  };
  return {
    turns,
    current,
    running: turns.at(-1)?.running ?? false,
    requestOf,
    send,
    answer,
    stop,
    clear,
  };
};
