// Restores what the model saw of each earlier round, from the store or from a sealed item. A round
// that is found in both is restored once.
import { Array, Number, pipe } from "effect";
import { isInstruction } from "../../../domain/conversation/blocks.ts";
import {
  type Call,
  changeNote,
  type Entry,
  withIssuer,
} from "../../../domain/conversation/context.ts";
import type { Cut } from "../../../domain/conversation/cut.ts";
import type { InputItem, StoredContent } from "../../../domain/conversation/history.ts";
import {
  type Exchange,
  isReasoningWithoutText,
  type RoundRecord,
  SEAL_PREFIX,
  type Sealed,
} from "../../../domain/conversation/sealed.ts";
import { roundOfId, threadOfId } from "../../../domain/ids.ts";
import { asArray, asObject, asString, type JsonObject } from "../../../domain/json.ts";
import type { ResourceLinks } from "../../../domain/tools/resource_links.ts";
import type { ToolHistory } from "../../../domain/tools/search/history.ts";

/** A part of a conversation, between its input items and the context that is made of them. */
export type HistoryPiece =
  | {
    readonly _tag: "Item";
    readonly item: JsonObject;
    readonly position?: number;
    /** For a client's call, the data that its upstream needs back with it. */
    readonly signed?: Pick<Call, "opaque" | "issuer">;
    /** Set if the item is only an outline. */
    readonly partial?: StoredContent;
  }
  | {
    readonly _tag: "Exchange";
    readonly exchange: Exchange;
    /** The ids of the client's calls in the same round. */
    readonly clientCallIds: ReadonlyArray<string>;
    /** Set if the exchange is only an outline. */
    readonly partial?: StoredContent;
  }
  | Cut
  /** Entries that are ready for the context, such as notes from the gateway. */
  | {
    readonly _tag: "Entries";
    readonly entries: ReadonlyArray<Entry>;
    /** For those of a compaction, the tools that were used in all that it replaces. */
    readonly toolHistory?: ToolHistory;
    /** The same for the resources that were linked to. */
    readonly links?: ResourceLinks;
  };

export type Pieces = ReadonlyArray<HistoryPiece>;
type Items = ReadonlyArray<InputItem>;

export type OpenSeal = (blob: string) => Sealed | undefined;

/**
 * The pieces of a conversation. The last `compaction` item replaces all that came before it,
 * whether or not the client sends that again. Only the client's instructions take precedence over
 * the item's own.
 */
export const restoreHistory = (items: Items, open: OpenSeal): Pieces => {
  const contents = ({ item }: InputItem) =>
    isCompaction(item) ? open(asString(item.encrypted_content)) : undefined;
  const at = items.findLastIndex((item) => contents(item)?._tag === "Compaction");
  const compaction = items[at] && contents(items[at]);
  if (compaction?._tag !== "Compaction") {
    // The empty piece counts, since an inherited call that has no id is named by its index.
    return [{ _tag: "Entries", entries: [] }, ...restoreRounds(items, open)];
  }

  const { head, issuer, toolHistory, links } = compaction;
  const given = preambleOf(items);
  // The user's messages, which come back with the item, may hold a part of the instructions.
  const isPartial = given.every(({ item }) => item.role === "user") &&
    head.some((entry) => entry._tag === "Message" && entry.role === "system");
  const preamble = isPartial ? [] : given;
  const entries = [...preamble.length > 0 ? [] : head, ...compaction.entries].map((entry) =>
    entry._tag === "Call" ? withIssuer({ call: entry, issuer }) : entry
  );
  return [
    ...restoreRounds(preamble, open),
    { _tag: "Entries", entries, toolHistory, links },
    ...restoreRounds(items.slice(at + 1), open),
  ];
};

export const isCompaction = ({ type }: JsonObject): boolean =>
  type === "compaction" || type === "context_compaction";

/** The id of the item that a piece came from. */
export const itemIdOf = (piece: HistoryPiece): unknown =>
  piece._tag === "Item" ? piece.item.id : piece._tag === "Exchange" ? piece.exchange.id : undefined;

const UNREADABLE: HistoryPiece = {
  _tag: "Entries",
  entries: [{
    _tag: "Message",
    role: "system",
    aside: "note",
    parts: [
      changeNote(
        "A part of the conversation, such as a tool's result, could not be restored here.",
      ),
    ],
  }],
};

