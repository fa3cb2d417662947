import type { RenderableProps, VNode } from "preact";
import { useState } from "preact/hooks";
import type { OriginalResult } from "../../../../domain/conversation/round_report.ts";
import type { Exchange } from "../../../../domain/conversation/sealed.ts";
import { mediaIdOfMarker } from "../../../../domain/media/media.ts";
import { formatSize } from "../../../../domain/text.ts";
import { Notice, TextBlock } from "../components.tsx";
import { plural } from "../format.ts";
import { Download, isRaster, Picture, StoredImage, StoredText } from "../media.tsx";

/** The line that replaces the middle of a truncated text. */
const TRUNCATION_NOTE = /\n(\[Characters \d+ to \d+ of \d+ are left out\.[^\n]*\])\n/;

interface ComparisonProps {
  /** Absent if the call never returned. */
  readonly original: OriginalResult | undefined;
  readonly seen: Exchange["result"];
  /** A generated image, which is in the call's item and not among the media. */
  readonly generated: string | undefined;
}

/** A result as the tool returned it, beside what the model was given. */
export function Comparison({ original, seen, generated }: ComparisonProps): VNode {
  const texts = seen.flatMap((part) => part._tag === "Text" ? [part.text] : []);
  const images = seen.flatMap((part) =>
    part._tag === "Image" ? mediaIdOfMarker(part.url) ?? [] : []
  );
  return (
    <div class="comparison">
      {generated === undefined
        ? <OriginalPane original={original} seen={seen} />
        : (
          <Pane title="The tool returned" textSize={0}>
            <Picture src={generated} alt="The generated image" />
          </Pane>
        )}
      <Pane title="The model saw" textSize={new Blob(texts).size}>
        {images.map((id, i) => <StoredImage key={i} id={id} alt="What the model saw" />)}
        {texts.map((text, i) => <ModelText key={i} text={text} />)}
      </Pane>
    </div>
  );
}

function OriginalPane({ original, seen }: Omit<ComparisonProps, "generated">): VNode {
  const { text, userText, media = [], unusable } = original ?? {};
  const asSeen = text?._tag === "AsSeen" ? seen[text.part] : text;
  const inline = asSeen && "text" in asSeen ? asSeen.text : "";
  const textSize = text?._tag === "Stored" ? text.size : new Blob([inline]).size;
  const notKept = unusable?.reasons ?? [];
  const unlisted = (unusable?.count ?? 0) - notKept.length;
  return (
    <Pane title="The tool returned" textSize={textSize}>
      {media.map((file, i) => <OriginalFile key={i} {...file} />)}
      {notKept.map((reason, i) => <Notice key={i} tone="warn">Not kept: {reason}.</Notice>)}
      {unlisted > 0 && <Notice tone="warn">Not kept: {plural(unlisted, "more block")}.</Notice>}
      {text?._tag === "Stored" && <StoredText id={text.id} size={text.size} />}
      {inline !== "" && <TextBlock text={inline} />}
      {userText && <p class="hint">For the user only:</p>}
      {userText?._tag === "Stored" && <StoredText id={userText.id} size={userText.size} />}
      {userText?._tag === "Inline" && <TextBlock text={userText.text} />}
      {!text && !userText && !unusable && media.length === 0 && (
        <p class="hint">{original ? "Nothing." : "Nothing: the call was cut off."}</p>
      )}
    </Pane>
  );
}

function ModelText({ text }: { readonly text: string }): VNode {
  const note = TRUNCATION_NOTE.exec(text);
  if (note === null) return <TextBlock text={text} />;
  return (
    <div class="stack tight halves">
      <TextBlock text={text.slice(0, note.index)} />
      <Notice tone="warn">{note[1]}</Notice>
      <TextBlock text={text.slice(note.index + note[0].length)} />
    </div>
  );
}

function Pane({ title, textSize, children }: RenderableProps<{ title: string; textSize: number }>) {
  return (
    <section class="stack tight" aria-label={title}>
      <header class="row">
        <h3>{title}</h3>
        {textSize > 0 && <span class="hint push">{formatSize(textSize)} of text</span>}
      </header>
      {children}
    </section>
  );
}

/** An image that Sluice would not decode could hang the tab, so it is shown only on request. */
function OriginalFile({ id, mimeType, size, decoded }: OriginalResult["media"][number]): VNode {
  const [shown, setShown] = useState(decoded);
  if (shown) return <StoredImage id={id} alt="What the tool returned" />;
  return (
    <div class="row file">
      <span>{mimeType}, {formatSize(size)}</span>
      {isRaster(mimeType) && (
        <button type="button" class="quiet" onClick={() => setShown(true)}>Try to show</button>
      )}
      <Download id={id} />
    </div>
  );
}
