// Lets `previous_response_id` work with `store: false`. A socket remembers the latest response of
// each lane, and the responses that it continued.
import { Effect, type Scope } from "effect";
import type { HistoryItem, InputHistory } from "../../../../domain/conversation/history.ts";
import { countValues } from "../../../../domain/json_text.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import type { FindUnstored } from "../../../../pipeline/prepare/history/load.ts";
import { currentAccount, scopedReservation } from "../../../../services/admission/in_flight.ts";
import { Config } from "../../../../services/config.ts";
import { type Lane, MAX_LANES } from "./lanes.ts";

export interface UnstoredResponses {
  readonly find: FindUnstored;
  /** Remembers a response as the latest of its lane. */
  readonly add: (lane: Lane, history: InputHistory, response: ResponseObject) => void;
  /** Stops a response from being continued. Its descendants keep its items. */
  readonly evict: (id: unknown) => void;
}

interface Entry {
  readonly id: string;
  readonly parent: Entry | undefined;
  /** The items that this response added to its parent's. */
  readonly items: ReadonlyArray<HistoryItem>;
  readonly size: number;
  evicted: boolean;
}

/** About how many bytes a parsed JSON value takes beside its text. */
const VALUE_OVERHEAD = 32;

export const makeUnstoredResponses: Effect.Effect<UnstoredResponses, never, Config | Scope.Scope> =
  Effect.gen(function* () {
    const { requestSize } = (yield* Config).limits;
    const account = yield* currentAccount;
    const reservation = yield* scopedReservation;
    // The least recently used lane comes first.
    const latest = new Map<Lane, Entry>();
    let entries = new Map<unknown, Entry>();

    /** Drops lanes until the rest fit. */
    const trim = (): void => {
      entries = withAncestors(latest.values());
      const size = [...entries.values()].reduce((sum, entry) => sum + entry.size, 0);
      reservation.release();
      const maxSize = Math.min(requestSize, account.spare());
      if (size > Math.max(maxSize, 0) || latest.size > MAX_LANES) {
        latest.delete(latest.keys().next().value);
        trim();
      } else reservation.forceReserve(size);
    };

    return {
      find: (id) => {
        const entry = entries.get(id);
        // The store has nothing under this key, so a stored continuation copies the items.
        return entry?.evicted === false ? { key: id, items: itemsUpTo(entry) } : undefined;
      },
      add: (lane, { inherited, input }, { id, output }) => {
        const parent = entries.get(inherited.key);
        const items = [
          ...parent ? [] : inherited.items,
          ...input.map(({ position, ...item }) => item),
          ...output.map((item) => ({ item })),
        ];
        const text = JSON.stringify(items);
        const size = text.length + countValues(text) * VALUE_OVERHEAD;
        latest.delete(lane);
        latest.set(lane, { id, parent, items, size, evicted: false });
        trim();
      },
      evict: (id) => {
        const entry = entries.get(id);
        if (entry === undefined) return;
        entry.evicted = true;
        for (const [lane, last] of latest) if (last === entry) latest.delete(lane);
        trim();
      },
    };
  });

/** The given entries and all their ancestors, by id. */
const withAncestors = (latest: Iterable<Entry>) => {
  const byId = new Map<unknown, Entry>();
  for (const last of latest) {
    for (let entry: Entry | undefined = last; entry && !byId.has(entry.id); entry = entry.parent) {
      byId.set(entry.id, entry);
    }
  }
  return byId;
};

const itemsUpTo = (last: Entry): ReadonlyArray<HistoryItem> => {
  const lists = [];
  for (let entry: Entry | undefined = last; entry; entry = entry.parent) lists.push(entry.items);
  return lists.reverse().flat();
};
