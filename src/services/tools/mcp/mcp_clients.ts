import { Context, Deferred, Duration, Effect, Layer, type Scope } from "effect";
import type { Limits } from "../../../domain/config/schema.ts";
import { asArray } from "../../../domain/json.ts";
import { quote, redact } from "../../../domain/text.ts";
import type { Binding, ListedTool, ServerInfo } from "../../../domain/tools/mcp_server.ts";
import { readToolResult, type ToolResult } from "../../../domain/tools/result.ts";
import { Config, latestConfig } from "../../config.ts";
import { RequestSnapshot } from "../../snapshots.ts";
import { sendCall, type ToolCall } from "./call.ts";
import { makeConnect } from "./connect.ts";
import {
  type Connect,
  type Connection,
  isUndelivered,
  McpError,
  ping,
  timedOut,
  timeoutUnlessPaused,
  toFailedResult,
} from "./connection.ts";
import { explainError, explainResult } from "./input_required.ts";
import { cachedListing, type ListingCache, makeListingCache } from "./listing.ts";
import { makePool } from "./pool.ts";
import {
  boundedSecrets,
  redactError,
  redactResult,
  type Secrets,
  withTokens,
} from "./redaction.ts";

/**
 * Lists and calls the tools of MCP servers, over pooled connections.
 *
 * @example
 * ```ts
 * const withoutPings = Effect.map(McpClients, (real) => ({ ...real, ping: () => Effect.void }));
 * const GatewayLive = Gateway.layer({}, { services: Layer.effect(McpClients, withoutPings) });
 * ```
 */
export class McpClients extends Context.Tag("sluice/McpClients")<McpClients, {
  /** Lists all of a server's tools. The list is cached until it may have changed. */
  readonly listTools: (binding: Binding) => Effect.Effect<ReadonlyArray<ListedTool>, McpError>;
  /** Succeeds if the server answers now. It starts or connects to the server if necessary. */
  readonly ping: (binding: Binding) => Effect.Effect<void, McpError>;
  /** Returns any failure as a result. Interrupting the call cancels it on the server. */
  readonly callTool: (binding: Binding, call: ToolCall) => Effect.Effect<ToolResult>;
  /** What the server says of itself. Without this member, the model gets no instructions. */
  readonly serverInfo?: (binding: Binding) => Effect.Effect<ServerInfo, McpError>;
  /** Reads a resource for `read_resource`, as if a tool had returned it. Any failure is a result. */
  readonly readResource?: (binding: Binding, uri: string) => Effect.Effect<ToolResult>;
}>() {
  /** Connects over stdio, streamable HTTP or SSE. Its finalizer stops every server it started. */
  static readonly layer: Layer.Layer<McpClients, never, Config> = Layer.scoped(
    McpClients,
    Effect.flatMap(makeConnect, (connect) => makeMcpClients(connect)),
  );
}

/** Builds the `McpClients` service on the connections that `connect` opens. */
export const makeMcpClients = Effect.fnUntraced(function* (
  connect: Connect,
): Effect.fn.Return<Context.Tag.Service<McpClients>, never, Config | Scope.Scope> {
  const latest = yield* latestConfig;
  const { limits } = latest();
  const requestLimits = Effect.map(
    RequestSnapshot,
    ({ services }) => Context.getOrElse(services, Config, latest).limits,
  );
  const cache = makeListingCache(limits);
  const withSession = yield* makePool(
    limits,
    (binding) => openSession(connect, binding, requestLimits, cache),
  );
  return {
    listTools: (binding) => retryOnce(withSession(binding, ({ listTools }) => listTools)),
    ping: (binding) => retryOnce(withSession(binding, ({ connection }) => ping(connection))),
    serverInfo: (binding) =>
      withSession(binding, ({ connection: { server }, secrets }) =>
        Effect.succeed({
          instructions: redact(server?.().instructions ?? "", secrets().credentials),
          hasResources: server?.().hasResources ?? false,
        })),
    readResource: (binding, uri) =>
      retryOnce(withSession(binding, (session) => readInSession(session, binding, uri, limits)))
        .pipe(Effect.catchAll((error) => Effect.succeed(toFailedResult(error, false)))),
    callTool: (binding, call) =>
      Effect.flatMap(requestLimits, (limits) => {
        const delivery: Delivery = { sent: false };
        const attempt = withSession(
          binding,
          (session) => callInSession(session, binding, call, limits, delivery),
        );
        return retryOnce(attempt, call.tool).pipe(
          Effect.tapError((error) => logFailedCall(binding, call, error)),
          Effect.catchAll((error) => Effect.succeed(toFailedResult(error, delivery.sent))),
        );
      }),
  };
});

