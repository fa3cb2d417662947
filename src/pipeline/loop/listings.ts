import { Channel, Effect, Either, Scope } from "effect";
import { type GatewayError, ListingError } from "../../domain/errors.ts";
import type { AnyBinding, Listing } from "../../domain/tools/mcp_server.ts";
import { applyChoice } from "../../domain/tools/tool_choice.ts";
import { reserve } from "../../services/admission/in_flight.ts";
import { warnOfMissingTools } from "../../services/tools/builtins.ts";
import { sizeOfTools } from "../../services/tools/mcp/listing.ts";
import { McpClients } from "../../services/tools/mcp/mcp_clients.ts";
import { mcpToolsOf } from "../../services/tools/mcp/source.ts";
import { listTools, makeToolset } from "../../services/tools/mod.ts";
import type { LoopEvent } from "../events.ts";
import { write } from "../fusion.ts";
import type { Job } from "../job.ts";
import { type Phase, waitFor } from "./hold.ts";

type Listings = ReadonlyArray<Listing>;

/** A listing up to this size is not counted, since many responses usually share it. */
const SMALL_LISTING = 2 ** 20;

/** Counts a large listing in `limits.inFlight` until the response ends. */
const reserveFor = (job: Job, { tools }: Listing) =>
  sizeOfTools(tools) > SMALL_LISTING
    ? Scope.extend(reserve(sizeOfTools(tools)), job.scope)
    : Effect.void;

/** Whether `tool_choice` forces a call, and names this server as a place for it. */
const isChosen = ({ request: { tool_choice: choice } }: Job, label: string): boolean => {
  if (choice == null || typeof choice === "string") return false;
  const forced = choice.type !== "allowed_tools"
    ? [choice]
    : choice.mode === "required"
    ? choice.tools ?? []
    : [];
  return forced.some(({ type, server_label }) => type === "mcp" && server_label === label);
};

const isNeeded = (job: Job, { label }: AnyBinding): boolean =>
  isChosen(job, label) || job.approved.some((request) => request.label === label);

/** An optional server does fail a request whose forced call no other tool can make. */
const failIfForced = (job: Job, listings: Listings): Effect.Effect<void, ListingError> => {
  const choice = job.request.tool_choice;
  const down = listings.find(({ binding: { label, builtinsOnly }, failure }) =>
    failure !== undefined && !builtinsOnly && (choice === "required" || isChosen(job, label))
  );
  if (down?.failure === undefined) return Effect.void;
  const { offered, hosted } = makeToolset(job.tools, listings, Infinity).pipe(
    Either.flatMap((all) => applyChoice(all, choice, false)),
    Either.getOrElse(() => ({ offered: [], hosted: [] })),
  );
  return offered.length + hosted.length > 0
    ? Effect.void
    : new ListingError({ label: down.binding.label, reason: down.failure });
};

/** Lists the request's MCP servers concurrently. */
export const listServers = (
  job: Job,
  onListed: (listing: Listing) => Effect.Effect<void, GatewayError> = () => Effect.void,
): Effect.Effect<Listings, GatewayError, McpClients> =>
  Effect.forEach(
    job.tools.bindings,
    (binding) => Effect.tap(listTools(binding, isNeeded(job, binding)), onListed),
    { concurrency: "unbounded" },
  ).pipe(Effect.tap((listings) => failIfForced(job, listings)));

/** Lists the servers, and writes an event for each listing that is new or has failed. */
export const showListings = (job: Job): Phase<Listings, McpClients> => {
  const { bindings } = job.tools;
  if (bindings.length === 0) return Channel.succeed([]);
  return Channel.suspend(() => {
    // A listing that the client already holds is not shown again.
    const isNew = ({ label, builtinsOnly }: AnyBinding) => !builtinsOnly && !job.listed.has(label);
    const start = ({ label }: AnyBinding): LoopEvent => ({ _tag: "ListingStarted", label });
    // Collected one by one, so that one server's failure does not mark the others as failed.
    const finished: Array<LoopEvent> = [];
    const onListed = Effect.fnUntraced(function* (listing: Listing) {
      const { binding, failure: error } = listing;
      yield* reserveFor(job, listing);
      yield* warnOfMissingTools(job.tools, listing);
      if (binding.builtinsOnly || (!isNew(binding) && error === undefined)) return;
      if (!isNew(binding)) finished.push(start(binding));
      const tools = mcpToolsOf(job.tools, listing);
      finished.push({ _tag: "Listed", label: binding.label, tools, error });
    });

    return write(bindings.filter(isNew).map(start)).pipe(
      Channel.zipRight(waitFor(job, Effect.either(listServers(job, onListed)))),
      Channel.flatMap((result) => Channel.zipRight(write(finished), Channel.fromEither(result))),
    );
  });
};

/**
 * The listings as they are now, from the cache. A server that has gone down keeps its last one, and
 * one that was left out stays out, so that the prompt keeps its prefix.
 */
export const refreshListings = (
  job: Job,
  listings: Listings,
): Effect.Effect<Listings, never, McpClients> =>
  Effect.forEach(
    listings,
    (last) =>
      last.failure !== undefined ? Effect.succeed(last) : listTools(last.binding).pipe(
        Effect.map((fresh) => fresh.failure === undefined ? fresh : last),
        Effect.tap((fresh) =>
          sizeOfTools(fresh.tools) > sizeOfTools(last.tools) ? reserveFor(job, fresh) : Effect.void
        ),
        Effect.orElseSucceed(() => last),
      ),
  );
