import { Either } from "effect";
import {
  type Entry,
  type ModelContext,
  type Result,
  textPart,
} from "../../../domain/conversation/context.ts";
import { applyCut } from "../../../domain/conversation/cut.ts";
import { outputWithoutCall } from "../../../domain/conversation/plain_items.ts";
import { RequestError } from "../../../domain/errors.ts";
import { roundOfId } from "../../../domain/ids.ts";
import { asString } from "../../../domain/json.ts";
import { quote } from "../../../domain/text.ts";
import { newestLinks, type ResourceLinks } from "../../../domain/tools/resource_links.ts";
import { type ToolHistory, toolsUsedIn } from "../../../domain/tools/search/history.ts";
import { asOpaque, readItem, type ReadOptions } from "./read_item.ts";
import { type HistoryPiece, itemIdOf, type Pieces } from "./restore.ts";

type Entries = Either.Either<ReadonlyArray<Entry>, RequestError>;

export interface WrittenContext {
  readonly context: ModelContext;
  readonly toolHistory: ToolHistory;
  readonly links: ResourceLinks;
}

/** Turns the pieces of a conversation into the model's context, one at a time and in order. */
interface ContextWriter {
  /** The entries that a piece stands for. */
  readonly read: (piece: HistoryPiece, index: number) => Entries;
  /** Gives the entries that the piece has added. `entries` take the place of its own. */
  readonly add: (piece: HistoryPiece, index: number, entries?: ReadonlyArray<Entry>) => Entries;
  /** The entries so far, in no particular order. */
  readonly entries: () => ReadonlyArray<Entry>;
  readonly finish: () => WrittenContext;
}

export const makeContextWriter = (
  instructions: string | null | undefined,
  pieces: Pieces,
  options: ReadOptions,
): ContextWriter => {
  let context: Array<Entry> = instructions
    ? [{ _tag: "Message", role: "system", parts: [textPart(instructions)] }]
    : [];
  const called = new Set<string>();
  // An output may name a `local_shell_call` by its item's id, and Codex gives one no other.
  const callIds = new Map<string, string>();
  const passedOn = new Set<unknown>();
  // A gateway call comes with its result, which must wait until the round's other output is in.
  const held: Array<Entry> = [];
  let current: RoundKey | undefined;
  const endRound = () => {
    for (const result of held.splice(0)) context.push(result);
  };

  // A cut leaves this alone, so that loaded tools outlast the turns that loaded them.
  const toolHistory: Array<ReadonlyArray<string>> = [];
  const calls: Array<Entry> = [];
  let roundOfCalls: string | undefined;
  const endCalls = () => calls.length > 0 && toolHistory.push(toolsUsedIn(calls.splice(0)));
  const noteCalls = (entries: ReadonlyArray<Entry>, round?: string) => {
    if (!entries.some(({ _tag }) => _tag === "Call")) return;
    if (round === undefined || round !== roundOfCalls) endCalls();
    roundOfCalls = round;
    for (const entry of entries) calls.push(entry);
  };

  const lastUserMessage = pieces.findLastIndex((piece) =>
    piece._tag === "Item" && piece.item.role === "user"
  );

  const read: ContextWriter["read"] = (piece, index) => entriesOf(piece, index, options);

  const add: ContextWriter["add"] = (piece, index, given) => {
    if (piece._tag === "Cut") {
      endRound();
      context = [...applyCut(context, piece, options.saveFullText)];
      return Either.right([]);
    }
    const entries = given ? Either.right(given) : read(piece, index);
    if (Either.isLeft(entries)) return entries;
    if (piece._tag === "Entries") {
      if (piece.toolHistory) toolHistory.push(...piece.toolHistory);
      else noteCalls(entries.right);
      // These are already in their order.
      endRound();
      for (const entry of entries.right) {
        if (entry._tag === "Call") called.add(entry.callId);
        context.push(entry);
      }
      return entries;
    }
    const next = roundKeyOf(piece, current);
    if (next === undefined || next.round !== current?.round) endRound();
    current = next;
    noteCalls(entries.right, next?.round);

    const [contextLength, heldLength] = [context.length, held.length];
    const item = piece._tag === "Item" ? piece.item : undefined;
    for (const entry of entries.right) {
      if (entry._tag === "Call") called.add(entry.callId);
      if (entry._tag === "Opaque") passedOn.add(entry.item.call_id);
      if (entry._tag === "Call" && item?.type === "local_shell_call") {
        callIds.set(asString(item.id), entry.callId);
      }
      if (entry._tag !== "Result") {
        context.push(entry);
        continue;
      }
      const callId = called.has(entry.callId) ? entry.callId : callIds.get(entry.callId);
      if (callId !== undefined) held.push({ ...entry, callId });
      // Codex answers a `local_shell_call` with a function's output, which must go where it went.
      else if (item && passedOn.has(entry.callId)) context.push(asOpaque(item));
      else if (piece._tag === "Item") {
        const unpaired = readUnpaired(piece, entry, index > lastUserMessage);
        if (Either.isLeft(unpaired)) return unpaired;
        context.push(...unpaired.right);
      }
    }
    return Either.right(context.slice(contextLength).concat(held.slice(heldLength)));
  };

  return {
    read,
    add,
    entries: () => context.concat(held),
    finish: () => {
      endRound();
      endCalls();
      return { context, toolHistory, links: newestLinks(pieces.flatMap(linksOf)) };
    },
  };
};

