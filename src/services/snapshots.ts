// Lets the settings change while the gateway runs. A request takes a snapshot of them when it
// starts, and sees no other. Only `sluice serve --watch` provides these services.
import { Context, Effect, ExecutionStrategy, Exit, FiberSet, RcMap, Scope } from "effect";
import type { Settings } from "../domain/config/schema.ts";
import { serverVersionsIn } from "../domain/tools/server_version.ts";
import { Config, LatestConfig } from "./config.ts";
import { makeServerVersions, ServerVersions } from "./tools/mcp/server_versions.ts";
import { httpTransport } from "./upstream/transport.ts";
import { Upstream, upstreamsOver } from "./upstream/upstream.ts";

interface Snapshot {
  /** Its `Config` and `Upstream`, which take the place of those that the gateway started with. */
  readonly services: Context.Context<never>;
  /** Keeps them open until another scope has closed too. */
  readonly retain: Effect.Effect<void, never, Scope.Scope>;
  /** Lets go of them before the request has ended. */
  readonly release: Effect.Effect<void>;
}

/** The snapshot of the request that is being served. It is empty if the settings never change. */
export class RequestSnapshot extends Context.Reference<RequestSnapshot>()("sluice/Snapshot", {
  defaultValue: (): Snapshot => ({
    services: Context.empty(),
    retain: Effect.void,
    release: Effect.void,
  }),
}) {}

type WithSnapshot = <A, E, R>(
  request: Effect.Effect<A, E, R>,
) => Effect.Effect<A, E, R | Scope.Scope>;

class Snapshots extends Context.Reference<Snapshots>()("sluice/Snapshots", {
  defaultValue: (): WithSnapshot => (request) => request,
}) {}

/** Serves a request with the settings as they are now, and holds them until the scope closes. */
export const withSnapshot: WithSnapshot = (request) =>
  Effect.flatMap(Snapshots, (withLatest) => withLatest(request));

/** Forks work that may outlive its request. It holds the request's snapshot until it ends. */
export const forkWithSnapshot = Effect.fnUntraced(
  function* <A, E, R>(fibers: FiberSet.FiberSet, work: Effect.Effect<A, E, R>) {
    const scope = yield* Scope.make();
    // Before the fork, since the request may end before the fiber starts.
    yield* Scope.extend((yield* RequestSnapshot).retain, scope);
    yield* FiberSet.run(fibers, Effect.onExit(work, (exit) => Scope.close(scope, exit)));
  },
  (effect) => Effect.uninterruptible(effect),
);

export interface Reloadable {
  /** The gateway and its server must be built with these. */
  readonly services: Context.Context<never>;
  /** Gives new requests these settings. It must not be run twice at once. */
  readonly apply: (settings: Settings) => Effect.Effect<void>;
}

/** Starts with the settings in `Config`. */
export const makeReloadable: Effect.Effect<Reloadable, never, Config | Scope.Scope> = Effect.gen(
  function* () {
    const scope = yield* Effect.scope;
    const servers = yield* makeServerVersions;
    const upstreamFor = yield* upstreamsOver(yield* httpTransport);
    const snapshots = yield* RcMap.make({
      lookup: (settings: Settings) =>
        Effect.map(
          upstreamFor(settings),
          (upstream) => Context.make(Config, settings).pipe(Context.add(Upstream, upstream)),
        ),
    });

    /** The latest settings are held even while no request uses them. */
    const hold = Effect.fnUntraced(function* (settings: Settings) {
      const held = yield* Scope.fork(scope, ExecutionStrategy.sequential);
      yield* Scope.extend(RcMap.get(snapshots, settings), held);
      yield* Scope.extend(servers.hold(serverVersionsIn(settings)), held);
      return { settings, release: Scope.close(held, Exit.void) };
    });
    let latest = yield* hold(yield* Config);

    const withLatest: WithSnapshot = Effect.fnUntraced(function* (request) {
      const held = yield* Scope.fork(yield* Effect.scope, ExecutionStrategy.sequential);
      const retain = RcMap.get(snapshots, latest.settings);
      const services = yield* Scope.extend(retain, held);
      const snapshot = { services, retain, release: Scope.close(held, Exit.void) };
      return yield* Effect.provide(request, Context.add(services, RequestSnapshot, snapshot));
    });

    return {
      services: Context.make(Snapshots, withLatest).pipe(
        Context.add(LatestConfig, () => latest.settings),
        Context.add(ServerVersions, servers),
      ),
      // Not `ScopedRef`, which releases the old value first, and so would close what both share.
      apply: (settings) =>
        Effect.uninterruptible(Effect.flatMap(hold(settings), (next) => {
          const { release } = latest;
          latest = next;
          return release;
        })),
    };
  },
);
