// Keeps the session through a reload. Like the API key, it is in the tab's session storage, so
// tabs do not overwrite each other, and a secret in a server's URL goes when the tab is closed.
import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import { asObject, parseJson } from "../../../../domain/json.ts";
import type { Setup } from "../../contract/status.ts";
import { tryStorage } from "../hooks.ts";
import type { Chat } from "./chat.ts";
import { fitToSetup, NO_SETTINGS } from "./chat_settings.ts";
import { EMPTY_MESSAGE, type Message } from "./request.ts";
import type { Session, SessionRef } from "./session.ts";

/** One origin may have several gateways, each under its own prefix. */
const NAME = `sluice.playground ${location.pathname}`;

/** Raise this when the shape of `Session` changes. */
const FORMAT = 1;

/** Browsers allow about five million characters in all. */
const ROOM_FOR_FILES = 4_000_000;

const SAVE_AFTER_MILLIS = 300;

const EMPTY: Session = {
  chat: { turns: [], settings: NO_SETTINGS },
  earlier: [],
  draft: EMPTY_MESSAGE,
  nextKey: 0,
};

const remove = () => tryStorage(() => sessionStorage.removeItem(NAME));

/** The playground saves as it leaves the page, which it must not do after a sign-out. */
let isForgotten = false;

export const forgetPlayground = (): void => {
  isForgotten = true;
  remove();
};

const load = (setup: Setup): Session => {
  isForgotten = false;
  const saved = asObject(parseJson(tryStorage(() => sessionStorage.getItem(NAME)) ?? ""));
  const isOwn = saved.format === FORMAT && saved.tenant === setup.tenant;
  return isOwn ? saved.session as Session : EMPTY;
};

/** Leaves out what the gateway stores, and the files for which `room` is too small. */
const toSave = (session: Session, room: number): Session => {
  const fitFiles = (message: Message): Message => ({
    ...message,
    files: message.files.map(({ url, ...file }) => {
      if (url === undefined || url.length > room) return file;
      room -= url.length;
      return { ...file, url };
    }),
  });
  const fitChat = (chat: Chat): Chat => ({
    ...chat,
    edit: chat.edit && { ...chat.edit, message: fitFiles(chat.edit.message) },
    turns: chat.turns.toReversed().map(({ request, response, isWaiting, ...turn }) => ({
      ...turn,
      // A reload itself cuts the connection. The store says how that response has ended.
      failure: turn.id !== undefined && turn.failure?.code === undefined ? undefined : turn.failure,
      message: fitFiles(turn.message),
    })).reverse(),
  });
  // The newest files get the room first.
  return {
    ...session,
    draft: fitFiles(session.draft),
    chat: fitChat(session.chat),
    earlier: session.earlier.map(fitChat),
  };
};

/** Saves as much as fits, and tells whether that included the conversation. */
const save = (session: Session, { tenant }: Setup): boolean => {
  const write = (session: Session) =>
    tryStorage(() => {
      sessionStorage.setItem(NAME, JSON.stringify({ format: FORMAT, tenant, session }));
      return true;
    });
  const isSaved = write(toSave(session, ROOM_FOR_FILES)) ?? write(toSave(session, 0)) ??
    write(toSave({ ...session, earlier: [] }, 0));
  if (isSaved) return true;
  // What was saved before may have settings that the user has since made stricter.
  remove();
  write({ ...EMPTY, chat: { turns: [], settings: session.chat.settings } });
  return false;
};

interface SavedSession {
  readonly session: Session;
  readonly ref: SessionRef;
  /** False if a reload would lose the conversation. */
  readonly isSaved: boolean;
}

export const useSavedSession = (setup: Setup): SavedSession => {
  const [session, setSession] = useState(() => fitSession(load(setup), setup));
  const [isSaved, setIsSaved] = useState(true);
  const ref = useMemo((): SessionRef => {
    let latest = session;
    return { get: () => latest, update: (change) => setSession(latest = change(latest)) };
  }, []);
  useLayoutEffect(() => ref.update((session) => fitSession(session, setup)), [setup]);

  // A key that is revoked takes the playground off the page, perhaps just after a message.
  useLayoutEffect(() => () => {
    if (!isForgotten) save(ref.get(), setup);
  }, []);
  // A layout effect ends as soon as the user signs out, so nothing is saved after that.
  useLayoutEffect(() => {
    const saveNow = () => setIsSaved(save(ref.get(), setup));
    const timer = setTimeout(saveNow, SAVE_AFTER_MILLIS);
    // This comes before a reload, and before a phone puts the tab away.
    document.addEventListener("visibilitychange", saveNow);
    addEventListener("pagehide", saveNow);
    return () => {
      clearTimeout(timer);
      document.removeEventListener("visibilitychange", saveNow);
      removeEventListener("pagehide", saveNow);
    };
  }, [session]);
  return { session, ref, isSaved };
};

const fitSession = (session: Session, setup: Setup): Session => {
  const fit = (chat: Chat) => ({ ...chat, settings: fitToSetup(chat.settings, setup) });
  return { ...session, chat: fit(session.chat), earlier: session.earlier.map(fit) };
};
