import { Either } from "effect";
import { argumentsOf, type ModelContext } from "../domain/conversation/context.ts";
import { hasUnshownPart } from "../domain/conversation/documents.ts";
import type { ContextWindow } from "../domain/conversation/tokens.ts";
import type { RequestError } from "../domain/errors.ts";
import type { ModelRequest } from "../domain/protocols/protocol.ts";
import { isStuck, NO_REPEATS } from "../domain/repair/repeats.ts";
import { type JsonFormat, jsonFormatOf } from "../domain/responses/text_format.ts";
import type { TextBudget } from "../domain/tools/long_text.ts";
import type { Listing } from "../domain/tools/mcp_server.ts";
import { isReadResource } from "../domain/tools/names.ts";
import {
  findResource,
  type LinkedResource,
  type Resources,
} from "../domain/tools/resource_links.ts";
import type { ServerNotes } from "../domain/tools/server_notes.ts";
import { applyChoice } from "../domain/tools/tool_choice.ts";
import { hasGatewayTools, namesOf, type Toolset } from "../domain/tools/toolset.ts";
import { makeToolset } from "../services/tools/mod.ts";
import { resourceServers } from "../services/tools/read_resource.ts";
import { offerReadToolOutput } from "../services/tools/read_tool_output.ts";
import type { GatewayCall, RoundState } from "./events.ts";
import type { Job, PreparedRequest } from "./job.ts";
import { fitServerNotes, serverNotesOf } from "./server_notes.ts";
import { choosesSearch, withToolSearch } from "./tool_search.ts";

/** After this many rounds in a row of calls that could not run, the model must answer. */
const MAX_ROUNDS_WITHOUT_A_RUN = 3;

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
  /** @internal All the tools that the request allows in this round, before any is deferred. */
  readonly allowedTools: Toolset;
  /** @internal */
  readonly resources: Resources;
  /** @internal What there is to tell the model of the MCP servers. */
  readonly serverNotes?: ServerNotes;
  /** @internal As much of that as the window has room for. */
  readonly serverText?: string;
  /** @internal Set when the window has turned out too small for the job's own text budget. */
  readonly textBudget?: TextBudget;
}

/** @internal */
export const firstState = ({ context, toolHistory, links }: PreparedRequest): RoundState => ({
  context,
  toolHistory,
  links,
  roundsDone: 0,
  toolCalls: 0,
  outputTokens: 0,
  fruitless: 0,
  wasEmpty: false,
});

/** Whether the model may no longer call tools. */
export const mustAnswer = (prepared: PreparedRequest, state: RoundState): boolean =>
  state.roundsDone >= prepared.limits.rounds || state.fruitless >= MAX_ROUNDS_WITHOUT_A_RUN ||
  isStuck(state.repeats ?? NO_REPEATS) || state.answersInFormat === true;

export const planRound = (
  job: Job,
  state: RoundState,
  listings: ReadonlyArray<Listing>,
  contextWindow: ContextWindow,
): Either.Either<Round, RequestError> => {
  const { tool_choice, max_output_tokens: maxOutput } = job.request;
  const choice = job.onlyCompacts || choosesSearch(job) ? undefined : tool_choice;
  const outputLimit = maxOutput == null ? undefined : maxOutput - state.outputTokens;
  const resources = { servers: resourceServers(job.tools, listings), links: state.links ?? [] };
  return Either.flatMap(
    makeToolset(job.tools, listings, job.limits.tools),
    (all) =>
      Either.map(applyChoice(all, choice, hasCalled(job, state)), (allowed) => {
        const serverNotes = serverNotesOf(listings, all, choice);
        const allowedTools = serverNotes?.unavailable.length
          ? forEarlierResults(allowed, job)
          : allowed;
        return withToolsFor(contextWindow, {
          job,
          state,
          allowedTools,
          resources,
          serverNotes,
          outputLimit,
        });
      }),
  );
};

/** The results that a server gave before it went down can still be read with `read_tool_output`. */
const forEarlierResults = (tools: Toolset, job: PreparedRequest): Toolset =>
  (job.request.tool_choice ?? "auto") === "auto" && !tools.offered.some(({ gateway }) => gateway) &&
    job.context.some((entry) => entry._tag === "Call" && entry.target)
    ? { ...tools, offered: [...tools.offered, offerReadToolOutput(namesOf(job.tools))] }
    : tools;

