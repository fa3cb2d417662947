import {
  type CallReport,
  describeShrink,
  locateOriginal,
  type RoundReport,
} from "../../domain/conversation/round_report.ts";
import type { RoundRecord } from "../../domain/conversation/sealed.ts";
import { viewToRecord } from "../../domain/tools/model_view.ts";
import type { LoopEvent } from "../events.ts";
import type { Job } from "../job.ts";
import { PromptReporter } from "./prompt_reporter.ts";

type Draft = { -readonly [Key in keyof RoundReport]?: RoundReport[Key] };

type CallDraft = Omit<CallReport, "endedAt"> & { readonly endedAt?: number };

/** Notes how each round went: its times, what it sent, and what its tools returned. */
export class RoundReporter {
  readonly reports: Array<RoundReport> = [];

  readonly #job: Job;
  readonly #now: () => number;
  readonly #calls = new Map<number, CallDraft>();
  /** Absent if nobody will see the reports, so that no time goes into reading the prompts. */
  readonly #prompts: PromptReporter | undefined;
  #deferredTools: number | undefined;
  #round: Draft;

  constructor(job: Job, now: () => number, isKept: boolean) {
    this.#job = job;
    this.#now = now;
    this.#prompts = isKept ? new PromptReporter(job) : undefined;
    this.#round = { preparingAt: now() };
  }

  read(event: LoopEvent, id: string): void {
    switch (event._tag) {
      case "Calling":
        // The time of a request that was refused is part of the wait.
        this.#round.startedAt ??= this.#now();
        this.#round.context = event.context;
        this.#deferredTools = event.deferredTools;
        break;
      case "Shrunk": {
        const { contents, effect, usage } = event;
        const shrink = { how: describeShrink(contents), effect, usage };
        this.#round.shrinks = [...this.#round.shrinks ?? [], shrink];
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
        const original = locateOriginal(event.result, viewToRecord(event.modelView, event.result));
        const { index, isReplayed } = event;
        this.#calls.set(index, { id, startedAt, endedAt, original, isReplayed });
        break;
      }
      case "Next":
        this.#round.preparingAt = this.reports.at(-1)?.endedAt;
        break;
      default:
        break;
    }
  }

  /** Gives the ids of the media that the report refers to. */
  endRound({ exchanges }: RoundRecord): ReadonlyArray<string> {
    const endedAt = this.#now();
    const { preparingAt, firstOutputAt = endedAt, startedAt = firstOutputAt } = this.#round;
    // A response is concluded again if the store fails, and no round has begun in between.
    if (preparingAt === undefined) return [];
    const workarounds = this.#job.workarounds.endRound();
    const { prompt, ...requests } = this.#job.upstreamLog.endRound();
    const report: RoundReport = {
      ...this.#round,
      preparingAt,
      startedAt,
      endedAt,
      ...workarounds.length > 0 && { workarounds },
      ...requests,
      prompt: prompt && this.#prompts?.describe(prompt, this.#deferredTools, this.#round.shrinks),
      calls: [...this.#calls].sort(([a], [b]) => a - b).map(([, call]) => ({ endedAt, ...call })),
    };
    this.reports.push(report);
    this.#prompts?.add(exchanges);
    this.#calls.clear();
    this.#round = {};
    return (report.prompt?.results ?? []).flatMap(({ parts }) => parts)
      .flatMap((part) => "id" in part ? part.id ?? [] : []);
  }
}
