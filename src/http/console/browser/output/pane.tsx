import type { RenderableProps, VNode } from "preact";
import { formatSize } from "../../../../domain/text.ts";

interface PaneProps {
  readonly title: string;
  readonly note?: string;
  readonly textSize: number;
}

/** One view of a tool's result. */
export function Pane({ title, note, textSize, children }: RenderableProps<PaneProps>): VNode {
  return (
    <section class="stack tight" aria-label={title}>
      <header class="row">
        <h3>{title}</h3>
        {note && <span class="hint">{note}</span>}
        {textSize > 0 && <span class="hint push">{formatSize(textSize)} of text</span>}
      </header>
      {children}
    </section>
  );
}
