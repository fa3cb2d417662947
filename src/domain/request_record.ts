// What the store keeps of a request, so that a client can send it again and run no tool twice.
// Each time that the request is sent is an attempt, and one attempt at a time holds the record.
import type { ResponseEvent } from "./responses/events.ts";

/** How far a request has come. `RanTool` counts only the tools that are not marked read-only. */
export type RequestProgress = "Started" | "RanTool" | "Ended";

/** Names a record, and the attempt that holds it or last held it. */
export interface RecordHolder {
  readonly id: string;
  readonly attempt: string;
}

export interface NewRequestRecord extends RecordHolder {
  /** A digest of what a repeat is recognised by. */
  readonly lookup: string;
  readonly bodyDigest: string;
  /** For how many milliseconds the record outlasts its last attempt. */
  readonly keepFor: number;
  /** Whether later repeats are this request's, and not those of any like it that have stopped. */
  readonly supersedes: boolean;
}

export interface RequestRecord extends RecordHolder {
  readonly bodyDigest: string;
  readonly progress: RequestProgress;
  /** When the attempt's lease expires. Absent if it has expired, or if the attempt is over. */
  readonly aliveUntil?: number;
}

export interface RecordChange {
  readonly progress: RequestProgress;
  /** JSON values by name. Each replaces an earlier one of its name. */
  readonly entries: ReadonlyMap<string, unknown>;
  /** The attempt's next events. */
  readonly events: ReadonlyArray<ResponseEvent>;
  /** A stored response with which the record is from now on to be deleted. */
  readonly storedResponse?: string;
  /** Whether the attempt is over, so that another may take the record. */
  readonly release: boolean;
}
