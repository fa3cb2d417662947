import type { VNode } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { CopyButton, ErrorNotice, Icon } from "../components.tsx";
import { useAction } from "../hooks.ts";
import { type Attachment, EMPTY_MESSAGE, isBlank, type Message } from "./request.ts";

interface ComposerProps {
  readonly running: boolean;
  readonly hasModel: boolean;
  readonly curl: (message: Message) => string;
  readonly onSend: (message: Message) => void;
  readonly onStop: () => void;
  /** Absent while there is nothing to clear. */
  readonly onClear?: () => void;
}

export function Composer(props: ComposerProps): VNode {
  const { running, hasModel, curl, onSend, onStop, onClear } = props;
  const [draft, setDraft] = useState(EMPTY_MESSAGE);
  const box = useRef<HTMLTextAreaElement>(null);
  const picker = useRef<HTMLInputElement>(null);
  const reading = useAction();
  const ready = hasModel && !isBlank(draft) && !reading.busy;
  // The focus is lost when the button that had it disappears, so move it to the text box.
  useEffect(() => {
    if (document.activeElement === document.body) box.current?.focus();
  }, [running, onClear === undefined]);

  const submit = (event: Event) => {
    event.preventDefault();
    if (!ready || running) return;
    onSend(draft);
    setDraft(EMPTY_MESSAGE);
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
  const detach = (image: Attachment) =>
    setDraft({ ...draft, images: draft.images.filter((one) => one !== image) });

  return (
    <form
      class="composer column"
      onSubmit={submit}
      onDragOver={(event) => event.preventDefault()}
      onDrop={(event) => attach(event, event.dataTransfer?.files)}
    >
      <ErrorNotice error={reading.error} />
      <Attachments images={draft.images} onRemove={detach} />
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

const readAttachment = (file: File): Promise<Attachment> =>
  new Promise((resolve, reject) => {
    if (!file.type.startsWith("image/")) throw new Error(`${file.name} is not an image.`);
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, url: reader.result as string });
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });

interface AttachmentsProps {
  readonly images: ReadonlyArray<Attachment>;
  readonly onRemove?: (image: Attachment) => void;
}

export function Attachments({ images, onRemove }: AttachmentsProps): VNode | null {
  if (images.length === 0) return null;
  return (
    <ul class="attachments">
      {images.map((image, i) => (
        <li key={i}>
          <img src={image.url} alt={image.name} title={image.name} />
          {onRemove && (
            <button
              type="button"
              aria-label={`Remove ${image.name}`}
              onClick={() => onRemove(image)}
            >
              <Icon name="close" />
            </button>
          )}
        </li>
      ))}
    </ul>
  );
}
