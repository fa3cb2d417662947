import {
  type CallReport,
  describeShrink,
  locateOriginal,
  type RoundReport,
} from "../../domain/conversation/round_report.ts";
import type { Workaround } from "../../domain/workarounds.ts";
import type { LoopEvent } from "../events.ts";

type Draft = { -readonly [Key in keyof RoundReport]?: RoundReport[Key] };

type CallDraft = Omit<CallReport, "endedAt"> & { readonly endedAt?: number };

/** Notes how each round went: its times, its sizes, and what its tools returned. */
export class RoundReporter {
  readonly reports: Array<RoundReport> = [];

  readonly #now: () => number;
  readonly #calls = new Map<number, CallDraft>();
  #round: Draft = {};
  #preparingAt: number;

  constructor(now: () => number) {
    this.#now = now;
    this.#preparingAt = now();
  }

  read(event: LoopEvent, id: string): void {
    switch (event._tag) {
      case "Calling":
        this.#round = { startedAt: this.#now(), context: event.context };
        break;
      case "Shrunk": {
        // A request that only compacts makes no model call.
        const { startedAt = this.#now(), shrinks = [] } = this.#round;
        const shrink = { how: describeShrink(event.contents), usage: event.usage };
        this.#round = { ...this.#round, startedAt, shrinks: [...shrinks, shrink] };
        break;
      }
      case "Open":
      case "CallOpened":
        this.#round.firstOutputAt ??= this.#now();
        break;
      case "ModelDone":
        this.#round = { ...this.#round, modelDoneAt: this.#now(), usage: event.usage };
        break;
      case "CallStarted":
        this.#calls.set(event.index, { id, startedAt: this.#now() });
        break;
      case "Settled": {
        const endedAt = this.#now();
        const startedAt = this.#calls.get(event.index)?.startedAt ?? endedAt;
        const original = locateOriginal(event.result, event.modelView);
        this.#calls.set(event.index, { id, startedAt, endedAt, original });
        break;
      }
      default:
        break;
    }
  }

  endRound(workarounds: ReadonlyArray<Workaround>): void {
    const endedAt = this.#now();
    const { startedAt = this.#round.firstOutputAt } = this.#round;
    const calls = [...this.#calls].sort(([a], [b]) => a - b)
      .map(([, call]) => ({ endedAt, ...call }));
    if (startedAt !== undefined) {
      const preparingAt = this.#preparingAt;
      const round = workarounds.length > 0 ? { ...this.#round, workarounds } : this.#round;
      this.reports.push({ ...round, preparingAt, startedAt, endedAt, calls });
    }
    this.#preparingAt = endedAt;
    this.#calls.clear();
    this.#round = {};
  }
}
