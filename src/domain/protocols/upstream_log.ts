// What a round sends to its model servers, noted where it is sent, so that the console can show it.
import type { RoundReport, UpstreamRequest } from "../conversation/round_report.ts";
import type { UpstreamError } from "../errors.ts";
import { abbreviate } from "../text.ts";
import type { Route } from "./mod.ts";
import type { Prompt } from "./protocol.ts";

/** Is told of each request that one model call takes. */
export interface CallObserver {
  readonly onRequest: (prompt: Prompt) => void;
  /** The latest request goes to this replica, also after another has failed it. */
  readonly onReplica: (index: number) => void;
  readonly onError: (error: UpstreamError) => void;
}

export interface RoundRequests extends Pick<RoundReport, "requests" | "summaryRequests"> {
  /** The prompt of the last request, which is the one whose answer counts. */
  readonly prompt?: Prompt;
}

type Draft = { -readonly [Key in keyof UpstreamRequest]: UpstreamRequest[Key] };

const MAX_ERROR_LENGTH = 400;

/** The requests that a round makes for one purpose. */
export class SentRequests {
  readonly requests: Array<Draft> = [];
  prompt: (() => Prompt) | undefined;

  /** An application's own `Upstream` reports nothing, and is taken to send the prompt as `given`. */
  startCall(route: Route, given: () => Prompt): CallObserver {
    const { upstream, model, standIn } = route;
    let latest: Draft;
    let isReported = false;
    const isFallback = standIn !== undefined || undefined;
    const add = () => this.requests.push(latest = { upstream, model, isFallback });
    add();
    this.prompt = given;
    return {
      onRequest: (prompt) => {
        if (isReported) add();
        isReported = true;
        this.prompt = () => prompt;
      },
      onReplica: (index) => {
        if (latest.error !== undefined) add();
        latest.replica = index;
      },
      onError: (error) => this.fail(error),
    };
  }

  /** Notes why the latest request was of no use. The first reason is the nearest to the cause. */
  fail({ message }: UpstreamError): void {
    const latest = this.requests.at(-1);
    if (latest) latest.error ??= abbreviate(message, MAX_ERROR_LENGTH);
  }
}

/** The requests of a response's current round. */
export class UpstreamLog {
  answer = new SentRequests();
  summary = new SentRequests();

  endRound(): RoundRequests {
    const { answer, summary } = this;
    [this.answer, this.summary] = [new SentRequests(), new SentRequests()];
    return {
      requests: answer.requests,
      ...summary.requests.length > 0 && { summaryRequests: summary.requests },
      prompt: answer.prompt?.(),
    };
  }
}
