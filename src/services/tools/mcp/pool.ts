import { Deferred, Effect, Fiber, FiberRef, FiberSet, HashMap, type Scope } from "effect";
import type { Limits } from "../../../domain/config/schema.ts";
import type { Binding } from "../../../domain/tools/mcp_server.ts";
import { type IdleTimer, makeIdleTimer } from "../../fibers.ts";
import { type Connection, McpError } from "./connection.ts";
import { ServerVersions } from "./server_versions.ts";

/** Runs `f` on the binding's session, and opens one first if there is none that works. */
type WithSession<Session> = <A>(
  binding: Binding,
  f: (session: Session) => Effect.Effect<A, McpError>,
) => Effect.Effect<A, McpError>;

interface Entry<Session> {
  readonly key: string;
  readonly isStdio: boolean;
  readonly session: Deferred.Deferred<Session, McpError>;
  /** Completing it makes the entry's fiber close the connection. */
  readonly close: Deferred.Deferred<void>;
  readonly idle: IdleTimer;
  refCount: number;
}

/**
 * Shares one session among the bindings with the same key. The pool opens each session in a fiber
 * of its own, so a caller that is interrupted during the handshake does not fail the others.
 *
 * At capacity it closes the least recently used session that nobody is using. `RcMap` would fail
 * instead, and an LRU cache would evict a session in use.
 */
export const makePool = <Session extends { readonly connection: Connection }>(
  limits: Limits,
  open: (binding: Binding) => Effect.Effect<Session, McpError, Scope.Scope>,
): Effect.Effect<WithSession<Session>, never, Scope.Scope> =>
  Effect.gen(function* () {
    // The least recently used entry comes first.
    const entries = new Map<string, Entry<Session>>();
    const fibers = yield* FiberSet.make();
    const versions = yield* ServerVersions;
    const lock = yield* Effect.makeSemaphore(1);
    // Stopping a process takes a moment, so they are all stopped in parallel.
    yield* Effect.addFinalizer(() => Fiber.interruptAll([...fibers]));

    /** An evicted entry gets no new callers, and closes when its last caller releases it. */
    const evict = (entry: Entry<Session>) =>
      Effect.sync(() => {
        if (entries.get(entry.key) === entry) entries.delete(entry.key);
        if (entry.refCount === 0) Deferred.unsafeDone(entry.close, Effect.void);
      });

    /** Opens an entry's session, evicts it once it is broken, idle or outdated, and closes it. */
    const runSession = (entry: Entry<Session>, binding: Binding) => {
      const awaitIdle = entry.idle.elapsed.pipe(
        Effect.map(entry.idle.touch),
        Effect.repeat({ until: () => entry.refCount === 0 }),
      );
      const evictIfOutdated = Effect.zipRight(versions.unused(binding), evict(entry));
      return Effect.forkScoped(evictIfOutdated).pipe(
        Effect.zipRight(open(binding)),
        Effect.onError((cause) =>
          Effect.zipRight(evict(entry), Deferred.failCause(entry.session, cause))
        ),
        Effect.tap((session) => Deferred.succeed(entry.session, session)),
        Effect.flatMap(({ connection }) =>
          Effect.raceFirst(Deferred.await(connection.broken), awaitIdle)
        ),
        Effect.zipRight(evict(entry)),
        Effect.zipRight(Effect.never),
        Effect.raceFirst(Deferred.await(entry.close)),
        Effect.scoped,
        Effect.ignore,
        // The connection outlives the request that opened it, and must not log under its id.
        Effect.locally(FiberRef.currentLogAnnotations, HashMap.empty()),
        Effect.interruptible,
      );
    };

    const evictIfFull = (limit: "stdioProcesses" | "mcpConnections") => {
      const all = [...entries.values()];
      const counted = limit === "stdioProcesses" ? all.filter(({ isStdio }) => isStdio) : all;
      if (counted.length < limits[limit]) return Effect.void;
      const unused = counted.find(({ refCount }) => refCount === 0);
      const message = `All ${limits[limit]} connections are in use (limits.${limit}).`;
      return unused ? evict(unused) : Effect.fail(new McpError({ reason: "Limit", message }));
    };

    const addEntry = Effect.fnUntraced(function* (binding: Binding) {
      const isStdio = binding.endpoint._tag === "Stdio";
      if (isStdio) yield* evictIfFull("stdioProcesses");
      yield* evictIfFull("mcpConnections");
      const entry: Entry<Session> = {
        key: binding.poolKey,
        isStdio,
        session: yield* Deferred.make<Session, McpError>(),
        close: yield* Deferred.make<void>(),
        idle: yield* makeIdleTimer(limits.mcpIdle),
        refCount: 1,
      };
      entries.set(entry.key, entry);
      yield* FiberSet.run(fibers, runSession(entry, binding));
      return entry;
    });

    const acquire = (binding: Binding) =>
      lock.withPermits(1)(Effect.suspend(() => {
        const entry = entries.get(binding.poolKey);
        if (entry === undefined) return addEntry(binding);
        entry.refCount++;
        entries.delete(entry.key);
        entries.set(entry.key, entry);
        return Effect.succeed(entry);
      }));

    const release = (entry: Entry<Session>) =>
      Effect.suspend(() => {
        entry.refCount--;
        entry.idle.touch();
        return entries.get(entry.key) === entry ? Effect.void : evict(entry);
      });

    return (binding, f) => {
      const use = (entry: Entry<Session>) =>
        Effect.flatMap(Deferred.await(entry.session), (session) => {
          // The entry's fiber would evict it too late to keep a retry off the same connection.
          const isBroken = Deferred.isDone(session.connection.broken);
          return Effect.tapError(f(session), () => Effect.whenEffect(evict(entry), isBroken));
        });
      return Effect.acquireUseRelease(acquire(binding), use, release);
    };
  });
