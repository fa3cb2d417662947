// Finds the revision of MCP that a server speaks. The SDK's own search would start a process twice,
// and gives up on a server that exits on its probe or refuses any revision but its own.
import { Effect, Either } from "effect";
import { makeTenantCache } from "../../../domain/tenant_cache.ts";
import { type Binding, serverDigest } from "../../../domain/tools/mcp_server.ts";
import { McpError, ServerCode } from "./connection.ts";

/** The first revision without sessions. It opens with `server/discover`. */
export const CURRENT_REVISION = "2026-07-28";

/** The revisions that open with `initialize`, newest first. */
const OLDER_REVISIONS = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"] as const;

/** One attempt to open a connection. */
export interface Handshake {
  readonly revision: string;
  /** How long to wait for an answer. It has no limit if unset. */
  readonly timeoutMillis?: number;
}

/** Some older servers never answer a method that they do not know. */
const PROBE: Handshake = { revision: CURRENT_REVISION, timeoutMillis: 5000 };

type Open<A, R> = (handshake: Handshake) => Effect.Effect<A, McpError, R>;

/** Calls `open` with one handshake after another, until the server accepts one. */
export type Negotiate = <A, R>(open: Open<A, R>) => Effect.Effect<A, McpError, R>;

const MAX_REMEMBERED = 1000;

/** Remembers each server's revision, so that an older server is probed only once. */
export const makeNegotiation = (): (binding: Binding) => Negotiate => {
  const revisions = makeTenantCache<string>(MAX_REMEMBERED);
  return (binding) => (open) => {
    const [tenant, key] = [binding.tenant ?? "", serverDigest(binding)];
    const remember = (revision: string) => Effect.sync(() => revisions.set(tenant, key, revision));
    const attempt: typeof open = (handshake) =>
      Effect.tap(open(handshake), () => remember(handshake.revision));

    return Effect.suspend(() => {
      const known = revisions.get(tenant, key) ?? CURRENT_REVISION;
      if (known !== CURRENT_REVISION) return tryFrom(known, attempt, false);
      return Effect.catchIf(attempt(PROBE), mayBeOlder, ({ reason }) =>
        Effect.zipRight(
          // The probe may have broken the server, which must not happen at the next start too.
          reason === "Http" ? Effect.void : remember(OLDER_REVISIONS[0]),
          tryFrom(OLDER_REVISIONS[0], attempt, true),
        ));
    }).pipe(Effect.mapError(beforeAnyCall));
  };
};

/** Older servers answer the probe in every way, so only a failure to reach one is final. */
const mayBeOlder = ({ reason, code }: McpError): boolean =>
  reason === "Http" ? code !== 401 : !["Undelivered", "Forbidden", "Limit"].includes(reason);

const tryFrom = Effect.fnUntraced(function* <A, R>(
  first: string,
  open: Open<A, R>,
  wasProbed: boolean,
): Effect.fn.Return<A, McpError, R> {
  const untried = new Set<string>([...OLDER_REVISIONS, CURRENT_REVISION]);
  const errors: Array<McpError> = [];
  for (let revision = first;;) {
    untried.delete(revision);
    const outcome = yield* Effect.either(open({ revision }));
    if (Either.isRight(outcome)) return outcome.right;
    errors.push(outcome.left);
    const next = candidatesAfter(outcome.left, wasProbed).find((other) => untried.has(other));
    // Any other failure says more than a refusal of a revision, and the first refusal the most.
    if (next === undefined) {
      return yield* errors.find((error) => !refusesRevision(error)) ?? errors[0] ?? outcome.left;
    }
    revision = next;
  }
});

/** The revisions that are worth trying after a failed handshake, the likeliest first. */
const candidatesAfter = (error: McpError, wasProbed: boolean): ReadonlyArray<string> => {
  const { reason, code = 0, message } = error;
  // A server may have been upgraded since its revision was remembered.
  const isRejection = reason === "Rpc" || (reason === "Http" && [400, 404, 405].includes(code));
  const upgraded = isRejection && !wasProbed ? [CURRENT_REVISION] : [];
  if (!refusesRevision(error)) return upgraded;
  // A server that was too slow for the probe names the current revision here.
  const named = [CURRENT_REVISION, ...OLDER_REVISIONS].filter((other) => message.includes(other));
  return [...named, ...upgraded, ...OLDER_REVISIONS];
};

const refusesRevision = ({ reason, code, message }: McpError): boolean =>
  (reason === "Rpc" || (reason === "Http" && code === 400)) &&
  (code === ServerCode.unsupportedVersion || code === ServerCode.invalidParams ||
    /version|revision/i.test(message));

/** No call is sent before the handshake ends, so none can have run. */
const beforeAnyCall = (error: McpError): McpError =>
  error.reason === "Lost" ? new McpError({ reason: "Undelivered", message: error.message }) : error;
