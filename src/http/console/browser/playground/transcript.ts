import type { Chat, Turn } from "./chat.ts";
import type { Actions } from "./conversation.ts";

/** What all the turns of a transcript share. */
export interface Transcript {
  readonly chat: Chat;
  readonly current: Turn | undefined;
  readonly inContext: ReadonlySet<Turn>;
  /** The key of the running turn. */
  readonly running: number | undefined;
  readonly isShown: boolean;
  readonly needsKey: boolean;
  readonly actions: Actions;
  readonly onEdit: (turn: Turn) => void;
  /** Moves the focus off a button that is about to go. */
  readonly refocus: () => void;
}

export interface TurnProps {
  readonly turn: Turn;
  readonly transcript: Transcript;
}
