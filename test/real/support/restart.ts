import { Effect, Exit, Layer, Logger, Scope } from "effect";
import { onTestFinished } from "vitest";
import { serveHttp } from "../../../src/http/server.ts";
import { Gateway } from "../../../src/mod.ts";
import { freePort } from "../../support/loopback.ts";

/** A gateway that `restart` starts again at the same address, with another config. */
export async function startRestartable(first) {
  const port = await freePort();
  let scope;
  const stop = async () => scope && Effect.runPromise(Scope.close(scope, Exit.void));
  const restart = async (config) => {
    await stop();
    scope = Effect.runSync(Scope.make());
    return Layer.build(Gateway.layer({ ...config, port })).pipe(
      Effect.flatMap((services) => Effect.provide(serveHttp, services)),
      Scope.extend(scope),
      Effect.provide(Logger.remove(Logger.defaultLogger)),
      Effect.runPromise,
    );
  };
  onTestFinished(stop);
  return { url: await restart(first), restart, stop };
}
