// Reads the files that the user chooses, pastes or drops, and shows them in a message.
import type { VNode } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";
import { base64Length } from "../../../../domain/media/media.ts";
import { formatSize } from "../../../../domain/text.ts";
import type { AttachmentLimits, FileCheck } from "../../contract/attachments.ts";
import { type Client, ClientContext, toError } from "../client.ts";
import { Icon } from "../components.tsx";
import type { Attachment, Message } from "./request.ts";
import { changeMessage, messageInBox, type SessionRef } from "./session.ts";

const dataUrlOf = (blob: Blob): Promise<string> =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result as string);
    reader.onerror = () => reject(new Error("it cannot be read. If it is a folder, open it first"));
    reader.readAsDataURL(blob);
  });

/** Rejects with the reason if the model cannot use the file beside the rest of the message. */
const readAttachment = async (
  client: Client,
  file: File,
  { text, files }: Message,
  model: string,
): Promise<Attachment> => {
  const { fileSize, requestSize } = await client.json<AttachmentLimits>(
    "console/attachments/limits",
  );
  if (file.size > fileSize) {
    const limit = formatSize(fileSize);
    throw new Error(`it is ${formatSize(file.size)}, over the limit of ${limit} (limits.fileSize)`);
  }
  const used = files.reduce((sum, { url = "" }) => sum + url.length, text.length);
  if (used + base64Length(file.size) > requestSize) {
    throw new Error(`the message would be over ${formatSize(requestSize)} (limits.requestSize)`);
  }
  const data = (await dataUrlOf(file)).replace(/^[^,]*,?/, "");
  if (data === "") throw new Error("it is empty");
  const path = `console/attachments/check?model=${encodeURIComponent(model)}`;
  const check = await client.json<FileCheck>(path, { method: "POST", body: file });
  if (check.kind === "unusable") throw new Error(check.reason);
  const type = check.mimeType ?? (file.type || "text/plain");
  return { name: file.name, kind: check.kind, url: `data:${type};base64,${data}` };
};

export interface Attaching {
  readonly attach: (files: FileList | null | undefined) => void;
  /** The files that are yet to be checked. */
  readonly waiting: ReadonlyArray<File>;
  /** A sentence for each file that was refused. */
  readonly refusals: ReadonlyArray<string>;
  readonly dismiss: () => void;
}

/** Adds files to the message in the text box, one at a time so that they keep their order. */
export const useAttaching = (session: SessionRef): Attaching => {
  const client = useContext(ClientContext);
  const [waiting, setWaiting] = useState<ReadonlyArray<File>>([]);
  const [refusals, setRefusals] = useState<ReadonlyArray<string>>([]);
  const queue = useRef(Promise.resolve());

  const add = async (file: File) => {
    try {
      const now = session.get();
      const added = await readAttachment(client, file, messageInBox(now), now.chat.settings.model);
      const isReplaced = ({ name, url }: Attachment) => url === undefined && name === added.name;
      session.update(changeMessage(({ text, files }) => ({
        text,
        files: [...files.filter((one) => !isReplaced(one)), added],
      })));
    } catch (cause) {
      const reason = toError(cause).message.replace(/[^.?]$/, "$&.");
      setRefusals((all) => [...all, `${file.name} was not attached: ${reason}`]);
    }
    setWaiting((all) => all.slice(1));
  };
  const attach: Attaching["attach"] = (list) => {
    const files = [...list ?? []];
    if (files.length > 0 && waiting.length === 0) setRefusals([]);
    setWaiting((all) => [...all, ...files]);
    for (const file of files) queue.current = queue.current.then(() => add(file));
  };
  return { attach, waiting, refusals, dismiss: () => setRefusals([]) };
};

/** Takes files that are dropped anywhere on the page. It tells whether some are being dragged. */
export const useFileDrop = (onDrop: (files: FileList | undefined) => void): boolean => {
  const [isOver, setIsOver] = useState(false);
  const latest = useRef(onDrop);
  latest.current = onDrop;
  useLayoutEffect(() => {
    const listening = new AbortController();
    // Entering one element comes before leaving the last, so only a count tells the page's edge.
    let depth = 0;
    const listen = (type: `drag${"enter" | "over" | "leave"}` | "drop", step: () => void) =>
      addEventListener(type, (event) => {
        if (!event.dataTransfer?.types.includes("Files")) return;
        event.preventDefault();
        step();
        setIsOver(depth > 0);
        if (type === "drop") latest.current(event.dataTransfer.files);
      }, { signal: listening.signal });
    listen("dragenter", () => depth++);
    listen("dragover", () => depth ||= 1);
    listen("dragleave", () => depth--);
    listen("drop", () => depth = 0);
    return () => listening.abort();
  }, []);
  return isOver;
};

interface AttachmentsProps {
  readonly files: ReadonlyArray<Attachment>;
  readonly onRemove?: (file: Attachment) => void;
}

export function Attachments({ files, onRemove }: AttachmentsProps): VNode | null {
  if (files.length === 0) return null;
  return (
    <ul class="attachments" aria-label="Attachments">
      {files.map((file, i) => (
        <li key={i}>
          <Preview file={file} />
          {onRemove && (
            <button
              type="button"
              aria-label={`Remove ${file.name}`}
              onClick={() => onRemove(file)}
            >
              <Icon name="close" />
            </button>
          )}
        </li>
      ))}
    </ul>
  );
}

/** A document shows its name, and so does an image in a format that the browser cannot draw. */
function Preview({ file: { name, kind, url } }: { readonly file: Attachment }): VNode {
  const [broken, setBroken] = useState<string>();
  return kind === "image" && url?.startsWith("data:") && url !== broken
    ? <img src={url} alt={name} title={name} onError={() => setBroken(url)} />
    : <span class="document">{name}</span>;
}
