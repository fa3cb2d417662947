// Lists a server's tools within the limits, and caches the list.
import { Clock, Duration, Effect, type Scope } from "effect";
import { LRUCache } from "lru-cache";
import type { Limits } from "../../../domain/config/schema.ts";
import {
  asArray,
  asObject,
  asString,
  isObject,
  nestsDeeperThan,
  stringifyJson,
} from "../../../domain/json.ts";
import { sizeOnceParsed } from "../../../domain/json_text.ts";
import { formatSize, quote, redact } from "../../../domain/text.ts";
import type { ListedTool } from "../../../domain/tools/mcp_server.ts";
import { growTo, scopedReservation } from "../../admission/in_flight.ts";
import { type Connection, McpError } from "./connection.ts";
import { redactTool, type Secrets } from "./redaction.ts";

/** The cache expires because a stateless HTTP server cannot say that its tools changed. */
const MAX_AGE_MILLIS = Duration.toMillis("5 minutes");

/** The part of `limits.inFlight` that the cache may take beside it. */
const CACHE_SHARE = 1 / 4;

const METHOD_NOT_FOUND = -32601;

type Tools = ReadonlyArray<ListedTool>;
type ListTools = Effect.Effect<Tools, McpError>;

const sizes = new WeakMap<Tools, number>();

/** The memory that a list of tools takes. A cached list is measured only once. */
export const sizeOfTools = (tools: Tools): number => {
  const size = sizes.get(tools) ??
    tools.reduce((size, tool) => size + sizeOnceParsed(stringifyJson(tool)), 0);
  sizes.set(tools, size);
  return size;
};

/** The latest listing of each connection. The least recently used make way when it is full. */
export type ListingCache = LRUCache<
  Connection,
  { tools: Tools; changes: number; listedAt: number }
>;

export const makeListingCache = ({ inFlight }: Limits): ListingCache =>
  new LRUCache({
    maxSize: Math.ceil(inFlight * CACHE_SHARE),
    sizeCalculation: ({ tools }) => Math.max(sizeOfTools(tools), 1),
  });

interface ListingOptions {
  readonly cache: ListingCache;
  readonly limits: Limits;
  readonly secrets: Secrets;
  readonly withTimeout: (listing: ListTools) => ListTools;
}

/** Makes an effect that lists a connection's tools, and caches them until they may have changed. */
export const cachedListing = Effect.fnUntraced(function* (
  connection: Connection,
  { cache, limits, secrets, withTimeout }: ListingOptions,
): Effect.fn.Return<ListTools, never, Scope.Scope> {
  yield* Effect.addFinalizer(() => Effect.sync(() => cache.delete(connection)));
  const lock = yield* Effect.makeSemaphore(1);
  const refresh = Effect.fnUntraced(function* (listedAt: number) {
    // This is read before listing, so that a change during the listing is not missed.
    const changes = connection.toolListChanges();
    const tools = yield* listAllPages(connection, limits, secrets);
    cache.set(connection, { tools, changes, listedAt });
    return tools;
  });
  const cachedOr = (list: (now: number) => ListTools) =>
    Effect.flatMap(Clock.currentTimeMillis, (now) => {
      const cached = cache.get(connection);
      const isFresh = cached?.changes === connection.toolListChanges() &&
        now - cached.listedAt <= MAX_AGE_MILLIS;
      return isFresh ? Effect.succeed(cached.tools) : list(now);
    });
  // The cache is checked again under the lock, since its last holder may have refreshed it.
  return cachedOr(() => withTimeout(lock.withPermits(1)(cachedOr(refresh))));
});

const listAllPages = Effect.fnUntraced(
  function* (connection: Connection, limits: Limits, secrets: Secrets) {
    const tools = new Map<string, ListedTool>();
    const cursors = new Set<string>();
    const reservation = yield* scopedReservation;
    let [cursor, size, memory] = ["", 0, 0];
    do {
      cursors.add(cursor);
      const page = yield* connection.request("tools/list", cursor === "" ? {} : { cursor });
      const kept: Array<ListedTool> = [];
      for (const tool of asArray(page.tools).map(readTool)) {
        if (redact(tool.name, secrets.credentials) !== tool.name) {
          yield* Effect.logWarning("Left out a tool whose name holds its server's credentials.");
        } else if (nestsDeeperThan(tool.inputSchema, limits.jsonDepth)) {
          yield* Effect.logWarning(`Left out tool ${quote(tool.name)} (limits.jsonDepth).`);
        } else if (tool.name !== "") kept.push(redactTool(tool, secrets));
      }
      for (const tool of kept) tools.set(tool.name, tool);
      if (Math.max(tools.size, cursors.size) > limits.tools) {
        return yield* overLimit(`The server lists more than ${limits.tools} tools (limits.tools).`);
      }
      cursor = asString(page.nextCursor);

      const json = stringifyJson([kept, cursor]);
      size += Buffer.byteLength(json);
      if (size > limits.messageSize) {
        const limit = formatSize(limits.messageSize);
        return yield* overLimit(`The list of tools is larger than ${limit} (limits.messageSize).`);
      }
      memory += sizeOnceParsed(json);
      yield* Effect.mapError(growTo(reservation, memory), ({ message }) => overLimit(message));
    } while (!cursors.has(cursor));
    return [...tools.values()];
  },
  Effect.scoped,
  // A server with only prompts or resources has no such method.
  Effect.catchIf(({ code }) => code === METHOD_NOT_FOUND, () => Effect.succeed<Tools>([])),
);

const overLimit = (message: string) => new McpError({ reason: "Limit", message });

const readTool = (raw: unknown): ListedTool => {
  const { name, description, inputSchema, annotations } = asObject(raw);
  return {
    name: asString(name),
    description: asString(description),
    inputSchema: isObject(inputSchema) ? inputSchema : { type: "object" },
    readOnly: asObject(annotations).readOnlyHint === true,
    idempotent: asObject(annotations).idempotentHint === true,
  };
};
