import { Clock, Duration, Effect } from "effect";
import type { Limits } from "../../../domain/config/schema.ts";
import { asArray, asObject, asString, isObject, nestsDeeperThan } from "../../../domain/json.ts";
import { quote, redact } from "../../../domain/text.ts";
import type { ListedTool } from "../../../domain/tools/mcp_server.ts";
import { type Connection, McpError } from "./connection.ts";
import { redactTool, type Secrets } from "./redaction.ts";

/** The cache expires because a stateless HTTP server cannot say that its tools changed. */
const MAX_AGE_MILLIS = Duration.toMillis("5 minutes");

const METHOD_NOT_FOUND = -32601;

type Tools = ReadonlyArray<ListedTool>;
type ListTools = Effect.Effect<Tools, McpError>;

/** Makes an effect that lists a connection's tools, and caches them until they may have changed. */
export function cachedListing(
  connection: Connection,
  limits: Limits,
  secrets: Secrets,
  withTimeout: (listing: ListTools) => ListTools,
): ListTools {
  const lock = Effect.unsafeMakeSemaphore(1);
  let cached: { tools: Tools; changes: number; listedAt: number } | undefined;
  const refresh = Effect.fnUntraced(function* (listedAt: number) {
    // This is read before listing, so that a change during the listing is not missed.
    const changes = connection.toolListChanges();
    cached = { tools: yield* listAllPages(connection, limits, secrets), changes, listedAt };
    return cached.tools;
  });
  const cachedOr = (list: (now: number) => ListTools) =>
    Effect.flatMap(
      Clock.currentTimeMillis,
      (now) =>
        cached?.changes === connection.toolListChanges() && now - cached.listedAt <= MAX_AGE_MILLIS
          ? Effect.succeed(cached.tools)
          : list(now),
    );
  // The cache is checked again under the lock, since its last holder may have refreshed it.
  return cachedOr(() => withTimeout(lock.withPermits(1)(cachedOr(refresh))));
}

const listAllPages = Effect.fnUntraced(
  function* (connection: Connection, limits: Limits, secrets: Secrets) {
    const tools = new Map<string, ListedTool>();
    const cursors = new Set<string>();
    let cursor = "";
    do {
      cursors.add(cursor);
      const page = yield* connection.request("tools/list", cursor === "" ? {} : { cursor });
      for (const tool of asArray(page.tools).map(readTool)) {
        if (redact(tool.name, secrets.credentials) !== tool.name) {
          yield* Effect.logWarning("Left out a tool whose name holds its server's credentials.");
        } else if (nestsDeeperThan(tool.inputSchema, limits.jsonDepth)) {
          yield* Effect.logWarning(`Left out tool ${quote(tool.name)} (limits.jsonDepth).`);
        } else if (tool.name !== "") tools.set(tool.name, redactTool(tool, secrets));
      }
      if (Math.max(tools.size, cursors.size) > limits.tools) {
        const message = `The server lists more than ${limits.tools} tools (limits.tools).`;
        return yield* new McpError({ reason: "Limit", message });
      }
      cursor = asString(page.nextCursor);
    } while (!cursors.has(cursor));
    return [...tools.values()];
  },
  // A server with only prompts or resources has no such method.
  Effect.catchIf(({ code }) => code === METHOD_NOT_FOUND, () => Effect.succeed<Tools>([])),
);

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
