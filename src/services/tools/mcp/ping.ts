import { Effect } from "effect";
import type { Connection } from "./connection.ts";
import { McpError } from "./mcp_error.ts";

const PING_WAIT = "5 seconds";

/** A server that does not know the method has still answered. */
export const ping = (connection: Connection): Effect.Effect<void, McpError> =>
  connection.request("ping", {}).pipe(
    Effect.catchIf(({ reason }) => reason === "Rpc", () => Effect.void),
    Effect.timeoutFail({
      duration: PING_WAIT,
      onTimeout: () =>
        new McpError({ reason: "Timeout", message: `The server did not answer in ${PING_WAIT}.` }),
    }),
  );

/** After a timeout the server may be frozen, and would then time out every later call. */
export const checkAlive = (connection: Connection): Effect.Effect<void, McpError> =>
  Effect.catchAll(ping(connection), ({ reason }) =>
    reason === "Timeout"
      ? Effect.zipRight(
        connection.abandon,
        new McpError({ reason: "Undelivered", message: "The server is frozen." }),
      )
      : Effect.void);
