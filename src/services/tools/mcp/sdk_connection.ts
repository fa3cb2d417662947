import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import type { Transport } from "@modelcontextprotocol/sdk/shared/transport.js";
import { McpError as SdkError, ResultSchema } from "@modelcontextprotocol/sdk/types.js";
import { Deferred, Effect, type Scope } from "effect";
import { LONGEST_TIMER } from "../../../domain/config/fields.ts";
import type { JsonObject } from "../../../domain/json.ts";
import { abbreviate, describeCause, redact } from "../../../domain/text.ts";
import { VERSION } from "../../version.ts";
import { type Connection, McpError, sessionExpired } from "./connection.ts";

/** A transport, with what only its maker knows. */
export interface Link {
  readonly transport: Transport;
  /** Recognises the transport's own failures. */
  readonly classify?: (cause: unknown) => McpError | undefined;
  /** Says why the transport closed. */
  readonly whyClosed?: () => string;
  /** Kept out of error messages. */
  readonly secrets?: ReadonlyArray<string>;
}

export type LinkedConnection = Connection & { readonly whyClosed: () => string };

/** Opens an MCP session over a transport, and closes the transport with the scope. */
export const connectOver = (link: Link): Effect.Effect<LinkedConnection, McpError, Scope.Scope> =>
  Effect.gen(function* () {
    const client = new Client({ name: "sluice", version: VERSION });
    const broken = yield* Deferred.make<void>();
    const state = { closed: false, broken: false, toolChanges: 0, requests: 0 };

    const markBroken = () => {
      state.broken = true;
      Deferred.unsafeDone(broken, Effect.void);
    };
    client.onclose = () => {
      state.closed = true;
      markBroken();
    };
    // The SDK's own handlers run a turn late, and miss a notification that came with the answer.
    const listeners = new Map<unknown, (progress: JsonObject) => void>();
    link.transport.onmessage = (message) => {
      if (!("method" in message)) return;
      const { method, params = {} } = message;
      // Servers send this notice whether or not they declared that they would.
      if (method === "notifications/tools/list_changed") state.toolChanges++;
      if (method === "notifications/progress") listeners.get(params.progressToken)?.(params);
    };

    const whyClosed = () => link.whyClosed?.() ?? "The server closed the connection.";
    const toError = (cause: unknown): McpError => {
      const { reason, code, message } = cause instanceof McpError
        ? cause
        : link.classify?.(cause) ?? fromSdk(cause, state.closed ? whyClosed() : undefined);
      if (reason === "Undelivered") markBroken();
      // Cut last, or half of a secret would survive. A JSON-RPC error is the model's to read whole.
      const safe = redact(message, link.secrets ?? []);
      return new McpError({
        reason,
        code,
        message: reason === "Rpc" ? safe : abbreviate(safe, 300),
      });
    };

    yield* Effect.addFinalizer(() =>
      Effect.ignore(Effect.tryPromise(() => link.transport.close()))
    );
    yield* Effect.tryPromise({
      try: () => {
        const connecting = client.connect(link.transport, { timeout: LONGEST_TIMER });
        containFailures(link.transport);
        return connecting;
      },
      catch: (cause) => {
        const error = toError(cause);
        // Whatever broke the handshake, no call was sent.
        return error.reason === "Lost"
          ? new McpError({ reason: "Undelivered", message: error.message })
          : error;
      },
    });

    const sendOnce = (method: string, params: JsonObject) =>
      Effect.async<JsonObject, McpError>((resume) => {
        const cancel = new AbortController();
        const options = { signal: cancel.signal, timeout: LONGEST_TIMER };
        // The SDK's own result schemas would refuse a whole result for one bad block.
        client.request({ method, params }, ResultSchema, options).then(
          (result) => resume(Effect.succeed(result)),
          (cause: unknown) => {
            if (cancel.signal.aborted) return;
            // After a transport failure the SDK still waits for an answer.
            if (!(cause instanceof SdkError)) cancel.abort("The request failed.");
            resume(Effect.fail(toError(cause)));
          },
        );
        return Effect.sync(() => cancel.abort("The caller gave up."));
      });

    // Many servers, the reference one among them, say 400 for an expired session. So may a tool
    // that has run and has a session of its own to complain of, and only a ping tells them apart.
    const send = (method: string, params: JsonObject) =>
      Effect.catchIf(
        sendOnce(method, params),
        mentionsSession,
        (error) =>
          Effect.matchEffect(sendOnce("ping", {}), {
            onSuccess: () => error,
            onFailure: (again) => mentionsSession(again) ? toError(sessionExpired()) : error,
          }),
      );

    return {
      request: (method, params, onProgress) =>
        Effect.suspend(() => {
          if (state.broken) return new McpError({ reason: "Undelivered", message: whyClosed() });
          if (onProgress === undefined) return send(method, params);
          const progressToken = ++state.requests;
          listeners.set(progressToken, onProgress);
          return send(method, { ...params, _meta: { progressToken } }).pipe(
            Effect.ensuring(Effect.sync(() => listeners.delete(progressToken))),
          );
        }),
      whyClosed,
      toolChanges: () => state.toolChanges,
      isBroken: () => state.broken,
      broken: Deferred.await(broken),
      abandon: Effect.sync(markBroken),
    };
  });

const mentionsSession = ({ reason, code, message }: McpError): boolean =>
  reason === "Http" && code === 400 && /session|not initiali[sz]ed/i.test(message);

/** The SDK throws on some stray messages, which from a socket's handler would end the process. */
const containFailures = (transport: Transport): void => {
  const deliver = transport.onmessage;
  transport.onmessage = (message) => {
    try {
      deliver?.(message);
    } catch {
      // No request was waiting for it.
    }
  };
};

const fromSdk = (cause: unknown, whyClosed: string | undefined): McpError => {
  if (whyClosed !== undefined && cause instanceof SdkError) {
    return new McpError({ reason: "Lost", message: whyClosed });
  }
  if (cause instanceof SdkError) {
    // The SDK puts "MCP error CODE: " before the server's own words.
    const message = cause.message.replace(/^MCP error -?\d+: /, "");
    return new McpError({ reason: "Rpc", code: cause.code, message });
  }
  const message = `The exchange with the server failed: ${describeCause(cause)}.`;
  return new McpError({ reason: "Lost", message });
};
