// One attempt at a request, which holds the request's record while it runs. What it adds to the
// record stays in memory until a flush, so an attempt that changes nothing writes almost nothing.
import { Effect } from "effect";
import { StoreError } from "../../../domain/errors.ts";
import type { RecordHolder, RequestProgress } from "../../../domain/request_record.ts";
import type { ResponseEvent } from "../../../domain/responses/events.ts";
import type { RequestRecords } from "../../../services/store/contract.ts";

const TAKEN_OVER = new StoreError({
  reason: "it was out of reach for so long that a retry has taken over this request",
});

/** A response waits for a write each time that this many more of its events are unwritten. */
const MAX_BACKLOG = 4096;

export const warnOfFailedWrite = ({ message }: StoreError): Effect.Effect<void> =>
  Effect.logWarning(`The record of a request was not brought up to date. ${message}`);

interface AttemptOptions {
  readonly tenant: string;
  readonly records: RequestRecords;
  readonly holder: RecordHolder;
  readonly hasKey: boolean;
  /** How far the earlier attempts came, if there were any. */
  readonly earlier?: RequestProgress;
}

export class Attempt {
  readonly options: AttemptOptions;
  /** Whether this attempt or an earlier one has begun a call that is not read-only. */
  ranTool: boolean;
  /** The attempt's response, from when it is in the store until the record has been tied to it. */
  storedResponse: string | undefined;
  /** Called now and then while a repeat of the request is waiting for this attempt. */
  onWatched: (() => void) | undefined;

  readonly #writing = Effect.unsafeMakeSemaphore(1);
  readonly #entries = new Map<string, unknown>();
  readonly #events: Array<ResponseEvent> = [];
  #hasAnswered = false;
  #hasEnded = false;
  #isReleased = false;
  #isEmpty: boolean;

  constructor(options: AttemptOptions) {
    this.options = options;
    this.#isEmpty = options.earlier === undefined;
    this.ranTool = options.earlier === "RanTool" || options.earlier === "Ended";
  }

  /** An entry as the earlier attempts left it. */
  read<A>(name: string): Effect.Effect<A | undefined, StoreError> {
    const { records, holder, earlier } = this.options;
    const entry = earlier ? records.readEntry(holder.id, name) : Effect.succeed(undefined);
    return entry as Effect.Effect<A | undefined, StoreError>;
  }

  add(name: string, value: unknown): void {
    this.#entries.set(name, value);
  }

  /** Returns true if the response must now wait for `flushEvents`. */
  addEvents(batch: ReadonlyArray<ResponseEvent>): boolean {
    this.#hasAnswered = true;
    const room = MAX_BACKLOG - this.#events.length % MAX_BACKLOG;
    for (const event of batch) this.#events.push(event);
    return batch.length >= room;
  }

  /** Writes what has been added. After a failure, that is left for the next write. */
  readonly flush: Effect.Effect<void, StoreError> = this.#exclusively(() =>
    this.#isReleased ? TAKEN_OVER : this.#write(false)
  );

  /** Like `flush`, but only if there are events to write. A failure is logged. */
  readonly flushEvents: Effect.Effect<void> = this.#exclusively(() =>
    this.#events.length > 0 ? this.#write(false) : Effect.void
  ).pipe(Effect.catchAll(warnOfFailedWrite));

  /** Notes that the response has stopped. This is written before the client hears of it. */
  stop({ hasEnded }: { readonly hasEnded: boolean }): Effect.Effect<void> {
    return Effect.suspend(() => {
      this.#hasEnded = hasEnded;
      return this.#isWorthKeeping ? this.release : Effect.void;
    });
  }

  /** Lets another attempt take the record. If this fails, the lease runs out instead. */
  readonly release: Effect.Effect<void> = this.#exclusively(() => {
    if (this.#isReleased) return Effect.void;
    const { records, holder } = this.options;
    const released = this.#isWorthKeeping
      ? this.#write(true)
      : records.discard(holder, { isEmpty: this.#isEmpty });
    return Effect.tap(released, () => void (this.#isReleased = true));
  }).pipe(Effect.catchAll(warnOfFailedWrite));

  /** A request that was refused leaves its key unused, so that it can be corrected. */
  get #isWorthKeeping(): boolean {
    const { hasKey, earlier } = this.options;
    return this.ranTool || (hasKey && (this.#hasAnswered || earlier !== undefined));
  }

  #exclusively(write: () => Effect.Effect<void, StoreError>): Effect.Effect<void, StoreError> {
    return this.#writing.withPermits(1)(Effect.uninterruptible(Effect.suspend(write)));
  }

  #write(release: boolean): Effect.Effect<void, StoreError> {
    const { records, holder } = this.options;
    this.#isEmpty = false;
    const progress = this.#hasEnded ? "Ended" : this.ranTool ? "RanTool" : "Started";
    const [entries, events] = [new Map(this.#entries), [...this.#events]];
    const { storedResponse } = this;
    return records.write(holder, { progress, entries, events, storedResponse, release }).pipe(
      Effect.filterOrFail((isHeld) => isHeld, () => TAKEN_OVER),
      Effect.map(() => {
        this.#events.splice(0, events.length);
        if (storedResponse !== undefined) this.storedResponse = undefined;
        for (const [name, value] of entries) {
          if (this.#entries.get(name) === value) this.#entries.delete(name);
        }
      }),
    );
  }
}
