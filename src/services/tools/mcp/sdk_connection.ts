// Implements `Connection` with the MCP SDK's client, over any transport.
import {
  Client,
  ProtocolError,
  SdkError,
  SdkErrorCode,
  type StandardSchemaV1,
  SUPPORTED_PROTOCOL_VERSIONS,
  type Transport,
} from "@modelcontextprotocol/client";
import { Deferred, Effect, type Scope } from "effect";
import { MAX_TIMER_MILLIS } from "../../../domain/config/fields.ts";
import { unmarkValue } from "../../../domain/exact_number.ts";
import { asObject, type JsonObject, nestsDeeperThan, stringifyJson } from "../../../domain/json.ts";
import { abbreviate, describeCause, redact } from "../../../domain/text.ts";
import { VERSION } from "../../version.ts";
import { ClientTransport } from "./client_transport.ts";
import { type Connection, McpError, ServerCode } from "./connection.ts";
import { inputRequired, isQuestion } from "./input_required.ts";
import { CURRENT_REVISION, type Handshake } from "./negotiation.ts";
import { keepServerInfo } from "./server_info.ts";
import { checkingAfterTrouble, detectingExpiry } from "./session_checks.ts";
import { subscribeToToolChanges } from "./subscription.ts";

export interface TransportOptions {
  readonly transport: Transport;
  /** Recognises the errors that are specific to the transport. */
  readonly classifyError?: (cause: unknown) => McpError | undefined;
  /** Says why the transport closed, if it knows. */
  readonly closeReason?: () => string | undefined;
}

export interface SdkConnection extends Connection {
  readonly closeReason: () => string;
}

const MAX_ERROR_LENGTH = 300;

/**
 * Makes one handshake over a transport, which stays the caller's to close. `secrets` are redacted
 * from error messages.
 */
export const connectTransport = Effect.fnUntraced(function* (
  options: TransportOptions,
  handshake: Handshake,
  secrets: () => ReadonlyArray<string>,
): Effect.fn.Return<SdkConnection, McpError, Scope.Scope> {
  const isCurrent = handshake.revision === CURRENT_REVISION;
  const client = isCurrent ? currentClient(handshake) : olderClient(handshake);
  const broken = yield* Deferred.make<void>();
  const state = { isClosed: false, toolListChanges: 0, lastProgressToken: 0, questions: 0 };
  const markBroken = () => Deferred.unsafeDone(broken, Effect.void);

  // An older server passes this text on as its tool's error.
  client.fallbackRequestHandler = (asked) => {
    if (isQuestion(asked)) state.questions++;
    const { message } = inputRequired({ inputRequests: { asked } });
    return Promise.reject(new ProtocolError(ServerCode.methodNotFound, message));
  };

  const progressListeners = new Map<unknown, (progress: JsonObject) => void>();
  const transport = new ClientTransport(options.transport, {
    onClose: () => {
      state.isClosed = true;
      markBroken();
    },
    onNotification: ({ method, params = {} }) => {
      // Servers send this whether or not they declared the capability.
      if (method === "notifications/tools/list_changed") state.toolListChanges++;
      if (method === "notifications/progress") {
        progressListeners.get(params.progressToken)?.(params);
      }
    },
  });

  const closeReason = () => options.closeReason?.() ?? "The server closed the connection.";
  /** Classifies and redacts an error. A request that was not delivered breaks the connection. */
  const handleError = (thrown: unknown): McpError => {
    // The SDK wraps whatever went wrong while it probed.
    const cause = isFailedProbe(thrown) ? thrown.cause ?? thrown : thrown;
    const { reason, code, message, unsent } = options.classifyError?.(cause) ??
      classifySdkError(cause, state.isClosed ? closeReason() : undefined);
    if (reason === "Undelivered") markBroken();
    // The tool's schema has changed since it was listed.
    if (code === ServerCode.headerMismatch) state.toolListChanges++;
    // Truncating first could leave half of a secret. The model reads a JSON-RPC error in full.
    const redacted = redact(message, secrets());
    const shown = reason === "Rpc" ? redacted : abbreviate(redacted, MAX_ERROR_LENGTH);
    return new McpError({ reason, code, message: shown, ...(unsent && { unsent }) });
  };

  yield* Effect.tryPromise({
    try: () => client.connect(transport, { timeout: MAX_TIMER_MILLIS }),
    catch: handleError,
  });
  const capabilities = client.getServerCapabilities();
  const isSubscribed = isCurrent && capabilities?.tools?.listChanged
    ? yield* subscribeToToolChanges(client, () => state.toolListChanges++)
    : () => false;

  const send: Connection["request"] = (method, params, { headers } = {}) =>
    Effect.tryPromise({
      try: (signal) =>
        client.request(
          // The current revision has no ping.
          { method: isCurrent && method === "ping" ? "server/discover" : method, params },
          ANY_RESULT,
          { signal, headers, timeout: MAX_TIMER_MILLIS },
        ),
      catch: handleError,
    });
  const abandon = ({ message }: McpError) =>
    handleError(new McpError({ reason: "Undelivered", message }));
  const checked = detectingExpiry(send, abandon);
  const request = isCurrent ? checked : checkingAfterTrouble(checked, abandon);
  const first = {
    ...client.getDiscoverResult(),
    instructions: client.getInstructions(),
    capabilities,
  };

  return {
    request: (method, params, { onProgress, headers } = {}) =>
      Effect.flatMap(Deferred.isDone(broken), (isBroken) => {
        if (isBroken) return new McpError({ reason: "Undelivered", message: closeReason() });
        if (onProgress === undefined) return request(method, params, { headers });
        const progressToken = ++state.lastProgressToken;
        progressListeners.set(progressToken, onProgress);
        return request(method, { ...params, _meta: { progressToken } }, { headers }).pipe(
          Effect.ensuring(Effect.sync(() => progressListeners.delete(progressToken))),
        );
      }),
    ...yield* keepServerInfo(first, isCurrent ? send("server/discover", {}) : undefined),
    questionsAsked: () => state.questions,
    sendsParamHeaders: isCurrent && transport.hasPerRequestStream,
    isSubscribed,
    closeReason,
    toolListChanges: () => state.toolListChanges,
    broken,
  };
});

