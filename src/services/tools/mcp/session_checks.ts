// A server may forget or break a session and leave the connection open. A ping finds that out, so
// that the pool opens a new session instead of failing every later call.
import { Cause, Effect } from "effect";
import {
  type Connection,
  type McpError,
  PING_TIMEOUT,
  ServerCode,
  sessionExpired,
} from "./connection.ts";

type Send = Connection["request"];

/** Breaks the connection, and gives the error for a request that certainly did not run on it. */
type Abandon = (cause: McpError) => McpError;

/**
 * Many servers, including the reference server, answer 400 when a session has expired. A tool that
 * did run can answer the same about a session of its own, so a ping tells the two apart.
 */
export const detectingExpiry = (send: Send, abandon: Abandon): Send => (method, params, options) =>
  Effect.catchIf(
    send(method, params, options),
    suggestsExpiry,
    (error) =>
      Effect.matchEffect(send("ping", {}), {
        onSuccess: () => error,
        onFailure: (ofPing) => suggestsExpiry(ofPing) ? abandon(sessionExpired()) : error,
      }),
  );

/** A server that was replaced by one of another revision fails in the same way. */
const suggestsExpiry = ({ reason, code, message }: McpError): boolean =>
  reason === "Http"
    ? code === 400 && /session|not initiali[sz]ed|protocol.?version/i.test(message)
    : code === ServerCode.unsupportedVersion;

/**
 * Pings first if the last request was cancelled or lost. Some versions of Python's SDK do not
 * survive a cancellation, and a call that found that out would have an unknown outcome.
 */
export const checkingAfterTrouble = (send: Send, abandon: Abandon): Send => {
  let isSuspect = false;
  const check = send("ping", {}).pipe(
    // A server that is slow may only be busy, and still has its state.
    Effect.timeoutOption(PING_TIMEOUT),
    Effect.catchAll((error) => {
      if (error.reason === "Lost") return abandon(error);
      return error.reason === "Undelivered" ? error : Effect.void;
    }),
    Effect.map(() => isSuspect = false),
  );
  return (method, params, options) =>
    Effect.suspend(() => {
      const sent = Effect.onError(send(method, params, options), (cause) =>
        Effect.sync(() => {
          isSuspect ||= !Cause.isFailType(cause) || cause.error.reason === "Lost";
        }));
      if (!isSuspect) return sent;
      // A caller's own ping does as well as the check.
      return method === "ping"
        ? Effect.tap(sent, () => void (isSuspect = false))
        : Effect.zipRight(check, sent);
    });
};
