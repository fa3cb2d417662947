import { type Entry, type ModelContext, textOf } from "./context.ts";

/** A context split into blocks. A cut keeps or drops each block whole. */
interface ContextBlocks {
  /** The instructions that it starts with. */
  readonly head: ModelContext;
  /** Each is a message to the model, or a whole round with its results. */
  readonly blocks: ReadonlyArray<ModelContext>;
  /** The block of the user's latest message, which is never cut. */
  readonly latest: ModelContext | undefined;
}

export const splitIntoBlocks = (context: ModelContext): ContextBlocks => {
  const start = context.findIndex((entry) =>
    entry._tag !== "Message" || !isInstruction(entry.role, textOf(entry.parts))
  );
  const body = start === -1 ? [] : context.slice(start);
  const results = resultPositions(body);
  const blocks: Array<Array<Entry>> = [];
  // A block stays open until all of its calls have their results.
  let lastResultAt = -1;
  body.forEach((entry, at) => {
    const previous = body[at - 1];
    const isBoundary = previous === undefined || isToModel(previous) || isToModel(entry) ||
      (previous._tag === "Result" && entry._tag !== "Result");
    if (isBoundary && at > lastResultAt) blocks.push([]);
    blocks.at(-1)?.push(entry);
    lastResultAt = Math.max(lastResultAt, results.get(entry) ?? -1);
  });
  return {
    head: context.slice(0, context.length - body.length),
    blocks,
    latest: blocks.findLast((block) => block.some(isFromUser)),
  };
};

/** The entries that no cut removes: the instructions and the user's latest message. */
export const pinnedEntries = ({ head, latest }: ContextBlocks): ModelContext =>
  head.concat(latest ?? []);

/**
 * The blocks that the model has yet to read. That is the last one, or all from the last round on if
 * only messages to the model follow its results.
 */
export const unreadBlocks = ({ blocks }: ContextBlocks): ReadonlyArray<ModelContext> => {
  const lastRound = blocks.findLastIndex((block) => !block.every(isToModel));
  return blocks.slice(blocks[lastRound]?.at(-1)?._tag === "Result" ? lastRound : -1);
};

export const hasUnansweredCall = (block: ModelContext): boolean => {
  const results = resultPositions(block);
  return block.some((entry) => entry._tag === "Call" && !results.has(entry));
};

/** Codex sends a project's rules, and where it is working, as messages from the user. */
const CODEX_INSTRUCTIONS = /^(# AGENTS\.md instructions|<environment_context>)/;

export const isInstruction = (role: unknown, text: string): boolean =>
  role === "system" || role === "developer" || (role === "user" && CODEX_INSTRUCTIONS.test(text));

const isToModel = (entry: Entry): boolean => entry._tag === "Message" && entry.role !== "assistant";

const isFromUser = (entry: Entry): boolean =>
  entry._tag === "Message" && entry.role === "user" && entry.aside === undefined;

/** Where each call's result is. */
const resultPositions = (context: ModelContext): ReadonlyMap<Entry, number> => {
  const calls = new Map<string, Entry>();
  const positions = new Map<Entry, number>();
  context.forEach((entry, at) => {
    if (entry._tag === "Call") calls.set(entry.callId, entry);
    const call = entry._tag === "Result" && calls.get(entry.callId);
    if (call && !positions.has(call)) positions.set(call, at);
  });
  return positions;
};
