import { Channel, Effect } from "effect";
import { type GatewayError, ListingError, RequestError } from "../../domain/errors.ts";
import { quote } from "../../domain/text.ts";
import type { Binding, Listing } from "../../domain/tools/mcp_server.ts";
import { mcpToolsOf } from "../../domain/tools/toolset.ts";
import type { McpError } from "../../services/tools/mcp/connection.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import type { LoopEvent } from "../events.ts";
import { write } from "../fusion.ts";
import type { Job } from "../job.ts";
import { type Phase, waitFor } from "./hold.ts";

const BUILTIN_LISTING_WAIT = "10 seconds";

/** Lists the job's servers concurrently, and shows the listings. */
export const showListings = (job: Job): Phase<ReadonlyArray<Listing>, McpClients> => {
  const { bindings } = job.tools;
  if (bindings.length === 0) return Channel.succeed([]);
  return Channel.suspend(() => {
    // A listing that the client already holds is not shown again.
    const isNew = ({ label, builtinsOnly }: Binding) => !builtinsOnly && !job.listed.has(label);
    const started = bindings.filter(isNew).map(({ label }): LoopEvent => ({
      _tag: "ListingStarted",
      label,
    }));
    // Kept as they come, so that one server's failure does not show the others as failed.
    const finished: Array<LoopEvent> = [];
    const listEach = Effect.forEach(bindings, (binding) =>
      list(binding).pipe(
        Effect.mapError((error) => toGatewayError(binding, error)),
        Effect.tap((listing) => warnOfMissingTools(job, listing)),
        Effect.tap((listing) => {
          const offered = mcpToolsOf(job.tools, listing);
          if (isNew(binding)) {
            finished.push({ _tag: "Listed", label: binding.label, tools: offered });
          }
        }),
      ), { concurrency: bindings.length });

    return write(started).pipe(
      Channel.zipRight(waitFor(job, Effect.either(listEach))),
      Channel.flatMap((result) => Channel.zipRight(write(finished), Channel.fromEither(result))),
    );
  });
};

/** Lists the job's servers and shows nothing. */
export const listAll = (
  job: Job,
): Effect.Effect<ReadonlyArray<Listing>, GatewayError, McpClients> =>
  Effect.forEach(
    job.tools.bindings,
    (binding) => Effect.mapError(list(binding), (error) => toGatewayError(binding, error)),
    { concurrency: "unbounded" },
  );

/** The listings as they are now, from the cache. A server that is down keeps its last one. */
export const refreshListings = (
  listings: ReadonlyArray<Listing>,
): Effect.Effect<ReadonlyArray<Listing>, never, McpClients> =>
  Effect.forEach(
    listings,
    (last) =>
      last.tools.length === 0 && last.binding.builtinsOnly
        ? Effect.succeed(last)
        : Effect.orElseSucceed(list(last.binding), () => last),
  );

const list = Effect.fnUntraced(function* (binding: Binding) {
  const listing = (yield* McpClients).listTools(binding);
  const tools = yield* binding.builtinsOnly ? orNone(binding, listing) : listing;
  return { binding, tools };
});

/** Codex asks for web search on every request, and must not depend on that server being up. */
const orNone = ({ label }: Binding, listing: Effect.Effect<Listing["tools"], McpError>) =>
  listing.pipe(
    Effect.timeout(BUILTIN_LISTING_WAIT),
    Effect.catchAll(({ message }) =>
      Effect.as(Effect.logWarning(`MCP server ${quote(label)} was not listed: ${message}`), [])
    ),
  );

const warnOfMissingTools = ({ tools: { builtins } }: Job, { binding, tools }: Listing) =>
  Effect.forEach(
    builtins,
    ({ builtin, route, binding: serving }) =>
      serving === binding && tools.length > 0 && !tools.some(({ name }) => name === route.tool)
        ? Effect.logWarning(
          `builtinTools.${builtin.name}.tool: MCP server ${quote(route.server)} lists no tool ${
            quote(route.tool)
          }.`,
        )
        : Effect.void,
    { discard: true },
  );

const toGatewayError = ({ label, param = "tools" }: Binding, { reason, message }: McpError) =>
  reason === "Forbidden"
    ? new RequestError({ code: "address_not_allowed", param: `${param}.server_url`, message })
    : new ListingError({ label, reason: message });
