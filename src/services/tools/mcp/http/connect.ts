import { Effect, Redacted, type Scope } from "effect";
import type { HttpEndpoint } from "../../../../domain/tools/mcp_server.ts";
import type { Connection } from "../connection.ts";
import type { McpError } from "../mcp_error.ts";
import type { MessageGate } from "../message_limiter.ts";
import type { Network } from "../network.ts";
import { connectOver } from "../sdk_connection.ts";
import { secretsGivenTo } from "../secrets.ts";
import { fetchThrough } from "./fetch.ts";
import { sseLink } from "./sse.ts";
import { streamableLink } from "./streamable.ts";

/** How a server with only the older transport answers a POST. */
const NOT_STREAMABLE = [400, 404, 405];

/** Connects over streamable HTTP, or over SSE if the server turns that down. */
export const dialHttp = (
  endpoint: HttpEndpoint,
  network: Network,
  newGate: () => MessageGate,
): Effect.Effect<Connection, McpError, Scope.Scope> => {
  const headers = Redacted.value(endpoint.headers);
  const secrets = secretsGivenTo(endpoint).all;
  const target = {
    url: endpoint.url,
    headers,
    newGate,
    fetch: fetchThrough(endpoint.trusted ? network.trusted : network.publicOnly),
  };
  const over = (link: typeof sseLink) =>
    Effect.suspend(() => connectOver({ secrets, ...link(target) }));

  return over(streamableLink).pipe(
    Effect.catchIf(
      ({ reason, code = 0 }) => reason === "Http" && NOT_STREAMABLE.includes(code),
      // If neither works, the first refusal is the more telling.
      (refusal) => Effect.orElseFail(over(sseLink), () => refusal),
    ),
  );
};
