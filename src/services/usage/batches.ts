// Gathers usage in memory, and adds it to the store in batches.
import { randomUUID } from "node:crypto";
import { Effect, type Scope } from "effect";
import { StoreError } from "../../domain/errors.ts";
import {
  type UsageCounts,
  type UsageKey,
  type UsageQuery,
  type UsageRow,
  UsageSums,
} from "../../domain/usage.ts";
import { runDetached } from "../fibers.ts";
import { makePoller } from "../poller.ts";
import type { UsageTable } from "../store/usage_contract.ts";

const WRITE_EVERY = "3 seconds";

/** How long a process that is stopping waits for its last counts to be stored. */
const STOP_TIMEOUT = "5 seconds";

export interface UsageBatches {
  readonly add: (key: UsageKey, counts: Partial<UsageCounts>) => void;
  /** What is stored, with all that had been added here when the read began. */
  readonly read: (query: UsageQuery) => Effect.Effect<ReadonlyArray<UsageRow>, StoreError>;
}

interface Batch {
  readonly sequence: number;
  readonly sums: UsageSums;
}

/** With no table, the counts stay in memory. */
export const inMemory = (): UsageBatches => {
  const sums = new UsageSums();
  return {
    add: (key, counts) => void sums.add(key, counts),
    read: (query) => Effect.sync(() => sums.rows(query)),
  };
};

/** Writes every few seconds if there is anything new, and once more when the scope closes. */
export const makeBatches = Effect.fnUntraced(function* (
  table: UsageTable,
): Effect.fn.Return<UsageBatches, never, Scope.Scope> {
  const writer = randomUUID();
  let open: Batch = { sequence: 1, sums: new UsageSums() };
  /** The store may have it even though its write failed, so it is sent again unchanged. */
  let unconfirmed: Batch | undefined;

  const send = Effect.suspend(() => {
    if (unconfirmed === undefined) return Effect.void;
    const { sequence, sums } = unconfirmed;
    const written = table.add({ writer, sequence, rows: sums.rows() });
    return Effect.map(written, () => void (unconfirmed = undefined));
  });
  const closeBatch = Effect.sync(() => {
    if (open.sums.isEmpty) return;
    unconfirmed = open;
    open = { sequence: open.sequence + 1, sums: new UsageSums() };
  });
  const flush = Effect.all([send, closeBatch, send], { discard: true });

  yield* Effect.addFinalizer(() =>
    flush.pipe(
      Effect.timeoutFail({
        duration: STOP_TIMEOUT,
        onTimeout: () => new StoreError({ reason: `it did not answer in ${STOP_TIMEOUT}` }),
      }),
      Effect.catchAll(({ message }) => Effect.logError(`The latest usage is lost. ${message}`)),
      Effect.interruptible,
      runDetached,
    )
  );
  let isFailing = false;
  const poll = flush.pipe(
    Effect.tapError(({ message }) =>
      isFailing
        ? Effect.void
        : Effect.logWarning(`Usage is kept in memory until it can be stored. ${message}`)
    ),
    Effect.isFailure,
    Effect.map((hasFailed) => isFailing = hasFailed),
  );
  const isNeeded = () => unconfirmed !== undefined || !open.sums.isEmpty;
  const startWriting = yield* makePoller({ every: WRITE_EVERY, isNeeded, poll });

  return {
    add: (key, counts) => {
      open.sums.add(key, counts);
      startWriting();
    },
    read: Effect.fnUntraced(function* (query) {
      const own = (unconfirmed ? [unconfirmed, open] : [open])
        .map(({ sequence, sums }) => ({ sequence, rows: sums.rows(query) }));
      const stored = yield* table.read(query, writer);
      const all = new UsageSums(stored.rows);
      for (const { sequence, rows } of own) {
        if (sequence > stored.sequence) rows.forEach((row) => all.add(row, row));
      }
      return all.rows();
    }),
  };
});
