// What a store must do to keep usage.
import type { Effect } from "effect";
import type { StoreError } from "../../domain/errors.ts";
import type { UsageQuery, UsageRow } from "../../domain/usage.ts";

export interface UsageTable {
  /** Adds a batch's counts to the stored ones, atomically. Adding it again does nothing. */
  readonly add: (batch: UsageBatch) => Effect.Effect<void, StoreError>;
  readonly read: (query: UsageQuery, writer?: string) => Effect.Effect<StoredUsage, StoreError>;
}

export interface UsageBatch {
  /** The id of the process that has counted it. */
  readonly writer: string;
  /** A writer numbers its batches from 1, and adds them in order. */
  readonly sequence: number;
  readonly rows: ReadonlyArray<UsageRow>;
}

export interface StoredUsage {
  /** In any order. */
  readonly rows: ReadonlyArray<UsageRow>;
  /** The writer's last batch that these rows include, or 0. */
  readonly sequence: number;
}
