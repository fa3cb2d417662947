// Lists a server's tools within the limits, and caches the list.
import { Clock, Effect, type Scope } from "effect";
import { LRUCache } from "lru-cache";
import type { Limits } from "../../../domain/config/schema.ts";
import {
  asArray,
  asNumber,
  asObject,
  asString,
  isObject,
  type JsonObject,
  nestsDeeperThan,
  stringifyJson,
} from "../../../domain/json.ts";
import { sizeOnceParsed } from "../../../domain/json_text.ts";
import { formatSize, quote, redact } from "../../../domain/text.ts";
import type { ListedTool } from "../../../domain/tools/mcp_server.ts";
import { growTo, scopedReservation } from "../../admission/in_flight.ts";
import { type Connection, McpError, ServerCode } from "./connection.ts";
import { hasValidMarks } from "./param_headers.ts";
import { redactTool, type Secrets } from "./redaction.ts";
import { maxAge } from "./server_info.ts";

/** The part of `limits.inFlight` that the cache may take beside it. */
const CACHE_SHARE = 1 / 4;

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

/** All pages of a listing, with the strictest of their cache hints. */
interface ToolList {
  readonly tools: Tools;
  readonly ttlMs?: number;
  /** Whether the list holds only for the credentials that it was asked with. */
  readonly isPrivate?: boolean;
}

interface CachedList extends ToolList {
  readonly changes: number;
  readonly tokens: string;
  readonly listedAt: number;
}

/** The latest listing of each connection. The least recently used make way when it is full. */
export type ListingCache = LRUCache<Connection, CachedList>;

export const makeListingCache = ({ inFlight }: Limits): ListingCache =>
  new LRUCache({
    maxSize: Math.ceil(inFlight * CACHE_SHARE),
    sizeCalculation: ({ tools }) => Math.max(sizeOfTools(tools), 1),
  });

interface ListingOptions {
  readonly cache: ListingCache;
  /** The limits of whoever asks. */
  readonly limits: Effect.Effect<Limits>;
  readonly secrets: () => Secrets;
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
    const list = yield* Effect.zipLeft(
      listAllPages(connection, yield* limits, secrets),
      connection.refreshServer ?? Effect.void,
      { concurrent: true },
    );
    cache.set(connection, { ...list, changes, tokens: tokensOf(connection), listedAt });
    return list.tools;
  });
  const cachedOr = (list: (now: number) => ListTools) =>
    Effect.flatMap(Clock.currentTimeMillis, (now) => {
      const cached = cache.get(connection);
      return cached && isFresh(cached, connection, now) ? Effect.succeed(cached.tools) : list(now);
    });
  // The cache is checked again under the lock, since its last holder may have refreshed it.
  return cachedOr(() => withTimeout(lock.withPermits(1)(cachedOr(refresh))));
});

const tokensOf = ({ tokens }: Connection): string => tokens?.().join(" ") ?? "";

const isFresh = (cached: CachedList, connection: Connection, now: number): boolean =>
  cached.changes === connection.toolListChanges() &&
  !(cached.isPrivate && cached.tokens !== tokensOf(connection)) &&
  now - cached.listedAt <= maxAge(cached.ttlMs, connection.isSubscribed?.());

const listAllPages = Effect.fnUntraced(
  function* (connection: Connection, limits: Limits, secrets: () => Secrets) {
    const tools = new Map<string, ListedTool>();
    const cursors = new Set<string>();
    const reservation = yield* scopedReservation;
    let [cursor, size, memory] = ["", 0, 0];
    let hints: Omit<ToolList, "tools"> = {};
    do {
      cursors.add(cursor);
      const page = yield* connection.request("tools/list", cursor === "" ? {} : { cursor });
      const kept = yield* usableTools(page, connection, limits, secrets());
      const ttlMs = asNumber(page.ttlMs) ?? hints.ttlMs;
      hints = {
        ttlMs: ttlMs && Math.min(ttlMs, hints.ttlMs ?? ttlMs),
        isPrivate: hints.isPrivate === true || page.cacheScope !== "public",
      };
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
    return { ...hints, tools: [...tools.values()] };
  },
  Effect.scoped,
  // A server with only prompts or resources has no such method.
  Effect.catchIf(
    ({ code }) => code === ServerCode.methodNotFound,
    () => Effect.succeed<ToolList>({ tools: [] }),
  ),
);

const overLimit = (message: string) => new McpError({ reason: "Limit", message });

const usableTools = Effect.fnUntraced(
  function* (page: JsonObject, connection: Connection, limits: Limits, secrets: Secrets) {
    const kept: Array<ListedTool> = [];
    for (const tool of asArray(page.tools).map(asObject).filter(isForModel).map(readTool)) {
      if (redact(tool.name, secrets.credentials) !== tool.name) {
        yield* Effect.logWarning("Left out a tool whose name holds its server's credentials.");
      } else if (nestsDeeperThan(tool.inputSchema, limits.jsonDepth)) {
        yield* Effect.logWarning(`Left out tool ${quote(tool.name)} (limits.jsonDepth).`);
      } else if (connection.sendsParamHeaders && !hasValidMarks(tool.inputSchema)) {
        yield* Effect.logWarning(
          `Left out tool ${quote(tool.name)}, whose x-mcp-header is invalid.`,
        );
      } else if (tool.name !== "") kept.push(redactTool(tool, secrets));
    }
    return kept;
  },
);

/** MCP Apps, and OpenAI's apps before them, mark the tools that only their own page may call. */
const isForModel = ({ _meta }: JsonObject): boolean => {
  const { ui, "openai/visibility": openai } = asObject(_meta);
  const { visibility } = asObject(ui);
  return Array.isArray(visibility) ? visibility.includes("model") : openai !== "private";
};

const readTool = (
  { name, description, inputSchema, annotations, execution }: JsonObject,
): ListedTool => ({
  name: asString(name),
  description: asString(description),
  inputSchema: isObject(inputSchema) ? inputSchema : { type: "object" },
  readOnly: asObject(annotations).readOnlyHint === true,
  idempotent: asObject(annotations).idempotentHint === true,
  ...(asObject(execution).taskSupport === "required" && { requiresTask: true }),
});
