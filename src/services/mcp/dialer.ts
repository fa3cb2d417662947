import { Effect, type Scope } from "effect";
import { Config } from "../config.ts";
import type { Dial } from "./connection.ts";
import { makeNetwork } from "./network.ts";
import { makeRestarts } from "./stdio/restarts.ts";

/** Dials real servers. The MCP SDK is loaded with the first of them. */
export const dialer: Effect.Effect<Dial, never, Config | Scope.Scope> = Effect.gen(function* () {
  const { limits } = yield* Config;
  const network = yield* makeNetwork;
  const withBackoff = makeRestarts();
  return ({ label, endpoint }) =>
    endpoint._tag === "Stdio"
      ? Effect.flatMap(
        Effect.promise(() => import("./stdio/dial.ts")),
        ({ dialStdio }) => withBackoff(endpoint, dialStdio(label, endpoint, limits)),
      )
      : Effect.flatMap(
        Effect.promise(() => import("./http/dial.ts")),
        ({ dialHttp }) => dialHttp(endpoint, network, limits),
      );
});
