// Shows a tool's result as the model's server received it, and how later rounds changed it.
import type { VNode } from "preact";
import type { Part } from "../../../../domain/conversation/context.ts";
import {
  asStored,
  resolveParts,
  type SentView,
  sentViews,
} from "../../../../domain/conversation/sent_parts.ts";
import { CLEARED, findGap } from "../../../../domain/omission_notes.ts";
import { formatSize } from "../../../../domain/text.ts";
import type { Inspection } from "../../contract/responses.ts";
import { Collapsible, Notice, TextBlock } from "../components.tsx";
import { plural } from "../format.ts";
import { Download, StoredImage } from "../media.tsx";
import { Pane } from "./pane.tsx";

const TITLE = "The model saw";

export interface SentResultProps {
  readonly inspection: Inspection;
  readonly id: string;
  /** The result that the rounds refer to. */
  readonly stored: ReadonlyArray<Part>;
  /** The tool's name. */
  readonly name: string;
}

export function SentResult({ inspection, id, stored, name }: SentResultProps): VNode {
  const { rounds, isShortened } = inspection;
  if (isShortened) {
    return (
      <Pane title={TITLE} textSize={0}>
        <p class="hint">That is not known, because the response was too large to keep whole.</p>
      </Pane>
    );
  }

  const fileName = `${name} as sent`;
  if (!rounds.some(({ requests }) => requests)) {
    const view = resolveParts(asStored(stored), stored);
    return (
      <Pane title="Prepared for the model" textSize={sizeOf(view)}>
        <p class="hint">
          An earlier version of Sluice stored this, and did not record how much of it was sent.
        </p>
        <View view={view} name={fileName} />
      </Pane>
    );
  }

  const [first, ...later] = sentViews(rounds, id, stored);
  if (first === undefined) {
    return (
      <Pane title={TITLE} textSize={0}>
        <p class="hint">
          Nothing yet. The response ended before the model was sent this result. If a later turn
          sends it, that turn shows it under Model calls.
        </p>
      </Pane>
    );
  }
  return (
    <Pane title={TITLE} note={`from round ${first.round}`} textSize={sizeOf(first)}>
      {first.isUnanswered && <Unanswered round={first.round} />}
      <View view={first} name={fileName} />
      {later.map((view, i) => (
        <Collapsible
          key={view.round}
          class="later"
          title={`From round ${view.round}: ${describeChange(later[i - 1] ?? first, view)}`}
        >
          {() => (
            <>
              {view.isUnanswered && <Unanswered round={view.round} />}
              <View view={view} name={`${fileName} in round ${view.round}`} />
            </>
          )}
        </Collapsible>
      ))}
    </Pane>
  );
}

type Content = Pick<SentView, "isLeftOut" | "text" | "media">;

const sizeOf = ({ text }: Content): number => new Blob([text]).size;

function Unanswered({ round }: { readonly round: number }): VNode {
  return <Notice tone="warn">Round {round} sent this, but no server accepted the request.</Notice>;
}

function View({ view, name }: { readonly view: Content; readonly name: string }): VNode {
  if (view.isLeftOut) {
    return (
      <p class="hint">
        None of it. To make room, the call and its result were summarised or dropped.
      </p>
    );
  }
  return (
    <div class="stack tight sent">
      {view.media.map((part, i) => <SentFile key={i} {...part} name={name} />)}
      {view.text !== "" && <SentText text={view.text} />}
    </div>
  );
}

function SentFile({ _tag, id, name }: SentView["media"][number] & { name: string }): VNode {
  if (_tag === "Image" && id) return <StoredImage id={id} name={name} alt="What the model saw" />;
  return (
    <div class="row file">
      <span>
        {_tag === "Image" ? "An image" : "A whole file"}
        {!id && " from the input"}
      </span>
      {id && <Download id={id} name={name} />}
    </div>
  );
}

function SentText({ text }: { readonly text: string }): VNode {
  const gap = findGap(text);
  if (gap === undefined) return <TextBlock text={text} />;
  return (
    <div class="stack tight halves">
      <TextBlock text={gap.head} />
      <Notice tone="warn">{gap.note}</Notice>
      <TextBlock text={gap.tail} />
    </div>
  );
}

const describeChange = (before: Content, after: Content): string => {
  if (after.isLeftOut) return "left out with its turn";
  if (after.text.startsWith(`[${CLEARED}`)) return "cleared";
  const removed = before.media.length - after.media.length;
  const note = findGap(after.text)?.note;
  const kind = before.media.some(({ _tag }) => _tag === "File") ? "file" : "image";
  const changes = [
    ...note && note !== findGap(before.text)?.note && sizeOf(after) < sizeOf(before)
      ? [`shortened to ${formatSize(sizeOf(after))}`]
      : [],
    ...removed > 0 ? [`${plural(removed, kind)} removed`] : [],
  ];
  return changes.join(", ") || "sent in another form";
};
