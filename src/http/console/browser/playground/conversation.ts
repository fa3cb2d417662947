// Sends a conversation's turns, and tries failed ones again.
import { useContext, useEffect, useMemo, useState } from "preact/hooks";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import { type Client, ClientContext, isNotFound, toError } from "../client.ts";
import { followResponse, isRunning } from "../output/response.ts";
import {
  type ApprovalRequest,
  callsRun,
  changeTurn,
  type Chat,
  currentTurn,
  mayHideCalls,
  nextInput,
  type Turn,
  unanswered,
  withoutTurns,
} from "./chat.ts";
import { changeServer } from "./chat_settings.ts";
import { refusesAnswers, toFailure } from "./failure.tsx";
import { EMPTY_MESSAGE, isBlank, type Message, optionsOf, requestFor } from "./request.ts";
import { changeChat, type SessionRef } from "./session.ts";

export interface Actions {
  /** Adds a turn, in place of the turns with these keys. It tells whether it could. */
  readonly send: (message: Message, replaces?: ReadonlyArray<number>) => boolean;
  readonly retry: (turn: Turn) => void;
  /** Answers an approval request. The last answer sends them all. */
  readonly answer: (request: ApprovalRequest, approve: boolean) => void;
  readonly stop: () => void;
  readonly change: (key: number, fields: Partial<Turn>) => void;
}

/** Gives the key of the running turn, and the actions. */
export const useConversation = (session: SessionRef): readonly [number | undefined, Actions] => {
  const client = useContext(ClientContext);
  const [running, setRunning] = useState<number>();
  const actions = useMemo(() => new Conversation(client, session, setRunning), [client]);
  useEffect(() => actions.stop, [actions]);
  return [running, actions];
};

/** Whether trying a turn again continues its response, so that its calls are not made anew. */
export const retryContinues = (turn: Turn): boolean =>
  !turn.gone && (callsRun(turn).length > 0 || turn.opened?.isWhole === false);

const POLL_MILLIS = 250;
/** A shorter wait needs no explanation. */
const SILENT_POLLS = 4;

interface SendOptions {
  readonly signal: AbortSignal;
  readonly isRetry: boolean;
}

class Conversation implements Actions {
  readonly #client: Client;
  readonly #session: SessionRef;
  readonly #onRunning: (key: number | undefined) => void;
  #abort: AbortController | undefined;

  constructor(client: Client, session: SessionRef, onRunning: (key: number | undefined) => void) {
    this.#client = client;
    this.#session = session;
    this.#onRunning = onRunning;
  }

  get #chat(): Chat {
    return this.#session.get().chat;
  }

  readonly change = (key: number, fields: Partial<Turn>) =>
    this.#changeChat((chat) => changeTurn(chat, key, fields));

  readonly stop = () => {
    this.#abort?.abort();
    this.#abort = undefined;
    this.#onRunning(undefined);
  };

  readonly send = (message: Message, replaces: ReadonlyArray<number> = [], isRetry = false) => {
    if (this.#abort) return false;
    const key = this.#session.get().nextKey;
    this.#session.update(({ chat: { edit, ...chat }, notice, ...session }) => {
      const turn = { key, message, answers: {}, approvals: {} };
      const turns = [...withoutTurns(chat, replaces).turns, turn];
      return { ...session, chat: { ...chat, turns }, nextKey: key + 1 };
    });
    void this.#run(key, (signal) => this.#request(key, message, { signal, isRetry }));
    return true;
  };

  readonly answer = ({ id, server_label }: ApprovalRequest, approve: boolean) => {
    const current = currentTurn(this.#chat);
    if (current === undefined || this.#abort) return;
    const approvals = { ...current.approvals, [id]: approve };
    this.#changeChat((chat) => ({
      ...changeTurn(chat, current.key, { approvals }),
      settings: approve ? changeServer(chat.settings, server_label, { on: true }) : chat.settings,
    }));
    if (unanswered({ ...current, approvals }).length > 0) return;
    const refused = this.#chat.turns.filter(({ id, message }) => !id && isBlank(message));
    this.send(EMPTY_MESSAGE, refused.map(({ key }) => key));
  };

  readonly retry = (turn: Turn) => {
    if (this.#abort) return;
    const { key, id, message, gone } = turn;
    if (id === undefined || gone) return void this.send(message, [key], mayHideCalls(turn));
    // The stream may have broken off before a call, so only the store knows what has run.
    void this.#run(key, async (signal) => {
      const response = await this.#awaitEnd(key, id, signal).catch((cause: unknown) => {
        if (!isNotFound(toError(cause))) throw cause;
      });
      signal.throwIfAborted();
      this.stop();
      this.change(key, response ? { response } : { gone: true });
      if (response === undefined || response.status === "completed") return;
      if (retryContinues({ ...turn, response })) this.send(EMPTY_MESSAGE);
      else this.send(message, [key], mayHideCalls({ ...turn, response }));
    });
  };

  /** Shows a turn as running while `work` lasts, and as failed if that throws. */
  async #run(key: number, work: (signal: AbortSignal) => Promise<void>): Promise<void> {
    const { signal } = this.#abort = new AbortController();
    this.#onRunning(key);
    try {
      await work(signal);
    } catch (cause) {
      if (!signal.aborted) this.change(key, { failure: toFailure(cause) });
    }
    if (!signal.aborted) this.stop();
  }

  /** Sends a turn. If the response before it is gone, it continues the one before that. */
  async #request(key: number, message: Message, options: SendOptions): Promise<void> {
    const [current, input] = [currentTurn(this.#chat), nextInput(this.#chat, message)];
    const request = requestFor(optionsOf(this.#chat.settings), input);
    if (current) this.change(current.key, { approvals: input.answers });
    this.change(key, { ...input, request });
    try {
      const init = { method: "POST", body: JSON.stringify(request), ...options };
      await followResponse(this.#client.events("v1/responses", init), (response) => {
        this.change(key, { id: response.id, response });
      });
    } catch (cause) {
      const failure = toFailure(cause);
      if (current && refusesAnswers(failure)) this.change(current.key, { approvals: {} });
      if (input.previous === undefined || failure.param !== "previous_response_id") throw cause;
      if (failure.code === "previous_response_in_progress") {
        await this.#awaitEnd(key, input.previous, options.signal);
      } else if (failure.code === "previous_response_not_found") {
        this.#skipGone(current);
        // With no message, the turn only answered the response that is gone.
        if (isBlank(message)) {
          this.#changeChat((chat) => withoutTurns(chat, [key]));
          return;
        }
      } else throw cause;
      return this.#request(key, message, options);
    }
  }

  /** A response that was just stopped takes a moment to end, and cannot be continued until then. */
  async #awaitEnd(key: number, id: string, signal: AbortSignal): Promise<ResponseObject> {
    try {
      for (let polls = 0;; polls++) {
        const response = await this.#client.json<ResponseObject>(`v1/responses/${id}`, { signal });
        if (!isRunning(response)) return response;
        if (polls === SILENT_POLLS) this.change(key, { isWaiting: true });
        await new Promise((resolve) => setTimeout(resolve, POLL_MILLIS));
      }
    } finally {
      this.change(key, { isWaiting: false });
    }
  }

  /** With no turn, it is the response before an opened one that is gone. */
  #skipGone(turn: Turn | undefined): void {
    this.#changeChat((chat) =>
      turn
        ? changeTurn(chat, turn.key, { gone: true })
        : { ...chat, origin: chat.origin && { ...chat.origin, previous: undefined } }
    );
  }

  #changeChat(change: (chat: Chat) => Chat): void {
    this.#session.update(changeChat(change));
  }
}
