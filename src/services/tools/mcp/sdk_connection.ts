// Implements `Connection` with the MCP SDK's client, over any transport.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import { McpError as SdkError, ResultSchema } from "@modelcontextprotocol/sdk/types.js";
import { Deferred, Effect, type Scope } from "effect";
import { MAX_TIMER_MILLIS } from "../../../domain/config/fields.ts";
import { unmarkValue } from "../../../domain/exact_number.ts";
import { type JsonObject, nestsDeeperThan, stringifyJson } from "../../../domain/json.ts";
import { abbreviate, describeCause, redact } from "../../../domain/text.ts";
import { VERSION } from "../../version.ts";
import { type Connection, McpError, sessionExpired } from "./connection.ts";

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
 * Initialises a connection over a transport, and closes the transport with the scope. `secrets`
 * are redacted from error messages.
 */
export const connectTransport = Effect.fnUntraced(function* (
  options: TransportOptions,
  secrets: ReadonlyArray<string>,
): Effect.fn.Return<SdkConnection, McpError, Scope.Scope> {
  const { transport } = options;
  const client = new Client({ name: "sluice", version: VERSION });
  const broken = yield* Deferred.make<void>();
  const state = { isClosed: false, toolListChanges: 0, lastProgressToken: 0 };
  const markBroken = () => Deferred.unsafeDone(broken, Effect.void);

  client.onclose = () => {
    state.isClosed = true;
    markBroken();
  };
  // The SDK runs its own handlers a tick later, and misses progress that arrives with the result.
  const progressListeners = new Map<unknown, (progress: JsonObject) => void>();
  transport.onmessage = (message) => {
    if (!("method" in message)) return;
    const { method, params = {} } = message;
    // Servers send this whether or not they declared the capability.
    if (method === "notifications/tools/list_changed") state.toolListChanges++;
    if (method === "notifications/progress") progressListeners.get(params.progressToken)?.(params);
  };

  const closeReason = () => options.closeReason?.() ?? "The server closed the connection.";
  /** Classifies and redacts an error. A request that was not delivered breaks the connection. */
  const handleError = (cause: unknown): McpError => {
    const { reason, code, message } = cause instanceof McpError
      ? cause
      : options.classifyError?.(cause) ??
        classifySdkError(cause, state.isClosed ? closeReason() : undefined);
    if (reason === "Undelivered") markBroken();
    // Truncating first could leave half of a secret. The model reads a JSON-RPC error in full.
    const redacted = redact(message, secrets);
    const shown = reason === "Rpc" ? redacted : abbreviate(redacted, MAX_ERROR_LENGTH);
    return new McpError({ reason, code, message: shown });
  };

  yield* Effect.addFinalizer(() => Effect.ignore(Effect.tryPromise(() => transport.close())));
  yield* Effect.tryPromise({
    try: () => {
      const connecting = client.connect(transport, { timeout: MAX_TIMER_MILLIS });
      ignoreHandlerErrors(transport);
      limitServerRequests(transport);
      return connecting;
    },
    catch: (cause) => {
      const error = handleError(cause);
      // No call is sent before the handshake ends, so none can have run.
      return error.reason === "Lost"
        ? new McpError({ reason: "Undelivered", message: error.message })
        : error;
    },
  });

  const send = (method: string, params: JsonObject) =>
    Effect.async<JsonObject, McpError>((resume) => {
      const controller = new AbortController();
      const { signal } = controller;
      // The SDK's schema for each method would reject a whole result for one bad block.
      client.request({ method, params }, ResultSchema, { signal, timeout: MAX_TIMER_MILLIS }).then(
        (result) => resume(Effect.succeed(result)),
        (cause: unknown) => {
          if (signal.aborted) return;
          // After a transport failure the SDK would go on waiting for an answer.
          if (!(cause instanceof SdkError)) controller.abort("The request failed.");
          resume(Effect.fail(handleError(cause)));
        },
      );
      return Effect.sync(() => controller.abort("The caller gave up."));
    });

  // Many servers, including the reference server, answer 400 when a session has expired. A tool
  // that did run can answer the same about a session of its own, so a ping tells the two apart.
  const sendDetectingExpiry = (method: string, params: JsonObject) =>
    Effect.catchIf(
      send(method, params),
      mentionsSession,
      (error) =>
        Effect.matchEffect(send("ping", {}), {
          onSuccess: () => error,
          onFailure: (ofPing) => mentionsSession(ofPing) ? handleError(sessionExpired()) : error,
        }),
    );

  return {
    request: (method, params, onProgress) =>
      Effect.flatMap(Deferred.isDone(broken), (isBroken) => {
        if (isBroken) return new McpError({ reason: "Undelivered", message: closeReason() });
        if (onProgress === undefined) return sendDetectingExpiry(method, params);
        const progressToken = ++state.lastProgressToken;
        progressListeners.set(progressToken, onProgress);
        return sendDetectingExpiry(method, { ...params, _meta: { progressToken } }).pipe(
          Effect.ensuring(Effect.sync(() => progressListeners.delete(progressToken))),
        );
      }),
    server: {
      instructions: client.getInstructions() ?? "",
      hasResources: client.getServerCapabilities()?.resources !== undefined,
    },
    closeReason,
    toolListChanges: () => state.toolListChanges,
    broken,
  };
});

const mentionsSession = ({ reason, code, message }: McpError): boolean =>
  reason === "Http" && code === 400 && /session|not initiali[sz]ed/i.test(message);

/** The SDK throws on some unexpected messages. In a socket's handler that would crash Node. */
const ignoreHandlerErrors = (transport: Transport): void => {
  const handler = transport.onmessage;
  transport.onmessage = (message) => {
    try {
      handler?.(message);
    } catch {
      // No request was waiting for this message.
    }
  };
};

const MAX_UNSENT_ANSWERS = 16;

/**
 * The SDK answers each request from a server, such as a ping. Those answers would pile up if the
 * server sent requests without end and took no answers, so then its requests are ignored.
 */
const limitServerRequests = (transport: Transport): void => {
  const [handler, send] = [transport.onmessage, transport.send.bind(transport)];
  let unsent = 0;
  transport.onmessage = (message) => {
    if ("method" in message && "id" in message) {
      if (unsent >= MAX_UNSENT_ANSWERS) return;
      unsent++;
    }
    handler?.(message);
  };
  transport.send = (message, options) =>
    "method" in message ? send(message, options) : send(message, options).finally(() => unsent--);
};

const classifySdkError = (cause: unknown, closeReason: string | undefined): McpError => {
  if (!(cause instanceof SdkError)) {
    const message = `The exchange with the server failed: ${describeCause(cause)}.`;
    return new McpError({ reason: "Lost", message });
  }
  if (closeReason !== undefined) return new McpError({ reason: "Lost", message: closeReason });
  // The SDK puts "MCP error CODE: " before the server's message.
  const message = cause.message.replace(/^MCP error -?\d+: /, "");
  const details = detailsOf(cause.data);
  return new McpError({
    reason: "Rpc",
    code: cause.code,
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
