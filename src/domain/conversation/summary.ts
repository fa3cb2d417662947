// The prompts that ask a model for a summary, and the message that holds one in a context.
import { Schema } from "effect";
import { quote } from "../text.ts";
import { READ_TOOL_OUTPUT } from "../tools/names.ts";
import {
  changeNote,
  type DocumentName,
  type Entry,
  type Message,
  note,
  type Part,
  textOf,
  textPart,
} from "./context.ts";

export const Summary = Schema.Struct({
  text: Schema.String,
  /** Whether some of the turns were dropped without being summarised. */
  lossy: Schema.Boolean,
  /** The files of those turns, which the model can still read. */
  files: Schema.optional(Schema.Array(Schema.Struct({ id: Schema.String, name: Schema.String }))),
});
export type Summary = typeof Summary.Type;

const HEADING = note("This summary stands for the earlier part of the conversation:");
const DROPPED = changeNote("Some earlier turns were dropped here to make room.");

export const summaryMessage = ({ text, lossy, files = [] }: Summary): Message =>
  gatewayMessage("summary", [
    ...text === "" ? [] : [HEADING, textPart(text)],
    ...lossy ? [DROPPED] : [],
    ...files.map(fileNote),
  ]);

const fileNote = ({ id, name }: DocumentName): Part => ({
  ...note(`${READ_TOOL_OUTPUT.name} has the earlier file ${quote(name)} under the id ${id}.`),
  document: { id, name, shown: "none" },
});

export const isSummary = (entry: Entry): entry is Message & { readonly aside: "summary" } =>
  entry._tag === "Message" && entry.aside === "summary";

export const summaryText = ({ parts }: Message): string => summaryIn(parts);

/** The summary among the parts of a user's turn, or an empty text. */
export const summaryIn = (parts: ReadonlyArray<Part>): string => {
  const at = parts.findIndex((part) => part._tag === "Text" && part.text === HEADING.text);
  return at === -1 ? "" : textOf(parts.slice(at + 1, at + 2));
};

const WORDS_PER_TOKEN = 0.6;

/** Asks for a summary, of up to `size` tokens, of all that comes before it. */
export const summaryPrompt = (size: number): Message =>
  gatewayMessage("note", [note(
    "The conversation above is about to be replaced by a summary, from which you will carry on. " +
      `Write that summary now, in at most ${Math.ceil(size * WORDS_PER_TOKEN)} words. Keep the ` +
      "user's goals and wishes, what has been done and found, exact names, paths and numbers, and " +
      "what is left to do. Call no tool, and write nothing else.",
  )]);

/** Asks for the summary so far to be extended with the next piece of a transcript. */
export const rollingSummaryPrompt = (soFar: string, piece: string, size: number): Message =>
  gatewayMessage("note", [
    ...soFar === "" ? [] : [note("A summary of how the conversation began:"), textPart(soFar)],
    note("A transcript:"),
    textPart(piece),
    ...summaryPrompt(size).parts,
  ]);

const gatewayMessage = (kind: Message["aside"], parts: ReadonlyArray<Part>): Message => ({
  _tag: "Message",
  role: "user",
  aside: kind,
  parts,
});

/** A conversation as plain text, which unlike messages can be cut anywhere. */
export const asPlainText = (entries: ReadonlyArray<Entry>): string =>
  entries.flatMap(lineOf).join("\n\n");

const lineOf = (entry: Entry): ReadonlyArray<string> => {
  switch (entry._tag) {
    case "Message":
      return [`${entry.role}: ${entry.parts.map(partText).join("\n")}`];
    case "Call":
      return [`assistant calls ${entry.name}: ${entry.arguments}`];
    case "Result":
      return [`tool result: ${entry.parts.map(partText).join("\n")}`];
    case "Reasoning":
    case "Opaque":
      return [];
  }
};

const partText = (part: Part): string => part._tag === "Text" ? part.text : `[${part._tag}]`;
