// A connection to an MCP server and the ways it fails, apart from any transport or SDK.
import { Data, type Deferred, Duration, Effect, type Scope } from "effect";
import type { HeaderMap } from "../../../domain/headers.ts";
import type { JsonObject } from "../../../domain/json.ts";
import type { Binding, ServerInfo } from "../../../domain/tools/mcp_server.ts";
import { failedResult, RpcCode, type ToolResult } from "../../../domain/tools/result.ts";

/** An initialised connection to one MCP server. */
export interface Connection {
  /** Has no timeout of its own. Interrupting it cancels the request on the server. */
  readonly request: (
    method: string,
    params: JsonObject,
    options?: RequestOptions,
  ) => Effect.Effect<JsonObject, McpError>;
  /** What the server last said of itself. */
  readonly server?: () => ServerInfo;
  /** Asks for that again if it may be out of date. A server with no session can change unnoticed. */
  readonly refreshServer?: Effect.Effect<void>;
  /** How many questions for a person the server has sent as requests of its own. */
  readonly questionsAsked?: () => number;
  /** The OAuth tokens that the server has been sent lately. */
  readonly tokens?: () => ReadonlyArray<string>;
  /** Whether the arguments that a tool's schema marks must also be sent as headers. */
  readonly sendsParamHeaders?: boolean;
  /** Whether the server has agreed to announce each change of its tools, and can do so now. */
  readonly isSubscribed?: () => boolean;
  /** How many times the server's tools may have changed, as far as the connection has learnt. */
  readonly toolListChanges: () => number;
  /** Completes when the connection is unusable. The pool then replaces it. */
  readonly broken: Deferred.Deferred<void>;
  /** The milliseconds since reading from the server last waited for memory. 0 while it waits. */
  readonly sincePause?: () => number;
}

interface RequestOptions {
  /** Receives the `params` of each progress notification. */
  readonly onProgress?: (progress: JsonObject) => void;
  readonly headers?: HeaderMap;
}

/** Opens a connection, which lasts until the scope closes. */
export type Connect = (binding: Binding) => Effect.Effect<Connection, McpError, Scope.Scope>;

/**
 * Says why a request to an MCP server got no result.
 *
 * @example
 * ```ts
 * const down = new McpError({ reason: "Undelivered", message: "The server is not running." });
 * ```
 */
export class McpError extends Data.TaggedError("McpError")<{
  /**
   * - `Forbidden`: the server is at an address that a request may not reach.
   * - `Undelivered`: the request certainly did not run, so it is safe to send again.
   * - `Lost`: the connection broke after the request was sent, so it may have run.
   * - `Http` and `Rpc`: the server answered with the HTTP status or JSON-RPC error in `code`.
   * - `Timeout` and `Limit`: the gateway gave up at one of its limits.
   */
  readonly reason: "Forbidden" | "Undelivered" | "Lost" | "Http" | "Rpc" | "Timeout" | "Limit";
  readonly message: string;
  readonly code?: number;
  /** @internal Set on an `Http` error if the request certainly did not run. */
  readonly unsent?: true;
}> {}

/** The JSON-RPC errors of a server that Sluice acts on. */
export const ServerCode = {
  headerMismatch: -32020,
  missingCapability: -32021,
  unsupportedVersion: -32022,
  urlElicitationRequired: -32042,
  methodNotFound: -32601,
  invalidParams: -32602,
} as const;

export const sessionExpired = (): McpError =>
  new McpError({ reason: "Undelivered", message: "The server no longer knows the session." });

export const timedOut = (message: string): McpError => new McpError({ reason: "Timeout", message });

/** @internal Whether a request that failed with this error surely did not reach the server. */
export const isUndelivered = ({ reason, unsent }: McpError): boolean =>
  reason === "Undelivered" || reason === "Forbidden" || unsent === true;

/** Turns a failed call into the result that the model reads. `sent` is whether it may have run. */
export const toFailedResult = ({ reason, message, code }: McpError, sent: boolean): ToolResult => {
  const delivery = sent ? {} : { unsent: true } as const;
  const protocolError = (code: number, message: string) =>
    failedResult({ _tag: "Protocol", code, message, ...delivery });
  switch (reason) {
    case "Http":
      return failedResult({ _tag: "Http", code: code ?? 500, message, ...delivery });
    case "Lost":
    case "Undelivered":
    case "Forbidden": {
      const outcome = sent
        ? "The outcome of the call is unknown: it may have run."
        : "The call did not run.";
      return protocolError(RpcCode.connectionLost, `${message} ${outcome}`);
    }
    case "Timeout":
      return protocolError(RpcCode.timeout, message);
    case "Rpc":
    case "Limit":
      return protocolError(code ?? RpcCode.internal, message);
  }
};

/** How many milliseconds remain until `duration` has passed since Sluice's own last pause. */
export const leftAfterPause = (
  { sincePause }: Connection,
  duration: Duration.DurationInput,
): number => Math.max(Duration.toMillis(duration) - (sincePause?.() ?? Infinity), 0);

/** Times a request out. The time starts again after a pause, which is not the server's silence. */
export const timeoutUnlessPaused =
  (connection: Connection, duration: Duration.DurationInput, message: string) =>
  <A>(request: Effect.Effect<A, McpError>): Effect.Effect<A, McpError> => {
    const failAfter = (millis: number): Effect.Effect<never, McpError> =>
      millis === 0
        ? Effect.fail(timedOut(message))
        : Effect.flatMap(Effect.sleep(millis), () =>
          failAfter(leftAfterPause(connection, duration)));
    return Effect.raceFirst(request, Effect.interruptible(failAfter(Duration.toMillis(duration))));
  };

export const PING_TIMEOUT = "5 seconds";
const PING_TIMED_OUT = `The server did not answer in ${PING_TIMEOUT}.`;

/** Succeeds if the server answers. A JSON-RPC error counts, since some servers lack `ping`. */
export const ping = (connection: Connection): Effect.Effect<void, McpError> =>
  connection.request("ping", {}).pipe(
    Effect.catchIf(({ reason }) => reason === "Rpc", () => Effect.void),
    timeoutUnlessPaused(connection, PING_TIMEOUT, PING_TIMED_OUT),
  );
