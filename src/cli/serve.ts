import type { FileSystem } from "@effect/platform";
import { Console, Effect, Layer } from "effect";
import type { ConfigError } from "../domain/errors.ts";
import { serveHttp } from "../http/server.ts";
import { Gateway } from "../pipeline/gateway/mod.ts";
import { ImageBudget } from "../services/media/images/image_budget.ts";
import { demoBanner } from "./demo/mod.ts";
import { drainOnSigterm } from "./drain.ts";
import type { ConfigFlags } from "./flags.ts";
import { watchNpmStart } from "./npm_start.ts";
import { checkServable, lacksUpstream, NO_UPSTREAM, type SetUp, withSetUp } from "./startup.ts";
import { exportTraces } from "./traces/mod.ts";

/** `sluice serve`, which runs until a signal stops it. */
export const serve = (
  flags: ConfigFlags,
): Effect.Effect<void, ConfigError, FileSystem.FileSystem> =>
  Effect.flatMap(watchNpmStart, (ended) => withSetUp(flags, (setUp) => serveUntil(ended, setUp)));

const serveUntil = Effect.fnUntraced(function* (ended: Effect.Effect<unknown>, setUp: SetUp) {
  if (lacksUpstream(setUp)) return yield* NO_UPSTREAM;
  yield* checkServable(setUp);
  yield* exportTraces(process.env);
  const services = yield* Layer.build(
    Gateway.layer(setUp.config, { services: ImageBudget.layerExclusive }),
  );
  const url = yield* Effect.provide(Effect.zipLeft(serveHttp, drainOnSigterm), services);
  yield* Console.log(`listening on ${url}`);
  // A program that starts Sluice gets just the one line to read.
  if (setUp.isDemo || process.stdout.isTTY) yield* Console.log(`The console is at ${url}/`);
  if (setUp.isDemo) yield* Console.log(demoBanner(url));
  yield* ended;
});
