// All that the playground holds in one tab, and the changes to it that need no request.
import type { Chat } from "./chat.ts";
import { keepAsking } from "./chat_settings.ts";
import type { Message } from "./request.ts";

export interface Session {
  readonly chat: Chat;
  /** The conversations that were left, the latest first. */
  readonly earlier: ReadonlyArray<Chat>;
  readonly draft: Message;
  readonly notice?: SwitchNotice;
  readonly nextKey: number;
}

/** Says that the conversation was replaced. It lasts until the next message. */
export interface SwitchNotice {
  readonly lines: ReadonlyArray<string>;
  readonly canUndo: boolean;
}

/** The session as it is now, which an action may need long after the render that started it. */
export interface SessionRef {
  readonly get: () => Session;
  readonly update: (change: (session: Session) => Session) => void;
}

const MAX_EARLIER = 20;

export const changeChat = (change: (chat: Chat) => Chat) => (session: Session): Session => ({
  ...session,
  chat: change(session.chat),
});

/** The message in the text box, which is the draft unless a sent one is being edited. */
export const messageInBox = ({ chat, draft }: Session): Message => chat.edit?.message ?? draft;

export const changeMessage =
  (change: (message: Message) => Message) => (session: Session): Session => {
    const [{ chat }, message] = [session, change(messageInBox(session))];
    return chat.edit
      ? { ...session, chat: { ...chat, edit: { ...chat.edit, message } } }
      : { ...session, draft: message };
  };

/** Shows another conversation, and keeps the present one among the earlier ones. */
export const switchTo = (next: Chat, ...lines: Array<string>) => (session: Session): Session => {
  const { chat, earlier, draft, nextKey } = session;
  const losesText = !["", next.settings.instructions].includes(chat.settings.instructions);
  const canUndo = chat.turns.length > 0 || losesText;
  return {
    chat: { ...next, settings: keepAsking(next.settings, chat.settings) },
    earlier: [...canUndo ? [chat] : [], ...earlier.filter((one) => one !== next)]
      .slice(0, MAX_EARLIER),
    notice: lines.length > 0 ? { lines, canUndo } : undefined,
    draft,
    nextKey,
  };
};

export const startOver = (session: Session): Session =>
  switchTo({ turns: [], settings: session.chat.settings }, "You started over.")(session);
