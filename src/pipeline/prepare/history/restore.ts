import { Array, Number, pipe } from "effect";
import { isInstruction } from "../../../domain/conversation/blocks.ts";
import { type Entry, forUpstream, note } from "../../../domain/conversation/context.ts";
import type { Cut } from "../../../domain/conversation/cut.ts";
import type { InputItem } from "../../../domain/conversation/history.ts";
import {
  type Exchange,
  type RoundRecord,
  SEAL_PREFIX,
  type Sealed,
} from "../../../domain/conversation/sealed.ts";
import { roundOfId, threadOfId } from "../../../domain/ids.ts";
import { asArray, asObject, asString, type JsonObject } from "../../../domain/json.ts";

/** A conversation on its way from items to a context. */
export type HistoryPiece =
  | {
    readonly _tag: "Item";
    readonly item: JsonObject;
    readonly position?: number;
    /** For a client's call, what its upstream wants back on it. */
    readonly opaque?: JsonObject;
  }
  | {
    readonly _tag: "Exchange";
    readonly exchange: Exchange;
    /** The ids of the client's calls in the same round. */
    readonly beside: ReadonlyArray<string>;
  }
  | Cut
  /** What the gateway has to tell the model. */
  | { readonly _tag: "Entries"; readonly entries: ReadonlyArray<Entry> };

/** The id of the item that a step came from. */
export const itemIdOf = (step: HistoryPiece): unknown =>
  step._tag === "Item" ? step.item.id : step._tag === "Exchange" ? step.exchange.id : undefined;

// Puts back what the model saw of each round, from the store or from a seal, and only once.

const UNREADABLE: HistoryPiece = {
  _tag: "Entries",
  entries: [{
    _tag: "Message",
    role: "system",
    aside: "note",
    parts: [
      note("A part of the conversation, such as a tool's result, could not be restored here."),
    ],
  }],
};

export interface RestoreOptions {
  readonly open: (blob: string) => Sealed | undefined;
  /** The upstream that is about to be called, which gets back only its own opaque data. */
  readonly upstream: string;
}

/** The steps of a conversation from its last compaction on. */
export const restoreHistory = (
  all: ReadonlyArray<InputItem>,
  restoring: RestoreOptions,
): ReadonlyArray<HistoryPiece> => {
  const { preamble, entries, items } = sinceCompaction(all, restoring.open, restoring.upstream);
  return [
    ...restoreRounds(preamble, restoring),
    { _tag: "Entries", entries },
    ...restoreRounds(items, restoring),
  ];
};

const restoreRounds = (
  items: ReadonlyArray<InputItem>,
  { open, upstream }: RestoreOptions,
): ReadonlyArray<HistoryPiece> => {
  const contents = items.map(({ item }) => open(blobOf(item)));
  const seals = contents.map((sealed) => sealed?._tag === "Memo" ? sealed : undefined);
  const sealsAfter = placeSeals(items.map(({ item }) => item), seals);
  const memos = seals.filter((memo) => memo !== undefined);
  const sealedIds = new Set(memos.flatMap(({ exchanges }) => exchanges.map(({ id }) => id)));
  const signatures = new Map(
    memos.filter(({ issuer }) => issuer === upstream)
      .flatMap(({ clientCalls }) => clientCalls.map(({ callId, opaque }) => [callId, opaque])),
  );

  const restored = new Set<string>();
  const isFirst = (id: string) => !restored.has(id) && Boolean(restored.add(id));
  const stepsOf = ({ exchanges, clientCalls, issuer }: RoundRecord): ReadonlyArray<HistoryPiece> =>
    exchanges.filter(({ id }) => isFirst(id)).map(({ call, ...exchange }) => ({
      _tag: "Exchange",
      exchange: { ...exchange, call: forUpstream({ call, issuer }, upstream) },
      beside: clientCalls.map(({ callId }) => callId),
    }));

  const ownSteps = (
    { item, memo, position }: InputItem,
    index: number,
  ): ReadonlyArray<HistoryPiece> => {
    const id = asString(item.id);
    if (seals[index] || sealedIds.has(id)) return [];
    if (item.type === "compaction_trigger") return [];
    const before = memo ? stepsOf(memo) : [];
    const sealed = contents[index];
    if (sealed?._tag === "Cut") return isFirst(blobOf(item)) ? around(sealed, id, before) : before;
    if (item.type === "compaction" || (sealed === undefined && isLostSeal(item))) {
      return [...before, UNREADABLE];
    }
    const isRepeat = threadOfId(id) !== undefined && !isFirst(id);
    const opaque = signatures.get(asString(item.call_id));
    return isRepeat ? before : [...before, { _tag: "Item", item, position, opaque }];
  };
  return Array.flatMap(items, (item, index) => [
    ...sealsAfter.get(index - 1)?.flatMap(stepsOf) ?? [],
    ...ownSteps(item, index),
  ]).concat(sealsAfter.get(items.length - 1)?.flatMap(stepsOf) ?? []);
};

