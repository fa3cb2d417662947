import type { Entry, ModelContext, Part } from "./context.ts";

const partText = (part: Part): string => part._tag === "Text" ? part.text : `[${part._tag}]`;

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

/** A conversation as plain text, which unlike messages can be cut anywhere. */
export const asPlainText = (context: ModelContext): string => context.flatMap(lineOf).join("\n\n");
