// Asks the application's `beforeCall` about a round's calls, before any of them runs. A refused call
// keeps its item, and `execute` gives it the refusal as its result.
import { Cause, Effect, Exit, Predicate, type Scope, Stream } from "effect";
import { argumentsOf } from "../../../domain/conversation/context.ts";
import type { GatewayError } from "../../../domain/errors.ts";
import { withPlainNumbers } from "../../../domain/json.ts";
import { quote } from "../../../domain/text.ts";
import { serverArguments } from "../../../domain/tools/builtins/use.ts";
import {
  type BeforeCall,
  CallDecision,
  type ProposedCall,
} from "../../../domain/tools/call_policy.ts";
import type { Binding } from "../../../domain/tools/mcp_server.ts";
import { isReadResource, READ_RESOURCE } from "../../../domain/tools/names.ts";
import type { LinkedResource } from "../../../domain/tools/resource_links.ts";
import { type GatewayTool, listedToolOf } from "../../../domain/tools/toolset.ts";
import { runAppCode } from "../../../services/tools/app_code.ts";
import type { GatewayCall, InterceptedEvent } from "../../events.ts";
import { liftWithEnd } from "../../fusion.ts";
import { type Job, untilHalted } from "../../job.ts";
import { resourceReadBy, type Round } from "../../round.ts";

type Events = ReadonlyArray<InterceptedEvent>;
type Sorted = Extract<InterceptedEvent, { readonly _tag: "Sorted" }>;
type Stage = (
  events: Stream.Stream<InterceptedEvent, GatewayError>,
) => Stream.Stream<InterceptedEvent, GatewayError>;

/** A policy that has been given its services. */
export type Policy = BeforeCall<Scope.Scope>;

const UNCHECKED = CallDecision.refuse("The check on whether it is allowed has failed.");
const CANNOT_ASK = "It needs the user's approval, which cannot be asked for here.";

/** For the calls that the model has just made. */
export const checkNewCalls = (round: Round, policy: Policy): Stage =>
  // Only its whole arguments tell whether a call's item is to be a call or an approval request.
  holdFrom(
    round.job,
    (event) =>
      "tool" in event && (isReadResource(event.tool) || describeTool(event.tool) !== undefined),
    Effect.fnUntraced(function* (held, sorted) {
      const asked = new Map<number, GatewayCall>();
      const refusals = new Map<number, string>();
      for (const event of held) {
        if (event._tag !== "CallReady" && event._tag !== "ApprovalNeeded") continue;
        const { index, tool, call } = event;
        const decision = yield* decide(round, policy, event);
        if (decision._tag === "Refuse") refusals.set(index, decision.reason);
        else if (decision._tag === "Ask" && !canAsk(round.job, tool)) {
          refusals.set(index, CANNOT_ASK);
        } else if (decision._tag === "Ask") asked.set(index, { index, tool, call });
      }
      const events = held.flatMap((event) => rewrite(event, asked, refusals));
      const calls = [
        ...sorted.calls.filter(({ index }) => !asked.has(index)),
        ...held.filter((event) => event._tag === "ApprovalNeeded")
          .filter(({ index }) => refusals.has(index)),
      ].map(({ index, tool, call }) => ({ index, tool, call, refusal: refusals.get(index) }));
      return [...events, { ...sorted, calls: calls.sort((a, b) => a.index - b.index) }];
    }),
  );

const canAsk = ({ client, tools }: Job, tool: GatewayTool): boolean => {
  // A built-in tool's item has no approval request, and no client has a server to approve a read for.
  if (tool.use || isReadResource(tool)) return false;
  const isNamed = tools.bindings.some((one) => one.label === tool.label && one.param !== undefined);
  return !client.cannotApprove && (isNamed || !client.approvesOnlyNamed);
};

/** Turns a call into an approval request, or either of them into a refused call. */
const rewrite = (
  event: InterceptedEvent,
  asked: ReadonlyMap<number, GatewayCall>,
  refusals: ReadonlyMap<number, string>,
): Events => {
  if (!("tool" in event)) return [event];
  const { index, tool } = event;
  const [request, refusal] = [asked.get(index), refusals.get(index)];
  if (request) return event._tag === "CallReady" ? [] : [{ _tag: "ApprovalNeeded", ...request }];
  if (refusal === undefined || event._tag === "CallOpened") return [event];
  const ready = { ...event, _tag: "CallReady", refusal } as const;
  return event._tag === "CallReady" ? [ready] : [{ _tag: "CallOpened", index, tool }, ready];
};

/**
 * For calls that an earlier response has made, and that a client has approved or a retry replays.
 * The policy may have changed its mind since.
 */
