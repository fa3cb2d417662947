// Shows and downloads images, texts and files from the gateway's /v1/media.
import type { VNode } from "preact";
import { useContext, useEffect, useMemo, useRef, useState } from "preact/hooks";
import { formatSize } from "../../../domain/text.ts";
import { ClientContext } from "./client.ts";
import { ErrorNotice, Icon, Loading, Notice } from "./components.tsx";
import { moveFocusTo } from "./focus.ts";
import { useAction, useLoad } from "./hooks.ts";
import { tabTitle } from "./title.ts";

interface PictureProps {
  /** A blob or data URL. The page's policy allows no other. */
  readonly src: string;
  readonly alt: string;
  /** Shown after the dimensions. */
  readonly caption?: string;
  readonly action?: VNode;
  /** The title of its own tab. By default that is `alt`. */
  readonly name?: string;
}

/** A browser would call the tab by the blob's random id, so the tab is given a page with a title. */
const openInTab = (src: string, name: string): void => {
  const page = open()?.document;
  if (page === undefined) return;
  page.title = tabTitle(name);
  page.body.style.margin = "0";
  page.body.append(Object.assign(page.createElement("img"), { src, alt: name }));
};

/** An image, with the dimensions that the browser found in it. */
export function Picture({ src, alt, caption, action, name = alt }: PictureProps): VNode {
  const [size, setSize] = useState<string>();
  const [broken, setBroken] = useState<string>();
  const image = (
    <img
      src={src}
      alt={alt}
      decoding="async"
      onLoad={({ currentTarget: { naturalWidth, naturalHeight } }) =>
        setSize(`${naturalWidth}×${naturalHeight}`)}
      onError={() => setBroken(src)}
    />
  );
  const openFullSize = (event: Event) => {
    event.preventDefault();
    openInTab(src, name);
  };
  const framed = src.startsWith("blob:")
    ? <a href={src} title="Open at full size" onClick={openFullSize}>{image}</a>
    : image;
  return (
    <figure class="picture">
      <figcaption>
        {size && <strong>{size}</strong>}
        <span class="hint">{caption}</span>
        {action}
      </figcaption>
      {broken === src ? <Notice tone="warn">This browser cannot show the image.</Notice> : framed}
    </figure>
  );
}

interface MediaProps {
  readonly id: string;
  /** What a download is called, without the extension. Any text will do. */
  readonly name?: string;
}

interface StoredImageProps extends MediaProps {
  readonly alt: string;
}

/** True for every image type but SVG, which can hold scripts. */
export const isRaster = (mimeType: string): boolean => /^image\/[a-z0-9-]+$/.test(mimeType);

/** Loads media once `element` has come into view, so that a thousand files do not load at once. */
function useMedia<A>(id: string, read: (response: Response) => Promise<A>) {
  const client = useContext(ClientContext);
  const element = useRef<HTMLDivElement>(null);
  const [visible, setVisible] = useState(false);
  useEffect(() => {
    if (visible || element.current === null) return;
    const observer = new IntersectionObserver((entries) =>
      setVisible(entries.some(({ isIntersecting }) => isIntersecting))
    );
    observer.observe(element.current);
    return () => observer.disconnect();
  }, [visible]);
  const load = async (signal: AbortSignal) =>
    visible ? read(await client.send(mediaPath(id), { signal })) : undefined;
  return { element, ...useLoad(load, [id, visible]) };
}

/** An image from the gateway's media. */
export function StoredImage({ id, name, alt }: StoredImageProps): VNode {
  const { element, value, error, reload } = useMedia(id, (response) => response.blob());
  return (
    <div ref={element} class={value || error ? undefined : "placeholder"}>
      {value
        ? <BlobImage id={id} name={name} alt={alt} blob={value} />
        : <Loading error={error} onRetry={reload} />}
    </div>
  );
}

