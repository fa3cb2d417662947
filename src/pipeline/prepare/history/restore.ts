// Puts back what the model saw of each round, from the store or from a seal, and only once.
import { Array } from "effect";
import { note } from "../../../domain/conversation/context.ts";
import type { RoundRecord } from "../../../domain/conversation/memo.ts";
import { SEAL_PREFIX, type Sealed } from "../../../domain/conversation/sealed.ts";
import { roundOfId, threadOfId } from "../../../domain/ids.ts";
import { asArray, asString, type JsonObject } from "../../../domain/json.ts";
import { forUpstream } from "./asked_call.ts";
import type { InputItem } from "./load.ts";
import { placeSeals } from "./place_seals.ts";
import { sinceCompaction } from "./since_compaction.ts";
import { type HistoryPiece, itemIdOf } from "./steps.ts";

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
