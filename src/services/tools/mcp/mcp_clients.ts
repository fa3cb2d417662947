import { Clock, Context, Duration, Effect, type Either, Fiber, Layer, type Scope } from "effect";
import type { Limits } from "../../../domain/config/schema.ts";
import type { JsonObject } from "../../../domain/json.ts";
import { quote } from "../../../domain/text.ts";
import type { Binding, ListedTool } from "../../../domain/tools/mcp_server.ts";
import { readToolResult, type ToolResult } from "../../../domain/tools/result.ts";
import { Config } from "../../config.ts";
import { awaitWithin, type IdleTimer, makeIdleTimer } from "../../fibers.ts";
import { dialer } from "./connect.ts";
import { checkAlive, type Connection, type Dial, McpError, ping, toResult } from "./connection.ts";
import { cachedListing } from "./listing.ts";
import { makePool } from "./pool.ts";
import { boundedSecrets, redactResult } from "./redaction.ts";

const STATE_LOST = "The connection to this server was closed after your earlier calls, so any " +
  "state that they left there (open pages, variables) is gone.";

/** The `McpClients` service over connections that `dial` makes. */
export const makeMcpClients = (
  dial: Dial,
): Effect.Effect<Context.Tag.Service<McpClients>, never, Config | Scope.Scope> =>
  Effect.gen(function* () {
    const { limits } = yield* Config;
    const pool = yield* makePool(limits, (binding) =>
      Effect.gen(function* () {
        const secrets = yield* boundedSecrets(binding);
        const connection = yield* dial(binding).pipe(within(binding, limits, "finish connecting"));
        const tools = yield* cachedListing(
          connection,
          limits,
          secrets,
          within(binding, limits, "list its tools"),
        );
        return { connection, tools, secrets, called: false, timedOut: false };
      }));

    return {
      listTools: (binding) => pool.use(binding, ({ tools }) => tools).pipe(onceMoreIfSafe(true)),

      ping: (binding) =>
        pool.use(binding, ({ connection }) => ping(connection)).pipe(onceMoreIfSafe(true)),

      callTool: (binding, call) =>
        pool.use(
          binding,
          Effect.fnUntraced(function* (session) {
            if (session.timedOut) yield* checkAlive(session.connection);
            const stateLost = binding.perConversation && call.continues && !session.called;
            session.called = true;
            session.timedOut = false;
            const result = yield* requestCall(session.connection, binding, call, limits).pipe(
              Effect.map((result) => redactResult(result, session.secrets)),
              Effect.tapError(({ reason }) =>
                Effect.sync(() => session.timedOut ||= reason === "Timeout")
              ),
            );
            return stateLost ? { ...result, notice: STATE_LOST } : result;
          }),
        ).pipe(
          onceMoreIfSafe(call.tool.readOnly || call.tool.idempotent),
          Effect.tapError((error) =>
            error.reason === "Rpc" ? Effect.void : Effect.logWarning(
              `Tool ${quote(call.tool.name)} of MCP server ${quote(binding.label)}: ${
                forLog(error)
              }`,
            )
          ),
          Effect.catchAll((error) => Effect.succeed(toResult(error))),
        ),
    };
  });

/** Leaves out what the server said of a call, which may quote its arguments or its result. */
const forLog = ({ reason, code = 0, message }: McpError): string => {
  if (reason === "Http") return `The server answered HTTP ${code}.`;
  return reason === "Lost" ? "The exchange broke off after the call was sent." : message;
};

/** No retry may run a side effect twice. */
const onceMoreIfSafe = (repeatable: boolean) => <A>(exchange: Effect.Effect<A, McpError>) =>
  Effect.catchIf(
    exchange,
    ({ reason }) => reason === "Undelivered" || (reason === "Lost" && repeatable),
    () => exchange,
  );

const timeout = (message: string) => new McpError({ reason: "Timeout", message });

/** A short `timeout` is meant for calls, and must not stop a server that is slow to start. */
const within = ({ silence }: Binding, { toolSilence }: Limits, what: string) => {
  const duration = Duration.max(silence, toolSilence);
  return Effect.timeoutFail({
    duration,
    onTimeout: () => timeout(`The server did not ${what} in ${Duration.format(duration)}.`),
  });
};

const requestCall = Effect.fnUntraced(
  function* (connection: Connection, binding: Binding, call: ToolCall, limits: Limits) {
    const silence = yield* makeIdleTimer(binding.silence);
    const params = { name: call.tool.name, arguments: call.arguments };
    const onProgress = (progress: JsonObject) => {
      silence.touch();
      call.onProgress?.(progress);
    };
    // Effect logs the error of a fiber that fails, and this one's may quote the call.
    const running = yield* Effect.fork(
      Effect.interruptible(Effect.either(connection.request("tools/call", params, onProgress))),
    );
    const answer = yield* Effect.onError(
      answerInTime(running, silence, binding, limits),
      () => Fiber.interrupt(running),
    );
    return readToolResult(answer, limits.jsonDepth);
  },
);

const answerInTime = Effect.fnUntraced(function* (
  running: Fiber.RuntimeFiber<Either.Either<JsonObject, McpError>>,
  silence: IdleTimer,
  binding: Binding,
  limits: Limits,
): Effect.fn.Return<JsonObject, McpError> {
  const total = Duration.max(limits.toolTotal, binding.silence);
  const endsAt = (yield* Clock.currentTimeMillis) + Duration.toMillis(total);
  for (;;) {
    const left = endsAt - (yield* Clock.currentTimeMillis);
    if (silence.left() === 0) {
      return yield* cancelledAfter(
        binding.silence,
        "with no result or progress (timeout, limits.toolSilence)",
      );
    }
    if (left <= 0) return yield* cancelledAfter(total, "in all (limits.toolTotal)");
    const exit = yield* awaitWithin(running, Math.min(silence.left(), left));
    if (exit) return yield* Effect.flatten(exit);
  }
});

const cancelledAfter = (span: Duration.Duration, limit: string) =>
  timeout(`The call timed out and was cancelled after ${Duration.format(span)} ${limit}.`);

export interface ToolCall {
  readonly tool: ListedTool;
  readonly arguments: JsonObject;
  /** Whether the conversation has called this server before, and so may count on its state. */
  readonly continues: boolean;
  /** Gets the `params` of each progress notification. */
  readonly onProgress?: (progress: JsonObject) => void;
}

/** The MCP servers, behind pooled connections. */
export class McpClients extends Context.Tag("sluice/McpClients")<McpClients, {
  /** All of a server's tools, from the cache until the server says that they changed. */
  readonly listTools: (binding: Binding) => Effect.Effect<ReadonlyArray<ListedTool>, McpError>;
  /** Succeeds if the server answers now. It is started or connected to if need be. */
  readonly ping: (binding: Binding) => Effect.Effect<void, McpError>;
  /** A failure is a result. Interrupting the call cancels it on the server. */
  readonly callTool: (binding: Binding, call: ToolCall) => Effect.Effect<ToolResult>;
}>() {
  /** Connects over stdio, streamable HTTP or SSE. Its finalizer stops every server it started. */
  static readonly layer: Layer.Layer<McpClients, never, Config> = Layer.scoped(
    McpClients,
    Effect.flatMap(dialer, makeMcpClients),
  );
}
