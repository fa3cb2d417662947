// Counts who still needs each version of an MCP server: the latest settings, and open responses.
import { Context, Deferred, Effect, Exit, RcMap, type Scope } from "effect";
import type { Binding } from "../../../domain/tools/mcp_server.ts";

interface Versions {
  /** Keeps these versions in use until the scope closes. */
  readonly hold: (versions: ReadonlyArray<string>) => Effect.Effect<void, never, Scope.Scope>;
  /** Completes once nobody needs the binding's version any more. */
  readonly unused: (binding: Binding) => Effect.Effect<void>;
}

/** If the settings never change, every version is needed for ever. */
export class ServerVersions extends Context.Reference<ServerVersions>()("sluice/ServerVersions", {
  defaultValue: (): Versions => ({ hold: () => Effect.void, unused: () => Effect.never }),
}) {}

export const makeServerVersions: Effect.Effect<Versions, never, Scope.Scope> = Effect.gen(
  function* () {
    const held = yield* RcMap.make<string, Deferred.Deferred<void>, never, Scope.Scope>({
      lookup: () =>
        Effect.acquireRelease(Deferred.make<void>(), (unused) => Deferred.done(unused, Exit.void)),
    });
    // Two fibers that miss at the same time would each make an entry.
    const lock = yield* Effect.makeSemaphore(1);
    const get = (version: string) => lock.withPermits(1)(RcMap.get(held, version));
    return {
      hold: (versions) => Effect.forEach(versions, get, { discard: true }),
      unused: ({ version }) =>
        version === undefined ? Effect.never : Effect.flatten(Effect.scoped(get(version))),
    };
  },
);
