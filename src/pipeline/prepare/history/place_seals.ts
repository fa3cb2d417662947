import { Array, Number } from "effect";
import type { RoundRecord } from "../../../domain/conversation/memo.ts";
import { roundOfId } from "../../../domain/ids.ts";
import { asString, type JsonObject } from "../../../domain/json.ts";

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
