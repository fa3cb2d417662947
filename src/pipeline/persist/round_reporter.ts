import {
  type CallReport,
  describeShrink,
  locateOriginal,
  type PromptReport,
  type RoundReport,
} from "../../domain/conversation/round_report.ts";
import type { RoundRecord } from "../../domain/conversation/sealed.ts";
import { asString } from "../../domain/json.ts";
import type { Prompt } from "../../domain/protocols/protocol.ts";
import type { Turn } from "../../domain/protocols/transcript.ts";
import { viewToRecord } from "../../domain/tools/model_view.ts";
import type { LoopEvent } from "../events.ts";
import type { Job } from "../job.ts";
import { SentResults } from "./sent_results.ts";

type Draft = { -readonly [Key in keyof RoundReport]?: RoundReport[Key] };

type CallDraft = Omit<CallReport, "endedAt"> & { readonly endedAt?: number };

/** Notes how each round went: its times, what it sent, and what its tools returned. */
export class RoundReporter {
  readonly reports: Array<RoundReport> = [];

  readonly #job: Job;
  readonly #now: () => number;
  readonly #calls = new Map<number, CallDraft>();
  readonly #results: SentResults;
  #tools: ReadonlySet<string> = new Set();
  #deferredTools: number | undefined;
  #round: Draft;

  constructor(job: Job, now: () => number) {
    this.#job = job;
    this.#now = now;
    this.#results = new SentResults(job);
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
        this.#calls.set(event.index, { id, startedAt, endedAt, original });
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
    const { requests, prompt } = this.#job.upstreamLog.endRound();
    const report: RoundReport = {
      ...this.#round,
      preparingAt,
      startedAt,
      endedAt,
      ...workarounds.length > 0 && { workarounds },
      requests,
      prompt: prompt && this.#describe(prompt),
      calls: [...this.#calls].sort(([a], [b]) => a - b).map(([, call]) => ({ endedAt, ...call })),
    };
    this.reports.push(report);
    this.#results.add(exchanges);
    this.#calls.clear();
    this.#round = {};
    return (report.prompt?.results ?? []).flatMap(({ parts }) => parts)
      .flatMap((part) => "id" in part ? part.id ?? [] : []);
  }

  #describe(prompt: Prompt): PromptReport {
    const before = this.#tools;
    const tools = new Set(prompt.tools.map(({ name, type }) => asString(name) || asString(type)));
    this.#tools = tools;
    return {
      results: this.#results.changesIn(prompt),
      addedTools: [...tools].filter((name) => !before.has(name)),
      removedTools: [...before].filter((name) => !tools.has(name)),
      deferredTools: this.#deferredTools,
      images: prompt.transcript.turns.reduce((count, turn) => count + countImages(turn), 0),
    };
  }
}

const countImages = (turn: Turn): number =>
  (turn._tag === "User" ? turn.parts : turn.calls.flatMap(({ parts }) => parts))
    .filter(({ _tag }) => _tag === "Image").length;
