// A server may answer a call with a task, which the client polls until it has a result. Revision
// 2025-11-25 and the extension that replaced it differ only in where they put their fields.
import { Effect, Schedule } from "effect";
import {
  asArray,
  asNumber,
  asObject,
  asString,
  isObject,
  type JsonObject,
} from "../../../domain/json.ts";
import { RpcCode } from "../../../domain/tools/result.ts";
import { type Connection, McpError } from "./connection.ts";
import { inputRequired } from "./input_required.ts";

const POLL_MILLIS = { min: 100, default: 1000 };

/** A poll changes nothing, so one lost connection need not cost the result of a long task. */
const POLL_RETRIES = Schedule.intersect(Schedule.exponential("250 millis"), Schedule.recurs(3));

const CANCEL_TIMEOUT = "1 second";

/** The task that an answer to `tools/call` stands for, if it is not the result itself. */
export const taskIn = (answer: JsonObject): JsonObject | undefined => {
  const task = answer.resultType === "task" ? answer : asObject(answer.task);
  return typeof task.taskId === "string" ? task : undefined;
};

export interface PollOptions {
  /** The longest wait between two polls, whatever the server asks for. */
  readonly maxPollMillis: number;
  /** Called each time that the server says it is still working. */
  readonly onWorking: () => void;
}

/** Waits for a task's result. It cancels the task if it fails or is interrupted before that. */
export const awaitTask = Effect.fnUntraced(function* (
  connection: Connection,
  created: JsonObject,
  { maxPollMillis, onWorking }: PollOptions,
): Effect.fn.Return<JsonObject, McpError> {
  const ask = (method: string) => connection.request(method, { taskId: created.taskId });
  const askAgainIfLost = (method: string) =>
    Effect.retry(ask(method), { schedule: POLL_RETRIES, while: isTransient });
  const cancel = ask("tasks/cancel").pipe(
    Effect.interruptible,
    Effect.timeout(CANCEL_TIMEOUT),
    Effect.ignore,
    // The caller has given up, and should not wait for the server to agree.
    Effect.forkDaemon,
  );

  const untilEnded = Effect.gen(function* () {
    let task = created;
    do {
      onWorking();
      const wanted = asNumber(task.pollIntervalMs ?? task.pollInterval) ?? POLL_MILLIS.default;
      if (task.status === "working") {
        yield* Effect.sleep(Math.min(Math.max(wanted, POLL_MILLIS.min), maxPollMillis));
      }
      task = yield* askAgainIfLost("tasks/get");
    } while (task.status === "working");
    return task.status === "input_required" ? yield* inputRequired(task) : task;
  });

  const task = yield* Effect.onError(untilEnded, () => cancel);
  if (isObject(task.result)) return task.result;
  if (task.status === "cancelled" || isObject(task.error)) return yield* endedEarly(task);
  const result = yield* askAgainIfLost("tasks/result");
  if (task.status !== "failed") return result;
  // Python's SDK gives the cause only in the task, and an empty result.
  return asArray(result.content).length > 0
    ? { ...result, isError: true }
    : yield* endedEarly(task);
});

const isTransient = ({ reason, code = 0 }: McpError): boolean =>
  reason === "Lost" || (reason === "Http" && code >= 500);

const endedEarly = ({ status, statusMessage, error }: JsonObject): McpError => {
  const { code, message } = asObject(error);
  const cause = asString(message) || asString(statusMessage) || "It gave no reason.";
  return new McpError({
    reason: "Rpc",
    code: asNumber(code) ?? RpcCode.internal,
    message: status === "cancelled" ? `The server cancelled the call. ${cause}` : cause,
  });
};