/** Whether any attempt at a call may have reached the server. The last error alone cannot tell. */
interface Delivery {
  sent: boolean;
}

/** A pooled connection and the state that goes with it. */
interface Session {
  readonly connection: Connection;
  readonly listTools: Effect.Effect<ReadonlyArray<ListedTool>, McpError>;
  readonly secrets: () => Secrets;
  hasBeenCalled: boolean;
  lastCallTimedOut: boolean;
}

const openSession = Effect.fnUntraced(
  function* (
    connect: Connect,
    binding: Binding,
    limits: Effect.Effect<Limits>,
    cache: ListingCache,
  ) {
    // A short `timeout` is meant for calls, and must not stop a server that is slow to start.
    const duration = Duration.max(binding.silence, (yield* limits).toolSilence);
    const didNot = (action: string) =>
      `The server did not ${action} in ${Duration.format(duration)}.`;

    const configured = yield* boundedSecrets(binding);
    const connection = yield* connect(binding).pipe(
      Effect.timeoutFail({ duration, onTimeout: () => timedOut(didNot("finish connecting")) }),
    );
    const secrets = () => withTokens(configured, connection.tokens?.());
    const withTimeout = timeoutUnlessPaused(connection, duration, didNot("list its tools"));
    const listTools = yield* cachedListing(connection, { cache, limits, secrets, withTimeout });
    return { connection, listTools, secrets, hasBeenCalled: false, lastCallTimedOut: false };
  },
);

const readInSession = (
  { connection, secrets }: Session,
  { silence }: Binding,
  uri: string,
  { jsonDepth }: Limits,
): Effect.Effect<ToolResult, McpError> =>
  connection.request("resources/read", { uri }).pipe(
    timeoutUnlessPaused(connection, silence, "The server did not answer in time."),
    Effect.map(({ contents }) => {
      const content = asArray(contents).map((resource) => ({ type: "resource", resource }));
      return redactResult(readToolResult({ content }, jsonDepth), secrets());
    }),
  );

const STATE_LOST = "The connection to this server was closed after your earlier calls, so any " +
  "state that they left there (open pages, variables) is gone.";

const callInSession = Effect.fnUntraced(
  function* (
    session: Session,
    binding: Binding,
    call: ToolCall,
    limits: Limits,
    delivery: Delivery,
  ) {
    if (session.lastCallTimedOut) yield* failIfFrozen(session.connection);
    const stateLost = binding.perConversation && call.continues && !session.hasBeenCalled;
    session.hasBeenCalled = true;
    session.lastCallTimedOut = false;

    const answer = yield* sendCall(session.connection, binding, call, limits).pipe(
      Effect.tapError((error) =>
        Effect.sync(() => {
          session.lastCallTimedOut ||= error.reason === "Timeout";
          delivery.sent ||= !isUndelivered(error);
        })
      ),
      // The connection has redacted its own errors, but a task reports one inside a result.
      Effect.mapError((error) => redactError(explainError(error), session.secrets())),
    );
    const read = explainResult(readToolResult(answer, limits.jsonDepth));
    const result = redactResult(read, session.secrets());
    return stateLost ? { ...result, notice: STATE_LOST } : result;
  },
);

/** A frozen server would time out every later call, so its connection has to be replaced. */
const failIfFrozen = (connection: Connection): Effect.Effect<void, McpError> =>
  Effect.catchAll(ping(connection), ({ reason }) => {
    if (reason !== "Timeout") return Effect.void;
    Deferred.unsafeDone(connection.broken, Effect.void);
    return new McpError({ reason: "Undelivered", message: "The server is frozen." });
  });

/** Retries only when that cannot run a side effect twice. Only a call of a `tool` may have one. */
const retryOnce = <A>(request: Effect.Effect<A, McpError>, tool?: ListedTool) => {
  const isIdempotent = tool === undefined || tool.readOnly || tool.idempotent;
  // Not `Effect.retry`, which would set up a schedule for every request that succeeds too.
  return Effect.catchIf(
    request,
    ({ reason }) => reason === "Undelivered" || (reason === "Lost" && isIdempotent),
    () => request,
  );
};

/** Logs none of the server's own text, which may quote the call's arguments or result. */
const logFailedCall = ({ label }: Binding, { tool }: ToolCall, error: McpError) => {
  const warn = (message: string) =>
    Effect.logWarning(`Tool ${quote(tool.name)} of MCP server ${quote(label)}: ${message}`);
  switch (error.reason) {
    case "Rpc":
      return Effect.void;
    case "Http":
      return warn(error.unsent ? error.message : `The server answered HTTP ${error.code ?? 0}.`);
    case "Lost":
      return warn("The exchange broke off after the call was sent.");
    default:
      return warn(error.message);
  }
};
