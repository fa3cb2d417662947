// Finds where a prompt differs from the conversation that its client knows. Sluice leaves a note in
// every such place, so this also finds what an earlier turn cut, and what an adaptation removed.
import { findGap } from "../omission_notes.ts";
import type { Turn } from "../protocols/transcript.ts";
import { abbreviate } from "../text.ts";
import type { Part } from "./context.ts";
import type { PromptChanges } from "./round_report.ts";
import { summaryIn } from "./summary.ts";

/** The newest notes are listed, so that a report does not grow with its conversation. */
const MAX_NOTES = 10;
const MAX_NOTE_LENGTH = 200;

/** Leaves out the results of the last `ownCalls` calls, each of which is reported by itself. */
export const changesIn = (turns: ReadonlyArray<Turn>, ownCalls: number): PromptChanges => {
  const notes = new Map<string, PromptChanges["notes"][number]>();
  let [summary, unlisted, toSkip] = ["", 0, ownCalls];
  const read = (parts: ReadonlyArray<Part>, tool?: string) => {
    for (const part of parts.toReversed()) {
      const text = changeMarkedBy(part, tool !== undefined);
      if (text === undefined) continue;
      const file = part._tag === "Text" ? (part.document ?? part.page)?.name : undefined;
      const key = JSON.stringify([text, tool, file]);
      const count = notes.get(key)?.count ?? 0;
      if (count === 0 && notes.size === MAX_NOTES) unlisted++;
      else notes.set(key, { text, tool, file, count: count + 1 });
    }
  };
  for (const turn of turns.toReversed()) {
    if (turn._tag === "User") {
      read(turn.parts);
      summary ||= summaryIn(turn.parts);
      continue;
    }
    for (const { call, parts } of turn.calls.toReversed()) if (--toSkip < 0) read(parts, call.name);
  }
  return { summary, notes: [...notes.values()].reverse(), unlisted };
};

/** A note's first sentence. The rest tells the model what to do, and names an id that varies. */
const changeMarkedBy = (part: Part, isInResult: boolean): string | undefined => {
  if (part._tag !== "Text") return undefined;
  const mayBeCut = isInResult || part.document?.shown === "some";
  const note = part.marksChange ? part.text : mayBeCut ? findGap(part.text)?.note : undefined;
  return note &&
    abbreviate(note.slice(1, -1).replace(/(?<=\.) (To |read_).*/s, ""), MAX_NOTE_LENGTH);
};
