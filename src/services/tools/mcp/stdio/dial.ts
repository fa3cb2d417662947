import { Effect, type Scope } from "effect";
import { quote, redact } from "../../../../domain/text.ts";
import type { StdioEndpoint } from "../../../../domain/tools/mcp_server.ts";
import type { McpError } from "../mcp_error.ts";
import type { MessageGate } from "../message_limiter.ts";
import { connectOver, type LinkedConnection } from "../sdk_connection.ts";
import { secretsGivenTo } from "../secrets.ts";
import { StdioTransport } from "./connect.ts";

/** Less than the transport keeps, so that a secret cut in half there is not logged. */
const STDERR_LOGGED = 2000;

export const dialStdio = (
  label: string,
  endpoint: StdioEndpoint,
  gate: MessageGate,
): Effect.Effect<LinkedConnection, McpError, Scope.Scope> =>
  Effect.gen(function* () {
    const transport = new StdioTransport(endpoint, gate);
    const secrets = secretsGivenTo(endpoint).all;

    // What a server wrote before it died is for the operator, not for clients or the model.
    yield* Effect.addFinalizer(() =>
      transport.crash === undefined ? Effect.void : Effect.logWarning(
        `MCP server ${quote(label)}: ${transport.crash}\n${
          redact(transport.stderr, secrets).slice(-STDERR_LOGGED)
        }`
          .trim(),
      )
    );
    return yield* connectOver({
      transport,
      secrets,
      whyClosed: () => transport.crash ?? "The server process was stopped.",
    });
  });
