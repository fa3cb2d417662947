// The words of the notes that stand for omitted text. The console's page looks for them too, so this
// file imports nothing.

/** The characters between `from` and `to` are left out of a text of `length`. */
export interface Gap {
  readonly from: number;
  readonly to: number;
  readonly length: number;
}

/** The line that replaces the middle of a truncated text. `howToRead` ends with the full text's id. */
export const gapNote = ({ from, to, length }: Gap, howToRead = ""): string =>
  `\n[Characters ${from} to ${to} of ${length} are left out.${howToRead}]\n`;

const GAP_NOTE =
  /\n(\[Characters (\d+) to (\d+) of (\d+) are left out\.(?: To read [^\n]{1,60} id (\w{1,80})\.)?\])\n/g;

/** A truncated text, split at its note. */
interface FoundGap extends Gap {
  readonly head: string;
  readonly note: string;
  readonly tail: string;
  readonly id: string | undefined;
}

/** Finds the first note in a text, or with `needsId` the first that names the full text. */
export const findGap = (text: string, { needsId = false } = {}): FoundGap | undefined => {
  for (const match of text.matchAll(GAP_NOTE)) {
    const [line, note = "", from, to, length, id] = match;
    if (needsId && id === undefined) continue;
    const [head, tail] = [text.slice(0, match.index), text.slice(match.index + line.length)];
    return { head, note, tail, from: Number(from), to: Number(to), length: Number(length), id };
  }
  return undefined;
};

/** How the note begins that replaces an old tool result. */
export const CLEARED = "Cleared to make room.";

const NOT_KEPT = " characters were not kept.]";

/** Ends a text of which only the start was kept for the console. */
export const notKeptNote = (length: number): string => `[${length.toLocaleString("en")}${NOT_KEPT}`;

export const endsInNotKeptNote = (text: string): boolean => text.endsWith(NOT_KEPT);