function BlobImage({ id, name, alt, blob }: StoredImageProps & { readonly blob: Blob }): VNode {
  const url = useMemo(() => URL.createObjectURL(isRaster(blob.type) ? blob : blob.slice()), [blob]);
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  const caption = `${blob.type.replace("image/", "").toUpperCase()}, ${formatSize(blob.size)}`;
  return (
    <Picture
      src={url}
      name={name}
      alt={alt}
      caption={caption}
      action={<Download id={id} name={name} />}
    />
  );
}

const INITIAL_BYTES = 2 ** 16;

/** A longer text can only be downloaded. */
const MAX_BYTES = 2 ** 20;

/** Reads the first `bytes` of a body, and abandons the rest. */
const readStart = async ({ body }: Response, bytes: number) => {
  const reader = body?.getReader();
  const decoder = new TextDecoder();
  let [text, size] = ["", 0];
  while (size < bytes) {
    const piece = (await reader?.read())?.value?.subarray(0, bytes - size);
    if (piece === undefined) break;
    text += decoder.decode(piece, { stream: true });
    size += piece.length;
  }
  await reader?.cancel();
  return { text, size };
};

/** A text from the gateway's media, which may be many megabytes long. */
export function StoredText({ id, name, size }: MediaProps & { readonly size: number }): VNode {
  const wanted = useRef(INITIAL_BYTES);
  const read = (response: Response) => readStart(response, wanted.current);
  const { element, value, error, loading, reload } = useMedia(id, read);
  const showMore = () => {
    if (loading) return;
    wanted.current *= 4;
    if (wanted.current >= Math.min(size, MAX_BYTES)) {
      moveFocusTo(element.current?.querySelector("pre"));
    }
    reload();
  };
  return (
    <div ref={element} class="stack tight">
      {value ? <pre tabIndex={0}>{value.text}</pre> : !error && <Loading />}
      {value && value.size < size && (
        <div class="row">
          <span class="hint">The first {formatSize(value.size)} of {formatSize(size)}</span>
          {value.size < MAX_BYTES && (
            <button type="button" class="quiet" aria-disabled={loading} onClick={showMore}>
              Show more
            </button>
          )}
          <Download id={id} name={name} />
        </div>
      )}
      <ErrorNotice error={error} onRetry={reload} />
    </div>
  );
}

/** How long a download's URL stays valid. The browser starts to save well within this time. */
const KEEP_URL_MILLIS = 60_000;

const mediaPath = (id: string): string => `v1/media/${encodeURIComponent(id)}`;

/** Even in characters of four bytes, this fits the 255 bytes that file systems allow. */
const MAX_NAME_LENGTH = 60;

/** The extension is always the gateway's, so that a tool's name cannot make a file a program. */
const fileName = ({ headers }: Response, name = ""): string => {
  const [, id = "download", extension = ""] =
    /filename="([^".]*)([^"]*)"/.exec(headers.get("content-disposition") ?? "") ?? [];
  const words = name.match(/[\p{L}\p{M}\p{N}_]+/gu) ?? [id];
  return Array.from(words.join("-")).slice(0, MAX_NAME_LENGTH).join("") + extension;
};

const save = async (response: Response, name: string | undefined) => {
  // With its own type, a tool's HTML or SVG could be opened as a page of this origin.
  const bytes = new Blob([await response.blob()], { type: "application/octet-stream" });
  const link = document.createElement("a");
  link.href = URL.createObjectURL(bytes);
  link.download = fileName(response, name);
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), KEEP_URL_MILLIS);
};

/** A button and not a link, since a link cannot carry the API key. */
export function Download({ id, name }: MediaProps): VNode {
  const client = useContext(ClientContext);
  const { run, busy, error } = useAction();
  const download = () => {
    if (!busy) run(async () => save(await client.send(mediaPath(id)), name));
  };
  return (
    <>
      <button type="button" class="quiet push" aria-disabled={busy} onClick={download}>
        <Icon name="download" />
        <span>Download</span>
      </button>
      <ErrorNotice error={error} />
    </>
  );
}
