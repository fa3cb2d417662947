// The playground: its settings, its transcript and its text box.
import type { VNode } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef } from "preact/hooks";
import type { Setup } from "../../contract/status.ts";
import { EmptyState, Notice } from "../components.tsx";
import { type Loaded, useHashLocation, useJson } from "../hooks.ts";
import { useTitle } from "../title.ts";
import { useAttaching, useFileDrop } from "./attachments.tsx";
import {
  type Chat,
  currentTurn,
  startEditing,
  titleOf,
  type Turn,
  turnsInContext,
} from "./chat.ts";
import { type ChatSettings, serverNamed } from "./chat_settings.ts";
import { Composer } from "./composer.tsx";
import { useConversation } from "./conversation.ts";
import { useScrollToEnd } from "./scroll.ts";
import { changeChat, type Session, type SwitchNotice, switchTo } from "./session.ts";
import { type ModelList, SettingsPanel } from "./settings.tsx";
import { useSavedSession } from "./storage.ts";
import { EarlierTurns, Opening } from "./stored.tsx";
import type { Transcript } from "./transcript.ts";
import { TurnView } from "./turn.tsx";

export function Playground({ setup, hidden }: { setup: Setup; hidden: boolean }): VNode {
  const { id } = useHashLocation();
  const models = useJson<ModelList>("v1/models");
  const firstSetup = useRef(setup);
  useEffect(() => {
    if (setup !== firstSetup.current) models.reload();
  }, [setup]);
  const { session, ref, isSaved } = useSavedSession(setup);
  const { chat, earlier, notice } = session;
  const [running, actions] = useConversation(ref);
  const attaching = useAttaching(ref);
  const lastTurn = chat.turns.at(-1)?.key;
  const scroller = useScrollToEnd(lastTurn);
  const box = useRef<HTMLTextAreaElement>(null);
  const needsKey = setup.tenant !== undefined;
  useTitle(hidden || chat.turns.length === 0 ? undefined : titleOf(chat));

  // On a touch screen, the text box would bring up a keyboard that hides the answer.
  const refocus = () => (matchMedia("(pointer: coarse)").matches ? scroller : box).current?.focus();
  useEffect(() => {
    if (!hidden && document.activeElement === document.body) refocus();
  }, [hidden]);
  const isDragging = useFileDrop((files) => {
    attaching.attach(files);
    if (hidden) location.hash = "#/playground";
    refocus();
  });

  const setSettings = (settings: ChatSettings) =>
    ref.update(changeChat((chat) => ({ ...chat, settings })));
  const firstModel = models.value?.data[0]?.id;
  useLayoutEffect(() => {
    if (firstModel && chat.settings.model === "") {
      setSettings({ ...ref.get().chat.settings, model: firstModel });
    }
  }, [firstModel, chat.settings.model]);

  const changeConversation = (change: (session: Session) => Session) => {
    const before = ref.get().chat;
    ref.update(change);
    if (ref.get().chat !== before) actions.stop();
    refocus();
  };
  const returnTo = (other: Chat | undefined) => other && changeConversation(switchTo(other));
  const onEdit = (turn: Turn) => {
    ref.update(changeChat(startEditing(turn)));
    box.current?.focus();
  };
  // Typing changes only the draft, and must not render a long conversation again.
  const turns = useMemo(() => {
    const [current, inContext, isShown] = [currentTurn(chat), turnsInContext(chat), !hidden];
    const state = { chat, current, inContext, running, isShown, needsKey };
    const transcript: Transcript = { ...state, actions, onEdit, refocus };
    return chat.turns.map((turn) => (
      <TurnView key={turn.key} turn={turn} transcript={transcript} />
    ));
  }, [chat, running, hidden]);
  const earlierTurns = useMemo(() => chat.origin && <EarlierTurns origin={chat.origin} />, [
    chat.origin,
  ]);
  const suggest = (text: string) => {
    actions.send({ text, files: [] });
    refocus();
  };

  return (
    <div class="playground" hidden={hidden}>
      <SettingsPanel
        setup={setup}
        models={models}
        settings={chat.settings}
        onChange={setSettings}
        lastTurn={lastTurn}
        earlier={earlier}
        onReturn={returnTo}
      />
      <section class="chat" aria-label="Conversation">
        <div class="notices column stack tight">
          {!hidden && id && <Opening id={id} setup={setup} onOpen={changeConversation} />}
          {notice && <Switched notice={notice} onUndo={() => returnTo(earlier[0])} />}
          <ModelsNotice models={models} model={chat.settings.model} refocus={refocus} />
          {!isSaved && (
            <Notice tone="warn">
              The browser's storage is full or turned off, so a reload will lose this conversation
              and may reset the settings. You can still continue it from Responses.
            </Notice>
          )}
        </div>
        <div class="transcript" ref={scroller} tabIndex={-1}>
          <div class="column">
            {earlierTurns}
            {turns.length === 0 && <Welcome settings={chat.settings} onSuggest={suggest} />}
            {turns}
          </div>
        </div>
        <Composer
          session={session}
          update={ref.update}
          actions={actions}
          attaching={attaching}
          running={running !== undefined}
          needsKey={needsKey}
          box={box}
          refocus={refocus}
        />
      </section>
      {isDragging && <div class="drop">Drop files to attach them</div>}
    </div>
  );
}

/** A first message to offer if the gateway has the demo's server. */
const SUGGESTION = { label: "painter", text: "Paint a sunset" };

interface WelcomeProps {
  readonly settings: ChatSettings;
  readonly onSuggest: (text: string) => void;
}

function Welcome({ settings, onSuggest }: WelcomeProps): VNode {
  const { label, text } = SUGGESTION;
  return (
    <EmptyState title="Talk to a model through Sluice">
      <p>Each tool result is shown as the tool returned it, beside what the model saw.</p>
      {serverNamed(settings, label)?.on && (
        <button
          type="button"
          disabled={settings.model === ""}
          onClick={() => onSuggest(text)}
        >
          {text}
        </button>
      )}
    </EmptyState>
  );
}

function Switched({ notice, onUndo }: { notice: SwitchNotice; onUndo: () => void }): VNode {
  return (
    <Notice>
      <div role="status">
        {notice.lines.map((line) => <p key={line}>{line}</p>)}
        {notice.canUndo && <p>Your last conversation is kept under Settings.</p>}
      </div>
      {notice.canUndo && <button type="button" onClick={onUndo}>Undo</button>}
    </Notice>
  );
}

interface ModelsNoticeProps {
  readonly models: Loaded<ModelList>;
  readonly model: string;
  readonly refocus: () => void;
}

/** It is here and not among the settings, which a narrow screen hides. */
function ModelsNotice({ models, model, refocus }: ModelsNoticeProps): VNode | null {
  const { value, error, reload } = models;
  if (error === undefined && (value?.data.length !== 0 || model !== "")) return null;
  const retry = () => {
    reload();
    refocus();
  };
  return (
    <Notice tone="bad">
      <span>
        {error ? `The models cannot be listed. ${error.message}` : "No model is listed."}{" "}
        Check the model server under{" "}
        <a href="#/status">Status</a>, or type a model's name under Settings.
      </span>
      <button type="button" onClick={retry}>List again</button>
    </Notice>
  );
}