export const checkEarlierCalls = (round: Round, policy: Policy): Stage => {
  const { job } = round;
  const check = Effect.fnUntraced(function* (call: GatewayCall) {
    const isApproved = call.approvalId !== undefined;
    if (call.refusal !== undefined) return call;
    if (!isApproved && (yield* job.callLog.wasStarted(call))) return call;
    const decision = yield* decide(round, policy, call);
    if (decision._tag === "Refuse") return { ...call, refusal: decision.reason };
    // A replayed call cannot be asked about, as it might then run both when approved and in a retry.
    return decision._tag === "Ask" && !isApproved ? { ...call, refusal: CANNOT_ASK } : call;
  });
  return holdFrom(
    job,
    (event) => event._tag === "Sorted",
    (_, sorted) =>
      Effect.map(Effect.forEach(sorted.calls, check), (calls) => [{ ...sorted, calls }]),
  );
};

/** Holds a round's events from the first that `starts` picks, and ends it with what `check` gives. */
const holdFrom = (
  job: Job,
  starts: (event: InterceptedEvent) => boolean,
  check: (held: Events, sorted: Sorted) => Effect.Effect<Events, GatewayError>,
): Stage =>
  liftWithEnd<InterceptedEvent, InterceptedEvent, GatewayError>(() => {
    const held: Array<InterceptedEvent> = [];
    return {
      step: (event, out) => void (held.length > 0 || starts(event) ? held : out).push(event),
      end: () => {
        const last = held.at(-1);
        // No call runs unless its round has completed.
        return last?._tag === "Sorted" && last.outcome._tag === "Completed"
          ? Stream.fromIterableEffect(untilHalted(job, check(held.slice(0, -1), last)))
          : held;
      },
    };
  });

/** A call is let through unasked if it stays within Sluice, or has arguments with which it cannot run. */
const decide = Effect.fnUntraced(function* (
  round: Round,
  policy: Policy,
  pending: GatewayCall,
): Effect.fn.Return<CallDecision> {
  const { id, tenant, scope, limits } = round.job;
  const { tool: gatewayTool, call, approvalId } = pending;
  const read = resourceReadBy(round, pending);
  const [tool, args] = read
    ? [describeRead(read), { uri: read.uri }]
    : [describeTool(gatewayTool), argumentsOf(call)];
  if (tool === undefined || args === undefined) return CallDecision.run;
  const { use, server } = gatewayTool;
  const proposed: ProposedCall = {
    tenant,
    responseId: id,
    tool,
    arguments: withPlainNumbers(use && server ? serverArguments(use, server.listed, args) : args),
    approved: approvalId !== undefined,
  };
  const exit = yield* runAppCode(() => policy(proposed), { scope, timeout: limits.toolTotal });
  if (exit && Exit.isSuccess(exit) && isDecision(exit.value)) return exit.value;

  yield* Effect.logError(
    `beforeCall ${whatWentWrong(exit)}, so a call to ${quote(tool.name)} of ${
      quote(tool.label)
    } did not run.`,
    exit && Exit.isFailure(exit) ? exit.cause : Cause.empty,
  );
  return UNCHECKED;
});

const whatWentWrong = (exit: Exit.Exit<unknown, unknown> | undefined): string => {
  if (exit === undefined) return "timed out (limits.toolTotal)";
  return Exit.isSuccess(exit) ? "gave no CallDecision" : "failed";
};

/** A policy in JavaScript may answer anything. */
const isDecision = (value: unknown): boolean =>
  Predicate.isTagged(value, "Run") || Predicate.isTagged(value, "Ask") ||
  (Predicate.isTagged(value, "Refuse") && "reason" in value && Predicate.isString(value.reason));

const describeTool = (gatewayTool: GatewayTool): ProposedCall["tool"] | undefined => {
  const { label, name, server, use } = gatewayTool;
  const listed = listedToolOf(gatewayTool);
  if (listed === undefined) return undefined;
  const tool = { label, name, description: listed.description, readOnly: listed.readOnly };
  if (server === undefined) return { source: "app", ...tool };
  return { ...tool, ...describeServer(server.binding), ...use && { builtin: use.builtin.name } };
};

/** A read counts as a call to its server, so that a rule about that server covers it. */
const describeRead = ({ binding, uri }: LinkedResource): ProposedCall["tool"] => ({
  ...describeServer(binding),
  name: READ_RESOURCE.name,
  description: "Opens a resource that this server has linked to.",
  readOnly: true,
  resource: uri,
});

const describeServer = (
  { label, configKey, endpoint }: Binding,
): Pick<ProposedCall["tool"], "source" | "label" | "url"> =>
  configKey === undefined
    ? { source: "request", label, ...endpoint._tag === "Http" && { url: endpoint.url.href } }
    : { source: "config", label: configKey };
