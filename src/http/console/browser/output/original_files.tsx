import type { VNode } from "preact";
import { useState } from "preact/hooks";
import type { OriginalResult } from "../../../../domain/conversation/round_report.ts";
import { formatSize } from "../../../../domain/text.ts";
import { Notice } from "../components.tsx";
import { plural } from "../format.ts";
import { isRaster, StoredImage } from "../media.tsx";
import { Download } from "../parts/download.tsx";

/** The images and files of a tool's result, and the blocks that held none. */
export function OriginalFiles(
  { media, unusable }: Pick<OriginalResult, "media" | "unusable">,
): VNode {
  const untold = unusable ? unusable.count - unusable.reasons.length : 0;
  return (
    <>
      {media.map((file, i) => <OriginalFile key={i} {...file} />)}
      {unusable?.reasons.map((reason, i) => <Notice key={i} tone="warn">Not kept: {reason}.
      </Notice>)}
      {untold > 0 && <Notice tone="warn">Not kept: {plural(untold, "more block")}.</Notice>}
    </>
  );
}

/** An image that Sluice would not decode could hang the tab, so it waits to be asked for. */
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
