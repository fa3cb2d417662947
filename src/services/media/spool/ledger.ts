import { Duration, MutableList } from "effect";
import type { MediaRef } from "../../../domain/media/media.ts";
import type { Stored } from "./storage.ts";

/** When entries that nothing holds are let go. */
export interface SpoolLimits {
  /** The bytes kept in memory and on disk together. Past it, the oldest entries go. */
  readonly maxSize: number;
  /** How long an entry lasts from when it was put. */
  readonly maxAge: Duration.Duration;
}

export interface Entry {
  readonly tenant: string;
  readonly ref: MediaRef;
  readonly stored: Stored;
  readonly createdAt: number;
  holders: number;
  queued: boolean;
  /** Whether it is to go as soon as nothing holds it. */
  dropped: boolean;
}

/** Stands for the memory that an entry itself takes, so that empty ones are bounded too. */
const ENTRY_OVERHEAD = 1024;

/** The spool's bookkeeping. It does no I/O and is synchronous, so each step is atomic. */
export class Ledger {
  readonly #entries = new Map<string, Entry>();
  /** Ids, oldest first. A held entry leaves when its turn comes, so that none is stepped over twice. */
  readonly #queue = MutableList.empty<string>();
  readonly #maxSize: number;
  readonly #maxAge: number;
  #size = 0;

  constructor({ maxSize, maxAge }: SpoolLimits) {
    this.#maxSize = maxSize;
    this.#maxAge = Duration.toMillis(maxAge);
  }

  get isEmpty(): boolean {
    return this.#entries.size === 0;
  }

  /** Adds an entry, which the caller then holds. */
  add(tenant: string, ref: MediaRef, stored: Stored, now: number): Entry {
    const entry = { tenant, ref, stored, createdAt: now, holders: 1, queued: true, dropped: false };
    this.#entries.set(ref.id, entry);
    MutableList.append(this.#queue, ref.id);
    this.#size += ref.size + ENTRY_OVERHEAD;
    return entry;
  }

  hold(tenant: string, id: string, now: number): Entry | undefined {
    const entry = this.#entries.get(id);
    if (entry?.tenant !== tenant) return undefined;
    if (entry.holders === 0 && this.#isDue(entry, now)) return undefined;
    entry.holders++;
    return entry;
  }

  release(entry: Entry): void {
    entry.holders--;
    if (entry.holders > 0 || (entry.queued && !entry.dropped)) return;
    entry.queued = true;
    MutableList.prepend(this.#queue, entry.ref.id);
  }

  /** Forgets the entries that are due to go, and returns them for their bytes to be discarded. */
  expire(now: number): ReadonlyArray<Entry> {
    const expired: Array<Entry> = [];
    for (;;) {
      const id = MutableList.head(this.#queue);
      if (id === undefined) return expired;
      const oldest = this.#entries.get(id);
      if (oldest && this.#size <= this.#maxSize && !this.#isDue(oldest, now)) return expired;
      MutableList.shift(this.#queue);
      if (oldest === undefined) continue;
      oldest.queued = false;
      if (oldest.holders > 0) continue;
      this.#entries.delete(oldest.ref.id);
      this.#size -= oldest.ref.size + ENTRY_OVERHEAD;
      expired.push(oldest);
    }
  }

  #isDue(entry: Entry, now: number): boolean {
    return entry.dropped || now - entry.createdAt >= this.#maxAge;
  }
}