const CLIENT_INFO = { name: "sluice", version: VERSION };

// The SDK's schema for each method would reject a whole result for one bad block.
const ANY_RESULT: StandardSchemaV1<unknown, JsonObject> = {
  "~standard": { version: 1, vendor: "sluice", validate: (value) => ({ value: asObject(value) }) },
};

const METHODS = ["server/discover", "tools/list", "tools/call", "resources/read", "tasks/get"];

const currentClient = ({ revision, timeoutMillis }: Handshake): Client => {
  const client = new Client(CLIENT_INFO, {
    capabilities: { extensions: { "io.modelcontextprotocol/tasks": {} } },
    versionNegotiation: { mode: { pin: revision }, probe: { timeoutMs: timeoutMillis } },
  });
  // In this revision, only results of an accepted type reach `ANY_RESULT` unchecked.
  for (const method of METHODS) {
    for (const type of ["complete", "input_required", "task"]) {
      client.acceptResultType(method, type);
    }
  }
  return client;
};

const olderClient = ({ revision }: Handshake): Client => {
  // The SDK offers the first of these, and accepts any of them in answer.
  const supportedProtocolVersions = [revision, ...SUPPORTED_PROTOCOL_VERSIONS];
  return new Client(CLIENT_INFO, { supportedProtocolVersions });
};

const isFailedProbe = (cause: unknown): cause is SdkError =>
  cause instanceof SdkError && cause.code === SdkErrorCode.EraNegotiationFailed;

const classifySdkError = (cause: unknown, closeReason: string | undefined): McpError => {
  if (cause instanceof McpError) return cause;
  if (cause instanceof ProtocolError) return rpcError(cause);
  if (closeReason !== undefined) return new McpError({ reason: "Lost", message: closeReason });
  if (isFailedProbe(cause)) {
    const message = "The server does not speak the current revision of MCP.";
    return new McpError({ reason: "Rpc", code: ServerCode.unsupportedVersion, message });
  }
  const message = `The exchange with the server failed: ${describeCause(cause)}.`;
  return new McpError({ reason: "Lost", message });
};

const rpcError = ({ code, message, data }: ProtocolError): McpError => {
  const details = detailsOf(data);
  return new McpError({
    reason: "Rpc",
    code,
    message: message.includes(details) ? message : `${message}\n${details}`,
  });
};

const MAX_DETAILS_DEPTH = 32;

/** An error's `data`, which is often the only place that says which argument was wrong. */
const detailsOf = (data: unknown): string => {
  if (typeof data === "string") return data;
  if (data == null || nestsDeeperThan(data, MAX_DETAILS_DEPTH)) return "";
  const json = stringifyJson(unmarkValue(data));
  return json === "{}" ? "" : json;
};
