// One call of a tool on one connection, from its first request to its result.
import { isDeepStrictEqual } from "node:util";
import { Duration, Effect, type Either, Fiber } from "effect";
import type { Limits } from "../../../domain/config/schema.ts";
import { asObject, type JsonObject, parseJson, parseJsonVerbatim } from "../../../domain/json.ts";
import type { Binding, ListedTool } from "../../../domain/tools/mcp_server.ts";
import { awaitWithin, makeIdleTimer } from "../../fibers.ts";
import {
  type Connection,
  isUndelivered,
  leftAfterPause,
  McpError,
  timedOut,
} from "./connection.ts";
import { explainTimeout, inputRequired } from "./input_required.ts";
import { paramHeaders } from "./param_headers.ts";
import { awaitTask, type PollOptions, taskIn } from "./tasks.ts";

/**
 * A call that is to be sent to an MCP server.
 *
 * @example
 * ```ts
 * const describe = (call: McpToolCall) => `${call.tool.name} ${JSON.stringify(call.arguments)}`;
 * ```
 */
export interface ToolCall {
  readonly tool: ListedTool;
  /** A number that JavaScript would round is a `Number` object, whose `toString` has every digit. */
  readonly arguments: JsonObject;
  /** @internal The arguments as the model wrote them. */
  readonly argumentsText?: string;
  /** Whether the conversation has called this server before, and so may rely on its state. */
  readonly continues: boolean;
  /** Receives the `params` of each progress notification. */
  readonly onProgress?: (progress: JsonObject) => void;
}

/** Sends `tools/call`, and cancels it if it reports no progress or takes too long in total. */
export const sendCall = Effect.fnUntraced(
  function* (connection: Connection, binding: Binding, call: ToolCall, limits: Limits) {
    const totalTimeout = Duration.max(limits.toolTotal, binding.silence);
    const idle = yield* makeIdleTimer(binding.silence);
    // Nothing touches this timer, so it measures the whole call.
    const total = yield* makeIdleTimer(totalTimeout);

    const onProgress = (progress: JsonObject) => {
      idle.touch();
      call.onProgress?.(progress);
    };
    const polling = {
      maxPollMillis: Duration.toMillis(binding.silence) / 2,
      onWorking: idle.touch,
    };
    const questions = connection.questionsAsked?.();
    const request = yield* untilResult(connection, call, onProgress, polling).pipe(
      // Effect logs the error of a fiber that fails, and this error may quote the arguments.
      Effect.either,
      Effect.interruptible,
      Effect.fork,
    );

    const answer: Effect.Effect<Either.Either<JsonObject, McpError>, McpError> = Effect.suspend(
      () => {
        const idleLeft = Math.max(idle.left(), leftAfterPause(connection, binding.silence));
        if (idleLeft === 0) return cancelledAfter(binding.silence, IDLE_LIMIT);
        if (total.left() === 0) return cancelledAfter(totalTimeout, TOTAL_LIMIT);
        const wait = awaitWithin(request, Math.min(idleLeft, total.left()));
        // It waits again because progress may have moved the deadline in the meantime.
        return Effect.flatMap(wait, (exit) => exit ?? answer);
      },
    );
    return yield* answer.pipe(
      Effect.onError(() => Fiber.interrupt(request)),
      Effect.mapError((timeout) =>
        connection.questionsAsked?.() === questions ? timeout : explainTimeout(timeout)
      ),
      Effect.flatten,
    );
  },
);

/** How long to wait before a call that the server asked to have repeated. */
const REPEAT_DELAY = "250 millis";

/** Follows a call through a task, or through the repeats that the server asks for. */
const untilResult = (
  connection: Connection,
  call: ToolCall,
  onProgress: (progress: JsonObject) => void,
  polling: PollOptions,
): Effect.Effect<JsonObject, McpError> => {
  const { name, inputSchema, requiresTask } = call.tool;
  const params = { name, arguments: argumentsAsWritten(call), ...(requiresTask && { task: {} }) };
  const headers = connection.sendsParamHeaders
    ? paramHeaders(inputSchema, call.arguments)
    : undefined;
  const send = (params: JsonObject) =>
    connection.request("tools/call", params, { onProgress, headers });

  const follow = (answer: JsonObject): Effect.Effect<JsonObject, McpError> => {
    const task = taskIn(answer);
    if (task) return awaitTask(connection, task, polling);
    const { resultType, inputRequests, requestState } = answer;
    if (resultType !== "input_required") return Effect.succeed(answer);
    const asksNothing = Object.keys(asObject(inputRequests)).length === 0;
    return asksNothing && typeof requestState === "string"
      ? Effect.flatMap(Effect.delay(send({ ...params, requestState }), REPEAT_DELAY), follow)
      : inputRequired(answer);
  };
  return Effect.flatMap(send(params), (answer) => Effect.mapError(follow(answer), afterStart));
};

/** The tool has started, so no later failure may pass for a call that never arrived. */
const afterStart = (error: McpError): McpError =>
  isUndelivered(error) ? new McpError({ reason: "Lost", message: error.message }) : error;

/** Even `1.0` is sent as the model wrote it, unless something has changed the arguments since. */
const argumentsAsWritten = ({ arguments: args, argumentsText = "" }: ToolCall): unknown =>
  isDeepStrictEqual(args, parseJson(argumentsText)) ? parseJsonVerbatim(argumentsText) : args;

const IDLE_LIMIT = "with no result or progress (timeout, limits.toolSilence)";
const TOTAL_LIMIT = "in all (limits.toolTotal)";

const cancelledAfter = (duration: Duration.Duration, limit: string) =>
  timedOut(`The call timed out and was cancelled after ${Duration.format(duration)} ${limit}.`);
