import { Either } from "effect";
import type { ModelContext } from "../domain/conversation/context.ts";
import type { RequestError } from "../domain/errors.ts";
import type { ModelRequest } from "../domain/protocols/protocol.ts";
import type { Listing } from "../domain/tools/mcp_server.ts";
import { applyChoice, type Toolset } from "../domain/tools/toolset.ts";
import { makeToolset } from "../services/tools/mod.ts";
import type { Job, PreparedRequest } from "./job.ts";

/** After this many rounds in a row of calls that could not run, the model must answer. */
const MAX_ROUNDS_WITHOUT_A_RUN = 3;

/** What one round hands to the next. */
export interface RoundState {
  readonly context: ModelContext;
  readonly roundsDone: number;
  /** The gateway calls so far, which count towards `max_tool_calls`. */
  readonly toolCalls: number;
  /** The tokens written so far, which count towards `max_output_tokens`. */
  readonly outputTokens: number;
  /** How many rounds in a row have made only calls that could not run. */
  readonly fruitless: number;
  /** Whether the last round held neither an answer nor a call. */
  readonly wasEmpty: boolean;
}

/**
 * One model call within a response. `firstRound` makes one for a test.
 *
 * @example
 * ```ts
 * const toolNames = (round: Round) => round.tools.offered.map(({ definition }) => definition.name);
 * ```
 */
export interface Round {
  readonly job: Job;
  readonly state: RoundState;
  readonly tools: Toolset;
  /** What is left of the response's `max_output_tokens`, if it has one. */
  readonly outputLimit?: number;
  /** @internal Set when the window has turned out too small for the job's own text budget. */
  readonly textBudget?: number;
}

/** @internal */
export const firstState = ({ context }: PreparedRequest): RoundState => ({
  context,
  roundsDone: 0,
  toolCalls: 0,
  outputTokens: 0,
  fruitless: 0,
  wasEmpty: false,
});

/** Whether the model has used up its rounds, and may no longer call tools. */
export const mustAnswer = (prepared: PreparedRequest, state: RoundState): boolean =>
  state.roundsDone >= prepared.limits.rounds || state.fruitless >= MAX_ROUNDS_WITHOUT_A_RUN;

export const planRound = (
  job: Job,
  state: RoundState,
  listings: ReadonlyArray<Listing>,
): Either.Either<Round, RequestError> => {
  const { tool_choice, max_output_tokens: maxOutput } = job.request;
  const choice = job.onlyCompacts ? undefined : tool_choice;
  return makeToolset(job.tools, listings, job.limits.tools).pipe(
    Either.flatMap((all) => applyChoice(all, choice, state.toolCalls + state.fruitless > 0)),
    Either.map((tools) => ({
      job,
      state,
      tools: mustAnswer(job, state) ? { ...tools, choice: "none" } : tools,
      outputLimit: maxOutput == null ? undefined : maxOutput - state.outputTokens,
    })),
  );
};

/** The bytes of text that one tool result may put before the model. */
export const textBudgetOf = (round: Round): number => round.textBudget ?? round.job.textBudget;

export const withContext = (round: Round, context: ModelContext): Round => ({
  ...round,
  state: { ...round.state, context },
});

export const modelRequestOf = (round: Round): ModelRequest => ({
  request: round.job.request,
  context: round.state.context,
  functions: round.tools.offered.map(({ definition }) => definition),
  hostedTools: round.tools.hosted,
  choice: round.tools.choice,
  maxOutputTokens: round.outputLimit,
});
