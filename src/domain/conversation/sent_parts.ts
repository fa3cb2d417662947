// A tool's result as a request held it, written as references to the result that is stored anyway.
// The console's page uses this too, so it imports no library.
import { mediaIdOfMarker } from "../media/media.ts";
import { type Part, textOf } from "./context.ts";
import type { RoundReport, SentPart } from "./round_report.ts";

type SentText = Extract<SentPart, { readonly _tag: "Text" | "AsStored" }>;

/** A shorter match is chance, and would take more room as a reference than as text. */
const MIN_SHARED_LENGTH = 16;

/** Refers to a part of `stored`, or to the two ends of its text, which are what a cut keeps. */
export const referToText = (text: string, stored: ReadonlyArray<Part>): SentText => {
  const part = stored.findIndex((one) => one._tag === "Text" && one.text === text);
  if (part !== -1) return { _tag: "AsStored", part };
  const whole = textOf(stored);
  const most = Math.min(text.length, whole.length);
  let [head, tail] = [0, 0];
  while (head < most && text[head] === whole[head]) head++;
  while (tail < most - head && text.at(-1 - tail) === whole.at(-1 - tail)) tail++;
  return head + tail < MIN_SHARED_LENGTH
    ? { _tag: "Text", text }
    : { _tag: "Text", head, text: text.slice(head, text.length - tail), tail };
};

/** The text that `referToText` was given. */
const resolveText = (sent: SentText, stored: ReadonlyArray<Part>): string => {
  if (sent._tag === "AsStored") return textOf(stored.slice(sent.part, sent.part + 1));
  const { head = 0, text, tail = 0 } = sent;
  const whole = textOf(stored);
  return whole.slice(0, head) + text + whole.slice(whole.length - tail);
};

/** A stored result, as it would be written if it had been sent unchanged. */
export const asStored = (stored: ReadonlyArray<Part>): ReadonlyArray<SentPart> =>
  stored.map((one, part) => {
    if (one._tag === "Text") return { _tag: "AsStored", part };
    return one._tag === "Image"
      ? { _tag: "Image", id: mediaIdOfMarker(one.url) }
      : { _tag: "File", id: one.mediaId };
  });

/** A result as the prompts held it from one round on. */
export interface SentView {
  /** From 1. */
  readonly round: number;
  /** Whether no server answered that round. */
  readonly isUnanswered: boolean;
  /** Whether the call was left out of the prompt, with the rest of its turn. */
  readonly isLeftOut: boolean;
  readonly text: string;
  readonly media: ReadonlyArray<Exclude<SentPart, SentText>>;
}

/** Each form in which a result was sent, in order. */
export const sentViews = (
  rounds: ReadonlyArray<RoundReport>,
  id: string,
  stored: ReadonlyArray<Part>,
): ReadonlyArray<SentView> =>
  rounds.flatMap(({ prompt, requests }, at) => {
    const sent = prompt?.results.find((result) => result.id === id);
    const isUnanswered = requests?.at(-1)?.error !== undefined;
    return sent ? [{ round: at + 1, isUnanswered, ...resolveParts(sent.parts, stored) }] : [];
  });

export const resolveParts = (
  parts: ReadonlyArray<SentPart>,
  stored: ReadonlyArray<Part>,
): Pick<SentView, "isLeftOut" | "text" | "media"> => ({
  isLeftOut: parts.length === 0,
  text: parts.filter(isText).map((part) => resolveText(part, stored)).join("\n"),
  media: parts.filter((part) => !isText(part)),
});

const isText = (part: SentPart): part is SentText =>
  part._tag === "Text" || part._tag === "AsStored";
