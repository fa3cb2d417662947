// What a server says of itself, and how long such an answer may be cached.
import { Clock, Duration, Effect } from "effect";
import { asNumber, asObject, asString, type JsonObject } from "../../../domain/json.ts";
import type { Connection, McpError } from "./connection.ts";

const MAX_AGE_MILLIS = {
  /** A cache expires even so, because a stateless HTTP server cannot say that it has changed. */
  default: Duration.toMillis("5 minutes"),
  /** For a server that asks for no caching. Asking before every model call would slow each one. */
  uncached: Duration.toMillis("5 seconds"),
  hinted: Duration.toMillis("1 day"),
};

/** The milliseconds for which an answer with this `ttlMs` is kept. */
export const maxAge = (ttlMs: number | undefined, announcesChanges = false): number => {
  if (ttlMs === undefined) return MAX_AGE_MILLIS.default;
  if (ttlMs > 0) return Math.min(ttlMs, MAX_AGE_MILLIS.hinted);
  // 0 is the default of the official SDKs, also for a server that announces every change.
  return announcesChanges ? MAX_AGE_MILLIS.default : MAX_AGE_MILLIS.uncached;
};

/** Holds the answer to the handshake. `discover` asks for a new one, if the revision allows that. */
export const keepServerInfo = Effect.fnUntraced(function* (
  first: JsonObject,
  discover: Effect.Effect<JsonObject, McpError> | undefined,
): Effect.fn.Return<Pick<Connection, "server" | "refreshServer">> {
  let latest = { answer: first, askedAt: yield* Clock.currentTimeMillis };
  return {
    server: () => ({
      instructions: asString(latest.answer.instructions),
      hasResources: asObject(latest.answer.capabilities).resources !== undefined,
    }),
    refreshServer: discover &&
      Effect.flatMap(
        Clock.currentTimeMillis,
        (now) =>
          now - latest.askedAt <= maxAge(asNumber(latest.answer.ttlMs))
            ? Effect.void
            : Effect.ignore(Effect.map(discover, (answer) => latest = { answer, askedAt: now })),
      ),
  };
});
