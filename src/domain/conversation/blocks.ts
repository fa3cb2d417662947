import { type Entry, type ModelContext, textOf } from "./context.ts";

/** A context in the pieces that it may be cut into. */
export interface ContextBlocks {
  /** The instructions that it starts with. */
  readonly head: ModelContext;
  /** Each is a message to the model, or a whole round with its results. */
  readonly blocks: ReadonlyArray<ModelContext>;
  /** The block of the user's latest message, which is never cut. */
  readonly latest: ModelContext | undefined;
}

/** Codex sends a project's rules, and where it is working, as messages from the user. */
const CODEX_INSTRUCTIONS = /^(# AGENTS\.md instructions|<environment_context>)/;

export const isInstruction = (role: unknown, text: string): boolean =>
  role === "system" || role === "developer" || (role === "user" && CODEX_INSTRUCTIONS.test(text));

const isToModel = (entry: Entry): boolean => entry._tag === "Message" && entry.role !== "assistant";

export const splitIntoBlocks = (context: ModelContext): ContextBlocks => {
  const start = context.findIndex((entry) =>
    entry._tag !== "Message" || !isInstruction(entry.role, textOf(entry.parts))
  );
  const body = start === -1 ? [] : context.slice(start);
  const answers = resultPositions(body);
  const blocks: Array<Array<Entry>> = [];
  let awaited = -1;
  body.forEach((entry, at) => {
    const before = body[at - 1];
    const isBoundary = before === undefined || isToModel(before) || isToModel(entry) ||
      (before._tag === "Result" && entry._tag !== "Result");
    if (isBoundary && at > awaited) blocks.push([]);
    blocks.at(-1)?.push(entry);
    awaited = Math.max(awaited, answers.get(entry) ?? -1);
  });
  return {
    head: context.slice(0, context.length - body.length),
    blocks,
    latest: blocks.findLast((block) => block.some(isFromUser)),
  };
};

const isFromUser = (entry: Entry): boolean =>
  entry._tag === "Message" && entry.role === "user" && entry.aside === undefined;

/** Where each call's result is. */
const resultPositions = (context: ModelContext): ReadonlyMap<Entry, number> => {
  const calls = new Map<string, Entry>();
  const places = new Map<Entry, number>();
  context.forEach((entry, at) => {
    if (entry._tag === "Call") calls.set(entry.callId, entry);
    const call = entry._tag === "Result" && calls.get(entry.callId);
    if (call && !places.has(call)) places.set(call, at);
  });
  return places;
};

export const hasUnansweredCall = (block: ModelContext): boolean => {
  const answers = resultPositions(block);
  return block.some((entry) => entry._tag === "Call" && !answers.has(entry));
};

/** What survives any cut. */
export const pinnedEntries = (
  { head, latest = [] }: ContextBlocks,
): ModelContext => [...head, ...latest];
