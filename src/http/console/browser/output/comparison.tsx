import type { ComponentChildren, VNode } from "preact";
import type { OriginalResult } from "../../../../domain/conversation/round_report.ts";
import type { Exchange } from "../../../../domain/conversation/sealed.ts";
import { markedMedia } from "../../../../domain/media/media.ts";
import { formatSize } from "../../../../domain/text.ts";
import { Notice } from "../components.tsx";
import { StoredImage } from "../media.tsx";
import { Picture } from "../parts/picture.tsx";
import { StoredText } from "../parts/stored_text.tsx";
import { TextBlock } from "../parts/text_block.tsx";
import { OriginalFiles } from "./original_files.tsx";

/** The line that stands for the middle of a long text. */
const GAP = /\n(\[Characters \d+ to \d+ of \d+ are left out\.[^\n]*\])\n/;

interface Props {
  /** Absent if the call never returned. */
  readonly original: OriginalResult | undefined;
  readonly seen: Exchange["result"];
  /** A generated image, which is in the call's item and not among the media. */
  readonly generated: string | undefined;
}

/** A result as the tool returned it, beside what the model was given. */
export function Comparison({ original, seen, generated }: Props): VNode {
  const texts = seen.flatMap((part) => part._tag === "Text" ? [part.text] : []);
  const images = seen.flatMap((part) => part._tag === "Image" ? markedMedia(part.url) ?? [] : []);
  return (
    <div class="comparison">
      {generated === undefined
        ? <Returned original={original} seen={seen} />
        : (
          <Pane title="The tool returned" textSize={0}>
            <Picture src={generated} alt="The generated image" />
          </Pane>
        )}
      <Pane title="The model saw" textSize={new Blob(texts).size}>
        {images.map((id, i) => <StoredImage key={i} id={id} alt="What the model saw" />)}
        {texts.map((text, i) => <SeenText key={i} text={text} />)}
      </Pane>
    </div>
  );
}

function Returned({ original, seen }: Omit<Props, "generated">): VNode {
  const { text, media = [], unusable } = original ?? {};
  const asSeen = text?._tag === "AsSeen" ? seen[text.part] : text;
  const inline = asSeen && "text" in asSeen ? asSeen.text : "";
  return (
    <Pane
      title="The tool returned"
      textSize={text?._tag === "Stored" ? text.size : new Blob([inline]).size}
    >
      <OriginalFiles media={media} unusable={unusable} />
      {text?._tag === "Stored" && <StoredText id={text.id} size={text.size} />}
      {inline !== "" && <TextBlock text={inline} />}
      {!text && !unusable && media.length === 0 && (
        <p class="hint">{original ? "Nothing." : "Nothing: the call was cut off."}</p>
      )}
    </Pane>
  );
}

function SeenText({ text }: { readonly text: string }): VNode {
  const gap = GAP.exec(text);
  if (gap === null) return <TextBlock text={text} />;
  return (
    <div class="stack tight halves">
      <TextBlock text={text.slice(0, gap.index)} />
      <Notice tone="warn">{gap[1]}</Notice>
      <TextBlock text={text.slice(gap.index + gap[0].length)} />
    </div>
  );
}

interface PaneProps {
  readonly title: string;
  readonly textSize: number;
  readonly children: ComponentChildren;
}

function Pane({ title, textSize, children }: PaneProps): VNode {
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
