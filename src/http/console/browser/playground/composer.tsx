// The text box, with its files and its buttons.
import type { RefObject, VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { CopyButton, Icon, Notice } from "../components.tsx";
import { type Attaching, Attachments } from "./attachments.tsx";
import { type Chat, mayHideCalls, nextInput, withoutTurns } from "./chat.ts";
import type { Actions } from "./conversation.ts";
import {
  type Attachment,
  curlFor,
  EMPTY_MESSAGE,
  isBlank,
  lostFiles,
  optionsOf,
  requestFor,
} from "./request.ts";
import {
  changeChat,
  changeMessage,
  messageInBox,
  type Session,
  type SessionRef,
  startOver,
} from "./session.ts";
import { namesOfCalls } from "./turn.tsx";

interface ComposerProps {
  readonly session: Session;
  readonly update: SessionRef["update"];
  readonly actions: Actions;
  readonly attaching: Attaching;
  readonly running: boolean;
  readonly needsKey: boolean;
  readonly box: RefObject<HTMLTextAreaElement | null>;
  readonly refocus: () => void;
}

export function Composer(props: ComposerProps): VNode {
  const { session, update, actions, attaching, running, box } = props;
  const [{ chat }, { edit }, message] = [session, session.chat, messageInBox(session)];
  const picker = useRef<HTMLInputElement>(null);
  const hasModel = chat.settings.model !== "";
  const isWhole = attaching.waiting.length + lostFiles(message).length === 0;
  const ready = hasModel && isWhole && !isBlank(message);

  const andRefocus = (action: () => void) => () => {
    action();
    props.refocus();
  };
  const cancelEdit = () => update(changeChat(({ edit, ...chat }) => chat));
  const send = () => {
    if (!ready || !actions.send(message, edit?.replaces)) return;
    if (!edit) update((session) => ({ ...session, draft: EMPTY_MESSAGE }));
    attaching.dismiss();
    box.current?.focus();
  };
  // A message that is sent while its files are checked goes afterwards, unless one was refused.
  const isChecking = attaching.waiting.length > 0;
  const [isQueued, setIsQueued] = useState(false);
  useEffect(() => {
    if (!isQueued || isChecking) return;
    setIsQueued(false);
    if (attaching.refusals.length === 0) send();
  }, [isQueued, isChecking]);
  const submit = (event: Event) => {
    event.preventDefault();
    if (isChecking) setIsQueued(true);
    else send();
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.isComposing) return;
    if (event.key === "Enter" && !event.shiftKey) submit(event);
    if (event.key === "Escape") actions.stop();
  };
  // The frame counts as the text box. So does a disabled button, which a double click ends on.
  const onMouseDown = (event: MouseEvent) => {
    if (!(event.target instanceof Element) || !event.target.matches("form, .buttons")) return;
    event.preventDefault();
    box.current?.focus();
  };
  const detach = (file: Attachment) => {
    update(changeMessage(({ text, files }) => ({ text, files: files.filter((f) => f !== file) })));
    props.refocus();
  };
  const clear = () => {
    actions.stop();
    update(startOver);
  };
  const curl = () => {
    const input = nextInput(withoutTurns(chat, edit?.replaces), message);
    return curlFor(requestFor(optionsOf(chat.settings), input), props.needsKey);
  };

  return (
    <form class="composer column" onSubmit={submit} onMouseDown={onMouseDown}>
      <div class="enclosures stack tight">
        {edit && <EditNotice chat={chat} onCancel={andRefocus(cancelEdit)} />}
        {attaching.refusals.length > 0 && (
          <Notice tone="bad">
            <ul class="refusals">{attaching.refusals.map((line, i) => <li key={i}>{line}</li>)}</ul>
            <button type="button" onClick={andRefocus(attaching.dismiss)}>Dismiss</button>
          </Notice>
        )}
        {lostFiles(message).map(({ name }, i) => (
          <Notice key={i} tone="warn">
            The browser had no room to keep {name}. Attach it again, or remove it.
          </Notice>
        ))}
        <Attachments files={message.files} onRemove={detach} />
        {attaching.waiting[0] && (
          <p class="hint" role="status">Checking {attaching.waiting[0].name}…</p>
        )}
      </div>
      <textarea
        ref={box}
        aria-label="Message"
        placeholder={hasModel ? "Send a message" : "Choose a model first"}
        value={message.text}
        onInput={({ currentTarget: { value } }) =>
          update(changeMessage(({ files }) => ({ text: value, files })))}
        onKeyDown={onKeyDown}
        // The browser itself pastes any text that comes with the files.
        onPaste={({ clipboardData }) => attaching.attach(clipboardData?.files)}
      />
      <input
        ref={picker}
        type="file"
        multiple
        hidden
        onChange={({ currentTarget }) => {
          attaching.attach(currentTarget.files);
          currentTarget.value = "";
          props.refocus();
        }}
      />
      <div class="row buttons">
        <button type="button" class="quiet" onClick={() => picker.current?.click()}>
          <Icon name="attach" />
          <span>Attach files</span>
        </button>
        <CopyButton label="Copy as curl" text={curl} disabled={!ready} />
        {chat.turns.length > 0 && (
          <button type="button" class="quiet" onClick={andRefocus(clear)}>Start over</button>
        )}
        <span class="push" />
        {/* Stop has a place of its own, so that a double click on Send cannot reach it. */}
        {running && <button type="button" onClick={andRefocus(actions.stop)}>Stop</button>}
        <button key="send" type="submit" class="primary" disabled={!ready || running}>Send</button>
      </div>
    </form>
  );
}

function EditNotice({ chat, onCancel }: { chat: Chat; onCancel: () => void }): VNode {
  const turns = chat.turns.filter(({ key }) => chat.edit?.replaces.includes(key));
  const calls = namesOfCalls(turns);
  const mayRepeat = turns.some(mayHideCalls) && optionsOf(chat.settings).tools.length > 0;
  return (
    <Notice tone={calls !== "" || mayRepeat ? "warn" : "plain"}>
      <span>
        You are editing a message. Sending it replaces its answer.
        {calls !== "" && ` That answer has already called ${calls}, which may then run again.`}
        {calls === "" && mayRepeat && " If that answer has called a tool, it may then run again."}
      </span>
      <button type="button" onClick={onCancel}>Cancel</button>
    </Notice>
  );
}
