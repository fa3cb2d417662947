import { Deferred, Effect, Fiber, FiberRef, FiberSet, HashMap, type Scope } from "effect";
import type { Limits } from "../../../domain/config/schema.ts";
import type { Binding } from "../../../domain/tools/mcp_server.ts";
import { type IdleTimer, makeIdleTimer } from "../../fibers.ts";
import { type Connection, McpError } from "./connection.ts";

interface Session {
  readonly connection: Connection;
}

interface Slot<S> {
  readonly key: string;
  readonly stdio: boolean;
  readonly session: Deferred.Deferred<S, McpError>;
  /** Completed to have the slot's fiber close the connection. */
  readonly retired: Deferred.Deferred<void>;
  readonly idle: IdleTimer;
  users: number;
}

export interface Pool<S> {
  /** Runs `f` on the binding's session, opening one if there is none that works. */
  readonly use: <A>(
    binding: Binding,
    f: (session: S) => Effect.Effect<A, McpError>,
  ) => Effect.Effect<A, McpError>;
}

/**
 * Shares one session among the bindings with the same key. Each session belongs to a fiber of the
 * pool, so a caller that leaves mid-handshake takes nothing from the others. `RcMap` would do,
 * but at capacity it refuses where this closes the session that has been idle longest.
 */
export const makePool = <S extends Session>(
  limits: Limits,
  open: (binding: Binding) => Effect.Effect<S, McpError, Scope.Scope>,
): Effect.Effect<Pool<S>, never, Scope.Scope> =>
  Effect.gen(function* () {
    // In order of last use.
    const slots = new Map<string, Slot<S>>();
    const owners = yield* FiberSet.make();
    const lock = yield* Effect.makeSemaphore(1);
    // Stopping a process takes a moment, so all are stopped at once.
    yield* Effect.addFinalizer(() => Fiber.interruptAll([...owners]));

    /** A slot that has left the map takes no new user, and closes when its last one is done. */
    const retire = (slot: Slot<S>) => {
      if (slots.get(slot.key) === slot) slots.delete(slot.key);
      if (slot.users === 0) Deferred.unsafeDone(slot.retired, Effect.void);
    };

    const own = (slot: Slot<S>, binding: Binding) => {
      const idleAndUnused = slot.idle.elapsed.pipe(
        Effect.map(slot.idle.touch),
        Effect.repeat({ until: () => slot.users === 0 }),
      );
      const withdraw = Effect.sync(() => retire(slot));
      return open(binding).pipe(
        Effect.onError((cause) =>
          Effect.zipRight(withdraw, Deferred.failCause(slot.session, cause))
        ),
        Effect.tap((session) => Deferred.succeed(slot.session, session)),
        Effect.flatMap(({ connection }) => Effect.raceFirst(connection.broken, idleAndUnused)),
        Effect.zipRight(withdraw),
        Effect.zipRight(Effect.never),
        Effect.raceFirst(Deferred.await(slot.retired)),
        Effect.scoped,
        Effect.ignore,
        // The connection outlives the request that opened it, and must not log under its id.
        Effect.locally(FiberRef.currentLogAnnotations, HashMap.empty()),
        Effect.interruptible,
      );
    };

    const makeRoom = (among: Array<Slot<S>>, name: "stdioProcesses" | "mcpConnections") => {
      if (among.length < limits[name]) return Effect.void;
      const unused = among.find(({ users }) => users === 0);
      const message = `All ${limits[name]} connections are in use (limits.${name}).`;
      return unused
        ? Effect.sync(() => retire(unused))
        : Effect.fail(new McpError({ reason: "Limit", message }));
    };

    const addSlot = Effect.fnUntraced(function* (binding: Binding) {
      const stdio = binding.endpoint._tag === "Stdio";
      if (stdio) yield* makeRoom([...slots.values()].filter((s) => s.stdio), "stdioProcesses");
      yield* makeRoom([...slots.values()], "mcpConnections");
      const slot: Slot<S> = {
        key: binding.poolKey,
        stdio,
        session: yield* Deferred.make<S, McpError>(),
        retired: yield* Deferred.make<void>(),
        idle: yield* makeIdleTimer(limits.mcpIdle),
        users: 1,
      };
      slots.set(slot.key, slot);
      yield* FiberSet.run(owners, own(slot, binding));
      return slot;
    });

    const enter = (binding: Binding) =>
      lock.withPermits(1)(Effect.suspend(() => {
        const slot = slots.get(binding.poolKey);
        if (slot === undefined) return addSlot(binding);
        slot.users++;
        slots.delete(slot.key);
        slots.set(slot.key, slot);
        return Effect.succeed(slot);
      }));

    const leave = (slot: Slot<S>) =>
      Effect.sync(() => {
        slot.users--;
        slot.idle.touch();
        if (slots.get(slot.key) !== slot) retire(slot);
      });

    return {
      use: (binding, f) =>
        Effect.acquireUseRelease(enter(binding), (slot) =>
          Effect.flatMap(Deferred.await(slot.session), (session) =>
            f(session).pipe(Effect.tapError(() =>
              // At once, so that a retry cannot be handed the same connection.
              Effect.sync(() => {
                if (session.connection.isBroken()) {
                  retire(slot);
                }
              })
            ))), leave),
    };
  });