/** A cut opens its round, so the refused calls that the store keeps with it may be later ones. */
const around = (
  cut: HistoryPiece,
  id: string,
  refused: ReadonlyArray<HistoryPiece>,
): ReadonlyArray<HistoryPiece> => {
  const roundOf = (id: unknown) => roundOfId(asString(id))?.round ?? 0;
  const [earlier, later] = Array.span(refused, (step) => roundOf(itemIdOf(step)) < roundOf(id));
  return [...earlier, cut, ...later];
};

const blobOf = (item: JsonObject): string =>
  item.type === "reasoning" ? asString(item.encrypted_content) : "";

/** Reasoning that has its own text loses little with its seal. Another provider's is not ours. */
const isLostSeal = (item: JsonObject): boolean =>
  blobOf(item) !== "" && asArray(item.content).length + asArray(item.summary).length === 0 &&
  (blobOf(item).startsWith(SEAL_PREFIX) || roundOfId(asString(item.id)) !== undefined);

export interface Remainder {
  /** Instructions that the client has put before the compaction. */
  readonly preamble: ReadonlyArray<InputItem>;
  /** What the compaction holds. */
  readonly entries: ReadonlyArray<Entry>;
  readonly items: ReadonlyArray<InputItem>;
}

/**
 * The last `compaction` item stands for all that came before it, so it reads the same whether or
 * not the client sends that again. Only the client's instructions beat the item's own.
 */
export const sinceCompaction = (
  items: ReadonlyArray<InputItem>,
  open: (blob: string) => Sealed | undefined,
  upstream: string,
): Remainder => {
  const contents = ({ item }: InputItem) =>
    item.type === "compaction" ? open(asString(item.encrypted_content)) : undefined;
  const at = items.findLastIndex((item) => contents(item)?._tag === "Compaction");
  const compaction = items[at] && contents(items[at]);
  if (compaction?._tag !== "Compaction") return { preamble: [], entries: [], items };

  const given = preambleOf(items);
  // The user's messages, which come back with the item, may hold a part of the instructions.
  const isPartial = given.every(({ item }) => item.role === "user") &&
    compaction.head.some((entry) => entry._tag === "Message" && entry.role === "system");
  const preamble = isPartial ? [] : given;
  const entries = [...preamble.length > 0 ? [] : compaction.head, ...compaction.entries];
  return {
    preamble,
    entries: entries.map((entry) =>
      entry._tag === "Call"
        ? forUpstream({ call: entry, issuer: compaction.issuer }, upstream)
        : entry
    ),
    items: items.slice(at + 1),
  };
};

/** The first run of instructions. Codex sends it after the user's earlier messages. */
const preambleOf = (items: ReadonlyArray<InputItem>): ReadonlyArray<InputItem> =>
  pipe(
    items.filter(({ item }) => item.type !== "additional_tools"),
    Array.dropWhile((given) => given.item.role === "user" && !instructs(given)),
    Array.takeWhile(instructs),
  );

const instructs = ({ item: { role, content } }: InputItem) =>
  isInstruction(role, asString(content) || asString(asObject(asArray(content)[0]).text));

interface Placed {
  readonly index: number;
  readonly response: string;
  readonly round: number;
}

/**
 * The seals to restore after each index. A seal is sent as the last item of its round and usually
 * comes back there. If a client has moved it, the ids of its response's items say where it belongs.
 */
export const placeSeals = (
  items: ReadonlyArray<JsonObject>,
  seals: ReadonlyArray<RoundRecord | undefined>,
): ReadonlyMap<number, ReadonlyArray<RoundRecord>> => {
  const placed = (id: unknown, index: number): ReadonlyArray<Placed> => {
    const round = roundOfId(asString(id));
    return round ? [{ ...round, index }] : [];
  };
  const byResponse = <A extends Placed>(all: ReadonlyArray<A>) =>
    Array.groupBy(all, ({ response }) => response);
  const anchors = byResponse(items.flatMap(({ id }, i) => seals[i] ? [] : placed(id, i)));
  const sealed = byResponse(
    seals.flatMap((memo, index) =>
      memo ? placed(memo.exchanges[0]?.id, index).map((place) => ({ ...place, memo })) : []
    ),
  );
  // The index of the user's message that each item follows.
  const [, turnStarts] = Array.mapAccum(
    items,
    -1,
    (start, { role }, i) => role === "user" ? [i, i] : [start, start],
  );

  const after = new Map<number, Array<RoundRecord>>();
  for (const [response, ofResponse] of Object.entries(sealed)) {
    const known = anchors[response] ?? [];
    const once = Array.dedupeAdjacentWith(
      ofResponse.toSorted((a, b) => b.round - a.round),
      (a, b) => a.round === b.round,
    );
    let latest = Infinity;
    for (const { index, round, memo } of once) {
      const last = known.findLast((anchor) => anchor.round <= round)?.index;
      const next = known.find((anchor) => anchor.round > round)?.index;
      const minimum = last ?? (next === undefined ? -1 : turnStarts[next] ?? -1);
      const isInLaterTurn = last !== undefined && turnStarts[index] !== turnStarts[last];
      const maximum = Math.min(latest, isInLaterTurn ? last : (next ?? Infinity) - 1);
      latest = Number.clamp(index, { minimum, maximum });
      after.set(latest, [memo, ...after.get(latest) ?? []]);
    }
  }
  return after;
};
