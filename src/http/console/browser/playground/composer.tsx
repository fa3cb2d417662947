import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { Failure } from "../components.tsx";
import { useAction } from "../lib/use_action.ts";
import { CopyButton } from "../parts/copy_button.tsx";
import { Icon } from "../parts/icon.tsx";
import { Attachments, readAttachment } from "./attachments.tsx";
import { isBlank, type Message, NO_MESSAGE } from "./request.ts";

interface Props {
  readonly running: boolean;
  readonly hasModel: boolean;
  readonly curl: (message: Message) => string;
  readonly onSend: (message: Message) => void;
  readonly onStop: () => void;
  /** Absent while there is nothing to clear. */
  readonly onClear?: () => void;
}

export function Composer({ running, hasModel, curl, onSend, onStop, onClear }: Props): VNode {
  const [draft, setDraft] = useState(NO_MESSAGE);
  const box = useRef<HTMLTextAreaElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const reading = useAction();
  const ready = hasModel && !isBlank(draft) && !reading.busy;
  // The button that began or stopped a turn is gone, and the focus with it.
  useEffect(() => {
    if (document.activeElement === document.body) box.current?.focus();
  }, [running, onClear === undefined]);

  const submit = (event: Event) => {
    event.preventDefault();
    if (!ready || running) return;
    onSend(draft);
    setDraft(NO_MESSAGE);
    box.current?.focus();
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.isComposing) return;
    if (event.key === "Enter" && !event.shiftKey) submit(event);
    if (event.key === "Escape") onStop();
  };
  const attach = (event: Event, files: FileList | null | undefined) => {
    if (!files?.length) return;
    event.preventDefault();
    reading.run(async () => {
      const added = await Promise.all([...files].map(readAttachment));
      setDraft(({ text, images }) => ({ text, images: [...images, ...added] }));
    });
  };

  return (
    <form
      class="composer column"
      onSubmit={submit}
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => attach(event, event.dataTransfer?.files)}
    >
      <Failure error={reading.error} />
      <Attachments
        images={draft.images}
        onRemove={(image) =>
          setDraft({ ...draft, images: draft.images.filter((one) => one !== image) })}
      />
      <textarea
        ref={box}
        aria-label="Message"
        placeholder={hasModel ? "Send a message" : "Choose a model first"}
        value={draft.text}
        onInput={({ currentTarget }) => setDraft({ ...draft, text: currentTarget.value })}
        onKeyDown={onKeyDown}
        onPaste={(event) => attach(event, event.clipboardData?.files)}
      />
      <input
        ref={picker}
        type="file"
        accept="image/*"
        multiple
        hidden
        onChange={(event) => {
          attach(event, event.currentTarget.files);
          event.currentTarget.value = "";
        }}
      />
      <div class="row">
        <button type="button" class="quiet" onClick={() => picker.current?.click()}>
          <Icon name="image" />
          <span>Attach an image</span>
        </button>
        <CopyButton label="Copy as curl" text={() => curl(draft)} disabled={!ready} />
        <span class="push" />
        {onClear && <button type="button" class="quiet" onClick={onClear}>Start over</button>}
        {running
          ? <button key="stop" type="button" onClick={onStop}>Stop</button>
          : <button key="send" type="submit" class="primary" disabled={!ready}>Send</button>}
      </div>
    </form>
  );
}