/** Gives a round the tools and server notes that the model is shown, which depend on its window. */
export const withToolsFor = (contextWindow: ContextWindow, round: Omit<Round, "tools">): Round => {
  const { job, state, allowedTools, serverNotes } = round;
  const searchable = withToolSearch(allowedTools, job, state, contextWindow);
  const all = forDocuments(searchable, job, state.context);
  const tools = state.retries ? onlyChosen(all) : all;
  const serverText = serverNotes && fitServerNotes(serverNotes, all, state, contextWindow);
  return {
    ...round,
    serverText,
    tools: mustAnswer(job, state) ? { ...tools, choice: "none" } : tools,
  };
};

/** Whether the model has made a call that meets a forced `tool_choice`, in the client's eyes. */
const hasCalled = ({ client, tools }: PreparedRequest, { toolCalls }: RoundState): boolean => {
  const awaitsOwnCall = client.missesAttachedCalls && tools.functions.length > 0 &&
    tools.bindings.every(({ param, builtinsOnly }) => param === undefined && !builtinsOnly);
  return toolCalls > 0 && !awaitsOwnCall;
};

/**
 * Adds `read_tool_output` once a document is not all shown. A request that forces or lists the
 * client's calls does not get it, since a call to it would not be what that client is waiting for.
 */
const forDocuments = (tools: Toolset, job: PreparedRequest, context: ModelContext): Toolset =>
  hasGatewayTools(job.tools) || (job.request.tool_choice ?? "auto") !== "auto" ||
    tools.offered.some(({ gateway }) => gateway && !gateway.search) || !hasUnshownPart(context)
    ? tools
    : { ...tools, offered: [...tools.offered, offerReadToolOutput(namesOf(job.tools))] };

/** A model whose server has ignored a named choice is left no other tool to call. */
const onlyChosen = (tools: Toolset): Toolset => {
  const { choice, offered } = tools;
  if (typeof choice !== "object" || choice._tag !== "Function") return tools;
  return { ...tools, offered: offered.filter(({ definition }) => definition.name === choice.name) };
};

/** Whether the round has to end in a call to one of its functions. */
export const forcesCall = ({ tools: { choice, offered } }: Round): boolean =>
  offered.length > 0 &&
  (choice === "required" || (typeof choice === "object" && choice._tag === "Function"));

/** The request's format, if it is to be described in the prompt, as a grammar would forbid calls. */
const describedFormat = ({ job: { request, route }, tools }: Round): JsonFormat | undefined =>
  route.formatWithTools || request.tool_choice === "none" || tools.offered.length === 0
    ? undefined
    : jsonFormatOf(request);

/** The format that the server does not enforce in this round, so that the model can call tools. */
export const deferredFormat = (round: Round): JsonFormat | undefined =>
  round.tools.choice === "none" ? undefined : describedFormat(round);

/** @internal The resource that a call opens, if it is a call to `read_resource` that can open one. */
export const resourceReadBy = (
  { resources }: Round,
  { tool, call }: GatewayCall,
): LinkedResource | undefined =>
  isReadResource(tool)
    ? Either.getOrUndefined(findResource(resources, argumentsOf(call)?.uri))
    : undefined;

/** How much text of one tool result the model may see. */
export const textBudgetOf = (round: Round): TextBudget => round.textBudget ?? round.job.textBudget;

export const withContext = (round: Round, context: ModelContext): Round => ({
  ...round,
  state: { ...round.state, context },
  tools: forDocuments(round.tools, round.job, context),
});

const hasOnlyOwnTool = ({ job, tools }: Round): boolean =>
  !hasGatewayTools(job.tools) && job.tools.functions.length + tools.hosted.length === 0;

export const modelRequestOf = (round: Round): ModelRequest => ({
  request: round.job.request,
  context: round.state.context,
  functions: round.tools.offered.map(({ definition }) => definition),
  hostedTools: round.tools.hosted,
  serverNotes: round.serverText,
  choice: round.tools.choice,
  toolsAreOptional: hasOnlyOwnTool(round),
  describeFormat: describedFormat(round) !== undefined,
  maxOutputTokens: round.outputLimit,
});