/** A cut leaves these alone too. An item's own text gives none, since a client can write that. */
const linksOf = (piece: HistoryPiece): ResourceLinks =>
  (piece._tag === "Exchange" ? piece.exchange.links : piece._tag === "Entries" && piece.links) ||
  [];

/**
 * An output whose call is missing. For a function in the newest turn, that is a mistake which the
 * client can correct. Any other such output would be refused on every later turn.
 */
const readUnpaired = (
  { item, position }: HistoryPiece & { readonly _tag: "Item" },
  { callId, parts }: Result,
  isInNewestTurn: boolean,
): Entries => {
  const isOfFunction = ["function_call_output", "custom_tool_call_output", "tool_search_output"]
    .includes(asString(item.type));
  // The call of an inherited output was deleted on purpose.
  if (isOfFunction && position === undefined) return Either.right([]);
  return isOfFunction && isInNewestTurn
    ? Either.left(noSuchCall(callId, position ?? 0))
    : Either.right([outputWithoutCall(item, parts)]);
};

/** The round that pieces belong to, and the client's calls in it if those are known. */
interface RoundKey {
  readonly round: string;
  readonly clientCallIds?: ReadonlyArray<string>;
}

const roundKeyOf = (piece: HistoryPiece, current: RoundKey | undefined): RoundKey | undefined => {
  const type = piece._tag === "Item" ? asString(piece.item.type) : "";
  if (type.endsWith("_output")) return undefined;
  const id = roundOfId(asString(itemIdOf(piece)));
  if (id) {
    const round = `${id.response}.${id.round}`;
    if (piece._tag === "Exchange") return { round, clientCallIds: piece.clientCallIds };
    return round === current?.round ? current : { round };
  }
  // Some clients drop a call's item id, which is what names its round.
  const isInRound = piece._tag === "Item" && type.endsWith("_call") && piece.item.call_id != null &&
    (current?.clientCallIds?.includes(asString(piece.item.call_id)) ?? true);
  return isInRound ? current : undefined;
};

const entriesOf = (
  piece: HistoryPiece,
  index: number,
  options: ReadOptions,
): Entries => {
  switch (piece._tag) {
    case "Cut":
      return Either.right([]);
    case "Entries":
      return Either.right(piece.entries);
    case "Exchange": {
      const { call, result: parts } = piece.exchange;
      return Either.right([call, { _tag: "Result", callId: call.callId, parts }]);
    }
    case "Item": {
      const { item, position, signed } = piece;
      return Either.mapBoth(readItem(item, position ?? index, options), {
        onLeft: (error) => position === undefined ? inStoredItem(asString(item.id), error) : error,
        onRight: (entries) =>
          entries.map((entry) => entry._tag === "Call" && signed ? { ...entry, ...signed } : entry),
      });
    }
  }
};

const inStoredItem = (id: string, { code, message }: RequestError) =>
  new RequestError({ code, message: `The earlier item ${quote(id)} cannot be used. ${message}` });

const noSuchCall = (callId: string, position: number) =>
  new RequestError({
    code: "invalid_value",
    param: `input[${position}].call_id`,
    message: `No tool call found for function call output with call_id ${quote(callId)}.`,
  });
