// Puts back what the model saw of each round, from the store or from a seal, and only once.
import { Array } from "effect";
import { note } from "../../domain/context.ts";
import type { Memo } from "../../domain/history/memo.ts";
import { SEAL_PREFIX, type Sealed } from "../../domain/history/sealed.ts";
import { roundOfId, threadOfId } from "../../domain/ids.ts";
import { asArray, asString, type JsonObject } from "../../domain/json.ts";
import type { InputItem } from "./gather.ts";
import { placeSeals } from "./place_seals.ts";
import type { Step } from "./steps.ts";

const UNREADABLE: Step = {
  _tag: "Entries",
  entries: [{
    _tag: "Message",
    role: "system",
    aside: true,
    parts: [
      note("A part of the conversation, such as a tool's result, could not be restored here."),
    ],
  }],
};

export interface Restoring {
  readonly open: (blob: string) => Sealed | undefined;
  /** The upstream that is about to be called, which gets back only its own opaque data. */
  readonly upstream: string;
}

export const restoreRounds = (
  items: ReadonlyArray<InputItem>,
  { open, upstream }: Restoring,
): ReadonlyArray<Step> => {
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
  const stepsOf = ({ exchanges, clientCalls, issuer }: Memo): ReadonlyArray<Step> =>
    exchanges.filter(({ id }) => isFirst(id)).map(({ call: { opaque, ...call }, ...exchange }) => ({
      _tag: "Exchange",
      exchange: { ...exchange, call: issuer === upstream ? { ...call, opaque } : call },
      beside: clientCalls.map(({ callId }) => callId),
    }));

  const ownSteps = ({ item, memo, position }: InputItem, index: number): ReadonlyArray<Step> => {
    const id = asString(item.id);
    if (seals[index] || sealedIds.has(id)) return [];
    if (contents[index] === undefined && isLostSeal(item)) return [UNREADABLE];
    const before = memo ? stepsOf(memo) : [];
    const isRepeat = threadOfId(id) !== undefined && !isFirst(id);
    const opaque = signatures.get(asString(item.call_id));
    return isRepeat ? before : [...before, { _tag: "Item", item, position, opaque }];
  };
  return Array.flatMap(items, (item, index) => [
    ...sealsAfter.get(index - 1)?.flatMap(stepsOf) ?? [],
    ...ownSteps(item, index),
  ]).concat(sealsAfter.get(items.length - 1)?.flatMap(stepsOf) ?? []);
};

const blobOf = (item: JsonObject): string =>
  item.type === "reasoning" ? asString(item.encrypted_content) : "";

/** Reasoning that has its own text loses little with its seal. Another provider's is not ours. */
const isLostSeal = (item: JsonObject): boolean =>
  blobOf(item) !== "" && asArray(item.content).length + asArray(item.summary).length === 0 &&
  (blobOf(item).startsWith(SEAL_PREFIX) || roundOfId(asString(item.id)) !== undefined);
