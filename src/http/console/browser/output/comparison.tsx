import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { OriginalResult } from "../../../../domain/conversation/round_report.ts";
import { formatSize } from "../../../../domain/text.ts";
import { Notice, TextBlock } from "../components.tsx";
import { plural } from "../format.ts";
import { Download, isRaster, Picture, StoredImage, StoredText } from "../media.tsx";
import { Pane } from "./pane.tsx";
import { SentResult, type SentResultProps } from "./sent_result.tsx";

interface OriginalProps extends Pick<SentResultProps, "stored" | "name"> {
  /** Absent if the call never returned. */
  readonly original: OriginalResult | undefined;
}

interface ComparisonProps extends SentResultProps, OriginalProps {
  /** A generated image, which is in the call's item and not among the media. */
  readonly generated: string | undefined;
}

/** A result as the tool returned it, beside what the model was sent. */
export function Comparison({ original, generated, ...sent }: ComparisonProps): VNode {
  return (
    <div class="comparison">
      {generated === undefined
        ? <OriginalPane original={original} stored={sent.stored} name={sent.name} />
        : (
          <Pane title="The tool returned" textSize={0}>
            <Picture src={generated} alt="The generated image" />
          </Pane>
        )}
      <SentResult {...sent} />
    </div>
  );
}

function OriginalPane({ original, stored, name: tool }: OriginalProps): VNode {
  const { text, userText, media = [], unusable } = original ?? {};
  const asSeen = text?._tag === "AsSeen" ? stored[text.part] : text;
  const inline = asSeen && "text" in asSeen ? asSeen.text : "";
  const textSize = text?._tag === "Stored" ? text.size : new Blob([inline]).size;
  const name = `${tool} result`;
  const notKept = unusable?.reasons ?? [];
  const unlisted = (unusable?.count ?? 0) - notKept.length;
  return (
    <Pane title="The tool returned" textSize={textSize}>
      {media.map((file, i) => <OriginalFile key={i} {...file} name={name} />)}
      {notKept.map((reason, i) => <Notice key={i} tone="warn">Not kept: {reason}.</Notice>)}
      {unlisted > 0 && <Notice tone="warn">Not kept: {plural(unlisted, "more block")}.</Notice>}
      {text?._tag === "Stored" && <StoredText id={text.id} name={name} size={text.size} />}
      {inline !== "" && <TextBlock text={inline} />}
      {userText && <p class="hint">For the user only:</p>}
      {userText?._tag === "Stored" && (
        <StoredText id={userText.id} name={`${name} for the user`} size={userText.size} />
      )}
      {userText?._tag === "Inline" && <TextBlock text={userText.text} />}
      {!text && !userText && !unusable && media.length === 0 && (
        <p class="hint">{original ? "Nothing." : "Nothing: the call was cut off."}</p>
      )}
    </Pane>
  );
}

/** An image that Sluice would not decode could hang the tab, so it is shown only on request. */
function OriginalFile(
  { id, mimeType, size, decoded, name }: OriginalResult["media"][number] & { name: string },
): VNode {
  const [shown, setShown] = useState(decoded);
  if (shown) return <StoredImage id={id} name={name} alt="What the tool returned" />;
  return (
    <div class="row file">
      <span>{mimeType}, {formatSize(size)}</span>
      {isRaster(mimeType) && (
        <button type="button" class="quiet" onClick={() => setShown(true)}>Try to show</button>
      )}
      <Download id={id} name={name} />
    </div>
  );
}