const restoreRounds = (items: Items, open: OpenSeal): Pieces => {
  const contents = items.map(({ item }) => open(encryptedContentOf(item)));
  const seals = contents.map((sealed) => sealed?._tag === "Memo" ? sealed : undefined);
  const sealsAfter = placeSeals(items.map(({ item }) => item), seals);
  const records = seals.filter((record) => record !== undefined);
  const sealedIds = new Set(records.flatMap(({ exchanges }) => exchanges.map(({ id }) => id)));
  const signedByCallId = new Map(
    records.flatMap(({ clientCalls, issuer }) =>
      clientCalls.map(({ callId, opaque }) => [callId, opaque && { opaque, issuer }] as const)
    ),
  );

  const restored = new Set<string>();
  const isFirst = (id: string) => !restored.has(id) && Boolean(restored.add(id));
  const piecesOf = (
    { exchanges, clientCalls, issuer }: RoundRecord,
    partial?: StoredContent,
  ): Pieces =>
    exchanges.filter(({ id }) => isFirst(id)).map(({ call, ...exchange }) => ({
      _tag: "Exchange",
      exchange: { ...exchange, call: withIssuer({ call, issuer }) },
      clientCallIds: clientCalls.map(({ callId }) => callId),
      partial,
    }));

  const piecesOfItem = (given: InputItem, index: number): Pieces => {
    const { item, memo: record, position, partial } = given;
    const id = asString(item.id);
    if (seals[index] || sealedIds.has(id)) return [];
    if (item.type === "compaction_trigger") return [];
    // With no content, this only marks where Codex wrote a summary of its own.
    if (item.type === "context_compaction" && !item.encrypted_content) return [];
    const before = record ? piecesOf(record, partial) : [];
    const sealed = contents[index];
    if (sealed?._tag === "Cut") {
      return isFirst(encryptedContentOf(item)) ? insertCut(sealed, id, before) : before;
    }
    if (isCompaction(item) || (sealed === undefined && isLostSeal(item))) {
      return [...before, UNREADABLE];
    }
    const isRepeat = threadOfId(id) !== undefined && !isFirst(id);
    const signed = signedByCallId.get(asString(item.call_id));
    return isRepeat ? before : [...before, { _tag: "Item", item, position, signed, partial }];
  };
  const pieces: Array<HistoryPiece> = [];
  const addSealsAfter = (index: number) => {
    for (const record of sealsAfter.get(index) ?? []) pieces.push(...piecesOf(record));
  };
  addSealsAfter(-1);
  items.forEach((item, index) => {
    pieces.push(...piecesOfItem(item, index));
    addSealsAfter(index);
  });
  return pieces;
};

/** A cut starts its round, so only the refused calls of earlier rounds go before it. */
const insertCut = (cut: Cut, id: string, refused: Pieces): Pieces => {
  const roundOf = (id: unknown) => roundOfId(asString(id))?.round ?? 0;
  const [earlier, later] = Array.span(refused, (piece) => roundOf(itemIdOf(piece)) < roundOf(id));
  return [...earlier, cut, ...later];
};

const encryptedContentOf = (item: JsonObject): string =>
  item.type === "reasoning" ? asString(item.encrypted_content) : "";

/**
 * Whether an item that could not be opened was one of our seals. Reasoning that has its own text is
 * not counted, since little of it is lost.
 */
const isLostSeal = (item: JsonObject): boolean =>
  encryptedContentOf(item) !== "" && isReasoningWithoutText(item) &&
  (encryptedContentOf(item).startsWith(SEAL_PREFIX) || roundOfId(asString(item.id)) !== undefined);

/** The first run of instructions. Codex sends it after the user's earlier messages. */
const preambleOf = (items: Items): Items =>
  pipe(
    items.filter(({ item }) => item.type !== "additional_tools"),
    Array.dropWhile((given) => given.item.role === "user" && !isInstructionItem(given)),
    Array.takeWhile(isInstructionItem),
  );

const isInstructionItem = ({ item: { role, content } }: InputItem) =>
  isInstruction(role, asString(content) || asString(asObject(asArray(content)[0]).text));

interface RoundPosition {
  readonly index: number;
  readonly response: string;
  readonly round: number;
}

/**
 * The seals to restore after each index. A seal is sent as the last item of its round and usually
 * comes back there. If a client has moved it, the ids of its response's items say where it belongs.
 */
const placeSeals = (
  items: ReadonlyArray<JsonObject>,
  seals: ReadonlyArray<RoundRecord | undefined>,
): ReadonlyMap<number, ReadonlyArray<RoundRecord>> => {
  if (!seals.some(Boolean)) return new Map();
  const positionOf = (id: unknown, index: number): ReadonlyArray<RoundPosition> => {
    const round = roundOfId(asString(id));
    return round ? [{ ...round, index }] : [];
  };
  const byResponse = <A extends RoundPosition>(all: ReadonlyArray<A>) =>
    Array.groupBy(all, ({ response }) => response);
  const anchors = byResponse(items.flatMap(({ id }, i) => seals[i] ? [] : positionOf(id, i)));
  const sealed = byResponse(
    seals.flatMap((record, index) =>
      record
        ? positionOf(record.exchanges[0]?.id, index).map((position) => ({ ...position, record }))
        : []
    ),
  );
  // The index of the user's message that each item follows.
  const [, turnStarts] = Array.mapAccum(
    items,
    -1,
    (start, { role }, i) => role === "user" ? [i, i] : [start, start],
  );

  const after = new Map<number, Array<RoundRecord>>();
  for (const [response, sealsOfResponse] of Object.entries(sealed)) {
    const known = anchors[response] ?? [];
    const distinct = Array.dedupeAdjacentWith(
      sealsOfResponse.toSorted((a, b) => b.round - a.round),
      (a, b) => a.round === b.round,
    );
    let latest = Infinity;
    for (const { index, round, record } of distinct) {
      const last = known.findLast((anchor) => anchor.round <= round)?.index;
      const next = known.find((anchor) => anchor.round > round)?.index;
      const minimum = last ?? (next === undefined ? -1 : turnStarts[next] ?? -1);
      const isInLaterTurn = last !== undefined && turnStarts[index] !== turnStarts[last];
      const maximum = Math.min(latest, isInLaterTurn ? last : (next ?? Infinity) - 1);
      latest = Number.clamp(index, { minimum, maximum });
      after.set(latest, [record, ...after.get(latest) ?? []]);
    }
  }
  return after;
};
