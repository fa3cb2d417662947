// The unstored responses that a socket can continue: each lane's latest, and all that led to it.
import { Effect, type Scope } from "effect";
import type { HistoryItem } from "../../../../domain/conversation/history.ts";
import { countValues } from "../../../../domain/json.ts";
import type { ResponseObject } from "../../../../domain/responses/response.ts";
import type { FindUnstored } from "../../../../pipeline/prepare/history/load.ts";
import { InFlight, scopedReservation } from "../../../../services/admission/in_flight.ts";
import { Config } from "../../../../services/config.ts";
import type { InputHistory } from "../../domain/conversation/history.ts";
import { MAX_LANES } from "./lanes.ts";
import type { Lane } from "./messages.ts";

/** About what a parsed JSON value takes beside its text. */
const VALUE_OVERHEAD = 32;

interface Turn {
  readonly id: string;
  readonly parent: Turn | undefined;
  readonly items: ReadonlyArray<HistoryItem>;
  readonly size: number;
  evicted: boolean;
}

export interface Chains {
  readonly history: FindUnstored;
  readonly keep: (lane: Lane, inputHistory: InputHistory, response: ResponseObject) => void;
  readonly evict: (id: unknown) => void;
}

export const makeChains: Effect.Effect<Chains, never, Config | Scope.Scope> = Effect.gen(
  function* () {
    const { requestSize } = (yield* Config).limits;
    const inFlight = yield* InFlight;
    const claim = yield* scopedReservation;
    // The lane that was used longest ago comes first.
    const latest = new Map<Lane, Turn>();
    let turns = new Map<unknown, Turn>();

    /** Drops lanes until the rest fit. Idle sockets must leave half of the room to requests. */
    const fit = (): void => {
      turns = byId(latest.values());
      const size = [...turns.values()].reduce((sum, turn) => sum + turn.size, 0);
      claim.release();
      const room = Math.min(requestSize, inFlight.limit / 2 - inFlight.used());
      if (size > Math.max(room, 0) || latest.size > MAX_LANES) {
        latest.delete(latest.keys().next().value);
        fit();
      } else claim.forceReserve(size);
    };

    const history = (id: string) => {
      const turn = turns.get(id);
      // No stored chain has this key, so a stored response that continues it copies the items.
      return turn?.evicted === false ? { key: id, items: itemsUpTo(turn) } : undefined;
    };

    return {
      history,
      keep: (lane, { inherited, input }, { id, output }) => {
        const parent = turns.get(inherited.key);
        const items = [
          ...parent ? [] : inherited.items,
          ...input.map(({ position, ...item }) => item),
          ...output.map((item) => ({ item })),
        ];
        const text = JSON.stringify(items);
        const size = text.length + countValues(text) * VALUE_OVERHEAD;
        latest.delete(lane);
        latest.set(lane, { id, parent, items, size, evicted: false });
        fit();
      },
      evict: (id) => {
        const turn = turns.get(id);
        if (turn === undefined) return;
        turn.evicted = true;
        for (const [lane, last] of latest) if (last === turn) latest.delete(lane);
        fit();
      },
    };
  },
);

const byId = (latest: Iterable<Turn>) => {
  const turns = new Map<unknown, Turn>();
  for (const last of latest) {
    for (let turn: Turn | undefined = last; turn && !turns.has(turn.id); turn = turn.parent) {
      turns.set(turn.id, turn);
    }
  }
  return turns;
};

const itemsUpTo = (last: Turn): ReadonlyArray<HistoryItem> => {
  const lists = [];
  for (let turn: Turn | undefined = last; turn; turn = turn.parent) lists.push(turn.items);
  return lists.reverse().flat();
};
