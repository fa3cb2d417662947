// How a conversation records its tools. A search's result names what it found, so whatever carries
// that result to a later turn (the store, a seal or a plain item) carries the loaded tools too.
import { type Entry, type Result, textOf } from "../../conversation/context.ts";
import { asArray, asObject, asString, parseJson } from "../../json.ts";
import { isSameTool, SEARCH_TOOLS } from "../names.ts";

/** For each round, the model's names for the tools that it found or called. Oldest first. */
export type ToolHistory = ReadonlyArray<ReadonlyArray<string>>;

/**
 * The definitions join the model's functions, so the result need only name them. `shown` is a better
 * match that needed no loading. The whole is short enough for a history's outline to keep it.
 */
export const searchResult = (loaded: ReadonlyArray<string>, shown?: string): string =>
  JSON.stringify({
    loaded,
    shown,
    note: loaded.length > 0 || shown
      ? "You can now call these tools."
      : "No tool matches. Try other words, or a name from the list.",
  });

/** The reverse of `searchResult`. */
export const namesInResult = (text: string): ReadonlyArray<string> =>
  asArray(asObject(parseJson(text)).loaded).map(asString);

/** The tools that these entries found or called. A search must come with its result. */
export const toolsUsedIn = (entries: ReadonlyArray<Entry>): ReadonlyArray<string> => {
  const searches = new Set<string>();
  const called: Array<string> = [];
  const results: Array<Result> = [];
  for (const entry of entries) {
    if (entry._tag === "Result" && searches.has(entry.callId)) results.push(entry);
    if (entry._tag !== "Call") continue;
    if (isSameTool(entry.target, SEARCH_TOOLS)) searches.add(entry.callId);
    else called.push(entry.name);
  }
  // The gateway may have added a note to a result.
  const found = results.flatMap(({ parts }) =>
    namesInResult(textOf(parts.slice(0, 1))).map((name, rank) => ({ name, rank }))
  );
  // If not all of them fit, each search keeps its best.
  return called.concat(found.sort((a, b) => a.rank - b.rank).map(({ name }) => name));
};

/** Keeps each tool's first and last use, which are all that its place and its age depend on. */
export const condense = (history: ToolHistory): ToolHistory => {
  const uses = history.flatMap((names, round) => names.map((name) => [name, round] as const));
  const [last, first] = [new Map(uses), new Map(uses.toReversed())];
  return history
    .map((names, round) =>
      names.filter((name) => first.get(name) === round || last.get(name) === round)
    )
    .filter((names) => names.length > 0);
};
